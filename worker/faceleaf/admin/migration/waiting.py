"""What formats 1 and 2 had read from Kafka but not yet applied: waiting events, and provisional faces.

Format 2 kept them in a queue on each shard. Snapshots and format 1 are loaded into that same queue, and `run_waiting`
empties it before any worker sees the gallery. Each commit takes its events off the queue, so a killed run can go on.
"""

import heapq
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from faceleaf.admin import continuity
from faceleaf.errors import Unavailable
from faceleaf.kafka import (
    Cluster,
    Deliveries,
    SharedProducer,
    TopicPartition,
    erasures_topic,
    read_partitions,
    timeouts,
)
from faceleaf.protocol.events import WATCHLIST_TAG, Event, Upsert, as_message, read_event
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.history import SettingsHistory
from faceleaf.store import Store
from faceleaf.store.commit import Commit
from faceleaf.store.connect import RedisFull
from faceleaf.store.erasures import Digests
from faceleaf.store.faces import StoredFace
from faceleaf.store.layouts import RECORD, VERSION
from faceleaf.store.records import pack_face, unpack_face
from faceleaf.store.shard import Position, ShardState
from faceleaf.store.view import PAGE, ShardView, page_size
from faceleaf.store.working_set import WorkingSet
from faceleaf.writer.intake import DueEvents, Intake, VersionedEvent, shards_lacking
from faceleaf.writer.merge import Merge
from faceleaf.writer.recorder import Recorder
from faceleaf.writer.writer import Vectors, Writer

# A key in the queue is a version and one of these. A batch lists upserts that may have been stored ahead of their turn.
_BATCH, _EVENT, _UPSERT, _HOLD = (bytes([kind]) for kind in range(4))
_BATCH_PREFIX = bytes(8)
_SENT_FIELDS = "person", "camera", "seen_at", "quality", "expires_at", "ref", "thumbnail", "gateway_key"

_Queued = tuple[bytes, int]  # a key, and the shard whose queue has it


def read_old_event(message: dict[str, Any]) -> Event:
    """A `watch` with no list was an `unwatch`."""
    is_unwatch = message.get("op") == "watch" and message.get("watchlist") is None
    return read_event(message | {"op": "unwatch"} if is_unwatch else message)


def add_events(view: ShardView, events: Iterable[tuple[bytes, Event]]) -> None:
    _enqueue(commit := Commit(view), dict(_entry_of(version, event) for version, event in events))
    commit.run()


def add_provisional(view: ShardView, upserts: Sequence[tuple[bytes, str]]) -> None:
    """Takes the versions and ids of faces that were stored ahead of their turn."""
    commit = Commit(view)
    for batch in (upserts[first : first + PAGE] for first in range(0, len(upserts), PAGE)):
        _enqueue(commit, {batch[0][0] + _BATCH: _BATCH_PREFIX + msgspec.msgpack.encode([*zip(*batch, strict=True)])})
    commit.run()


def run_waiting(
    cluster: Cluster,
    store: Store,
    topic_id: str,
    hold_on: Callable[[], object],
    on_erasure: Callable[[], object] = lambda: None,
) -> None:
    """Runs the queue in its turn, among the earlier events that Kafka still holds.

    `topic_id` is of the topic that the store's positions are in.
    """
    for view in map(ShardView, store.shards):
        _take_back_provisional(store, view, hold_on)
    states = store.states()
    is_level = all(state.visible == states[0].visible for state in states)
    if not is_level or any(_front(view, 1) for view in map(ShardView, store.shards)):
        with SharedProducer(cluster.settings) as producer, ExitStack() as reading:
            recorder = Recorder(Topics(store.gallery), Deliveries(producer), timeouts.CALL)
            writer = Writer(store, lambda: store.history, recorder, _NoIndex(on_erasure))
            intake = _QueueIntake(cluster, store, topic_id, writer.positions, reading)
            while not intake.is_done or writer.has_work_in_hand:
                hold_on()
                writer.step(intake)
                if writer.is_redis_full:
                    raise RedisFull


class _NoIndex(NamedTuple):
    """The next rebuild chooses these faces' leaves."""

    on_erasure: Callable[[], object]

    def choose_leaves(self, vectors: Vectors) -> tuple[int, NDArray[np.int32]]:
        return 0, np.empty((len(vectors), 0), np.int32)

    def note_erased(self, vectors: Vectors) -> None:
        self.on_erasure()


