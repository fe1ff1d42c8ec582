"""The watched faces with their vectors, kept apart from the rest of a replica for the alert path."""

import time
from collections.abc import Callable, Collection, Iterator
from math import inf
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.protocol.fields import WATCHLIST_TAG
from faceleaf.protocol.replies import Face
from faceleaf.replica.catalog import Catalog
from faceleaf.replica.exclusions import Exclusions
from faceleaf.replica.looks import Looks
from faceleaf.replica.lookup import Rows
from faceleaf.replica.range_search import Floats, Neighbours, distances_to, range_search
from faceleaf.store.records import Block, unpack_text

_VECTORS_AT_ONCE = 4096
_MOST_HITS = 4096


class Entry(NamedTuple):
    row: int
    person: int  # a key, and 0 for nobody
    deadline: float
    text: bytes
    watchlists: list[str]
    until: dict[str, int] | None = None  # by list, for the watches that end by themselves

    @property
    def subject(self) -> int:
        """The same for all faces of one person. A face without a name stands for itself."""
        return self.person or 2**65 + self.row

    def at(self, now_ms: float) -> "Entry | None":
        """As it stands then. A deadline or the end of a watch must count even while Redis holds the replica up."""
        if 0 < self.deadline <= now_ms:
            return None
        if self.until is None:
            return self
        running = [name for name in self.watchlists if self.until.get(name, inf) > now_ms]
        return self._replace(watchlists=running) if running else None

    def face(self) -> Face:
        return unpack_text(self.text)

    def listed_face(self, watchlist: str | None = None) -> Face:
        """As a search gives it, tagged with this list or else the last that it joined."""
        face, tag = self.face(), self.watchlists[-1] if watchlist is None else watchlist
        face.watchlists, face.tags = self.watchlists, (face.tags or {}) | {WATCHLIST_TAG: tag}
        return face


class Hit(NamedTuple):
    """A watched person, or a watched face without a name, within the threshold of a query."""

    distance: float
    nearest: Entry
    faces: list[tuple[float, Entry]]  # those that match, each with its distance, in the order of their rows

    def first(self, max_distance: float) -> Entry:
        """Their matching face in the lowest row, which a new frame or a new name seldom changes."""
        return next(entry for distance, entry in self.faces if distance <= max_distance)


class Checked(NamedTuple):
    nearest: float  # the distance to any watched face
    hits: list[Hit]  # nearest first


