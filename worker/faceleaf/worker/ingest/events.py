"""The write path: events from Kafka, checked, and handed to Redis together with their offsets."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from time import perf_counter

from faceleaf.admin import continuity
from faceleaf.admin.configuration import SettingsRecovery
from faceleaf.kafka import Cluster, Record
from faceleaf.replica.read_ahead import one_ahead
from faceleaf.store.connect import REDIS_IS_FULL, RedisFull
from faceleaf.store.erasures import Digests
from faceleaf.store.shard import Position
from faceleaf.store.store import lowest
from faceleaf.telemetry.logs import log
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Handler
from faceleaf.worker.ingest.batches import Batch, Batcher

_BEAT_SECONDS = 1.0
_CONFIRM_SECONDS = 0.1  # that other galleries' events wait for this one's rejections
_OVERLAP_FROM = 256 * 1024  # bytes in a poll; less is not worth a thread


class EventHandler(Handler):
    """Stores each partition's events in order. Redis alone says where to resume; Kafka's offsets serve lag monitors."""

    from_committed = False

    def __init__(self, cluster: Cluster, gallery: GalleryState, wake_barrier: Callable[[], None]) -> None:
        self.topic = gallery.topics.events
        self.group = gallery.fleet.group(self.topic)
        self._cluster = cluster
        self._metrics = gallery.metrics
        self._metadata = gallery.metadata
        self._wake_barrier = wake_barrier
        self._settings_recovery = SettingsRecovery(cluster, every=math.inf)  # the barrier's asks from time to time
        self._positions: dict[int, Position] = {}  # after the last batch that was made
        self._held_up: dict[int, deque[Batch]] = {}  # by a full Redis; their partitions are paused
        self._unconfirmed: list[Batch] = []  # behind rejections that Kafka is slow to confirm; likewise paused
        self._beat_at = 0.0
        self.is_check_wanted = True

    @property
    def is_held_up(self) -> bool:
        return bool(self._held_up)

    def open(self) -> None:
        self._positions, self._held_up, self._unconfirmed = {}, {}, []
        self._store = self._metadata.current().store
        self._store.check_writable()
        self._read_positions()

    def assign(self, partitions: list[int]) -> dict[int, int]:
        topic = self._cluster.topic(self.topic)
        continuity.check_history(self._cluster, topic, self._store)
        stored = self._store.positions()
        self._positions |= {partition: stored.get(partition, Position()) for partition in partitions}
        offsets = {partition: self._positions[partition].offset for partition in partitions}
        continuity.check_offsets(self._cluster, topic, offsets)
        return offsets

    def revoke(self, partitions: list[int]) -> None:
        for partition in partitions:
            self._positions.pop(partition, None)
            self._held_up.pop(partition, None)
        self._unconfirmed = [batch for batch in self._unconfirmed if batch.partition not in partitions]

    def submit(self, polled: dict[int, list[Record]]) -> None:
        """The commit order. A crash at any step repeats the batch, and a shard skips what it has."""
        # 1. Check the records and send their rejections: for the next batch while this one is stored.
        batches = self._checked_batches(polled)
        is_large = sum(len(record.value or b"") for records in polled.values() for record in records) > _OVERLAP_FROM
        with closing(one_ahead(batches) if is_large else batches) as checked:
            self._commit(checked)

    def _commit(self, batches: Iterable[Batch]) -> None:
        lost: set[int] = set()
        for batch in batches:
            if batch.partition in lost:
                continue
            # 2. Have Kafka confirm the rejections.
            if self._unconfirmed or (batch.refused and not self._has_confirmed(_CONFIRM_SECONDS)):
                self._unconfirmed.append(batch)
            elif batch.partition in self._held_up:
                self._held_up[batch.partition].append(batch)
            # 3. On each shard, store the events and the new position in one script.
            elif not self._store_or_hold(batch):
                lost.add(batch.partition)
        self.partitions.pause(self._held_up.keys() | {batch.partition for batch in self._unconfirmed})
        self._read_again(lost)

    def _has_confirmed(self, patience: float) -> bool:
        return self.outbox.has_confirmed(self.outbox.sent, patience)

    def poll(self, now: float) -> float:
        if self._unconfirmed and self._has_confirmed(0):
            confirmed, self._unconfirmed = self._unconfirmed, []
            self.partitions.resume({batch.partition for batch in confirmed})
            self._commit(confirmed)
        if self._unconfirmed:
            return _CONFIRM_SECONDS
        # A transaction's marker moves a partition on without a record, and the barrier waits for it.
        if marked := [part for part, at in self._positions.items() if self._end(part, []) > at.offset]:
            self.submit({partition: [] for partition in marked})
        if now >= self._beat_at and (self.is_check_wanted or self._held_up):
            self._beat_at, self.is_check_wanted = now + _BEAT_SECONDS, False
            self._retry_held_up()
            stored = self._read_positions()  # so that a rollback is noticed on an idle topic too
            self._read_again(
                {part for part, at in self.committable().items() if stored.get(part, Position()).offset < at}
            )
        return self._beat_at - now if now < self._beat_at else _BEAT_SECONDS

    def committable(self) -> dict[int, int]:
        held = {batch.partition: batch.start for batch in reversed(self._unconfirmed)}
        held |= {partition: batches[0].start for partition, batches in self._held_up.items()}
        return {partition: at.offset for partition, at in self._positions.items()} | held

    def _checked_batches(self, polled: dict[int, list[Record]]) -> Generator[Batch, None, None]:
        # The settings are read afresh, so that a replay judges these events as they are judged now.
        batcher = Batcher(
            self._settings_recovery.head(self._store).history, self._digests, self._metadata.current().generation
        )
        ends = {partition: self._end(partition, records) for partition, records in polled.items()}

        def batches() -> Generator[Batch, None, None]:
            for partition, records in polled.items():
                for batch in batcher.batches(partition, self._positions[partition], records, ends[partition]):
                    if batch.refused:
                        self.outbox.reject(batch.refused, batch.records)
                    self._positions[partition] = batch.end
                    yield batch

        return batches()

    def _read_positions(self) -> dict[int, Position]:
        """Also notes whether upserts need their erasure hashes, which a gallery that never erased anyone is spared."""
        states = self._store.states()
        self._digests = Digests(self._store.salt) if any(state.erasures for state in states) else None
        return lowest([state.positions for state in states], Position())

    def _end(self, partition: int, records: list[Record]) -> int:
        least = records[-1].offset + 1 if records else self._positions[partition].offset
        return max(least, self.partitions.position(partition) or 0)

    def _store_or_hold(self, batch: Batch) -> bool:
        """False if Redis has lost what came before it."""
        try:
            return self._store_batch(batch)
        except RedisFull:
            if not self._held_up:
                log.warning("upserts wait in Kafka", cause=REDIS_IS_FULL)
            self._held_up[batch.partition] = deque([batch])
        self._store_front(batch)
        return True

    def _store_front(self, batch: Batch) -> None:
        """A full Redis still takes what is no upsert, since that may free memory."""
        front = batch.before_first_upsert()
        self._store.apply(front.partition, front.start, front.end, front.writes)
        self._wake_barrier()

    def _store_batch(self, batch: Batch) -> bool:
        if not self._store.apply(batch.partition, batch.start, batch.end, batch.writes):
            return False
        self._wake_barrier()
        if batch.records:
            self._metrics.ingest_seconds.observe(perf_counter() - batch.begun)
        for kind, count in batch.kinds.items():
            self._metrics.events.labels(kind.__name__.lower()).inc(count)
        if refused := batch.refused:
            log.debug("events refused", count=len(refused), first=str(refused[0].error))
        return True

    def _retry_held_up(self) -> None:
        for partition, batches in list(self._held_up.items()):
            try:
                while batches and self._store_batch(batches[0]):
                    batches.popleft()
            except RedisFull:
                self._store_front(batches[0])
                continue
            del self._held_up[partition]
            self._read_again({partition} if batches else set())
            self.partitions.resume([partition])
        if self._held_up:
            self._metrics.errors.labels("ingest").inc()

    def _read_again(self, partitions: set[int]) -> None:
        for partition in partitions:
            log.warning("Redis lost writes; reading them again from Kafka", partition=partition)
            if self._held_up.pop(partition, None):
                self.partitions.resume([partition])
            self.partitions.seek(partition, self.assign([partition])[partition])
