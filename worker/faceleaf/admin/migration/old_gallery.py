"""A gallery of format 1 in Redis: reading it, fencing off the workers that wrote it, and deleting it."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import Self

import msgspec

from faceleaf.admin.migration import format_1
from faceleaf.errors import SetupError
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.vectors import FLOAT
from faceleaf.store import keys
from faceleaf.store.connect import Connection, redis_errors
from faceleaf.store.layouts import VERSION
from faceleaf.store.shard import Position

_CONTENT_KEYS = ("slots", "faces", "free", "people", "deadlines", "marks", "pending", "holds", "log", "placements")
_FENCED = "migrating"  # in place of the epoch, which each of format 1's scripts checks first
_PAGE = 1000
_TEXT_AT = struct.Struct("<46xI")
_VECTOR_AT = 86
_WAITING = struct.Struct(f"<{VERSION.size}s8xH")  # then a name of that size as msgpack, a letter for the kind, an id


class OldGallery:
    """Its contents are read in pages, so they hold still only after `fence`."""

    def __init__(self, redis: Connection, gallery: str, stored: dict[str, bytes]) -> None:
        self._redis = redis
        self.gallery = gallery
        self.epoch = stored["incarnation"].decode()
        self.topic_id = stored["topic_id"].decode()
        self.settings = GallerySettings.of(**msgspec.json.decode(stored["settings"]))
        self.copy_epoch = (stored.get("copy") or b"").decode()  # of the whole copy, once there is one
        self._shards = range(self.settings.shards)

    @classmethod
    def find(cls, redis: Connection, gallery: str) -> Self | None:
        names = "format", "incarnation", "topic_id", "settings", "copy"
        with redis_errors():
            stored = dict(zip(names, redis.hmget(keys.key(gallery, "gallery"), names), strict=True))
        return cls(redis, gallery, stored) if stored["format"] == b"1" else None

    def positions(self) -> list[dict[int, Position]]:
        """By shard."""
        return [self._positions(shard) for shard in self._shards]

    def sizes(self) -> list[tuple[int, int]]:
        """By shard: its faces, and from a sample the bytes of their records."""
        sizes = []
        with redis_errors():
            for key in (self._key("faces", shard) for shard in self._shards):
                faces, sample = self._redis.hlen(key), self._redis.hscan(key, count=200)[1].values()
                sizes.append((faces, faces * sum(map(len, sample)) // max(1, len(sample))))
        return sizes

    def fence(self) -> None:
        self._set_epoch(_FENCED)

    def unfence(self) -> None:
        self._set_epoch(self.epoch)

    def note_copy(self, epoch: str) -> None:
        with redis_errors():
            self._redis.hset(self._key("gallery"), "copy", epoch)
        self.copy_epoch = epoch

    def pieces(self) -> Iterator[format_1.Piece]:
        for shard in self._shards:
            for read in (self._faces, self._tombstones, self._waiting):
                events = read(shard)
                with redis_errors():
                    while page := list(islice(events, _PAGE)):
                        yield shard, page

    def delete_contents(self) -> None:
        """Each shard's fenced state stays, or the first release's `create` would take the shard for lost."""
        with redis_errors():
            for shard in self._shards:
                self._redis.unlink(*(self._key(name, shard) for name in _CONTENT_KEYS))

    def _positions(self, shard: int) -> dict[int, Position]:
        with redis_errors():
            state = {name.decode(): value for name, value in self._redis.hgetall(self._key("state", shard)).items()}
        if not state:
            raise lost_shard(shard)
        partitions = (int(name.removeprefix("offset:")) for name in state if name.startswith("offset:"))
        return {part: Position(int(state[f"offset:{part}"]), int(state.get(f"time:{part}", 0))) for part in partitions}

    def _set_epoch(self, epoch: str) -> None:
        with redis_errors():
            for shard in self._shards:
                self._redis.hset(self._key("state", shard), "incarnation", epoch)

    def _faces(self, shard: int) -> Iterator[tuple[bytes, format_1.Event]]:
        slots = int(self._redis.hget(self._key("state", shard), "slots") or 0)
        vector_end = _VECTOR_AT + self.settings.dim * FLOAT.itemsize
        for first in range(0, slots, _PAGE):
            for record in filter(None, self._redis.hmget(self._key("faces", shard), range(first, first + _PAGE))):
                text = msgspec.msgpack.decode(record[_TEXT_AT.unpack_from(record)[0] :])
                yield record[: VERSION.size], format_1.Face(record[_VECTOR_AT:vector_end], *text)

    def _tombstones(self, shard: int) -> Iterator[tuple[bytes, format_1.Event]]:
        for ids in self._pages("marks", shard):
            for face_id, entry in zip(ids, self._redis.hmget(self._key("slots", shard), ids), strict=True):
                yield entry[: VERSION.size], format_1.Tombstone(face_id.decode())

    def _waiting(self, shard: int) -> Iterator[tuple[bytes, format_1.Event]]:
        for member in (member for page in self._pages("pending", shard) for member in page):
            version, size = _WAITING.unpack_from(member)
            kind_at = _WAITING.size + size
            name, face_id = msgspec.msgpack.decode(member[_WAITING.size : kind_at]), member[kind_at + 1 :].decode()
            on_a_face = format_1.Label if member[kind_at : kind_at + 1] == b"l" else format_1.Watch
            yield version, on_a_face(face_id, name) if face_id else format_1.Erase(name)

    def _pages(self, name: str, shard: int) -> Iterator[list[bytes]]:
        first = 0
        while page := self._redis.zrange(self._key(name, shard), first, first + _PAGE - 1):
            yield page
            first += _PAGE

    def _key(self, name: str, shard: int = 0) -> str:
        return keys.key(self.gallery, name, shard)


def lost_shard(shard: int) -> SetupError:
    return SetupError(
        f"Redis has lost shard {shard}: have the old version's `faceleaf create` and workers replay it first, "
        "or use `faceleaf restore --replace`"
    )


def delete_remains(redis: Connection, gallery: str, shards: int) -> None:
    """What a migration can remove only after it has published the new format. None of it is about a face."""
    with redis_errors():
        redis.hdel(keys.key(gallery, "gallery"), "settings", "copy")
        for shard in range(shards):
            redis.unlink(keys.key(gallery, "state", shard))
