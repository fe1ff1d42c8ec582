"""A gallery's contents in pieces, as they go from a snapshot or an older format into the store."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, assert_never

from msgspec import Meta, Struct

from faceleaf.admin.migration import waiting
from faceleaf.protocol.events import Event, as_message
from faceleaf.store import safety
from faceleaf.store.connect import Connection, RedisFull
from faceleaf.store.consistent_read import Contents
from faceleaf.store.erasures import Erasure
from faceleaf.store.faces import Membership, StoredFace
from faceleaf.store.history.lineage import Subject
from faceleaf.store.history.tables import StoredExclusion, StoredVerdict
from faceleaf.store.layouts import VERSION
from faceleaf.store.loading import Loader

Natural = Annotated[int, Meta(ge=0)]
Version = Annotated[bytes, Meta(min_length=VERSION.size, max_length=VERSION.size)]


class Faces(Struct, tag="faces"):
    items: list[StoredFace]


class Tombstones(Struct, tag="tombstones"):
    items: list[tuple[Version, str]]


class Waiting(Struct, tag="waiting"):
    """Of formats 1 and 2: events that had been read but not applied, each as a message of the events topic."""

    items: list[tuple[Version, dict[str, Any]]]
    shard: Natural

    @classmethod
    def of(cls, shard: int, events: Iterable[tuple[bytes, Event]]) -> "Waiting":
        return cls([(version, as_message(event)) for version, event in events], shard)

    def events(self) -> list[tuple[bytes, Event]]:
        return [(version, waiting.read_old_event(message)) for version, message in self.items]


class Unconfirmed(Struct, tag="unconfirmed"):
    """Of format 2: ids of faces that were stored ahead of their turn."""

    items: list[tuple[Version, str]]
    shard: Natural


class Watches(Struct, tag="watches"):
    items: list[tuple[str, list[Membership]]]  # by person


class Erasures(Struct, tag="erasures"):
    items: list[tuple[bytes, Erasure]]  # by digest


class Lineage(Struct, tag="lineage"):
    items: list[tuple[bytes, Subject]]  # by digest


class Verdicts(Struct, tag="verdicts"):
    items: list[tuple[bytes, StoredVerdict]]  # by the alert's id


class Exclusions(Struct, tag="exclusions"):
    items: list[tuple[bytes, StoredExclusion]]  # by the alert's id


Part = Faces | Tombstones | Waiting | Unconfirmed | Watches | Erasures | Lineage | Verdicts | Exclusions


def besides_faces(contents: Contents) -> Iterator[Part]:
    yield from (Tombstones(shard.tombstones) for shard in contents.shards)
    yield from (Watches(list(contents.watches.items())), Erasures(list(contents.erasures.items())))
    yield from (Lineage(list(contents.lineage.items())), Verdicts(list(contents.verdicts.items())))
    yield Exclusions(list(contents.exclusions.items()))


def load(loader: Loader, parts: Iterable[Part], redis: Connection, hold_on: Callable[[], object]) -> None:
    """`hold_on` is called between parts."""
    for part in parts:
        hold_on()
        _add(loader, part)
        if full := safety.why_full(*safety.fullest(redis)):  # the loader's script runs on a full Redis too
            raise RedisFull(full)


def _add(loader: Loader, part: Part) -> None:
    match part:
        case Faces():
            loader.add_faces(part.items)
        case Tombstones():
            loader.add_tombstones(part.items)
        case Waiting():
            waiting.add_events(loader.views[part.shard], part.events())
        case Unconfirmed():
            waiting.add_provisional(loader.views[part.shard], part.items)
        case Watches():
            loader.add_watches(dict(part.items))
        case Erasures():
            loader.add_erasures(dict(part.items))
        case Lineage() | Verdicts() | Exclusions():
            loader.add_history(str(part.__struct_config__.tag), part.items)
        case _:
            assert_never(part)