class WatchedFaces:
    """A copy with its own lock, so that no alert waits for a search, a bulk write or Redis, even under a memory budget.

    The replica's writer calls `note` for each change, and `update` once faces and people's watches agree again.
    """

    def __init__(self, dim: int, metric: str, gallery_row: Callable[[int], int] = int) -> None:
        self._gallery_row = gallery_row  # from a row of the slice
        self.changed_at = -inf  # on the monotonic clock: when a face last joined, changed or left
        self.narrowed_at = -inf  # when a face last left a list, which may be one half of a rename
        self.looks: dict[str, Looks] = {}  # by list, for those that have a rule with a false-alert rate
        self.as_of = b""  # the version of an event that these reflect, with all before it
        self.exclusions = Exclusions(dim, metric)
        self._dim, self._metric = dim, metric
        self._lock = Lock()
        self._vectors = range_search(dim, metric, rough_nearest=True)
        self._entries: dict[int, Entry] = {}  # by slot
        self._changed_at: dict[int, float] = {}  # by slot, the latest last
        self._slots: dict[int, int] = {}  # by row
        self._free: list[int] = []
        self._due: dict[int, Floats | None] = {}  # by row, with the vector if it came along
        self._due_elsewhere: dict[int, Entry] = {}  # those of them that are in other slices, and still watched

    def __len__(self) -> int:
        return len(self._entries)

    def note(self, rows: Rows, block: Block | None = None) -> None:
        """These rows' faces or lists have changed. Some of them may be in `block`."""
        for row in rows.tolist():
            self._due.setdefault(row, None)
        if block is not None and len(rows):
            among = np.isin(block.rows, rows)
            self._due.update(zip(block.rows[among].tolist(), block.vectors[among], strict=True))

    def note_vector(self, row: int, vector: Floats) -> None:
        self._due[row] = vector

    def note_elsewhere(self, row: int, entry: Entry | None) -> None:
        """For a face of another slice, whose row is negative. A new one's vector must have been noted."""
        self._due.setdefault(row, None)
        self._due_elsewhere.pop(row, None)
        if entry:
            self._due_elsewhere[row] = entry

    def update(self, catalog: Catalog, read_vectors: Callable[[Rows], Floats]) -> None:
        """If `read_vectors` raises, the changes stay due."""
        if not self._due:
            return
        rows = np.fromiter(self._due, np.int64, len(self._due))
        rows = rows[rows >= 0]
        entries = {entry.row: entry for entry in _entries(catalog, rows[catalog.listed.tagged(rows)])}
        lacking = [row for row in entries if self._due[row] is None and row not in self._slots]
        for first in range(0, len(lacking), _VECTORS_AT_ONCE):
            part = lacking[first : first + _VECTORS_AT_ONCE]
            for row, vector in zip(part, read_vectors(np.array(part)), strict=True):
                if np.isnan(vector[0]):  # written again since, so the change log will bring it
                    del entries[row]
                else:
                    self._due[row] = vector
        entries |= self._due_elsewhere
        present = catalog.held(rows).tolist() + [row for row in self._due if row < 0]
        is_narrowed = any(self._leaves_a_list(row, entries.get(row)) for row in present)
        with self._lock:
            if is_narrowed:
                self.narrowed_at = time.monotonic()
            self._remove([row for row in self._due if row in self._slots and row not in entries])
            self._put(list(entries.values()))
        self._due, self._due_elsewhere = {}, {}
        for looks in self.looks.values():
            looks.update(self._vectors.vectors)
            self.changed_at = time.monotonic()

    def keep_looks(self, watchlists: Collection[str]) -> None:
        """For these lists and no others. Only the replica's writer calls it."""
        kept = {name: self.looks[name] for name in watchlists if name in self.looks}
        for name in set(watchlists) - kept.keys():
            kept[name] = looks = Looks(self._dim, self._lock)
            for slot, entry in self._entries.items():
                if name in entry.watchlists:
                    looks.join(entry.subject, slot)
            looks.update(self._vectors.vectors)
        self.looks = kept

    def check(self, queries: Floats, max_distance: float, now_ms: float) -> list[Checked]:
        """Exact, so no match is missed. After very many hits it stops, and the caller asks again for the rest."""
        checked, hits = [], 0
        with self._lock:
            for found in self._vectors.search(queries, max_distance, None):
                checked.append(Checked(found.nearest, self._hits(found, now_ms) if len(found.slots) else []))
                if (hits := hits + len(checked[-1].hits)) > _MOST_HITS:
                    break
        return checked

    def check_looks(
        self,
        watchlist: str,
        queries: Floats,
        centred: Floats,
        floor: float,
        passes: Callable[[NDArray[np.int_], Floats], NDArray[np.bool_]],
        now_ms: float,
    ) -> list[list[Hit]]:
        """For each query, the list's people with a look above `floor` that `passes`, each with all their faces."""
        found: list[set[int]] = [set() for _ in queries]
        with self._lock:
            looks = self.looks_of(watchlist)
            for asked, its_looks, subjects in looks.above(centred, floor):
                for at in np.flatnonzero(passes(asked, its_looks)).tolist():
                    found[asked[at]].update(looks.slots_of.get(subjects[at], ()))
            return [
                self._hits(self._measure(query, slots), now_ms) if slots else []
                for query, slots in zip(queries, found, strict=True)
            ]

    def looks_of(self, watchlist: str) -> Looks:
        """Empty for a list whose looks are not kept, or not yet."""
        return self.looks.get(watchlist) or Looks(self._dim, self._lock)

    def sample_looks(self, watchlist: str) -> Floats:
        with self._lock:
            return self.looks_of(watchlist).sample()

    def near_changes(self, queries: Floats, max_distance: float, since: float) -> list[int]:
        """The places of the queries that match a face which joined or changed at `since` or later."""
        with self._lock:
            slots = []
            for slot, changed_at in reversed(self._changed_at.items()):
                if changed_at < since:
                    break
                slots.append(slot)
            among = None if len(slots) == len(self._entries) else np.array(slots, np.int64)
            return [
                at for at, found in enumerate(self._vectors.search(queries, max_distance, among)) if len(found.slots)
            ]

    def _hits(self, found: Neighbours, now_ms: float) -> list[Hit]:
        hits: dict[int, Hit] = {}
        for distance, slot in sorted(zip(found.distances.tolist(), found.slots.tolist(), strict=True)):
            if entry := self._entries[slot].at(now_ms):
                hits.setdefault(entry.subject, Hit(distance, entry, [])).faces.append((distance, entry))
        for hit in hits.values():
            hit.faces.sort(key=lambda face: self._rank(face[1]))
        return list(hits.values())

    def _measure(self, query: Floats, slots: Collection[int]) -> Neighbours:
        chosen = np.fromiter(slots, np.int64, len(slots))
        distances = distances_to(query, self._vectors.vectors(chosen), self._metric)
        return Neighbours(float(distances.min()), chosen, distances)

    def _looks_holding(self, entry: Entry) -> list[Looks]:
        return [self.looks[name] for name in entry.watchlists if name in self.looks]

    def _leaves_a_list(self, row: int, entry: Entry | None) -> bool:
        if (slot := self._slots.get(row)) is None:
            return False
        return entry is None or not set(entry.watchlists).issuperset(self._entries[slot].watchlists)

    def _rank(self, entry: Entry) -> int:
        """The same in every worker, whichever slice it holds."""
        return ~entry.row if entry.row < 0 else self._gallery_row(entry.row)

    def _remove(self, rows: list[int]) -> None:
        if slots := [self._slots.pop(row) for row in rows]:
            self._vectors.remove(np.array(slots))
            self._free += slots
            self.changed_at = time.monotonic()
            for slot in slots:
                for looks in self._looks_holding(self._entries[slot]):
                    looks.leave(self._entries[slot].subject, slot)
                del self._entries[slot], self._changed_at[slot]

    def _put(self, entries: list[Entry]) -> None:
        now, vectors = time.monotonic(), {}
        for entry in entries:
            if (slot := self._slots.get(entry.row)) is None:
                slot = self._slots[entry.row] = self._free.pop() if self._free else len(self._entries)
            elif self._entries[slot] == entry and self._due[entry.row] is None:
                continue
            else:
                for looks in self._looks_holding(self._entries[slot]):
                    looks.leave(self._entries[slot].subject, slot)
            for looks in self._looks_holding(entry):
                looks.join(entry.subject, slot)
            self._entries[slot] = entry
            self._changed_at.pop(slot, None)
            self._changed_at[slot] = self.changed_at = now
            if (vector := self._due[entry.row]) is not None:
                vectors[slot] = vector
        if vectors:
            self._vectors.put(np.array(list(vectors)), np.array(list(vectors.values())))


def _entries(catalog: Catalog, rows: Rows) -> Iterator[Entry]:
    columns = (catalog[name][rows].tolist() for name in ("person", "deadline"))
    for row, person, deadline in zip(rows.tolist(), *columns, strict=True):
        lists, until = catalog.watchlists.of_face(row, person), catalog.watchlists.ends_of(row, person)
        yield Entry(row, person, deadline, catalog.texts[row], lists, until or None)
