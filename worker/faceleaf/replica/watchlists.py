"""Who is on which watchlist."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
            if memberships:
                self._people[key] = name, memberships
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
            self._faces[row] = watch
            if watch.person is not None:
                changed.add(key := key_of(watch.person))
                self._labelled.setdefault(key, set()).add(row)
            else:
                unnamed.add(key := key_of(watch.id) ^ _FACE_KEYS)
                self._unnamed[key] = row
        self._on_change(changed | unnamed)
        return changed

    def covers(self, row: int, person: int) -> bool:
        return person in self._people or person in self._labelled or row in self._faces

    def covers_person(self, person: int) -> bool:
        return person in self._people or person in self._labelled

    def of_face(self, row: int, person: int) -> list[str]:
        """In the order in which they were joined."""
        if person:
            return self.of_person(person)
        return _in_order(self._faces[row].memberships) if row in self._faces else []

    def of_person(self, person: int) -> list[str]:
        memberships = list(self._people[person][1]) if person in self._people else []
        for row in self._labelled.get(person, ()):
            memberships += self._faces[row].memberships
        return _in_order(memberships)

    def listing(self) -> set[int]:
        """The keys of all that is watched, each good for `entry`."""
        return self._people.keys() | self._labelled.keys() | self._unnamed.keys()

    def entry(self, key: int) -> Watched:
        if (row := self._unnamed.get(key)) is not None:
            return Watched(self.of_face(row, 0), id=self._faces[row].id)
        name = self._people[key][0] if key in self._people else self._faces[min(self._labelled[key])].person
        return Watched(self.of_person(key), person=name)


def _in_order(memberships: Sequence[Membership]) -> list[str]:
    if len(memberships) == 1:
        return [memberships[0].watchlist]
    latest_first = sorted(memberships, key=attrgetter("joined", "watchlist"), reverse=True)
    return list(dict.fromkeys(each.watchlist for each in latest_first))[::-1]
