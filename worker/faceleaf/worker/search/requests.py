"""The read path on the consumer loop. A request moves one way: decode, admit, plan, search, answer."""

import time
from collections import deque
from math import inf

from faceleaf.kafka import Cluster, Record, in_batches
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Handler
from faceleaf.worker.search.admission import MOST_HELD_BYTES
from faceleaf.worker.search.decoding import read_job
from faceleaf.worker.search.scheduler import Scheduler
from faceleaf.worker.search.standby import Standby
from faceleaf.worker.search.starts import recent_starts
from faceleaf.worker.slices.partials import prepare_for_merging
from faceleaf.worker.takeover import earlier_offsets

_IDLE_SECONDS = 0.5
_DRAIN_SECONDS = 5.0
_LONGEST_STRETCH_SECONDS = 2.0  # of answering without reading, while the backlog is too large
_FETCH_SLACK_SECONDS = 0.5  # the longest that a fetch may have been under way
_RECORD_BYTES = 256  # in memory, beside its contents
_BATCH_BYTES = 128 * 1024
_SHARED_BATCH_BYTES = 16 * 1024  # decoded in one turn, while other galleries' requests may be waiting for the thread
_MOST_UNREAD_BYTES = 8 * 2**20  # beyond that, a flood waits in Kafka


class RequestHandler(Handler):
    """Decodes requests, sheds those that nobody waits for any more, and has the scheduler answer the rest."""

    fetch_bytes = 2 * 2**20

    def __init__(self, cluster: Cluster, gallery: GalleryState, scheduler: Scheduler, standby: Standby) -> None:
        self.topic = gallery.topics.search
        self.group = gallery.fleet.requests_group(gallery.topics)
        if gallery.fleet.pattern is not None:
            # A flood then comes in small pieces, and never fills the library's queue, which would stop all fetching.
            self.partition_bytes, self.fetch_bytes = 2 * _SHARED_BATCH_BYTES, 8 * 2**20
        self._cluster = cluster
        self._gallery = gallery
        self._scheduler = scheduler
        self._standby = standby
        self._unread: deque[list[Record]] = deque()  # each of one partition
        self.held_bytes = 0  # in those
        self._is_paused = False
        self._read_to: dict[int, int] = {}  # by partition
        self._drained_at: dict[int, float] = {}  # by partition: when we last knew of no unread request
        self._fetch_began = self._look_at = -inf

    def wants_partitions(self) -> bool:
        return not self._standby.is_active and self._gallery.is_ours()

    def open(self) -> None:
        self._unread, self._is_paused, self._read_to, self._drained_at = deque(), False, {}, {}
        self.held_bytes = 0

    def close(self) -> None:
        self.open()

    def assign(self, partitions: list[int]) -> dict[int, int]:
        topic = self._cluster.topic(self.topic)
        committed = earlier_offsets(self._cluster, self._gallery, topic, self.group)
        starts = recent_starts(self._cluster, topic, committed, partitions)
        self._read_to |= starts
        return starts

    def revoke(self, partitions: list[int]) -> None:
        self._unread = deque(batch for batch in self._unread if batch[0].partition not in partitions)
        self.held_bytes = sum(map(_size, self._unread))
        for partition in partitions:
            self._read_to.pop(partition, None)
            self._drained_at.pop(partition, None)

    def submit(self, polled: dict[int, list[Record]]) -> None:
        is_alone = self._gallery.fleet.galleries == 1
        for records in polled.values():
            self._unread += in_batches(records, _BATCH_BYTES if is_alone else _SHARED_BATCH_BYTES)
            self.held_bytes += _size(records)
        if not is_alone and self.held_bytes > self._most_unread_bytes():
            self.partitions.pause(self.partitions.owned)
            self._is_paused = True

    def poll(self, now: float) -> float:
        """Answers for at least as long as reading took, so that a flood cannot keep the worker merely refusing."""
        is_alone, backlog = self._gallery.fleet.galleries == 1, self._scheduler.quick
        if is_alone or not backlog or (self._unread and backlog.held_bytes <= backlog.most_bytes / 2):
            self._read(len(self._unread) if is_alone else 1)
        until = 2 * time.monotonic() - now
        while backlog:
            self._scheduler.serve_quick()
            is_too_large = is_alone and backlog.held_bytes > MOST_HELD_BYTES / 2
            if time.monotonic() >= (now + _LONGEST_STRETCH_SECONDS if is_too_large else until):
                break
        if now >= self._look_at and not self._unread:
            self._note_drained()
            self._look_at = now + min(self._gallery.fleet.pace, 3)
        self._fetch_began = time.monotonic()
        return 0 if backlog or self._unread else _IDLE_SECONDS

    def committable(self) -> dict[int, int]:
        """Up to the first unanswered request, so that another worker answers it if this one dies."""
        offsets = dict(self._read_to)
        for job in self._scheduler.unanswered():
            if job.record.offset < offsets.get(job.record.partition, 0):
                offsets[job.record.partition] = job.record.offset
        return offsets

    def drain(self) -> None:
        """A worker that stands by leaves the waiting requests to the next."""
        until = time.monotonic() + (_DRAIN_SECONDS if self.wants_partitions() else 0)
        while self._scheduler.quick:
            self._scheduler.serve_quick()
        while self._scheduler.unanswered() and time.monotonic() < until:
            time.sleep(0.02)

    def _read(self, batches: int) -> None:
        for _ in range(min(batches, len(self._unread))):
            batch = self._unread.popleft()
            self.held_bytes -= _size(batch)
            self._take(batch, self._drained_at.get(batch[0].partition, -inf))
            self._read_to[batch[0].partition] = batch[-1].offset + 1
        if self._is_paused and self.held_bytes < self._most_unread_bytes() / 2:
            self.partitions.resume(self.partitions.owned)
            self._is_paused = False

    def _most_unread_bytes(self) -> int:
        return self._gallery.fleet.request_memory.limit(self, _MOST_UNREAD_BYTES)

    def _take(self, records: list[Record], drained_at: float) -> None:
        now, clock = time.monotonic(), time.time()
        gallery, part = self._gallery.metadata.settings, self._gallery.fleet.part
        faces = self._scheduler.faces * part.of
        jobs, ages, metrics = [], dict[float, int](), self._gallery.metrics
        for record in records:
            # The broker stamped the record. The second bound keeps a worker whose clock is ahead from shedding it.
            age = max(0, min(clock - record.timestamp / 1000, now - drained_at))
            job = read_job(record, gallery, faces, now, age)
            if now < job.abandoned_at:
                jobs.append(job)
                ages[age] = ages.get(age, 0) + 1
                if part.of > 1:
                    prepare_for_merging(job)
            elif part.number == 1:  # every slice reads it
                metrics.requests.labels("shed").inc(len(job.answers))
        for age, count in ages.items():
            metrics.search_stage_seconds.labels("queue").observe(age, count)
        metrics.search_stage_seconds.labels("decode").observe(time.monotonic() - now)
        self._scheduler.admit(jobs, now)

    def _note_drained(self) -> None:
        for partition in self.partitions.owned:
            position = self.partitions.position(partition)
            if position is not None and position == self.partitions.end(partition):
                self._drained_at[partition] = self._fetch_began - _FETCH_SLACK_SECONDS


def _size(records: list[Record]) -> int:
    size = _RECORD_BYTES * len(records)
    for record in records:
        size += len(record.value or b"") + len(record.key or b"")
        for name, value in record.headers:
            size += 100 + len(name) + len(value or b"")
    return size
