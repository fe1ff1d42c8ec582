"""Migrating a gallery in Redis to the present format. Killed at any point, it can be run again."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import ceil

from faceleaf.admin import configuration, continuity, durability, lifecycle, parts, topics
from faceleaf.admin.migration import format_1
from faceleaf.admin.migration.last_upserts import with_last_upserts
from faceleaf.admin.migration.old_gallery import OldGallery, delete_remains, lost_shard
from faceleaf.admin.migration.past_renames import build_lineage
from faceleaf.admin.migration.waiting import run_waiting
from faceleaf.errors import SetupError, Unavailable
from faceleaf.kafka import Cluster, erasures_topic, settings_topic
from faceleaf.kafka.erasures_topic import Erasures
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.history import SettingsChange, SettingsHistory
from faceleaf.store import Store, keys, registry, safety
from faceleaf.store.connect import Connection, redis_errors
from faceleaf.store.generations import Generations
from faceleaf.store.keyspace import creation_lock
from faceleaf.store.loading import Loader
from faceleaf.store.store import FORMAT, read_head

_GRACE_SECONDS = 3  # beyond Kafka's session timeout, for a killed worker to leave its groups and the registry
_ALLOCATOR_SHARE = 1.25  # Redis rounds sizes up by as much as a quarter
_BYTES_BESIDES_RECORD = 300
_BUFFERED_RECORDS = 6000  # a page of a thousand is in several of Redis's buffers at once


def migrate(cluster: Cluster, redis: Connection) -> int | None:
    """Returns the number of faces, or None if the gallery was in the present format."""
    gallery = cluster.settings.gallery
    with redis_errors():
        its_format, is_under_way = redis.hmget(keys.key(gallery, "gallery"), ["format", "migrating"])
    if its_format == b"1":
        faces = _from_format_1(cluster, redis)
    else:
        faces = _from_format_2(cluster, redis) if its_format == b"2" or is_under_way else None
    delete_remains(redis, gallery, read_head(redis, gallery).settings.shards)
    return faces


def _from_format_2(cluster: Cluster, redis: Connection) -> int:
    """In place, since faces are stored alike."""
    gallery, record = cluster.settings.gallery, keys.key(cluster.settings.gallery, "gallery")
    lifecycle.prepare_servers(cluster, redis, topics.DEFAULT_PARTITIONS)
    with creation_lock(redis, gallery) as lock:
        head = read_head(redis, gallery, to_migrate=True)
        store = Store.draft(redis, gallery, head.history, head.salt)
        if lost := [shard.number for shard in store.shards if shard.is_lost()]:
            raise lost_shard(lost[0])
        _await_old_workers(cluster, store, lock.reacquire)
        # 1. Write to Kafka what it lacks, which also tries the ACLs. It may know of a later change of settings.
        store.history = settings_topic.read_history(cluster) or head.history
        if not store.history.continues(head.history):
            store.history = head.history
        erasures_topic.note_origin(cluster, head.topic_id)
        # 2. Fence off the old version: the format stops its commands, and the shards' new epoch its workers.
        redis.hset(record, mapping={"format": FORMAT, "migrating": 1})
        for shard in store.shards:
            shard.start({})
            # A commit that was cut short is dropped. Its events are still in that shard's queue.
            redis.unlink(*map(shard.key, ("prepared", "holds", "barrier")))
        # 3. Note past renames for the history, and run what was waiting. If that erases a face, the index is rebuilt.
        build_lineage(cluster, store, lock.reacquire)
        note_erased = partial(Generations(redis, gallery, head.epoch).note_erasure, checked=0, reflected=False)
        run_waiting(cluster, store, head.topic_id, lock.reacquire, note_erased)
        # 4. Publish.
        if not store.publish(head.topic_id, replacing=head.epoch):
            raise SetupError(f"another command changed the gallery {gallery} meanwhile")
        redis.hdel(record, "migrating")
    return sum(state.faces for state in store.states())


def _from_format_1(cluster: Cluster, redis: Connection) -> int | None:
    """By a copy, which replaces the old keys."""
    gallery = cluster.settings.gallery
    lifecycle.prepare_servers(cluster, redis, topics.DEFAULT_PARTITIONS)
    with creation_lock(redis, gallery) as lock:
        if (old := OldGallery.find(redis, gallery)) is None:
            return None
        # 1. Write the settings and the salt to Kafka, and read them back, which also tries the ACLs.
        history, erasures = _keep_in_kafka(cluster, old)
        store = Store.draft(redis, gallery, history, erasures.salt)
        if old.copy_epoch:
            store = Store(redis, gallery, old.copy_epoch, history, erasures.salt)
        else:
            _check(cluster, old, store, lock.reacquire)
            # 2. Fence off the old workers, and copy. After an error they can go on as before.
            _copy(cluster, old, store, erasures, lock.reacquire)
            old.note_copy(store.epoch)
        faces = sum(state.faces for state in store.states())
        # 3. Delete the old keys. No worker starts before that, since no later erasure would reach them.
        old.delete_contents()
        # 4. Publish. An old index serves until the next, which is due at once: it may reflect faces that were erased.
        Generations(redis, gallery, old.epoch).note_erasure(checked=0, reflected=False)
        if not store.publish(old.topic_id, replacing=old.epoch):
            raise SetupError(f"another command changed the gallery {gallery} meanwhile")
    return faces


def _keep_in_kafka(cluster: Cluster, old: OldGallery) -> tuple[SettingsHistory, Erasures]:
    """The topics are not empty after an earlier attempt, or after a return to the old version."""
    history, kept = settings_topic.read_history(cluster), erasures_topic.read(cluster)
    if history is None or not configuration.fit_same_vectors(history.latest, old.settings):
        history = SettingsHistory.of(old.settings)
    elif (history := configuration.with_shards(history, old.settings.shards)).latest != old.settings:
        history = SettingsHistory([*history.changes, SettingsChange(int(time.time() * 1000), old.settings)])
    erasures = durability.salted(kept)
    durability.keep(cluster, history, erasures, old.topic_id)
    if (settings_topic.read_history(cluster), erasures_topic.read(cluster).salt) != (history, erasures.salt):
        raise SetupError(f"another command changed the settings of the gallery {old.gallery} meanwhile")
    return history, erasures


def _check(cluster: Cluster, old: OldGallery, store: Store, hold_on: Callable[[], object]) -> None:
    old.positions()  # no shard is lost
    _delete_copy(store)
    _check_room(old, store.redis)
    _await_old_workers(cluster, store, hold_on)


def _await_old_workers(cluster: Cluster, store: Store, hold_on: Callable[[], object]) -> None:
    names, deadline = Topics(store.gallery), time.monotonic() + cluster.settings.kafka_session_timeout + _GRACE_SECONDS
    groups = [names.group(topic) for topic in (names.events, names.search, names.sightings)]
    while (workers := registry.workers(store)) or any(map(cluster.group_members, groups)):
        if time.monotonic() > deadline:
            named = f" ({', '.join(worker.name for worker in workers)})" if workers else ""
            raise SetupError(
                f"a worker of the old version is running{named}: stop them all, and run `faceleaf migrate` again. "
                "The other checks passed"
            )
        hold_on()
        time.sleep(0.25)


def _check_room(old: OldGallery, redis: Connection) -> None:
    with redis_errors():
        infos = [node.info("memory") for node in safety.primaries(redis)]
    faces, size = max(old.sizes())
    of_a_shard, buffers = (
        size * _ALLOCATOR_SHARE + faces * _BYTES_BESIDES_RECORD,
        size * _BUFFERED_RECORDS / max(faces, 1000),
    )
    needed = of_a_shard * ceil(old.settings.shards / len(infos)) + buffers
    limits = [(info.get("maxmemory") or info.get("total_system_memory"), info.get("used_memory", 0)) for info in infos]
    if needed > (free := min((limit - used for limit, used in limits if limit), default=needed)):
        raise SetupError(
            f"the migration copies the gallery, which takes {needed / 2**20:,.1f} MiB, and Redis has "
            f"{max(free, 0) / 2**20:,.1f} free: raise its `maxmemory` for now, or export with the old version and "
            "run `faceleaf restore --replace` with this one"
        )


def _copy(cluster: Cluster, old: OldGallery, store: Store, erasures: Erasures, hold_on: Callable[[], object]) -> None:
    try:
        old.fence()
        positions, contents = old.positions(), format_1.as_parts(old.pieces())
        topic = cluster.topic(Topics(old.gallery).events)
        if continuity.may_be_same(topic.id, old.topic_id):
            contents = with_last_upserts(contents, cluster, topic, positions, hold_on)
        loader = Loader(store)
        parts.load(loader, contents, store.redis, hold_on)
        loader.recover_erasures(erasures.records, has_gap=False)
        loader.finish(positions)
        if [state.faces for state in store.states()] != [faces for faces, _ in old.sizes()]:
            raise Unavailable("the copy lacks faces, so Redis changed during the migration; run it again")
        run_waiting(cluster, store, old.topic_id, hold_on)
        hold_on()
    except BaseException:
        with suppress(Unavailable), redis_errors():
            hold_on()  # or else the gallery is another command's by now
            _delete_copy(store)
            old.unfence()
        raise


def _delete_copy(store: Store) -> None:
    with redis_errors():
        for shard in store.shards:
            store.redis.unlink(*shard.keys.values(), *map(shard.key, ("queue", "waiting")))
        nodes, deadline = safety.primaries(store.redis), time.monotonic() + 10
        while (
            any(node.info("memory").get("lazyfree_pending_objects") for node in nodes) and time.monotonic() < deadline
        ):
            time.sleep(0.05)
