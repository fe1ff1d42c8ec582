"""A gallery in Redis: its settings, its shards and its generations."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, Self

import msgspec

from faceleaf.errors import NoGallery, SetupError
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.settings import Settings
from faceleaf.store import keys
from faceleaf.store.connect import Connection, connect, redis_errors
from faceleaf.store.generations import Built, Generations
from faceleaf.store.lua import guarded_set
from faceleaf.store.reader import ShardReader
from faceleaf.store.records import Block, shard_of, unpack_face
from faceleaf.store.shard import Position, Shard, ShardState
from faceleaf.store.slices import WHOLE, Slice

FORMAT = 3

_HEAD_FIELDS = (
    "format",
    "incarnation",
    "topic_id",
    "history",
    "salt",
    "generation",
    "built",
    "damaged",
    "exported_at",
    "erased",
    "fleet",
    "earlier_fleet",
    "writing_fleet",
    "migrating",
    "first_model",
)
_parse_history = lru_cache(256)(SettingsHistory.from_json)


@dataclass(frozen=True)
class Head:
    """The gallery's own record, read at one moment."""

    epoch: str  # new whenever the gallery is created, restored or reattached
    topic_id: str
    history: SettingsHistory
    salt: bytes  # of the erasure hashes
    generation: int
    built: Built
    damaged: bool
    exported_at: float | None
    holds_erased: bool  # the index may reflect erased faces
    fleet: str = ""  # the workers that answer and alert; "" for those that serve this gallery alone
    earlier_fleet: str = ""  # those that they took over from
    writing_fleet: str = ""  # the workers among whom the last writer was elected
    first_model: str | None = None  # that an upsert named, in a gallery without the setting `model`

    @property
    def settings(self) -> GallerySettings:
        return self.history.latest


class Store:
    """One epoch of a gallery. Once that is gone or replaced, every call raises NoGallery."""

    def __init__(self, redis: Connection, gallery: str, epoch: str, history: SettingsHistory, salt: bytes) -> None:
        self.redis = redis
        self.gallery = gallery
        self.epoch = epoch
        self.history, self.settings = history, history.latest  # as of opening; `head()` has the present ones
        self.salt = salt
        self.shards = [Shard(redis, gallery, epoch, number) for number in range(self.settings.shards)]
        self.generations = Generations(redis, gallery, epoch)

    @classmethod
    def open(cls, settings: Settings, redis: Connection | None = None) -> Self:
        redis = redis or connect(settings)
        head = read_head(redis, settings.gallery)
        return cls(redis, settings.gallery, head.epoch, head.history, head.salt)

    @classmethod
    def draft(cls, redis: Connection, gallery: str, history: SettingsHistory, salt: bytes) -> Self:
        """A new epoch. Workers see it once its shards are started and `publish` is called."""
        return cls(redis, gallery, secrets.token_hex(8), history, salt)

    def publish(self, topic_id: str, replacing: str = "", first_model: str | None = None) -> bool:
        """False if the gallery's epoch is not `replacing`, where '' stands for no gallery."""
        fields: dict[str, bytes | str | float] = {
            "format": FORMAT,
            "incarnation": self.epoch,
            "topic_id": topic_id,
            "history": self.history.to_json(),
            "salt": self.salt,
        }
        return self._set_if("incarnation", replacing, fields | ({"first_model": first_model} if first_model else {}))

    def head(self) -> Head:
        head = read_head(self.redis, self.gallery)
        if head.epoch != self.epoch:
            raise NoGallery(f"the gallery {self.gallery} was replaced")
        return head

    def set_history(self, history: SettingsHistory) -> None:
        """Changes are only ever added, so a history that is no longer than the stored one is ignored."""
        while True:
            with redis_errors():
                stored = self.redis.hget(keys.key(self.gallery, "gallery"), "history")
            if len(history.changes) <= len(self.head().history.changes):
                return
            if self._set_if("history", stored, {"history": history.to_json()}):
                return

    def first_model(self, name: str) -> str:
        """The first model that an upsert named, which is `name` unless there was one.

        It needs no fence, since every writer reads the events in one order and so offers the same name.
        """
        with redis_errors():
            stored: bytes | None = self.redis.hget(keys.key(self.gallery, "gallery"), "first_model")
        if stored is None:
            self._set_if("incarnation", self.epoch, {"first_model": name})
        return stored.decode() if stored else name

    def note_export(self, at: float) -> None:
        self._set_if("incarnation", self.epoch, {"exported_at": at})

    def hand_over(self, fleet: str, replacing: str) -> bool:
        """False if another fleet than `replacing` has the gallery by now."""
        self.head()  # so that a dropped gallery gets no key
        return self._set_if("fleet", replacing, {"fleet": fleet, "earlier_fleet": replacing})

    def note_writing_fleet(self, fleet: str) -> None:
        self._set_if("incarnation", self.epoch, {"writing_fleet": fleet})

    def states(self) -> list[ShardState]:
        return [shard.state() for shard in self.shards]

    def positions(self) -> dict[int, Position]:
        """Where ingest resumes: for each partition, the lowest of the shards."""
        return lowest([state.positions for state in self.states()], Position())

    def check_writable(self) -> None:
        """Raises if a shard's node is a replica."""
        for shard in self.shards:
            shard.check_writable()

    def readers(self, part: Slice = WHOLE) -> list[ShardReader]:
        return [ShardReader(shard, self.settings, part) for shard in self.shards]

    def scan(self) -> Iterator[Block]:
        """All faces, a block at a time. One that changes meanwhile may be missed or seen twice."""
        for reader in self.readers():
            yield from filter(len, reader.blocks())

    def vector_of(self, face_id: str) -> bytes | None:
        """As it was sent, unless there is no such face or it has expired."""
        if (record := self.shards[shard_of(face_id, len(self.shards))].find(face_id)) is None:
            return None
        found = unpack_face(record)
        return None if 0 < found.deadline <= time.time() * 1000 else found.face.vector

    def _set_if(self, field: str, expected: str | bytes, fields: Mapping[str, bytes | str | float]) -> bool:
        key = keys.key(self.gallery, "gallery")
        return bool(guarded_set(self.redis, [key], field, expected, *chain.from_iterable(fields.items())))


