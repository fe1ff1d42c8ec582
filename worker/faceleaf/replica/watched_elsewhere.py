"""The watched faces that lie in other slices. Any worker may get any sighting, so each holds all watched faces."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceleaf.replica.catalog import face_watch
from faceleaf.replica.replica import Replica
from faceleaf.replica.watched_faces import Entry
from faceleaf.store.reader import BLOCK_SLOTS, ShardReader
from faceleaf.store.records import Block

_OWN_WATCHES = 0  # in place of a person's key
_PEOPLE_AT_ONCE = 256


class WatchedElsewhere:
    """Keeps those faces in a slice's watchlists and watched faces, under negative rows, and reads no other.

    What is due stays so until it is done, so `update` can be repeated after Redis has failed.
    """

    def __init__(self, replica: Replica, readers: Sequence[ShardReader]) -> None:
        self._replica = replica
        self._watchlists = replica.catalog.watchlists
        self._entries: dict[int, Entry] = {}  # by row
        self._rows_of: dict[int, set[int]] = defaultdict(set)  # by person
        self._followed: set[int] = set()  # watched people whose faces have been asked for
        self._relisted: set[int] = set()  # people whose lists may have changed
        self._changed: list[tuple[ShardReader, NDArray[Any]]] = []  # from the change logs
        self._unlisted = {_OWN_WATCHES}  # people whose slots are yet to be asked for
        self._unread: dict[ShardReader, set[int]] = {reader: set() for reader in readers}  # slots
        self._due: set[int] = set()  # rows whose lists must be worked out again
        replica.catalog.on_relist = self._relisted.update

    def note(self, reader: ShardReader, summaries: NDArray[Any]) -> None:
        if len(summaries):
            self._changed.append((reader, summaries))

    def update(self) -> None:
        """Call it once people's watches are read, and before the replica updates its watched faces."""
        # A face that is read can put its person on a list, whose other faces are then wanted too.
        while self._relisted or self._changed or self._unlisted or any(self._unread.values()):
            self._sort_people()
            self._sort_changes()
            self._list_slots()
            self._read_slots()
        for row in self._due:
            entry = self._entries.get(row)
            if entry and (lists := self._watchlists.of_face(row, entry.person)):
                until = self._watchlists.ends_of(row, entry.person) or None
                self._replica.watched.note_elsewhere(row, entry._replace(watchlists=lists, until=until))
            else:
                self._forget(row)
                self._replica.watched.note_elsewhere(row, None)
        self._due = set()

    def _sort_people(self) -> None:
        watched = set(filter(self._watchlists.covers_person, self._relisted))
        self._unlisted |= watched - self._followed
        self._followed -= self._relisted
        self._followed |= watched
        for person in self._relisted:
            self._due.update(self._rows_of.get(person, ()))
        self._relisted.clear()

    def _sort_changes(self) -> None:
        for reader, summaries in self._changed:
            self._unread[reader].update(
                slot
                for slot, person, has_watches in summaries.tolist()
                if has_watches or person in self._followed or reader.row_elsewhere(slot) in self._entries
            )
        self._changed = []

    def _list_slots(self) -> None:
        people = list(self._unlisted)
        for first in range(0, len(people), _PEOPLE_AT_ONCE):
            for reader, unread in self._unread.items():
                unread.update(reader.slots_elsewhere(people[first : first + _PEOPLE_AT_ONCE]))
        self._unlisted = set()

    def _read_slots(self) -> None:
        for reader, unread in self._unread.items():
            while slots := list(islice(unread, BLOCK_SLOTS)):
                self._take(reader.read_elsewhere(slots))
                unread.difference_update(slots)

    def _take(self, block: Block) -> None:
        rows, texts = block.rows.tolist(), block.texts()
        for row in (touched := rows + block.vacant.tolist()):
            self._forget(row)
        self._due.update(touched)
        people, deadlines = block.headers["person"].tolist(), block.headers["deadline"].tolist()
        for row, person, deadline, text, vector in zip(rows, people, deadlines, texts, block.vectors, strict=True):
            self._entries[row] = Entry(row, person, deadline, text, [])
            self._rows_of[person].add(row)
            self._replica.watched.note_vector(row, vector)
        flagged = np.flatnonzero(block.headers["watched"]).tolist()
        self._replica.watch_elsewhere(touched, {rows[at]: face_watch(texts[at]) for at in flagged})

    def _forget(self, row: int) -> None:
        if entry := self._entries.pop(row, None):
            self._rows_of[entry.person].discard(row)
            if not self._rows_of[entry.person]:
                del self._rows_of[entry.person]
