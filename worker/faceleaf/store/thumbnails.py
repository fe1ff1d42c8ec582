"""Pictures of faces. No replica loads them."""

from collections import defaultdict
from collections.abc import Sequence

from faceleaf.store.connect import redis_errors
from faceleaf.store.faces import StoredFace
from faceleaf.store.layouts import VERSION
from faceleaf.store.lua import shard_script
from faceleaf.store.records import shard_of
from faceleaf.store.shard import ShardState
from faceleaf.store.store import Store

_drop = shard_script("shard", flags="allow-oom", last_line="redis.call('UNLINK', THUMBNAILS)")


def of_faces(store: Store, ids: Sequence[str]) -> list[bytes | None]:
    return [stored and stored[VERSION.size :] for stored in _stored(store, ids)]


def attach(store: Store, faces: Sequence[StoredFace]) -> None:
    """Give each face its picture, unless another upsert has replaced it since it was read."""
    for face, stored in zip(faces, _stored(store, [face.id for face in faces]), strict=True):
        if stored and stored.startswith(face.version):
            face.thumbnail = stored[VERSION.size :]


def drop_all(store: Store, states: Sequence[ShardState]) -> None:
    for shard, state in zip(store.shards, states, strict=True):
        if state.has_pictures:
            shard.run(_drop)


def _stored(store: Store, ids: Sequence[str]) -> list[bytes | None]:
    by_shard = defaultdict(list)
    found: dict[str, bytes | None] = {}
    for face_id in ids:
        by_shard[shard_of(face_id, len(store.shards))].append(face_id)
    with redis_errors():
        for shard, its_ids in by_shard.items():
            found.update(zip(its_ids, store.redis.hmget(store.shards[shard].keys["thumbnails"], its_ids), strict=True))
    return [found[face_id] for face_id in ids]
