"""All that a replica knows of its faces besides their vectors, as columns by row."""

from collections.abc import Callable, Collection, Mapping, Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from faceleaf.protocol.fields import WATCHLIST_TAG
from faceleaf.protocol.replies import Face
from faceleaf.replica.directory import Directory, Listed, position_of
from faceleaf.replica.lookup import Column, Lookup, Ranges, distinct
from faceleaf.replica.tags import Tags
from faceleaf.replica.texts import Texts
from faceleaf.replica.watchlists import FaceWatch, Watchlists
from faceleaf.store.faces import Membership
from faceleaf.store.records import Block, face_watches, key_of, unpack_text

Rows = NDArray[np.int64]

_FROM_HEADER = {
    "id": np.uint64,  # names are 64-bit keys here, and 0 is none
    "person": np.uint64,
    "camera": np.uint64,
    "seen_at": np.float64,
    "deadline": np.float64,
}
_ORDERS_KEPT = 8  # of people whose faces someone is paging through


class ByTime(NamedTuple):
    """Faces, newest first, and then by their ids' keys."""

    rows: Rows
    negated_times: Column
    keys: Column

    def after(self, seen_at: int, key: int) -> Rows:
        first, end = self.negated_times.searchsorted(-seen_at), self.negated_times.searchsorted(-seen_at, "right")
        return self.rows[first + self.keys[first:end].searchsorted(np.uint64(key), "right") :]


