"""Runs a gallery's writer on the one worker that the consumer group elects for it."""

import time
from collections import Counter
from functools import cache
from itertools import chain
from math import inf

import numpy as np
from numpy.typing import NDArray

from faceleaf.admin import continuity
from faceleaf.admin.configuration import SettingsRecovery
from faceleaf.client.feeds import read_entry
from faceleaf.errors import Conflict
from faceleaf.kafka import Cluster, KafkaFailure, Record, erasures_topic, is_final, whole_topic
from faceleaf.protocol.events import OPS, Rejection
from faceleaf.store import rebuild_trigger, thumbnails
from faceleaf.store.connect import REDIS_IS_FULL
from faceleaf.store.records import key_of
from faceleaf.telemetry.logs import log
from faceleaf.worker.fleet import claim_writing
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import IDLE_SECONDS, Handler
from faceleaf.worker.periodic import Wake
from faceleaf.writer import expiry
from faceleaf.writer.intake import Conflicts, Intake
from faceleaf.writer.lookahead import Lookahead
from faceleaf.writer.merge import Merge
from faceleaf.writer.recorder import Recorder
from faceleaf.writer.rules import Effects
from faceleaf.writer.writer import Vectors, Writer

_SLICE_SECONDS = 0.5  # that one gallery's backlog keeps the thread from the others
_CONFIRM_SECONDS = 0.1  # that the others wait for Kafka to confirm this one's rejections
_WAITING_SECONDS = 0.1  # between looks, while events are in hand and cannot run
_MOST_HELD_BYTES = 8 * 2**20  # of one partition, before it is paused


class _EndsUnknownError(Exception):
    """Kafka did not say where the topic ends. It is the one failure after which the same writer can go on."""