class _QueueIntake(Intake):
    """Merges the queues with the partitions that Kafka continues, until the queues are empty and the shards level."""

    def __init__(
        self, cluster: Cluster, store: Store, topic_id: str, positions: dict[int, Position], reading: ExitStack
    ) -> None:
        topic = cluster.topic(Topics(store.gallery).events)
        starts, ends = cluster.starts(topic), cluster.ends(topic)
        offsets = {part: positions.get(part, Position()).offset for part in ends}
        lost = continuity.rewound(cluster, topic, positions) if continuity.may_be_same(topic.id, topic_id) else ends
        # A partition that Kafka does not continue stays where it is, for `reattach` to decide about.
        self._ends = {
            part: end for part, end in ends.items() if starts[part] <= offsets[part] < end and part not in lost
        }
        merge = Merge(positions, lambda: self._ends)
        super().__init__(merge, lambda: erasures_topic.format_3_since(cluster), store.first_model)
        self.is_done = False
        self._store, self._topic = store, topic.name
        self._from_kafka: list[VersionedEvent] = []
        if self._ends:
            places = {TopicPartition(topic.name, part): offsets[part] for part in self._ends}
            self._reader = reading.enter_context(read_partitions(cluster.settings, places, skip_gaps=False))

    def take(self, history: SettingsHistory, states: Sequence[ShardState], wants_time: bool) -> DueEvents:
        views, page = list(map(ShardView, self._store.shards)), page_size(history.latest.dim)
        fronts = ([(key, view.shard.number) for key in _front(view, page + 2)] for view in views)
        queued = list(islice(heapq.merge(*fronts), page + 2 * len(views) + 1))
        is_level = all(len({state.visible.get(part, 0) for state in states}) == 1 for part in self._ends)
        if not queued and (is_level or not self._fetch(history, states)):
            self.is_done = True
            return DueEvents([], {}, 0)

        # Events run up to the last that was read from Kafka, or the last of this page, whichever comes first.
        limits = [self._from_kafka[-1].version] if self._fetch(history, states) else []
        if len(queued) > page + 2 * len(views):
            queued = [each for each in queued if each[0][:-1] < queued[-1][0][:-1]]
        limit = min([*limits, *(key[:-1] for key, _ in queued[-1:])])
        queued = [each for each in queued if each[0][:-1] <= limit]
        read = [each for each in self._from_kafka if each.version <= limit]
        del self._from_kafka[: len(read)]
        return _DueFromQueue(_merged(views, queued, read), queued, self._positions())

    def _fetch(self, history: SettingsHistory, states: Sequence[ShardState]) -> bool:
        """Returns whether Kafka has a further event."""
        deadline = time.monotonic() + timeouts.CALL
        while not self._from_kafka:
            self._from_kafka = super().take(history, states, wants_time=False).events
            unread = [part for part, end in self._ends.items() if self.merge.start_of(part) < end]
            if self._from_kafka or (not unread and self.merge.is_empty):
                break
            if time.monotonic() > deadline:
                raise Unavailable(f"Kafka did not deliver {self._topic} in time; run this again")
            polled = self._reader.poll(0.1) if unread else {}
            for place in self._reader.partitions:
                self.merge.add(place.partition, polled.get(place, []), self._reader.position(place) or 0)
            deadline = time.monotonic() + timeouts.CALL if polled else deadline
        return bool(self._from_kafka)

    def _positions(self) -> dict[int, Position]:
        """Those of the merge, but before the events that have been kept back."""
        positions = self.merge.positions()
        for each in reversed(self._from_kafka):
            time_ms, partition, offset, place = VERSION.unpack(each.version)
            positions[partition] = Position(offset, time_ms, place)
        return positions


class _DueFromQueue(DueEvents):
    """Nothing expires during a migration, so its time is never settled."""

    def __init__(self, events: list[VersionedEvent], queued: list[_Queued], ends: dict[int, Position]) -> None:
        super().__init__(events, ends, 0)
        self._queued = queued

    def settled_ms(self, count: int) -> int:
        return 0

    def note_done(self, commits: Sequence[Commit], count: int, is_last_unfinished: bool) -> bool:
        done = {(each.version, type(each.event) is Upsert) for each in self.events[:count]}
        for number, commit in enumerate(commits):
            its = (key for key, shard in self._queued if shard == number)
            _dequeue(commit, [key for key in its if (key[:-1], key[-1:] == _UPSERT) in done])
        return super().note_done(commits, count, is_last_unfinished)


