"""Pictures of faces and of the sightings that raised alerts. No replica loads them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from faceleaf.protocol.alerts import Alert
from faceleaf.store.connect import redis_errors
from faceleaf.store.erasure_checks import known_at, subjects
from faceleaf.store.erasures import Digests
from faceleaf.store.faces import StoredFace
from faceleaf.store.layouts import ALERT_PICTURE, VERSION
from faceleaf.store.lua import shard_script
from faceleaf.store.records import shard_of
from faceleaf.store.shard import ShardState
from faceleaf.store.store import Store

_keep = shard_script("shard", "keep_alert_picture")
_tidy = shard_script("shard", "alert_pictures", "tidy_pictures", flags="allow-oom")


class AlertPicture(NamedTuple):
    alert: Alert
    jpeg: bytes


def of_faces(store: Store, ids: Sequence[str]) -> list[bytes | None]:
    return [stored and stored[VERSION.size :] for stored in _stored(store, ids)]


def of_alerts(store: Store, alert_ids: Sequence[str]) -> list[bytes | None]:
    """The sightings' pictures."""
    with redis_errors():
        found = store.redis.hmget(store.shards[0].keys["alert_pictures"], alert_ids) if alert_ids else []
    return [stored and stored[ALERT_PICTURE.size :] for stored in found]


def attach(store: Store, faces: Sequence[StoredFace]) -> None:
    """Give each face its picture, unless another upsert has replaced it since it was read."""
    for face, stored in zip(faces, _stored(store, [face.id for face in faces]), strict=True):
        if stored and stored.startswith(face.version):
            face.thumbnail = stored[VERSION.size :]


def keep_for_alerts(store: Store, pictures: Sequence[AlertPicture], retention_ms: int) -> None:
    """Each stays until its alert expires, or its person or face is erased."""
    digests = Digests(store.salt)
    for alert, jpeg in pictures:
        stored = ALERT_PICTURE.pack(*subjects(digests, alert)) + jpeg
        store.shards[0].run(_keep, alert.alert_id, stored, known_at(alert), (alert.at or 0) + retention_ms)


def tidy(store: Store, states: Sequence[ShardState], are_wanted: bool, now_ms: int) -> bool:
    """Remove some pictures of expired alerts, or all pictures once the gallery wants none. True if there were any."""
    due = [
        shard
        for shard, state in zip(store.shards, states, strict=True)
        if state.has_pictures and (not are_wanted or (state.next_picture_deadline or now_ms + 1) <= now_ms)
    ]
    for shard in due:
        shard.run(_tidy, now_ms if are_wanted else "all")
    return bool(due)


def _stored(store: Store, ids: Sequence[str]) -> list[bytes | None]:
    by_shard = defaultdict(list)
    found: dict[str, bytes | None] = {}
    for face_id in ids:
        by_shard[shard_of(face_id, len(store.shards))].append(face_id)
    with redis_errors():
        for shard, its_ids in by_shard.items():
            found.update(zip(its_ids, store.redis.hmget(store.shards[shard].keys["thumbnails"], its_ids), strict=True))
    return [found[face_id] for face_id in ids]
