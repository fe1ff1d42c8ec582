"""Keeps the history: stores the alerts topic in Redis, follows verdicts up, and lets old alerts expire."""

import time
from collections.abc import Iterator, Sequence
from math import inf

from faceleaf import limits
from faceleaf.client.feeds import read_entry
from faceleaf.client.history import lag_of
from faceleaf.errors import Unavailable
from faceleaf.kafka import Cluster, Deliveries, Record, SharedProducer
from faceleaf.protocol import codec
from faceleaf.protocol.alerts import Alert
from faceleaf.store import Store
from faceleaf.store.connect import RedisFull
from faceleaf.store.history import History, filing, sightings
from faceleaf.store.history.tables import BATCH, pack
from faceleaf.store.shard import Position
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import IDLE_SECONDS, Handler
from faceleaf.worker.periodic import Wake

_REPLAY_POLL_SECONDS = 0.1
_UNMATCHED_MS = 60_000  # that a verdict waits for its alert, once the history has all that Kafka holds


class HistoryHandler(Handler):
    """Shares ingest's thread. Like ingest, it resumes at the offsets that Redis stored with the data."""

    from_committed = False
    is_elected = True

    def __init__(self, cluster: Cluster, gallery: GalleryState) -> None:
        self.topic = gallery.topics.alerts
        self.group = gallery.fleet.group(gallery.topics.events)
        self._cluster, self._gallery = cluster, gallery
        self.offsets: dict[int, int] = {}  # of its partitions, as it last saw them in Redis; replaced, never changed
        self.is_waiting = False  # for Redis to take alerts again
        self.must_resume = False  # set from another thread, when Redis does not stand where this handler does
        self.assigned = Wake()

    def open(self) -> None:
        self.offsets, self.is_waiting = {}, False

    def close(self) -> None:
        self.offsets = {}

    def assign(self, partitions: list[int]) -> dict[int, int]:
        store, topic = self._store(), self._cluster.topic(self.topic)
        progress, ends = filing.progress(store), self._cluster.ends(topic)
        is_cut_back = any(offset > ends.get(partition, 0) for partition, offset in progress.offsets.items())
        if progress.topic_id is not None and (progress.topic_id != topic.id or is_cut_back):
            filing.start(store, topic.id)
            progress = filing.progress(store)
        self.offsets = self.offsets | {partition: progress.offsets.get(partition, 0) for partition in partitions}
        self.assigned.set()
        starts = self._cluster.starts(topic)
        return {partition: max(self.offsets[partition], starts[partition]) for partition in partitions}

    def revoke(self, partitions: list[int]) -> None:
        self.offsets = {partition: offset for partition, offset in self.offsets.items() if partition not in partitions}

    def submit(self, polled: dict[int, list[Record]]) -> None:
        for partition, records in polled.items():
            for first in range(0, len(records), BATCH):
                if not self._add(partition, records[first : first + BATCH]):
                    self.partitions.pause(self.partitions.owned)
                    self.is_waiting = True
                    return

    def poll(self, now: float) -> float:
        if self.must_resume:
            self.must_resume = self.is_waiting = False
            for partition, offset in self.assign(self.partitions.owned).items():
                self.partitions.seek(partition, offset)
            self.partitions.resume(self.partitions.owned)
        return _REPLAY_POLL_SECONDS if self.is_waiting else IDLE_SECONDS

    def committable(self) -> dict[int, int]:
        return self.offsets

    def _add(self, partition: int, records: Sequence[Record]) -> bool:
        offsets = range(self.offsets[partition], records[-1].offset + 1)
        try:
            if self.is_waiting or not filing.add(self._store(), partition, offsets, list(_alerts_in(records))):
                return False
        except RedisFull:  # giving the topic up would make ingest's group rebalance, and help nobody
            self._gallery.metrics.errors.labels("history").inc()
            return False
        self.offsets = self.offsets | {partition: offsets.stop}
        return True

    def _store(self) -> Store:
        return self._gallery.metadata.current().store


class HistoryUpkeep:
    """Periodic steps, which only the worker that reads the alerts topic takes."""

    def __init__(
        self, cluster: Cluster, gallery: GalleryState, handler: HistoryHandler, producer: SharedProducer
    ) -> None:
        self._cluster, self._gallery, self._handler, self._producer = cluster, gallery, handler, producer
        self._replay_ends: tuple[str, dict[int, int]] | None = None  # with the epoch that they were sampled for

    def step(self) -> float:
        if not (offsets := self._handler.offsets):
            return inf
        store = self._gallery.metadata.current().store
        progress = filing.progress(store)
        if progress.topic_id is None:
            return 0 if self._start(store) else _REPLAY_POLL_SECONDS
        has_lost_writes = any(progress.offsets.get(partition, 0) < offset for partition, offset in offsets.items())
        if has_lost_writes or self._handler.is_waiting:
            self._handler.must_resume = True
        if filing.update_some(store):
            return 0
        history, deliveries = History(store), Deliveries(self._producer)
        alert_ids, events = history.follow_ups()
        if not alert_ids:
            return inf
        for event in events:
            deliveries.send(self._gallery.topics.events, codec.encode(event))
        try:
            deliveries.confirm()
        except Unavailable as error:
            raise Unavailable(
                f"a verdict's exclusion or face waits, and needs the role verdict-worker: {error}"
            ) from None
        history.note_followed_up(alert_ids)
        return 0

    def expire(self) -> float:
        if not self._handler.offsets:
            return inf
        current, topic = self._gallery.metadata.current(), self._gallery.topics.alerts
        if not current.store.head().settings.thumbnails:
            sightings.drop_all(current.store)
        now_ms, lag = round(time.time() * 1000), lag_of(self._cluster, current.store)
        self._gallery.metrics.history_lag.set(lag.records)
        retention_ms = int(self._cluster.configs([topic])[topic]["retention.ms"])
        raised_before = now_ms - retention_ms if retention_ms >= 0 else 0
        unmatched_before = now_ms - _UNMATCHED_MS if lag.is_started and not lag.records else None
        stop_at = time.monotonic() + 1
        while filing.expire_some(current.store, raised_before, unmatched_before):
            if time.monotonic() > stop_at:
                return 0
        return inf

    def _start(self, store: Store) -> bool:
        """Waits for a replay of the events, during which Redis knows of erasures but not of the renames before them."""
        if self._replay_ends is None or self._replay_ends[0] != store.epoch:
            self._replay_ends = store.epoch, self._cluster.ends(self._cluster.topic(self._gallery.topics.events))
        positions = store.positions()
        if any(positions.get(partition, Position()).offset < end for partition, end in self._replay_ends[1].items()):
            return False
        self._replay_ends = None
        sightings.adopt_format_2(store, round(time.time() * 1000))
        filing.start(store, self._cluster.topic(self._gallery.topics.alerts).id)
        return True


def _alerts_in(records: Sequence[Record]) -> Iterator[filing.Raised]:
    """Passes over what no worker can have written, since another program's record must not stop the history."""
    for record in records:
        if (alert := read_entry(record.value, Alert)) and 0 < len(alert.alert_id) <= limits.MAX_NAME:
            try:
                pack(alert)
            except (OverflowError, UnicodeError):
                continue
            yield filing.Raised(alert, record.offset, max(0, record.timestamp))