class EventHandler(Handler):
    """Feeds every partition to the writer. Redis alone says where to resume; Kafka's offsets serve lag monitors."""

    from_committed = False
    is_elected = True

    def __init__(self, cluster: Cluster, gallery: GalleryState) -> None:
        self.topic = gallery.topics.events
        self.group = gallery.fleet.group(self.topic)
        self._cluster = cluster
        self._gallery = gallery
        self._writer: Writer | None = None
        self._settings = SettingsRecovery(cluster, every=inf)
        self._routine_settings = SettingsRecovery(cluster, every=0)
        self._lookahead: Lookahead | None = None  # from when Redis is full until the writer has caught up
        self.lookahead_wanted = Wake()
        self._is_check_wanted = False

    # Periodic jobs, which run on other threads

    def ask_for_check(self) -> float:
        """So that expiry, and a loss of writes in Redis, need no event to be noticed."""
        self._is_check_wanted = True
        return inf

    def recover_settings(self) -> float:
        if self._writer:
            self._routine_settings.head(self._gallery.metadata.current().store)
        return inf

    def look_ahead(self) -> float:
        lookahead = self._lookahead
        return inf if lookahead is None or lookahead.read(self.committable()) else 0

    # The election

    def open(self) -> None:
        self._store = self._gallery.metadata.current().store
        self._store.check_writable()
        self._partition_count = len(self._cluster.topic(self.topic).partitions)

    def partitions_to_read(self, given: list[int]) -> list[int]:
        """One partition stands for the gallery. It depends on the name, so that galleries spread over the workers."""
        count = self._partition_count = max(self._partition_count, len(self._gallery.ends or ()))
        return list(range(count)) if key_of(self._gallery.name) % count in given else []

    def assign(self, partitions: list[int]) -> dict[int, int]:
        if self._writer is None and not claim_writing(self._store, self._gallery.fleet):
            return {}
        topic = self._cluster.topic(self.topic)
        if self._writer is None:
            continuity.check_history(self._cluster, topic, self._store)
            self._take_over()
        offsets = {partition: self._intake.merge.start_of(partition) for partition in partitions}
        continuity.check_offsets(self._cluster, topic, offsets)
        return offsets

    def revoke(self, partitions: list[int]) -> None:
        self.close()

    def close(self) -> None:
        self._writer = self._lookahead = None
        vars(self).pop("_intake", None)

    def _take_over(self) -> None:
        recorder = Recorder(self._gallery.topics, self.outbox.deliveries, _CONFIRM_SECONDS)
        self._writer = Writer(self._store, lambda: self._settings.head(self._store).history, recorder, self)
        format_3_since = cache(lambda: erasures_topic.format_3_since(self._cluster))
        merge = Merge(self._writer.positions, self._read_ends)
        self._intake = Intake(merge, format_3_since, self._store.first_model, cache(self._read_conflicts))
        self._ends_before_outage: object = self
        self._retry_at, self._is_check_wanted = -inf, True
        self._paused: set[int] = set()
        self._was_full = False  # when the writer last came to rest
        log.info("writing the gallery")

    def _read_conflicts(self) -> Conflicts:
        topic = self._cluster.topic(name := self._gallery.topics.rejected)
        starts = self._cluster.starts(topic)
        spans = {part: range(starts[part], end) for part, end in self._cluster.ends(topic).items()}
        return {
            (each.partition, each.offset, each.place): record.timestamp
            for record in chain.from_iterable(whole_topic.read_spans(self._cluster, name, spans))
            if (each := read_entry(record.value, Rejection)) and (each.code, each.topic) == (Conflict.code, self.topic)
        }

    # Writing

    def submit(self, polled: dict[int, list[Record]]) -> None:
        for partition, records in polled.items():
            self._intake.merge.add(partition, records)

    def poll(self, now: float) -> float:
        if (writer := self._writer) is None:
            return IDLE_SECONDS
        merge = self._intake.merge
        is_check, self._is_check_wanted = self._is_check_wanted, False
        if merge.is_empty and not (is_check or writer.has_work_in_hand):
            return IDLE_SECONDS
        if is_check:
            self._check(writer)
        for partition in self.partitions.owned:  # a transaction's marker moves a partition on without a record
            merge.add(partition, [], self.partitions.position(partition) or 0)
        has_more = now >= self._retry_at and self._write(writer, until=now + _SLICE_SECONDS)
        self._pause_those_ahead()
        if has_more:
            self._is_check_wanted = True
            return 0
        return _WAITING_SECONDS if writer.has_work_in_hand or not merge.is_empty else IDLE_SECONDS

    def drain(self) -> None:
        self.poll(time.monotonic())

    def committable(self) -> dict[int, int]:
        writer = self._writer
        return {partition: at.offset for partition, at in writer.positions.items()} if writer else {}

    def _check(self, writer: Writer) -> None:
        writer.refresh()
        if not (self._gallery.metadata.settings.thumbnails or self._store.head().settings.thumbnails):
            thumbnails.drop_all(self._store, writer.states)

    def _write(self, writer: Writer, until: float) -> bool:
        """Returns whether there may be more to do at once."""
        if self._gallery.ends is self._ends_before_outage:
            return False  # asking Kafka here would hold up the other galleries, until the sampler has an answer again
        try:
            while (begun := time.monotonic()) < until:
                spared = self._lookahead.spared if self._lookahead and writer.is_redis_full else None
                if (effects := writer.step(self._intake, spared)) is None:
                    break
                self._count(effects, time.monotonic() - begun)
            else:
                return True
        except _EndsUnknownError as error:
            self._ends_before_outage = self._gallery.ends
            self._note_outage("retrying", str(error), is_news=True)
        was_full, self._was_full = self._was_full, writer.is_redis_full
        if writer.is_redis_full:
            self._note_outage("upserts wait in Kafka", REDIS_IS_FULL, is_news=not was_full)
            self._retry_at = time.monotonic() + IDLE_SECONDS
            if any(expiry.has_expired(state, int(time.time() * 1000)) for state in writer.states):
                self._lookahead = self._lookahead or Lookahead(self._cluster, self.topic, self._store.settings)
                self.lookahead_wanted.set()
        elif self._intake.merge.is_empty and not writer.has_work_in_hand:
            self._lookahead = None
        return False

    def _read_ends(self) -> dict[int, int]:
        try:
            # The partitions are asked for each time: an earlier event may be on one that was just added.
            ends = self._cluster.ends(self._cluster.topic(self.topic))
        except KafkaFailure as error:
            if is_final(error):
                raise
            raise _EndsUnknownError(str(error)) from error
        self._partition_count = max(self._partition_count, len(ends))
        return ends

    def _pause_those_ahead(self) -> None:
        ahead = {part for part in self.partitions.owned if self._intake.merge.held_bytes(part) > _MOST_HELD_BYTES}
        if ahead != self._paused:
            self.partitions.pause(ahead - self._paused)
            self.partitions.resume(self._paused - ahead)
            self._paused = ahead

    def _count(self, effects: Effects, seconds: float) -> None:
        metrics = self._gallery.metrics
        if effects.events:
            metrics.ingest_seconds.observe(seconds)
        for kind, count in Counter(type(each.event) for each in effects.events).items():
            if kind in OPS:
                metrics.events.labels(OPS[kind]).inc(count)
        for refusal in effects.refusals:
            metrics.rejections.labels(refusal.error.code).inc()
        if refusals := effects.refusals:
            log.debug("events refused", count=len(refusals), first=str(refusals[0].error))

    def _note_outage(self, event: str, cause: str, is_news: bool) -> None:
        self._gallery.metrics.errors.labels("ingest").inc()
        if is_news:
            log.warning(event, part="ingest", cause=cause)

    # What the writer asks of the index

    def choose_leaves(self, vectors: Vectors) -> tuple[int, NDArray[np.int32]]:
        generation = self._gallery.metadata.current().generation
        return generation.checksum, generation.trained.assign(vectors)

    def note_erased(self, vectors: Vectors) -> None:
        rebuild_trigger.note_erased(self._store, vectors)
