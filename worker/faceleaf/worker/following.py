"""The periodic steps that keep a gallery's state current: its metadata, Kafka's end offsets and the change log."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

from faceleaf.admin import continuity
from faceleaf.errors import FaceleafError
from faceleaf.kafka import Cluster, Topic
from faceleaf.store.connect import Connection
from faceleaf.store.log_watch import LogWatch
from faceleaf.store.reader import ShardReader
from faceleaf.worker.gallery_state import GalleryState

_LEAST_GAP_SECONDS = 0.02
_CATCHING_UP_GAP_SECONDS = 0.1  # a newer sample is of no use until the replica has reached the last

_SHORTEST_REST = 0.01
_AWAITED_SECONDS = 1.0  # for so long after something began to wait for the replica, its log is polled
_ROUTINE_SECONDS = 15.0
_WATCH_SECONDS = 1.0
# The watcher's rests grow with the cost of one look, which grows with the logs.
_WAIT_REST_A_LOG, _POLL_REST_A_LOG = 0.0001, 0.01
_FEWEST_LOGS_COUNTED = 5


def refresh_metadata(gallery: GalleryState) -> None:
    """Also wakes the log tailer if the gallery is gone or replaced, or has a new generation."""
    before = None
    with suppress(FaceleafError):
        before = gallery.metadata.current()
    try:
        gallery.metadata.refresh()
    except FaceleafError:
        gallery.log_grew.set()
        raise
    now = gallery.metadata.current()
    if not before or now.head.epoch != before.head.epoch or now.generation.number != before.generation.number:
        gallery.log_grew.set()


class EndsSampler:
    """Asks Kafka where a gallery's events end, which is how a replica learns that it is recent.

    It also stops the gallery's work if the topic no longer continues what Redis holds.
    """

    def __init__(self, cluster: Cluster, gallery: GalleryState) -> None:
        self._cluster = cluster
        self._gallery = gallery
        self._checked: Topic | None = None
        self._answered_at = 0.0

    def step(self) -> float:
        gallery = self._gallery
        gap = _CATCHING_UP_GAP_SECONDS if gallery.freshness.is_catching_up else _LEAST_GAP_SECONDS
        if (early := self._answered_at + gap - time.monotonic()) > 0:
            return early
        asked_at, current = time.monotonic(), gallery.metadata.current()
        gallery.freshness.note_asking(asked_at)
        topic = self._cluster.topic(gallery.topics.events)
        continuity.check_identity(topic, current.head.topic_id)
        gallery.ends = self._cluster.ends(topic)
        if topic != self._checked:  # a new leader may lack records that the old one had
            continuity.check_history(self._cluster, topic, current.store)
            self._checked = topic
        gallery.freshness.note_ends(asked_at, gallery.ends)
        self._answered_at = time.monotonic()
        if gallery.replica and gallery.freshness.is_catching_up:
            gallery.await_changes()
        return gallery.metadata.settings.max_staleness / 4


def follow_log(gallery: GalleryState) -> float:
    """A step of the gallery's log tailer."""
    waited = time.monotonic() - gallery.awaited_at
    return gallery.log_tailer.step(max(waited, _SHORTEST_REST) if waited < _AWAITED_SECONDS else _ROUTINE_SECONDS)


class LogWatcher:
    """Wakes the tailers whose logs have grown, so that an idle gallery costs nothing. Tailers do not depend on it."""

    def __init__(self, redis: Connection, galleries: Callable[[], Iterable[GalleryState]]) -> None:
        self._watch = LogWatch(redis)
        self._galleries = galleries
        self._announced = WeakKeyDictionary[ShardReader, bytes]()  # the last entry that its tailer was woken for

    def step(self) -> float:
        readers = {reader: gallery for gallery in self._galleries() if (reader := gallery.log_tailer.last_reader)}
        if not readers:
            return _WATCH_SECONDS / 4
        read_to, by_key = {}, {}
        for reader in readers:
            key, entry = reader.log_position
            read_to[key], by_key[key] = max(entry, self._announced.get(reader, entry), key=_number), reader
        for key, entry in self._watch.grown(read_to, _WATCH_SECONDS).items():
            self._announced[by_key[key]] = entry
            readers[by_key[key]].log_grew.set()
        for gallery in readers.values():
            gallery.log_tailer.note_redis_answered()
        return max(len(readers), _FEWEST_LOGS_COUNTED) * (_POLL_REST_A_LOG if self._watch.polls else _WAIT_REST_A_LOG)


def _number(entry: bytes) -> int:
    return int(entry.partition(b"-")[0])
