"""The history's keys, all on shard 0, and what they hold."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_digest

from faceleaf.protocol.alerts import Alert, Exclusion, Verdict
from faceleaf.store.connect import redis_errors
from faceleaf.store.erasures import Digests
from faceleaf.store.shard import Shard
from faceleaf.store.store import Store

Value = TypeVar("Value")
Command = tuple[bytes | str | int, ...]  # a Redis command: its name, its key and its arguments

BATCH = 500  # alerts in one call, which then takes Redis a few milliseconds
NOBODY = b""  # the digest of an alert's owner, if that is a stranger or an unnamed face that is gone
ERASED = b""  # stands in for an erased alert until it would have expired, so that nothing of it is stored again


class Keys(NamedTuple):
    """docs/internals/storage.md describes each."""

    history: str
    lineage: str
    verdicts: str
    exclusions: str
    alerts: str
    alert_index: str
    alert_times: str
    alerted_faces: str
    alert_thumbnails: str
    alert_vectors: str
    outdated: str
    follow_ups: str
    verdict_log: str

    @classmethod
    def of(cls, shard: Shard) -> "Keys":
        return cls(*map(shard.key, cls._fields))


class Owner(Struct, frozen=True, array_like=True):
    """The person or unnamed face that something belongs to. Events with versions after `as_of` may have changed it."""

    digest: bytes
    as_of: bytes
    name: str | None


class StoredVerdict(Struct, array_like=True):
    verdict: Verdict
    version: bytes
    add_face: bool


class StoredExclusion(Struct, array_like=True):
    exclusion: Exclusion
    vector: bytes


class StoredAlert(Struct, array_like=True):
    alert: Alert  # with today's names and verdict
    offset: int  # in the alerts topic, which orders the alerts of one millisecond
    raised_at: int
    owner: Owner
    nearer: Owner | None = None
    verdict_version: bytes = b""


class Table(Generic[Value]):
    """One Redis hash. It reads each field once, and holds changes until `commands` hands them to a commit."""

    def __init__(self, shard: Shard, key: str, kind: type[Value]) -> None:
        self._redis, self._key, self._kind = shard.redis, key, kind
        self._values: dict[bytes, Value | None] = {}
        self._changed: set[bytes] = set()

    def load(self, fields: Iterable[bytes]) -> None:
        missing = list({field for field in fields if field not in self._values})
        for field, packed in zip(missing, read_fields(self._redis, self._key, missing), strict=True):
            self._values[field] = unpack(packed, self._kind) if packed else None

    def get(self, field: bytes) -> Value | None:
        self.load([field])
        return self._values[field]

    def set(self, field: bytes, value: Value | None) -> None:
        self._values[field] = value
        self._changed.add(field)

    def commands(self) -> Iterator[Command]:
        for field in self._changed:
            value = self._values[field]
            yield ("HDEL", self._key, field) if value is None else ("HSET", self._key, field, pack(value))


class Tables:
    """The history as one step of work sees it."""

    def __init__(self, shard: Shard, digests: Digests) -> None:
        self.shard, self.redis, self.digests = shard, shard.redis, digests
        self.keys = Keys.of(shard)
        self.verdicts = Table(shard, self.keys.verdicts, StoredVerdict)
        self.exclusions = Table(shard, self.keys.exclusions, StoredExclusion)

    def read(self, key: str, fields: Sequence[bytes | str]) -> list[bytes | None]:
        return read_fields(self.redis, key, fields)

    def alerts(self, alert_ids: Sequence[bytes | str]) -> list[StoredAlert | None]:
        return [unpack(packed, StoredAlert) if packed else None for packed in self.read(self.keys.alerts, alert_ids)]

    def scan(self, key: str) -> Iterator[dict[bytes, bytes]]:
        """A hash in pages. A field that changes meanwhile may be missed or seen twice."""
        cursor = None
        while cursor != 0:
            with redis_errors():
                cursor, page = self.redis.hscan(key, cursor or 0, count=BATCH)
            yield page

    def digest(self, person: str | None, face_id: str) -> bytes:
        return self.digests.of_id(face_id) if person is None else self.digests.of_person(person)

    def alerted_face(self, owner: bytes, face_id: str) -> bytes:
        """The entry of `alerted_faces` that says that this face matched while it was this owner's."""
        return xxh3_128_digest(owner + face_id.encode())


def tables_of(store: Store) -> Tables:
    return Tables(store.shards[0], Digests(store.salt))


pack = msgspec.msgpack.Encoder().encode


def unpack(packed: bytes, kind: type[Value]) -> Value:
    return msgspec.msgpack.decode(packed, type=kind)


def read_fields(redis: Any, key: str, fields: Sequence[bytes | str]) -> list[bytes | None]:
    with redis_errors():
        parts = [redis.hmget(key, fields[first : first + BATCH]) for first in range(0, len(fields), BATCH)]
    return [value for part in parts for value in part]
