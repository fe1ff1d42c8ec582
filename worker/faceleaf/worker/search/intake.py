"""Turns records into jobs for the scheduler. In a flood it refuses them first, for far less than an answer costs."""

import time
from collections import defaultdict
from typing import NamedTuple

from faceleaf.kafka import Record
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.search.decoding import read_job, refused_job
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.lag import Lag
from faceleaf.worker.search.scheduler import Scheduler
from faceleaf.worker.slices.partials import prepare_for_merging

_HELD_PER_UNREAD_BYTE = 2  # at least, once it is decoded
_WORK_IN_HAND_SECONDS = 0.5  # or the worker would sit idle between refusals


class Taken(NamedTuple):
    turned_away: int  # records that were refused, or had expired
    is_hopeless: bool  # whether the rest of their partition should be skipped


class Intake:
    def __init__(self, gallery: GalleryState, scheduler: Scheduler) -> None:
        self._gallery = gallery
        self._scheduler = scheduler
        self._lags = defaultdict[int, Lag](Lag)  # by partition

    def take(self, records: list[Record], drained_at: float, unread_bytes: float) -> Taken:
        """If the unread requests could not all be answered in time, it refuses these, so that refusals come early."""
        now, clock, backlog = time.monotonic(), time.time(), self._scheduler.quick
        gallery, part = self._gallery.metadata.settings, self._gallery.fleet.part
        faces, wait = self._scheduler.faces * part.of, backlog.expected_wait(now)
        has_work = wait > _WORK_IN_HAND_SECONDS or backlog.held_bytes > backlog.most_bytes / 3
        last_wait = wait * (1 + _HELD_PER_UNREAD_BYTE * unread_bytes / backlog.held_bytes) if has_work else 0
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
        self._scheduler.admit(jobs, now)
        self._scheduler.finish(refused)
        is_hopeless = self._lags[records[0].partition].is_hopeless(age, jobs, refused or expired)
        return Taken(len(refused) + len(expired), is_hopeless)

    def note_time_to_spare(self) -> None:
        self._lags.clear()

    def count_shed(self, requests: int) -> None:
        if requests and self._gallery.fleet.part.number == 1:  # every slice reads them
            self._gallery.metrics.requests.labels("shed").inc(requests)
