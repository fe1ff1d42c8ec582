"""What events and tags do to watchlists."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from faceleaf.protocol.events import Watch
from faceleaf.store.faces import Membership, StoredFace
from faceleaf.writer.turn import Turn


def merged(*memberships: Iterable[Membership]) -> list[Membership]:
    """One membership a list, in the order of joining. A tag does not join again a list that it is on."""
    lists: dict[str, Membership] = {}
    for new in (membership for some in memberships for membership in some):
        if (old := lists.get(new.watchlist)) is None:
            lists[new.watchlist] = new
        elif new.decided:
            lists[new.watchlist] = replace(new, joined=max(old.joined, new.joined))
    return sorted(lists.values(), key=lambda membership: membership.joined)


def without(watches: list[Membership], watchlist: str | None) -> list[Membership]:
    """None stands for every list."""
    return [watch for watch in watches if watchlist not in (None, watch.watchlist)]


def watch(turn: Turn, event: Watch) -> None:
    assert event.watchlist is not None
    if event.id is None:
        _watch_person(turn, str(event.person), event.watchlist)
    elif face := turn.face(event.id):
        watch_face(turn, face, event.watchlist)


def watch_face(turn: Turn, face: StoredFace, watchlist: str) -> None:
    if face.person is None:
        turn.revise(face, None, watches=merged(face.decisions.watches, [Membership(watchlist, turn.version, True)]))
    else:
        _watch_person(turn, face.person, watchlist)


def unwatch_face(turn: Turn, face: StoredFace, watchlist: str | None) -> None:
    """The face's tag is overruled: sending it again does not bring the watch back."""
    decisions = face.decisions
    overrules = decisions.tag_watches_person and watchlist in (None, decisions.sent_watchlist)
    changes = {"tag_watches_person": False, "tag_overruled": True} if overrules else {}
    turn.revise(face, face.person, watches=without(decisions.watches, watchlist), **changes)


def tag_holds(face: StoredFace) -> bool:
    """Whether the `watchlist` tag of its last upsert is still in force."""
    return face.decisions.tag_watches_person or not all(watch.decided for watch in face.decisions.watches)


def apply_tag(turn: Turn, face: StoredFace) -> None:
    """Changes `face`, which has a tag, and which the caller has yet to store."""
    decisions, watchlist = face.decisions, str(face.decisions.sent_watchlist)
    if face.person is None:
        decisions.watches = merged(decisions.watches, [Membership(watchlist, turn.version, False)])
    elif _was_taken_off(turn, face.person, watchlist, face.id):
        decisions.tag_overruled = True
    else:
        decisions.tag_watches_person = True
        _watch_person(turn, face.person, watchlist, decided=False)


def withdraw_tag(turn: Turn, replaced: StoredFace) -> None:
    """Take its person off the list, unless an event put them there too, or another face's tag keeps them there."""
    person, watchlist = replaced.person, replaced.decisions.sent_watchlist
    if person is None or not replaced.decisions.tag_watches_person:
        return
    watches = turn.gallery.watches(person)
    is_by_tag = any(watch.watchlist == watchlist and not watch.decided for watch in watches)
    if is_by_tag and not _has_tagged_face(turn, person, watchlist, lambda face: face.decisions.tag_watches_person):
        turn.set_watches(person, without(watches, watchlist))


def _watch_person(turn: Turn, person: str, watchlist: str, decided: bool = True) -> None:
    turn.set_watches(person, merged(turn.gallery.watches(person), [Membership(watchlist, turn.version, decided)]))


def _was_taken_off(turn: Turn, person: str, watchlist: str, new_id: str) -> bool:
    """Whether an `unwatch` overruled this tag on another of their faces. A further photo must not undo that."""
    if any(watch.watchlist == watchlist for watch in turn.gallery.watches(person)):
        return False
    return _has_tagged_face(turn, person, watchlist, lambda face: face.decisions.tag_overruled and face.id != new_id)


def _has_tagged_face(turn: Turn, person: str, watchlist: str | None, fits: Callable[[StoredFace], bool]) -> bool:
    return turn.gallery.has_face(
        person,
        lambda entry: bool((face := turn.face_in(entry)) and face.decisions.sent_watchlist == watchlist and fits(face)),
    )
