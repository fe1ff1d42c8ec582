"""The health of a gallery's cameras, as their last heartbeats left it."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from faceleaf import limits
from faceleaf.errors import NotFound
from faceleaf.protocol import fields
from faceleaf.protocol.cameras import SILENT_SECONDS, CameraHealth, Heartbeat
from faceleaf.store import keys
from faceleaf.store.connect import redis_errors
from faceleaf.store.store import Store

_decode = msgspec.json.Decoder(CameraHealth).decode


def record(store: Store, heard: Mapping[str, tuple[int, Heartbeat]]) -> None:
    """Takes each camera's last heartbeat with its time. Once the list is full, new cameras are left out."""
    key, changed = _key(store), {}
    with redis_errors():
        room = limits.MAX_CAMERAS - store.redis.hlen(key)
        for (name, (at, beat)), stored in zip(heard.items(), store.redis.hmget(key, list(heard)), strict=True):
            before = _as_of(at, _decode(stored)) if stored else None
            room -= before is None
            if (before.heard_at <= at) if before else (room >= 0):
                changed[name] = msgspec.json.encode(_after(before, at, beat))
        if changed:
            store.redis.hset(key, mapping=changed)


def health(store: Store) -> list[CameraHealth]:
    """By name. Silence is judged by Redis's clock, since that of an operator's own machine may be wrong."""
    with redis_errors():
        if not (stored := store.redis.hvals(_key(store))):
            return []
        now_ms = store.redis.time()[0] * 1000
    return sorted((_as_of(now_ms, _decode(each)) for each in stored), key=lambda each: each.camera)


def forget(store: Store, camera: str) -> None:
    with redis_errors():
        if not store.redis.hdel(_key(store), fields.name(camera, "camera")):
            raise NotFound(f"no camera has reported as {camera!r}; `faceleaf cameras list` gives their names")


def _after(before: CameraHealth | None, at: int, beat: Heartbeat) -> CameraHealth:
    since = before.since if before and before.state == beat.state else at
    last_face_at = beat.last_face_at or (before and before.last_face_at)
    lag_ms = None if beat.lag_ms is None else int(beat.lag_ms)
    return CameraHealth(
        str(beat.camera), beat.state, since, at, lag_ms, int(last_face_at) if last_face_at else None, beat.cause
    )


def _as_of(now_ms: int, last: CameraHealth) -> CameraHealth:
    if last.state == "stopped" or now_ms - last.heard_at <= SILENT_SECONDS * 1000:
        return last
    return replace(last, state="silent", since=last.heard_at, lag_ms=None, cause=None)


def _key(store: Store) -> str:
    return keys.key(store.gallery, "cameras")