def read_head(redis: Connection, gallery: str, to_migrate: bool = False) -> Head:
    """With `to_migrate`, also of format 2 and of a gallery on its way from there, whose record is the same."""
    with redis_errors():
        stored = dict(zip(_HEAD_FIELDS, redis.hmget(keys.key(gallery, "gallery"), _HEAD_FIELDS), strict=True))
    if stored["format"] is None:
        raise NoGallery(f"Redis holds no gallery named {gallery}; run `faceleaf create` or `faceleaf restore`")
    if (its_format := int(stored["format"])) > FORMAT:
        raise SetupError(f"the gallery {gallery} is in format {its_format}, newer than {FORMAT}; upgrade Faceleaf")
    if stored["migrating"] and not to_migrate:
        raise SetupError(f"the migration of the gallery {gallery} has not ended; run `faceleaf migrate`")
    if its_format < (2 if to_migrate else FORMAT):
        raise SetupError(f"the gallery {gallery} is in the older format {its_format}; run `faceleaf migrate`")
    return Head(
        epoch=stored["incarnation"].decode(),
        topic_id=stored["topic_id"].decode(),
        history=_parse_history(stored["history"]),
        salt=stored["salt"],
        generation=int(stored["generation"] or 0),
        built=msgspec.json.decode(stored["built"], type=Built) if stored["built"] else Built(),
        damaged=bool(stored["damaged"]),
        exported_at=stored["exported_at"] and float(stored["exported_at"]),
        holds_erased=bool(stored["erased"]),
        fleet=(stored["fleet"] or b"").decode(),
        earlier_fleet=(stored["earlier_fleet"] or b"").decode(),
        writing_fleet=(stored["writing_fleet"] or b"").decode(),
        first_model=stored["first_model"] and stored["first_model"].decode(),
    )


def lowest(by_shard: Sequence[Mapping[int, Any]], absent: Any) -> dict[int, Any]:
    """For each partition, the lowest value that any shard has."""
    partitions = set().union(*by_shard)
    return {partition: min(shard.get(partition, absent) for shard in by_shard) for partition in partitions}
