"""The read path on the consumer loop. A request moves one way: decode, admit, plan, search, answer."""

import time
from collections import deque
from math import inf

from faceleaf.kafka import Cluster, Record, in_batches
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Handler
from faceleaf.worker.search.admission import MOST_HELD_BYTES
from faceleaf.worker.search.intake import Intake
from faceleaf.worker.search.scheduler import Scheduler
from faceleaf.worker.search.standby import Standby
from faceleaf.worker.search.starts import recent_starts
from faceleaf.worker.takeover import earlier_offsets

_IDLE_SECONDS = 0.5
_DRAIN_SECONDS = 5.0
_LONGEST_STRETCH_SECONDS = 2.0  # of answering without reading, while the backlog is too large
_ANSWERING_PER_REFUSING = 9  # so that refusals take at most a tenth of the time
_FETCH_SLACK_SECONDS = 0.5  # the longest that a fetch may have been under way
_RECORD_BYTES = 256  # in memory, beside its contents
_BATCH_BYTES = 128 * 1024
_SHARED_BATCH_BYTES = 16 * 1024  # decoded in one turn, while other galleries' requests may be waiting for the thread
_MOST_UNREAD_BYTES = 8 * 2**20  # beyond that, a flood waits in Kafka


class RequestHandler(Handler):
    """Shares the thread's time between taking requests in and having the scheduler answer them."""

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
        self._unread: deque[tuple[list[Record], int]] = deque()  # records of one partition, and their size
        self.held_bytes = 0  # in those
        self._is_paused = False
        self._read_to: dict[int, int] = {}  # by partition
        self._drained_at: dict[int, float] = {}  # by partition: when we last knew of no unread request
        self._fetch_began = self._look_at = -inf
        self._intake = Intake(gallery, scheduler)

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
        self._drop_unread(partitions)
        for partition in partitions:
            self._read_to.pop(partition, None)
            self._drained_at.pop(partition, None)

    def submit(self, polled: dict[int, list[Record]]) -> None:
        is_alone = self._gallery.fleet.galleries == 1
        for records in polled.values():
            for batch in in_batches(records, _BATCH_BYTES if is_alone else _SHARED_BATCH_BYTES):
                self._unread.append((batch, size := _size(batch)))
                self.held_bytes += size
        if not is_alone and self.held_bytes > self._most_unread_bytes():
            self.partitions.pause(self.partitions.owned)
            self._is_paused = True

    def poll(self, now: float) -> float:
        """Answers for at least as long as reading took, and far longer than refusing did."""
        is_alone, backlog = self._gallery.fleet.galleries == 1, self._scheduler.quick
        fetching, refusing = now - self._fetch_began if is_alone and backlog else 0, 0.0
        if is_alone or not backlog or (self._unread and backlog.held_bytes <= backlog.most_bytes / 2):
            refusing = self._read(len(self._unread) if is_alone else 1, fetching)
        read_at = time.monotonic()
        stretch = min(_ANSWERING_PER_REFUSING * refusing, _LONGEST_STRETCH_SECONDS) if is_alone else 0
        until = read_at + max(read_at - now, stretch)
        while backlog:
            self._scheduler.serve_quick()
            is_too_large = is_alone and backlog.held_bytes > MOST_HELD_BYTES / 2
            if time.monotonic() >= (now + _LONGEST_STRETCH_SECONDS if is_too_large else until):
                break
        if not backlog and not refusing:
            self._intake.shedding.note_time_to_spare()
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

    def _read(self, batches: int, fetching: float) -> float:
        """Returns the seconds that went into those that it turned away, with their share of the `fetching`."""
        refusing = 0.0
        unfetched_bytes = self._unfetched_bytes() if self._unread and self._scheduler.quick else 0
        for _ in range(batches):
            if not self._unread:
                break
            batch, size = self._unread.popleft()
            self.held_bytes -= size
            began, partition = time.monotonic(), batch[0].partition
            taken = self._intake.take(batch, self._drained_at.get(partition, -inf), self.held_bytes + unfetched_bytes)
            self._read_to[partition] = batch[-1].offset + 1
            refusing += (time.monotonic() - began + fetching / batches) * taken.turned_away / len(batch)
            if taken.share_to_skip and self._skip(partition, taken.share_to_skip):
                refusing = inf  # more refusals would reach only a few of the callers
        if self._is_paused and self.held_bytes < self._most_unread_bytes() / 2:
            self.partitions.resume(self.partitions.owned)
            self._is_paused = False
        return refusing

    def _unfetched_bytes(self) -> float:
        """If the records are as large as those just fetched."""
        ends = {partition: self.partitions.end(partition) or 0 for partition in self.partitions.owned}
        records = sum(max(0, end - (self.partitions.position(partition) or end)) for partition, end in ends.items())
        return records * self.held_bytes / sum(len(batch) for batch, _ in self._unread)

    def _most_unread_bytes(self) -> int:
        return self._gallery.fleet.request_memory.limit(self, _MOST_UNREAD_BYTES)

    def _skip(self, partition: int, share: float) -> bool:
        """Or else the worker would soon read nothing but requests whose time has run out."""
        start = self._read_to[partition]
        skipped = int(share * ((self.partitions.end(partition) or 0) - start))
        if start + skipped <= (self.partitions.position(partition) or inf):
            return False
        self._drop_unread([partition])
        self.partitions.seek(partition, start + skipped)
        self._intake.count_shed(skipped)
        self._read_to[partition] += skipped
        return True

    def _drop_unread(self, partitions: list[int]) -> None:
        self._unread = deque((batch, size) for batch, size in self._unread if batch[0].partition not in partitions)
        self.held_bytes = sum(size for _, size in self._unread)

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
