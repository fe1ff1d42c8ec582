"""What events and tags do to watchlists."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from faceleaf.store.faces import Membership, StoredFace, time_of
from faceleaf.store.ordering.working_set import WorkingSet


class Turn(NamedTuple):
    """One event's place in the true order, and what it may change."""

    gallery: WorkingSet
    version: bytes
    shards: Collection[int]
    is_repeat: bool  # it has run before, and now runs for shards that lost it: on their faces and on nothing else

    def face(self, face_id: str | int) -> StoredFace | None:
        return self.gallery.face(str(face_id), self.version, self.shards)

    def faces_of(self, person: str) -> list[StoredFace]:
        return list(self.gallery.faces_of(person, self.version, self.shards))

    def set_watches(self, person: str, watches: list[Membership]) -> None:
        if not self.is_repeat:
            self.gallery.set_watches(person, watches)

    def revise(self, face: StoredFace, person: str | None, **decisions: object) -> None:
        """Change a face's name or decisions, and note when that exposes it to the unnamed lifetime."""
        revised = face.named(person)
        revised.decisions = replace(revised.decisions, **decisions)
        if revised.is_anonymous and not face.is_anonymous:
            revised.decisions.unnamed_since = time_of(self.version)
        if revised != face:
            self.gallery.put(revised)


def merged(*memberships: Iterable[Membership]) -> list[Membership]:
    """One membership a list, in the order of joining. A tag does not join again a list that it is on."""
    lists: dict[str, Membership] = {}
    for new in (membership for some in memberships for membership in some):
        if (old := lists.get(new.watchlist)) is None:
            lists[new.watchlist] = new
        elif new.decided:
            lists[new.watchlist] = replace(new, joined=max(old.joined, new.joined))
    return sorted(lists.values(), key=lambda membership: membership.joined)


def watch_person(turn: Turn, person: str, watchlist: str, decided: bool = True) -> None:
    turn.set_watches(person, merged(turn.gallery.watches(person), [Membership(watchlist, turn.version, decided)]))


def watch_face(turn: Turn, face: StoredFace, watchlist: str) -> None:
    if face.person is None:
        turn.revise(face, None, watches=merged(face.decisions.watches, [Membership(watchlist, turn.version, True)]))
    else:
        watch_person(turn, face.person, watchlist)


def unwatch_person(turn: Turn, person: str, watchlist: str | None) -> None:
    turn.set_watches(person, _without(turn.gallery.watches(person), watchlist))
    for face in turn.faces_of(person):
        unwatch_face(turn, face, watchlist)


def unwatch_face(turn: Turn, face: StoredFace, watchlist: str | None) -> None:
    """The face's tag is overruled: sending it again does not bring the watch back."""
    decisions = face.decisions
    still_watches = decisions.tag_watches_person and watchlist not in (None, decisions.sent_watchlist)
    turn.revise(face, face.person, watches=_without(decisions.watches, watchlist), tag_watches_person=still_watches)


def tag_holds(face: StoredFace) -> bool:
    """Whether the `watchlist` tag of its last upsert is still in force."""
    return face.decisions.tag_watches_person or not all(watch.decided for watch in face.decisions.watches)


def apply_tag(turn: Turn, face: StoredFace) -> None:
    """Changes `face`, which the caller has yet to store."""
    decisions = face.decisions
    if decisions.sent_watchlist is None:
        return
    if face.person is None:
        decisions.watches = merged(decisions.watches, [Membership(decisions.sent_watchlist, turn.version, False)])
    else:
        decisions.tag_watches_person = True
        watch_person(turn, face.person, decisions.sent_watchlist, decided=False)


def withdraw_tag(turn: Turn, replaced: StoredFace) -> None:
    """Take its person off the list, unless an event put them there too, or another face's tag keeps them there."""
    person, watchlist = replaced.person, replaced.decisions.sent_watchlist
    if person is None or not replaced.decisions.tag_watches_person:
        return
    watches = turn.gallery.watches(person)
    if any(watch.watchlist == watchlist and not watch.decided for watch in watches):
        others = (face.decisions for face in turn.gallery.faces_of(person, turn.version))
        if not any(other.tag_watches_person and other.sent_watchlist == watchlist for other in others):
            turn.set_watches(person, _without(watches, watchlist))


def _without(watches: list[Membership], watchlist: str | None) -> list[Membership]:
    return [watch for watch in watches if watchlist not in (None, watch.watchlist)]
