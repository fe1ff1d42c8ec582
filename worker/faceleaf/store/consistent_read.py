"""Reading a whole gallery as it is between two commits. The writer waits only while the last part is read."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from faceleaf.errors import Timeout, Unavailable
from faceleaf.store.commit import align, are_aligned
from faceleaf.store.erasures import Digests, Erasure, unpack_erasure
from faceleaf.store.faces import Membership
from faceleaf.store.history.lineage import Subject
from faceleaf.store.history.tables import StoredExclusion, StoredVerdict, unpack
from faceleaf.store.layouts import VERSION
from faceleaf.store.lua import Superseded
from faceleaf.store.records import Block
from faceleaf.store.shard import Ordering, Position
from faceleaf.store.store import Store
from faceleaf.store.view import ShardView
from faceleaf.store.watches import unpack_watches

_FOLLOW_EVERY_BLOCKS = 32  # so that the log cannot be trimmed past a long read
_CATCH_UP_SECONDS = 600
_PAUSE_SECONDS = 3.0  # that the writer waits for an export that has died

Keep = Callable[[Block], None]
Item = TypeVar("Item")


@dataclass
class ShardContents:
    """All that a shard holds besides its faces."""

    positions: dict[int, Position]
    ordering: Ordering
    unfinished: bytes
    tombstones: list[tuple[bytes, str]]  # versions and ids


@dataclass
class Contents:
    shards: list[ShardContents]
    watches: dict[str, list[Membership]]  # by person
    erasures: dict[bytes, Erasure]  # by digest
    lineage: dict[bytes, Subject]
    verdicts: dict[bytes, StoredVerdict]
    exclusions: dict[bytes, StoredExclusion]


def read_gallery(store: Store, keep: Keep) -> Contents:
    """Hands `keep` every face, then every change. The last block that names a row has it as of the result."""
    return _GalleryRead(store, keep).run()


class _GalleryRead:
    def __init__(self, store: Store, keep: Keep) -> None:
        self._store = store
        self._keep = keep
        self._readers = store.readers()
        self._renew_at = 0.0

    def run(self) -> Contents:
        for number, block in enumerate((block for reader in self._readers for block in reader.blocks()), 1):
            self._keep(block)
            if number % _FOLLOW_EVERY_BLOCKS == 0:
                self._catch_up()
        self._catch_up()
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        try:
            while time.monotonic() < deadline:
                with suppress(Superseded):  # a commit that was under way when the pause began
                    return self._read_rest()
        finally:
            with suppress(Unavailable):
                self._store.shards[0].pause_writer(0)
        raise Timeout("the gallery changes faster than it can be read; try again when ingest has caught up")

    def _catch_up(self) -> None:
        for reader in self._readers:
            end = reader.shard.state().head
            while not reader.has_followed(end):
                self._keep(reader.changes().block)

    def _read_rest(self) -> Contents:
        self._pause_writer()
        views = [ShardView(shard) for shard in self._store.shards]
        if not are_aligned(views):
            align(views, Digests(self._store.salt))
        self._catch_up()
        shards = [self._read_shard(view) for view in views]
        watches = {name.decode(): unpack_watches(value) for name, value in self._table(views[0], "watches")}
        erasures = {key: unpack_erasure(value) for key, value in self._table(views[0], "erasures")}
        lineage = self._unpacked(views[0], "lineage", Subject)
        verdicts = self._unpacked(views[0], "verdicts", StoredVerdict)
        exclusions = self._unpacked(views[0], "exclusions", StoredExclusion)
        for view in views:
            view.refresh()  # shows that no commit came in between
        return Contents(shards, watches, erasures, lineage, verdicts, exclusions)

    def _read_shard(self, view: ShardView) -> ShardContents:
        tombstones = [(entry[: VERSION.size], key.decode()) for key, entry in self._paused(view.tombstones())]
        return ShardContents(view.state.positions, view.state.ordering, view.state.unfinished, tombstones)

    def _unpacked(self, view: ShardView, table: str, kind: type[Item]) -> dict[bytes, Item]:
        return {field: unpack(value, kind) for field, value in self._table(view, table)}

    def _table(self, view: ShardView, table: str) -> Iterator[tuple[bytes, bytes]]:
        return (item for page in self._paused(view.pages(table)) for item in page.items())

    def _paused(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            self._pause_writer()
            yield item

    def _pause_writer(self) -> None:
        if time.monotonic() >= self._renew_at:
            self._renew_at = time.monotonic() + _PAUSE_SECONDS / 4
            self._store.shards[0].pause_writer(_PAUSE_SECONDS)
