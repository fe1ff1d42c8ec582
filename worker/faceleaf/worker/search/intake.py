"""Turns records into jobs for the scheduler. In a flood it refuses them first, for far less than an answer costs."""

import time
from typing import NamedTuple

from faceleaf.kafka import Record
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.search.decoding import read_job, refused_job
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.scheduler import Scheduler
from faceleaf.worker.search.shedding import Shedding
from faceleaf.worker.slices.partials import prepare_for_merging


class Taken(NamedTuple):
    turned_away: int  # records that were refused, or had expired
    share_to_skip: float  # of their partition's unread records


class Intake:
    def __init__(self, gallery: GalleryState, scheduler: Scheduler) -> None:
        self._gallery = gallery
        self._scheduler = scheduler
        self.shedding = Shedding()

    def take(self, records: list[Record], drained_at: float, unread_bytes: float) -> Taken:
        """If the unread requests could not all be answered in time, it refuses these, so that refusals come early."""
        now, clock, backlog = time.monotonic(), time.time(), self._scheduler.quick
        gallery, part = self._gallery.metadata.settings, self._gallery.fleet.part
        faces, wait = self._scheduler.faces * part.of, backlog.expected_wait(now)
        least_age = min(clock - records[-1].timestamp / 1000, now - drained_at)
        # Slices would each shed other requests, and a reply needs them all.
        last_wait = self.shedding.last_wait(backlog, unread_bytes, now, least_age) if part.of == 1 else 0
        jobs, refused, expired, ages = list[Job](), list[Job](), list[Job](), dict[float, int]()
        for record in records:
            # The broker stamped the record. The second bound keeps a worker whose clock is ahead from shedding it.
            age = max(0, min(clock - record.timestamp / 1000, now - drained_at))
            refusal = refused_job(record, now, age, max(wait, last_wait - age)) if wait else None
            job = refusal or read_job(record, gallery, faces, now, age)
            if now < job.abandoned_at:
                (refused if refusal else jobs).append(job)
                ages[age] = ages.get(age, 0) + 1
                if part.of > 1:
                    prepare_for_merging(job)
            else:
                expired.append(job)
        self.count_shed(sum(len(job.answers) for job in expired))
        stage = self._gallery.metrics.search_stage_seconds.labels
        for each, count in ages.items():
            stage("queue").observe(each, count)
        stage("decode").observe(time.monotonic() - now)
        if jobs:
            self.shedding.note_admitted(max([job.abandoned_at for job in jobs]) - now + age, now, wait)
        self._scheduler.admit(jobs, now)
        self._scheduler.finish(refused)
        share = self.shedding.share_to_skip(records[0].partition, age, wait, last_wait) if last_wait else 0
        return Taken(len(refused) + len(expired), share)

    def count_shed(self, requests: int) -> None:
        if requests and self._gallery.fleet.part.number == 1:  # every slice reads them
            self._gallery.metrics.requests.labels("shed").inc(requests)
