"""Bringing a gallery back from a snapshot. Every check comes before the first change."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from faceleaf.admin import configuration, continuity, durability, lifecycle, parts, topics
from faceleaf.admin.backup import last_export, since
from faceleaf.admin.backup.snapshot import SnapshotReader
from faceleaf.admin.migration.last_upserts import with_last_upserts
from faceleaf.admin.migration.waiting import run_waiting
from faceleaf.admin.reattach import attached
from faceleaf.errors import NoGallery, SetupError, Unavailable
from faceleaf.kafka import Cluster, Topic
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.store import Store, safety
from faceleaf.store.connect import Connection, RedisFull
from faceleaf.store.keyspace import SetAside, creation_lock, delete_keys, has_head, is_aside
from faceleaf.store.loading import Loader

_FORCE = "Faces that were deleted since the snapshot could come back. Use a newer one, or add --force to accept that"

Differences = dict[str, tuple[Any, Any]]  # by setting: the value that does not count, and the one in force


class Restored(NamedTuple):
    faces: int
    replays: bool  # whether Kafka holds every event since the snapshot
    taken_at: float
    knows_erasures: bool  # whether Kafka holds the hashes of the erasures since
    erased: int  # faces that those took out of the snapshot
    from_snapshot: Differences
    from_replaced: Differences
    original: str  # the gallery that the snapshot was taken of


def restore(
    cluster: Cluster,
    redis: Connection,
    file: BinaryIO,
    *,
    replace: bool = False,
    force: bool = False,
    discard_first: bool = False,
) -> Restored:
    """A gallery that it is to `replace` comes back if the restore fails, unless `discard_first` frees its memory."""
    gallery, snapshot = cluster.settings.gallery, SnapshotReader(file)
    header = snapshot.header
    if is_aside(redis, gallery):  # an earlier restore was killed
        with creation_lock(redis, gallery) as lock:
            SetAside(redis, gallery, lock.reacquire).put_back()
    if not replace:
        _check_vacant(redis, gallery, snapshot.settings)
    _check_room(redis, file)
    has_hashes = sum(isinstance(part, parts.Erasures) for part in snapshot.parts()) > 0
    present = since.find_present(redis, gallery)
    try:
        replays = _check_kafka(cluster, snapshot, present)
    except continuity.Discontinuity:
        if not force:
            raise
        replays = False

    partitions = len(set().union(*snapshot.positions)) or topics.DEFAULT_PARTITIONS
    lifecycle.prepare_servers(cluster, redis, partitions)
    topic = cluster.topic(Topics(gallery).events)
    is_same = since.is_followed(cluster, header, topic)
    erasures, knows_erasures = since.erasures(cluster, snapshot, has_hashes, present)
    with creation_lock(redis, gallery) as lock:
        if not replace:
            _check_vacant(redis, gallery, snapshot.settings)
        history, replaced = since.settings(cluster, snapshot, is_same, present)
        old, keeps_old = SetAside(redis, gallery, lock.reacquire), replace and not discard_first
        if not keeps_old:
            durability.keep(cluster, history, erasures, topic.id)  # some of which only the old gallery may hold
            delete_keys(redis, gallery)
        try:
            if keeps_old:
                old.move()
            store = Store.draft(redis, gallery, history, erasures.salt)
            loader = Loader(store)
            _load(cluster, topic, loader, store, SnapshotReader(file), lock.reacquire)
            erased = loader.recover_erasures(erasures.records, has_gap=not replays, orderings=header.orderings)
            loader.finish(snapshot.positions, header.orderings, header.unfinished)
            lock.reacquire()
            # Kafka is changed only now, so that a gallery which comes back finds its topics as they were.
            durability.keep(cluster, history, erasures, topic.id)
            durability.keep_erasures(cluster, durability.stored_erasures(store))
            if not replays:
                topics.mark_as_partial(cluster, topic)
                store = attached(cluster, store, topic, is_same)
            if snapshot.format < 3:
                run_waiting(cluster, store, topic.id, lock.reacquire)
            faces = sum(state.faces for state in store.states())
            lock.reacquire()
        except BaseException as error:
            outcome = "Run this restore again"
            with suppress(Unavailable):
                if lock.owned():
                    outcome = _undo(redis, gallery, old, error)
            if isinstance(error, Unavailable):
                raise Unavailable(f"{error}. {outcome}") from error
            raise
        old.discard()
        if not store.publish(topic.id, first_model=header.first_model):
            raise SetupError(f"another command made the gallery {gallery} meanwhile")
    last_export.note(store, header)
    from_snapshot, from_replaced = (
        configuration.differences(each, history.latest) for each in (snapshot.settings, replaced or history.latest)
    )
    return Restored(
        faces, replays, header.taken_at, knows_erasures, erased, from_snapshot, from_replaced, header.gallery
    )


def _undo(redis: Connection, gallery: str, old: SetAside, error: BaseException) -> str:
    """Returns what Redis now holds, in words."""
    if old.put_back() or has_head(redis, gallery):
        way_out = ". If Redis cannot hold both galleries, add --discard-first" if isinstance(error, RedisFull) else ""
        return f"The gallery {gallery} is as it was{way_out}"
    delete_keys(redis, gallery)
    return f"Redis now holds no gallery {gallery}: run this restore again"


def _load(
    cluster: Cluster,
    topic: Topic,
    loader: Loader,
    store: Store,
    snapshot: SnapshotReader,
    hold_on: Callable[[], object],
) -> None:
    contents = snapshot.parts()
    if snapshot.format == 1 and since.is_followed(cluster, snapshot.header, topic):
        contents = with_last_upserts(contents, cluster, topic, snapshot.positions, hold_on)
    if not any(cluster.ends(cluster.topic(Topics(store.gallery).alerts)).values()):
        # Their alerts will never come, and only those could show that a note is about someone who was erased since.
        contents = (part for part in contents if not isinstance(part, parts.Verdicts))
    parts.load(loader, contents, store.redis, hold_on)


def _check_kafka(cluster: Cluster, snapshot: SnapshotReader, present: since.Present | None) -> bool:
    """True if Kafka continues the snapshot, and False for a fresh start. Anything between is a Discontinuity."""
    header, name = snapshot.header, Topics(cluster.settings.gallery).events
    topic: Topic | None = cluster.existing([name]).get(name)
    if topic and since.is_followed(cluster, header, topic):
        for positions in snapshot.positions:
            offsets = dict.fromkeys(topic.partitions, 0) | {part: at.offset for part, at in positions.items()}
            continuity.check_offsets(cluster, topic, offsets, _FORCE)
            if continuity.rewound(cluster, topic, positions):
                raise continuity.Discontinuity(f"{name} has lost records that the snapshot holds", _FORCE)
        return True
    if topic and not topics.is_unused(cluster, topic):
        raise continuity.Discontinuity(f"{name} holds events, but is not the topic that the snapshot follows", _FORCE)
    if header.gallery == cluster.settings.gallery and (
        header.kafka_id == cluster.id() or (present and present.follows(header))
    ):
        raise continuity.Discontinuity(f"the topic {name} was deleted, with all events since the snapshot", _FORCE)
    return False


def _check_vacant(redis: Connection, gallery: str, settings: GallerySettings) -> None:
    """A gallery that was created with the same settings and never written to has nothing to lose."""
    if (head := lifecycle.find_head(redis, gallery)) is None:
        return
    try:
        states = Store(redis, gallery, head.epoch, head.history, head.salt).states()
    except NoGallery:
        found = "is partly there"
    else:
        if head.settings == settings and not any(state.changes for state in states):
            return
        faces = sum(state.faces for state in states)
        found = f"exists, with {faces:,} faces" + ("" if head.settings == settings else " and other settings")
    raise SetupError(f"the gallery {gallery} {found}. Add --replace to discard it, or choose another --gallery")


def _check_room(redis: Connection, file: BinaryIO) -> None:
    """Redis needs more than the file's size, so this refuses only what surely cannot fit."""
    size, room = os.fstat(file.fileno()).st_size, (safety.fullest(redis)[1] or 0) * len(safety.primaries(redis))
    if 0 < room < size:
        raise SetupError(f"the snapshot has {size:,} bytes, and Redis allows {room:,}: raise its `maxmemory`")
