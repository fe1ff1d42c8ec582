"""Reads requests from Kafka no faster than they are answered. What the queue has no room for stays in Kafka."""

import time
from collections import Counter
from collections.abc import Mapping
from math import inf

from faceleaf import limits
from faceleaf.kafka import Cluster, Record, Topic
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Partitions
from faceleaf.worker.search.costs import memory_cost
from faceleaf.worker.search.decoding import read_job
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.slices.partials import prepare_for_merging

_SKIP_BYTES = 4 * 2**20  # of jobs, which is about 2,000 single searches; fewer are cheap to read through
_FETCH_SLACK_SECONDS = 0.5  # the longest that a fetch may have been under way


def recent_starts(
    cluster: Cluster, topic: Topic, committed: Mapping[int, int], partitions: list[int]
) -> dict[int, int]:
    """Where to start reading these partitions: it skips what is older than any timeout."""
    recent, ends = cluster.first_since(topic, int(time.time() * 1000) - limits.LONGEST_WAIT_MS), cluster.ends(topic)
    return {part: min(max(recent.get(part, 0), committed.get(part, 0)), ends.get(part, 0)) for part in partitions}


class Intake:
    """One gallery's place in its topic of requests."""

    def __init__(self, gallery: GalleryState) -> None:
        self._gallery = gallery
        self.read_to: dict[int, int] = {}  # by partition
        self._is_paused = False
        self._late_bytes = 0  # by how much the jobs that came too late have lately outweighed the answered ones
        self._drained_at: dict[int, float] = {}  # by partition: when it was last known to hold no unread request
        self._undrained: set[int] = set()  # the partitions that may hold some
        self._fetch_began = self._look_at = -inf

    def assign(self, starts: dict[int, int]) -> None:
        self.read_to |= starts
        self._undrained.update(starts)

    def revoke(self, partitions: list[int]) -> None:
        for partition in partitions:
            self.read_to.pop(partition, None)
            self._drained_at.pop(partition, None)

    def read(self, fetched: dict[int, list[Record]], room: int, partitions: Partitions) -> list[Job]:
        """Decodes records until they fill `room` bytes, and then pauses. It drops those that have timed out."""
        gallery, now, clock = self._gallery, time.monotonic(), time.time()
        settings, slices, replica = gallery.metadata.settings, gallery.fleet.slice.of, gallery.replica
        faces = replica.catalog.faces * slices if replica else 0
        jobs, expired, ages = list[Job](), list[Job](), list[float]()
        for partition, records in fetched.items():
            self._undrained.add(partition)
            # The broker stamped the records. This bound keeps a worker whose clock is ahead from dropping them all.
            most_age, timestamp, age = now - self._drained_at.get(partition, -inf), None, 0.0
            for record in records:
                if room <= 0:
                    self._pause(partitions)
                    partitions.seek(partition, record.offset)
                    break
                if record.timestamp != timestamp:  # a producer's whole batch has one
                    timestamp = record.timestamp
                    age = max(0, min(clock - timestamp / 1000, most_age))
                job = read_job(record, settings, faces, now, age)
                job.held_bytes = memory_cost(job)
                room -= job.held_bytes
                self.read_to[partition] = record.offset + 1
                if now >= job.abandoned_at:
                    expired.append(job)
                    continue
                if slices > 1:
                    prepare_for_merging(job)
                jobs.append(job)
                ages.append(age)
        stage = gallery.metrics.search_stage_seconds.labels
        for age, count in Counter(ages).items():
            stage("queue").observe(age, count)
        stage("decode").observe(time.monotonic() - now)
        if expired:
            self._count_shed(sum(len(job.answers) for job in expired))
            self.note_outcomes([], expired)
        if self._late_bytes >= _SKIP_BYTES and (read := jobs + expired):
            self._skip_backlog(partitions, sum(job.held_bytes for job in read) / len(read))
        return jobs

    def note_outcomes(self, answered: list[Job], late: list[Job]) -> None:
        if late or self._late_bytes:
            excess = sum([job.held_bytes for job in late]) - sum([job.held_bytes for job in answered])
            self._late_bytes = max(0, self._late_bytes + excess)

    def before_fetch(self, partitions: Partitions, has_room: bool) -> None:
        now = time.monotonic()
        if self._is_paused and has_room:
            partitions.resume(partitions.owned)
            self._is_paused = False
        elif not self._is_paused and now >= self._look_at:
            self._note_drained(partitions)
            self._look_at = now + _FETCH_SLACK_SECONDS
        self._fetch_began = now

    def _pause(self, partitions: Partitions) -> None:
        partitions.pause(partitions.owned)
        self._undrained.update(partitions.owned)
        self._is_paused = True

    def _skip_backlog(self, partitions: Partitions, job_bytes: float) -> None:
        """Keeps the newest quarter of a large backlog, or the worker would soon read nothing but expired requests."""
        unread = {partition: max(0, (partitions.end(partition) or 0) - at) for partition, at in self.read_to.items()}
        if sum(unread.values()) * job_bytes >= _SKIP_BYTES:
            for partition, count in unread.items():
                if skipped := count * 3 // 4:
                    self.read_to[partition] += skipped
                    partitions.seek(partition, self.read_to[partition])
                    self._count_shed(skipped)
        self._late_bytes = 0

    def _note_drained(self, partitions: Partitions) -> None:
        for partition in partitions.owned:
            if partition in self._undrained:
                position = partitions.position(partition)
                if position is None or position != partitions.end(partition):
                    continue
                self._undrained.discard(partition)
            self._drained_at[partition] = self._fetch_began - _FETCH_SLACK_SECONDS

    def _count_shed(self, requests: int) -> None:
        if self._gallery.fleet.slice.number == 1:  # every slice reads them
            self._gallery.metrics.requests.labels("shed").inc(requests)
