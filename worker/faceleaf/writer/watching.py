"""What events and tags do to watchlists."""

from collections.abc import Callable, Iterable
from math import inf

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


def of_both(one: list[Membership], other: list[Membership]) -> list[Membership]:
    """For two people who are merged. On a list that both are on, the watch that ends later counts."""
    ends = {watch.watchlist: watch.until for watch in sorted(one + other, key=lambda watch: watch.until or inf)}
    return [replace(watch, until=ends[watch.watchlist]) for watch in merged(one, other)]


def without(watches: list[Membership], watchlist: str | None) -> list[Membership]:
    """None stands for every list."""
    return [watch for watch in watches if watchlist not in (None, watch.watchlist)]


def watch(turn: Turn, event: Watch) -> None:
    assert event.watchlist is not None
    until = None if event.until is None else int(event.until)
    if event.id is None:
        _watch_person(turn, str(event.person), Membership(event.watchlist, turn.version, True, until))
    elif face := turn.face(event.id):
        watch_face(turn, face, event.watchlist, until)


def watch_face(turn: Turn, face: StoredFace, watchlist: str, until: int | None = None) -> None:
    joining = Membership(watchlist, turn.version, True, until)
    if face.person is None:
        turn.revise(face, None, watches=merged(face.decisions.watches, [joining]))
    else:
        _watch_person(turn, face.person, joining)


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
        decisions.watches = merged(turn.running(decisions.watches), [Membership(watchlist, turn.version, False)])
    elif _was_taken_off(turn, face.person, watchlist, face.id):
        decisions.tag_overruled = True
    else:
        decisions.tag_watches_person = True
        _watch_person(turn, face.person, Membership(watchlist, turn.version, False))


def withdraw_tag(turn: Turn, replaced: StoredFace) -> None:
    """Take its person off the list, unless an event put them there too, or another face's tag keeps them there."""
    person, watchlist = replaced.person, replaced.decisions.sent_watchlist
    if person is None or not replaced.decisions.tag_watches_person:
        return
    watches = turn.watches(person)
    is_by_tag = any(watch.watchlist == watchlist and not watch.decided for watch in watches)
    if is_by_tag and not _has_tagged_face(turn, person, watchlist, lambda face: face.decisions.tag_watches_person):
        turn.set_watches(person, without(watches, watchlist))


def _watch_person(turn: Turn, person: str, joining: Membership) -> None:
    turn.set_watches(person, merged(turn.watches(person), [joining]))


def _was_taken_off(turn: Turn, person: str, watchlist: str, new_id: str) -> bool:
    """Whether this tag on another of their faces was overruled, by an `unwatch` or by the end of a watch.

    A further photo must not undo that.
    """

    def had_effect(face: StoredFace) -> bool:
        return face.id != new_id and (face.decisions.tag_overruled or face.decisions.tag_watches_person)

    is_listed = any(watch.watchlist == watchlist for watch in turn.watches(person))
    return not is_listed and _has_tagged_face(turn, person, watchlist, had_effect)


def _has_tagged_face(turn: Turn, person: str, watchlist: str | None, fits: Callable[[StoredFace], bool]) -> bool:
    return turn.gallery.has_face(
        person,
        lambda entry: bool((face := turn.face_in(entry)) and face.decisions.sent_watchlist == watchlist and fits(face)),
    )
