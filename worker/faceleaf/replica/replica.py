"""A gallery in memory: its index, its catalog, and the locks that keep writes away from searches."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.index import Index, TrainedIndex
from faceleaf.replica.catalog import Catalog, Rows
from faceleaf.replica.directory import Directory, Listed
from faceleaf.replica.shared_people import SharedPeople
from faceleaf.replica.watched_faces import WatchedFaces
from faceleaf.replica.watchlists import FaceWatch
from faceleaf.store.faces import Membership
from faceleaf.store.generations import Placement
from faceleaf.store.reader import ShardReader
from faceleaf.store.records import Block

Fetch = Callable[[Rows], NDArray[np.float32]]


class Generation(NamedTuple):
    number: int
    checksum: int
    trained: TrainedIndex


class OtherSlices(NamedTuple):
    """What a slice needs of the whole gallery."""

    slices: int  # this one included
    vector_of: Callable[[str], bytes | None]  # by id
    gallery_row: Callable[[int], int]  # from a row of the slice
    people: SharedPeople


class Replica:
    """One thread writes. A reader holds `quick` or `slow`, so a long scan never holds up a short search."""

    def __init__(self, generation: Generation, fetch: Fetch | None = None, others: OtherSlices | None = None) -> None:
        self.others = others  # None if it holds the whole gallery
        self._slices = others.slices if others else 1
        self.quick, self.slow = Lock(), Lock()
        self._writer_waits = Lock()
        self.index_holds_erased = False  # a leaf's centre may still resemble an erased face
        self.catalog = Catalog()
        self.generation = generation
        self.outdated: set[int] = set()  # rows that a fetch has found changed in Redis, since the last write here
        self.index = Index(generation.trained.for_slice(self._slices), fetch=fetch and _noting(fetch, self.outdated))
        self.watched = WatchedFaces(
            generation.trained.dim, generation.trained.metric, others.gallery_row if others else int
        )
        self._next: tuple[Generation, Index] | None = None

    def apply(self, block: Block, placed: tuple[Rows, Placement] | None = None) -> None:
        """`placed` is the builder's placement for the serving generation, with the rows that it covers."""
        self.remove(block.vacant)
        if not len(block):
            return
        indexes = self._indexes()
        leaves = [_leaves_of(block, generation, placed) for generation, _ in indexes]
        with self._writing():
            self.watched.note(self.catalog.put(block), block)
            for (_, index), chosen in zip(indexes, leaves, strict=True):
                index.put(block.rows, block.vectors, chosen)

    def remove(self, rows: Rows) -> None:
        if len(rows):
            with self._writing():
                self.watched.note(self.catalog.remove(rows))
                for _, index in self._indexes():
                    index.remove(rows)

    def watch_people(self, whole: bool, people: Mapping[str, Sequence[Membership]]) -> None:
        if whole or people:
            with self._writing():
                self.watched.note(self.catalog.watch_people(whole, people))

    def end_watches(self) -> None:
        if self.catalog.watchlists.next_end() <= time.time() * 1000:
            with self._writing():
                self.watched.note(self.catalog.end_watches())

    def watch_elsewhere(self, rows: Sequence[int], watches: Mapping[int, FaceWatch]) -> None:
        with self._writing():
            self.watched.note(self.catalog.watch_elsewhere(rows, watches))

    def note_elsewhere(self, reader: ShardReader, summaries: NDArray[Any]) -> None:
        """These slots of other slices have changed."""
        if self.others and len(summaries) and self.catalog.people_directory.is_built:
            with self._writing():
                self.catalog.people_directory.note(self.others.people.changed(reader, summaries))

    def update_watched(self) -> None:
        """Call it after each read of the change log and of people's watches. Alerts see the changes only now."""
        self.watched.update(self.catalog, self.index.vectors)

    def update_directories(self) -> bool:
        """Enters a few changes of names, so that no reader has to, and no erased name stays. True if more are left."""
        more = self.catalog.people_directory.enter_some(self._describe_people)
        return self.catalog.watch_directory.enter_some(self.catalog.describe_watched) or more

    def people_directory(self) -> AbstractContextManager[Directory]:
        return self.catalog.people_directory.current(self._describe_people)

    def watch_directory(self) -> AbstractContextManager[Directory]:
        return self.catalog.watch_directory.current(self.catalog.describe_watched)

    def begin(self, generation: Generation) -> None:
        """Start filling the next generation's leaves. Until `switch`, changes go to both."""
        self._next = generation, self.index.successor(generation.trained.for_slice(self._slices))

    def carry_over(self, rows: Rows, placement: Placement | None) -> None:
        """Put the faces at `rows` into the next generation, which nobody searches yet."""
        assert self._next
        index, held = self._next[1], self.catalog.held(rows)
        known, leaves = _from_placement(held, self.catalog["version"][held], (rows, placement) if placement else None)
        if known.any():
            index.place(held[known], leaves)
        if not known.all():
            index.place(held[~known])

    def switch(self) -> None:
        assert self._next
        retired = self.index  # freed after the locks are released
        with self._writing():
            (self.generation, self.index), self._next = self._next, None
        del retired

    def drop_index(self) -> None:
        """Free most of the memory of a replica that will answer no more searches."""
        flat = TrainedIndex.flat(self.index.trained.dim, self.index.trained.metric)
        with self._writing():
            self.index, self._next = Index(flat), None

    def let_changes_in(self) -> None:
        """Call it before taking `slow` again. A lock goes to whoever asks first, not to who has waited longest."""
        with self._writer_waits:
            pass

    def _describe_people(self, keys: Collection[int] | None) -> dict[int, Listed]:
        entries = self.catalog.describe_people(keys)
        if self.others:
            for key in self.others.people.counted_earlier(entries, is_everyone=keys is None):
                entries[key].is_counted = False
        return entries

    def _indexes(self) -> list[tuple[Generation, Index]]:
        return [(self.generation, self.index), *([self._next] if self._next else [])]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        # In this order, so that quick searches go on while we wait for a slow one.
        with self._writer_waits, self.slow, self.quick:
            self.outdated.clear()
            yield


def _noting(fetch: Fetch, outdated: set[int]) -> Fetch:
    def fetch_and_note(rows: Rows) -> NDArray[np.float32]:
        vectors = fetch(rows)
        outdated.update(rows[np.isnan(vectors[:, 0])].tolist())
        return vectors

    return fetch_and_note


def _leaves_of(block: Block, generation: Generation, placed: tuple[Rows, Placement] | None) -> NDArray[np.int32]:
    """The builder's choice, else ingest's, else a new one."""
    trained = generation.trained
    leaves = np.empty((len(block), trained.copies), np.int32)
    at_ingest, ingest_leaves = block.leaves(generation.checksum, trained.copies)
    leaves[at_ingest] = ingest_leaves
    at_build, build_leaves = _from_placement(block.rows, block.versions, placed)
    if at_build.any():
        leaves[at_build] = build_leaves
    if (unknown := ~(at_ingest | at_build)).any():
        leaves[unknown] = trained.assign(block.vectors[unknown])
    return leaves


def _from_placement(
    rows: Rows, versions: NDArray[np.uint64], placed: tuple[Rows, Placement] | None
) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
    """Which faces are as the builder saw them, and their leaves."""
    if placed is None:
        return np.zeros(len(rows), bool), np.empty((0, 0), np.int32)
    covered, placement = placed
    places = np.searchsorted(covered, rows)
    unchanged = placement.versions[places] == versions
    return unchanged, placement.leaves[places[unchanged]]
