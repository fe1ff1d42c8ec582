"""Who is on which watchlist."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from math import inf
from operator import attrgetter
from typing import NamedTuple

from faceleaf.protocol.replies import Watched
from faceleaf.store.faces import Membership
from faceleaf.store.records import key_of

_FACE_KEYS = 0x9E3779B97F4A7C15  # keeps the face with the id "7" apart from the person with the name "7"


class FaceWatch(NamedTuple):
    """The watches that were put on a face while it had no name."""

    id: str
    person: str | None
    memberships: Sequence[Membership]


class Watchlists:
    """The watches on people and on faces, from which each face's lists follow. People are known by their keys.

    Every change returns the people whose lists it may have changed.
    """

    def __init__(self, on_change: Callable[[set[int]], None]) -> None:
        self._on_change = on_change  # hears the keys whose entries in the listing may have changed
        self._people: dict[int, tuple[str, Sequence[Membership]]] = {}
        self._faces: dict[int, FaceWatch] = {}  # by row
        self._labelled: dict[int, set[int]] = {}  # by person: the rows of watched faces that have that name
        self._unnamed: dict[int, int] = {}  # rows, by their keys in the listing
        self._ends = _Ends()

    def __bool__(self) -> bool:
        return bool(self._people or self._faces)

    def __contains__(self, key: int) -> bool:
        return self.covers_person(key) or key in self._unnamed

    def set_people(self, whole: bool, people: Mapping[str, Sequence[Membership]]) -> set[int]:
        changed = set(self._people) if whole else set()
        if whole:
            self._people.clear()
        for name, memberships in people.items():
            changed.add(key := key_of(name))
            self._people.pop(key, None)
            if running := self._ends.running(key, False, memberships):
                self._people[key] = name, running
        self._on_change(changed)
        return changed

    def set_faces(self, rows: Iterable[int], watches: Mapping[int, FaceWatch]) -> set[int]:
        """Of `rows`, those in `watches` now have these, and the others none."""
        changed, unnamed = set(), set()
        for row in self._faces.keys() & rows if self._faces else ():
            old = self._faces.pop(row)
            if old.person is not None:
                changed.add(key := key_of(old.person))
                self._labelled[key].remove(row)
                if not self._labelled[key]:
                    del self._labelled[key]
            elif self._unnamed.get(key := key_of(old.id) ^ _FACE_KEYS) == row:  # else it has moved to another row
                del self._unnamed[key]
                unnamed.add(key)
        for row, watch in watches.items():
            if not (running := self._ends.running(row, True, watch.memberships)):
                continue
            self._faces[row] = watch._replace(memberships=running)
            if watch.person is not None:
                changed.add(key := key_of(watch.person))
                self._labelled.setdefault(key, set()).add(row)
            else:
                unnamed.add(key := key_of(watch.id) ^ _FACE_KEYS)
                self._unnamed[key] = row
        self._on_change(changed | unnamed)
        return changed

    def next_end(self) -> float:
        """No watch ends before this time, in epoch milliseconds."""
        return self._ends.first()

    def end_watches(self) -> tuple[list[int], set[int]]:
        """Drop those whose time is up. Returns the rows of the faces that had their own, and the people."""
        keys, rows = self._ends.take_ended()
        faces = {row: self._faces[row] for row in rows if row in self._faces}
        people = dict(self._people[key] for key in keys if key in self._people)
        return list(faces), self.set_people(False, people) | self.set_faces(faces, faces)

    def covers(self, row: int, person: int) -> bool:
        return person in self._people or person in self._labelled or row in self._faces

    def covers_person(self, person: int) -> bool:
        return person in self._people or person in self._labelled

    def of_face(self, row: int, person: int) -> list[str]:
        """In the order in which they were joined."""
        return _in_order(self._memberships(row, person))

    def of_person(self, person: int) -> list[str]:
        return _in_order(self._memberships(None, person))

    def ends_of(self, row: int | None, person: int) -> dict[str, int]:
        """By list, when a face or person leaves it. Lists that they stay on are left out."""
        if self._ends.first() == inf:
            return {}
        latest_last = sorted(self._memberships(row, person), key=lambda each: each.until or inf)
        return {name: end for name, end in {each.watchlist: each.until for each in latest_last}.items() if end}

    def _memberships(self, row: int | None, person: int) -> Sequence[Membership]:
        if not person:
            return self._faces[row].memberships if row in self._faces else ()
        memberships = list(self._people[person][1]) if person in self._people else []
        for labelled in self._labelled.get(person, ()):
            memberships += self._faces[labelled].memberships
        return memberships

    def listing(self) -> set[int]:
        """The keys of all that is watched, each good for `entry`."""
        return self._people.keys() | self._labelled.keys() | self._unnamed.keys()

    def entry(self, key: int) -> Watched:
        if (row := self._unnamed.get(key)) is not None:
            return Watched(self.of_face(row, 0), id=self._faces[row].id, until=self.ends_of(row, 0))
        name = self._people[key][0] if key in self._people else self._faces[min(self._labelled[key])].person
        return Watched(self.of_person(key), person=name, until=self.ends_of(None, key))


class _Ends:
    """When the first watch of each person or face ends. One that has changed since is merely looked at in vain."""

    def __init__(self) -> None:
        self._times: dict[tuple[bool, int], int] = {}  # by whether it is a face, and its row or the person's key
        self._heap: list[tuple[int, tuple[bool, int]]] = []

    def first(self) -> float:
        return self._heap[0][0] if self._heap else inf

    def running(self, number: int, is_face: bool, memberships: Sequence[Membership]) -> Sequence[Membership]:
        """Those that have not ended, whose first end is noted."""
        subject, now_ms = (is_face, number), time.time() * 1000
        running = [each for each in memberships if not each.has_ended(now_ms)]
        if (end := min((each.until for each in running if each.until), default=None)) is None:
            self._times.pop(subject, None)
        elif self._times.get(subject) != end:
            self._times[subject] = end
            heappush(self._heap, (end, subject))
        if len(self._heap) > 2 * len(self._times):  # most of it is out of date
            self._heap = [(end, subject) for subject, end in self._times.items()]
            heapify(self._heap)
        return running

    def take_ended(self) -> tuple[list[int], list[int]]:
        """People's keys, and faces' rows."""
        ended: tuple[list[int], list[int]] = [], []
        while self.first() <= time.time() * 1000:
            is_face, number = subject = heappop(self._heap)[1]
            self._times.pop(subject, None)
            ended[is_face].append(number)
        return ended


def _in_order(memberships: Sequence[Membership]) -> list[str]:
    if len(memberships) == 1:
        return [memberships[0].watchlist]
    latest_first = sorted(memberships, key=attrgetter("joined", "watchlist"), reverse=True)
    return list(dict.fromkeys(each.watchlist for each in latest_first))[::-1]