class Catalog:
    """What filters, listings and matches know of the faces.

    Columns rather than objects: a face costs 48 bytes, its text, its tags, and 4.5 bytes for each column in use.
    """

    def __init__(self) -> None:
        self.size = 0  # one more than the highest row ever used
        self.faces = 0
        self.texts = Texts()
        self.tags = Tags()
        self.people_directory = Directory()
        self.watch_directory = Directory()
        self.watchlists = Watchlists(self.watch_directory.note)
        self.listed = Tags()  # the keys of each face's watchlists, which follow from the above
        self.on_relist: Callable[[set[int]], None] = lambda _: None  # hears of people whose lists may have changed
        self._orders = LRUCache[int, ByTime](_ORDERS_KEPT)  # by person
        self._ordering = Lock()  # since two threads may read at once
        self._capacity = 0
        self._columns = {name: np.zeros(0, kind) for name, kind in (_FROM_HEADER | {"version": np.uint64}).items()}
        self._lookups: dict[str, Lookup] = {}
        self._first_deadline = np.inf

    def __getitem__(self, name: str) -> Column:
        return self._columns[name][: self.size]

    def reserve(self, size: int) -> None:
        if size > self._capacity:
            self._capacity = max(size, self._capacity * 5 // 4)
            for name, column in self._columns.items():
                grown = np.zeros(self._capacity, column.dtype)
                grown[: self.size] = column[: self.size]
                self._columns[name] = grown

    def put(self, block: Block) -> Rows:
        """Like the other changes, this returns the rows that are or were watched and may have changed."""
        rows, size = block.rows, max(self.size, int(block.rows.max()) + 1)
        self.reserve(size)
        self.size = size
        self.faces += int(np.count_nonzero(self["id"][rows] == 0))
        earlier_people, texts = self["person"][rows], block.texts()
        for name in _FROM_HEADER:
            self[name][rows] = block.headers[name]
        self["version"][rows] = block.versions
        self.texts.put(rows, texts)
        tag_keys = block.tag_keys()
        self.tags.put(rows, np.count_nonzero(tag_keys, axis=1), tag_keys[tag_keys != 0])
        deadlines = block.headers["deadline"]
        self._first_deadline = float(deadlines.min(initial=self._first_deadline, where=deadlines > 0))
        self._note(rows, earlier_people)
        watches = {int(rows[at]): face_watch(texts[at]) for at in np.flatnonzero(block.headers["watched"]).tolist()}
        return self._relist(rows, self.watchlists.set_faces(rows.tolist(), watches))

    def remove(self, rows: Rows) -> Rows:
        rows = distinct(self.held(rows))
        self.faces -= len(rows)
        earlier_people = self["person"][rows]
        for column in self._columns.values():
            column[rows] = 0
        self.texts.put(rows, [b""] * len(rows))
        self.tags.remove(rows)
        self._note(rows, earlier_people)
        return self._relist(rows, self.watchlists.set_faces(rows.tolist(), {}))

    def watch_people(self, whole: bool, people: Mapping[str, Sequence[Membership]]) -> Rows:
        """Set these people's watches. With `whole`, nobody else has any."""
        return self._relist(np.empty(0, np.int64), self.watchlists.set_people(whole, people))

    def end_watches(self) -> Rows:
        rows, people = self.watchlists.end_watches()
        return self._relist(np.array([row for row in rows if row >= 0], np.int64), people)

    def watch_elsewhere(self, rows: Sequence[int], watches: Mapping[int, FaceWatch]) -> Rows:
        """As `Watchlists.set_faces`, for faces of other slices. Their watches count for their people's faces here."""
        return self._relist(np.empty(0, np.int64), self.watchlists.set_faces(rows, watches))

    def held(self, rows: Rows) -> Rows:
        """Those of `rows` that hold a face."""
        rows = rows[rows < self.size]
        held: Rows = rows[self["id"][rows] != 0]
        return held

    def face(self, row: int) -> Face:
        face = unpack_text(self.texts[row])
        if self.watchlists and (lists := self.watchlists.of_face(row, int(self._columns["person"][row]))):
            face.watchlists, face.tags = lists, (face.tags or {}) | {WATCHLIST_TAG: lists[-1]}
        return face

    def describe_people(self, keys: Collection[int] | None) -> dict[int, Listed]:
        """Those of these people who have a face here; for None, all."""
        rows = np.flatnonzero(self["person"]) if keys is None else self.rows_with("person", Ranges.of_keys(keys))
        present, firsts, counts = np.unique(self["person"][rows], return_index=True, return_counts=True)
        return {
            key: Listed(position_of(unpack_text(self.texts[row]).person), tuple(self.watchlists.of_person(key)), count)
            for key, row, count in zip(present.tolist(), rows[firsts].tolist(), counts.tolist(), strict=True)
        }

    def describe_watched(self, keys: Collection[int] | None) -> dict[int, Listed]:
        present = self.watchlists.listing() if keys is None else filter(self.watchlists.__contains__, keys)
        found = ((key, self.watchlists.entry(key)) for key in present)
        return {
            key: Listed(position_of(each.person, each.id), tuple(each.watchlists), until=each.until or None)
            for key, each in found
        }

    def faces_of(self, person: int) -> ByTime:
        with self._ordering:
            if person not in self._orders:
                self._orders[person] = self.by_time(self.rows_with("person", Ranges.of_keys([person])))
            return self._orders[person]

    def by_time(self, rows: Rows) -> ByTime:
        """Each face once, although a replica that is catching up may hold it at two rows."""
        keys, firsts = np.unique(self["id"][rows], return_index=True)
        negated_times = -self["seen_at"][rows[firsts]]
        order = np.argsort(negated_times, kind="stable")
        return ByTime(rows[firsts[order]], negated_times[order], keys[order])

    def lookup(self, name: str) -> Lookup:
        """Made when a column is first searched, so that an unused one costs nothing."""
        if name not in self._lookups:
            self._lookups[name] = Lookup(self[name])
        return self._lookups[name]

    def rows_with(self, name: str, ranges: Ranges) -> Rows:
        return distinct(self.lookup(name).matching(ranges, self[name]))

    def row_of(self, face_id: str) -> int | None:
        rows: list[int] = self.rows_with("id", Ranges.of_keys([key_of(face_id)])).tolist()
        return next((row for row in rows if self.face(row).id == face_id), None)

    def take_expired(self, now_ms: float) -> Rows:
        """Rows past their deadline, which the caller must remove."""
        if now_ms < self._first_deadline:
            return np.empty(0, np.int64)
        return self.rows_with("deadline", Ranges.of_times(1, now_ms))

    def _note(self, rows: Rows, earlier_people: Column) -> None:
        for name, lookup in self._lookups.items():
            lookup.note(rows, self[name])
        if self._lookups:  # one merge at a time, since searches wait for it
            name, lookup = max(self._lookups.items(), key=lambda entry: entry[1].backlog)
            if lookup.is_due:
                lookup.merge(self[name])
        if self.people_directory.is_built or self._orders:
            people = {*earlier_people.tolist(), *self["person"][rows].tolist()} - {0}
            self.people_directory.note(people)
            for person in people.intersection(self._orders):
                del self._orders[person]

    def _relist(self, rows: Rows, people: set[int]) -> Rows:
        """Work out again the lists of these rows, and of these people's faces."""
        self.on_relist(people)
        self.people_directory.note(people)
        if people and self.faces:
            rows = distinct(np.concatenate([rows, self.rows_with("person", Ranges.of_keys(people))]))
        affected = self.listed.tagged(rows)
        if self.watchlists:
            covered = map(self.watchlists.covers, rows.tolist(), self["person"][rows].tolist())
            affected |= np.fromiter(covered, bool, len(rows))
        if len(rows := rows[affected]):
            lists = list(map(self.watchlists.of_face, rows.tolist(), self["person"][rows].tolist()))
            keys = [key_of(name) for names in lists for name in names]
            self.listed.put(rows, np.array(list(map(len, lists))), np.array(keys, np.uint64))
        return rows


def face_watch(text: bytes) -> FaceWatch:
    face = unpack_text(text)
    return FaceWatch(face.id, face.person, face_watches(text))
