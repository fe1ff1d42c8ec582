"""From where the events topic must continue the last snapshot, so that `doctor` can tell whether it still does."""

import msgspec

from faceleaf.admin.backup.snapshot import Header
from faceleaf.store import Store, keys
from faceleaf.store.connect import redis_errors
from faceleaf.store.lua import guarded_set
from faceleaf.store.shard import Position
from faceleaf.store.store import lowest

_FIELD = "exported_offsets"


class Resumption(msgspec.Struct):
    topic_id: str
    offsets: dict[int, int]


def note(store: Store, header: Header) -> None:
    offsets = {partition: at.offset for partition, at in lowest(header.positions, Position()).items()}
    text = msgspec.json.encode(Resumption(header.topic_id, offsets))
    guarded_set(store.redis, [keys.key(store.gallery, "gallery")], "incarnation", store.epoch, _FIELD, text)
    store.note_export(header.taken_at)


def read(store: Store) -> Resumption | None:
    """None if there was no export, or only one by the first release."""
    with redis_errors():
        text = store.redis.hget(keys.key(store.gallery, "gallery"), _FIELD)
    return msgspec.json.decode(text, type=Resumption) if text else None
