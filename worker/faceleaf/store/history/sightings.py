"""The vectors and pictures of the sightings that raised alerts. Only a gallery with thumbnails keeps them."""

from collections.abc import Sequence
from typing import NamedTuple

from faceleaf.store.connect import redis_errors
from faceleaf.store.history.tables import tables_of
from faceleaf.store.lua import Script
from faceleaf.store.store import Store

_AT_ONCE = 200  # each has up to 24 KB
_FORMAT_2_PREFIX = 32  # bytes before each JPEG

_keep = Script("keep_sightings")


class KeptSighting(NamedTuple):
    alert_id: str
    at: int
    vector: bytes
    jpeg: bytes | None


def keep(store: Store, sightings: Sequence[KeptSighting]) -> None:
    """Each goes when its alert does. It may be stored before or after that alert."""
    tables, shard = tables_of(store), store.shards[0].keys
    own = tables.keys.alerts, tables.keys.alert_times, tables.keys.alert_vectors, tables.keys.alert_thumbnails
    for first in range(0, len(sightings), _AT_ONCE):
        arguments: list[bytes | str | int] = []
        for alert_id, at, vector, jpeg in sightings[first : first + _AT_ONCE]:
            arguments += alert_id, tables.digests.of_sighting(alert_id), at, vector, jpeg or b""
        _keep(store.redis, [shard["state"], shard["erasures"], *own], store.epoch, *arguments)


def drop_all(store: Store) -> None:
    keys = tables_of(store).keys
    with redis_errors():
        store.redis.unlink(keys.alert_vectors, keys.alert_thumbnails)


def adopt_format_2(store: Store, now_ms: int) -> None:
    """Moves the pictures that a migration left in their old keys."""
    old = [store.shards[0].key(f"alert_{name}") for name in ("pictures", "subjects", "deadlines")]
    for page in tables_of(store).scan(old[0]):
        keep(store, [KeptSighting(its.decode(), now_ms, b"", jpeg[_FORMAT_2_PREFIX:]) for its, jpeg in page.items()])
    with redis_errors():
        store.redis.unlink(*old)