def _merged(views: Sequence[ShardView], queued: list[_Queued], read: list[VersionedEvent]) -> list[VersionedEvent]:
    """One event may be in several queues, and in Kafka for a shard that had not read it."""
    states = [view.state for view in views]
    found = {(each.version, type(each.event) is Upsert): each for each in read}
    shards: dict[tuple[bytes, bool], set[int]] = {}
    for view in views:
        its = [key for key, shard in queued if shard == view.shard.number]
        for key, body in zip(its, view.fields("waiting", its), strict=True):
            identity = key[:-1], key[-1:] == _UPSERT
            found.setdefault(identity, VersionedEvent(key[:-1], _event_of(key, body or b"")))
            shards.setdefault(identity, set()).add(view.shard.number)
    throughs = [state.ordering.through for state in states]
    for identity, each in found.items():
        each.shards = shards_lacking(each.version, states) | shards.get(identity, set())
        each.is_repeat = min(throughs) < each.version <= max(throughs)
    return [found[identity] for identity in sorted(found)]


def _take_back_provisional(store: Store, view: ShardView, hold_on: Callable[[], object]) -> None:
    """Turns each face that was stored ahead of its turn into a waiting upsert."""
    others = 0
    while front := _front(view, 100, skip=others):
        hold_on()
        others += sum(key[-1:] in (_EVENT, _UPSERT) for key in front)
        for key in (key for key in front if key[-1:] in (_BATCH, _HOLD)):
            (body,) = view.fields("waiting", [key])
            versions, ids, *_ = msgspec.msgpack.decode(body[len(_BATCH_PREFIX) :]) if body else ([], [])
            sent, page = set(zip(ids, versions, strict=True)), page_size(store.settings.dim)
            for first in range(0, len(ids), page):
                _take_back(store, view, ids[first : first + page], sent)
            _dequeue(commit := Commit(view), [key])
            commit.run()


def _take_back(store: Store, view: ShardView, ids: list[str], sent: set[tuple[str, bytes]]) -> None:
    gallery = WorkingSet([view], store.history, Digests(store.salt))
    found = [
        (face_id, slot, record) for face_id, at, slot, record in view.by_id(ids) if record and (face_id, at) in sent
    ]
    pictures = view.fields("thumbnails", [face_id for face_id, _, _ in found])
    waiting = {}
    for (_, slot, record), picture in zip(found, pictures, strict=True):
        waiting[record[: VERSION.size] + _UPSERT] = record + (picture or b"")[VERSION.size :]
        gallery.remove(gallery.adopt(0, slot, record), b"")
    _enqueue(gallery.commits[0], waiting)
    gallery.finish()[0].run()


def _entry_of(version: bytes, event: Event) -> tuple[bytes, bytes]:
    """An upsert waits as a face record, with its flags in the header and its picture at the end."""
    if not isinstance(event, Upsert):
        return version + _EVENT, msgspec.msgpack.encode(as_message(event))
    record = bytearray(pack_face(StoredFace.of(event, version), 0))
    record[RECORD.spans["replace"]], record[RECORD.spans["readmit"]] = [bool(event.replace)], [bool(event.readmit)]
    return version + _UPSERT, bytes(record) + (event.thumbnail or b"")


def _event_of(key: bytes, body: bytes) -> Event:
    if key[-1:] == _EVENT:
        return read_old_event(msgspec.msgpack.decode(body))
    face = unpack_face(body).face
    face.thumbnail, watchlist = body[RECORD.number(body, "text_end") :] or None, face.decisions.sent_watchlist
    tags = face.tags if watchlist is None else {**(face.tags or {}), WATCHLIST_TAG: watchlist}
    given = {name: getattr(face, name) for name in _SENT_FIELDS}
    given |= {flag: bool(RECORD.number(body, flag)) for flag in ("replace", "readmit")}
    return Upsert(face.id, face.vector, tags=tags, **given)


def _front(view: ShardView, count: int, skip: int = 0) -> list[bytes]:
    front: list[bytes] = view.read("ZRANGE", "queue", skip, skip + count - 1)
    return front


def _enqueue(commit: Commit, entries: dict[bytes, bytes]) -> None:
    commit.add("ZADD", "queue", [part for key in entries for part in (b"0", key)])
    commit.write_table("waiting", entries)


def _dequeue(commit: Commit, queued: list[bytes]) -> None:
    commit.add("ZREM", "queue", queued)
    commit.add("HDEL", "waiting", queued)
