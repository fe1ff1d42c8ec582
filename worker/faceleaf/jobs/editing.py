"""Changing stored faces and people. Workers ignore an unknown id or name, so these jobs look first, and check after."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from faceleaf.client import Client
from faceleaf.errors import BadField, NotFound, Stale
from faceleaf.protocol import fields
from faceleaf.protocol.replies import Face, Person
from faceleaf.settings import Settings

Events = Sequence[Mapping[str, Any]]

_TIMEOUT_SECONDS = 40  # above the default `max_staleness`, which a busy worker may be behind by
_RESEND_PAUSES = (0, 0.25, 0.5, 1, 2, 4, 8, 16)  # seconds


class Changed(NamedTuple):
    ids: list[str]
    missing: list[str]  # ids that no face has


@contextmanager
def current_client(settings: Settings) -> Iterator[Client]:
    """A client that sees every event written so far, by anyone."""
    with Client(settings=settings, timeout=_TIMEOUT_SECONDS) as client:
        client.catch_up()
        yield client


def apply_until_done(client: Client, outstanding: Callable[[], Events]) -> None:
    """Send what `outstanding` gives, until it gives nothing.

    Partitions are ordered by their brokers' clocks. If one of those runs ahead, an event can count as older than the
    upsert that it was meant to follow, and do nothing. Sent again later, it takes effect.
    """
    events = outstanding()
    for pause in _RESEND_PAUSES:
        if not events:
            return
        time.sleep(pause)
        client.apply(events)
        events = outstanding()
    if events:
        raise Stale(
            f"{len(events):,} changes did not hold: a program keeps undoing them, or the brokers' clocks are far apart"
        )


def delete_faces(client: Client, ids: Iterable[str]) -> Changed:
    return _change(client, ids, {"op": "delete"}, lambda _: False)


def label_faces(client: Client, ids: Iterable[str], person: str | None) -> Changed:
    """None clears their name."""
    name = None if person is None else fields.name(person, "person")
    return _change(client, ids, {"op": "label", "person": name}, lambda face: face.person == name)


def update_faces(client: Client, ids: Iterable[str], changes: Mapping[str, Any]) -> Changed:
    """`changes` are an `update` event's fields."""
    return _change(client, ids, {"op": "update", **changes})


def rename_person(client: Client, old: str, new: str) -> tuple[int, int]:
    """Returns how many faces were renamed, and how many had the new name already."""
    old, new = fields.name(old, "person"), fields.name(new, "to")
    if old == new:
        raise BadField("the new name is the same as the old")
    renamed, merged = require_person(client, old).faces, client.person(new).faces
    event = {"op": "rename", "person": old, "to": new}
    client.apply([event])
    apply_until_done(client, lambda: [event] if client.person(old).faces else [])
    return renamed, merged


def watch_faces(client: Client, ids: Iterable[str], watchlist: str, until: int | None = None) -> Changed:
    _require_threshold(client)
    event = _watch(watchlist, until)
    return _change(client, ids, event, lambda face: event["watchlist"] in face.watchlists or _has_passed(until))


def unwatch_faces(client: Client, ids: Iterable[str], watchlist: str | None) -> Changed:
    """None takes them off every list."""
    name = None if watchlist is None else fields.watchlist(watchlist)

    def is_off(face: Face) -> bool:
        return not face.watchlists if name is None else name not in face.watchlists

    return _change(client, ids, {"op": "unwatch", "watchlist": name}, is_off)


def watch_people(client: Client, people: Iterable[str], watchlist: str, until: int | None = None) -> int:
    """Returns the number of their faces. Nothing is sent if a name is unknown."""
    _require_threshold(client)
    return _change_people(client, people, _watch(watchlist, until))


def unwatch_people(client: Client, people: Iterable[str], watchlist: str | None) -> int:
    if watchlist is not None and fields.nfc(watchlist) not in (each.name for each in client.lists()):
        raise NotFound(f"nobody is on a list named {watchlist!r}; `faceleaf watchlist lists` gives the lists")
    return _change_people(client, people, {"op": "unwatch", "watchlist": watchlist})


def require_person(client: Client, person: str) -> Person:
    found = client.person(person)
    if not (found.faces or found.watchlists):
        raise NotFound(f"no face has the name {person!r}; names must match exactly, as `faceleaf people` lists them")
    return found


def _require_threshold(client: Client) -> None:
    if client.describe().max_distance is None:
        raise BadField("the gallery has no threshold to raise an alert by; find one with `faceleaf calibrate`")


def _watch(watchlist: str, until: int | None) -> dict[str, Any]:
    if _has_passed(until):
        raise BadField("`until` lies in the past, so the watch would end at once")
    return {"op": "watch", "watchlist": fields.watchlist(watchlist), "until": until}


def _has_passed(time_ms: int | None) -> bool:
    return time_ms is not None and time_ms <= time.time() * 1000


def _change_people(client: Client, people: Iterable[str], event: Mapping[str, Any]) -> int:
    faces = {person: require_person(client, person).faces for person in people}
    client.apply({"person": person, **event} for person in faces)
    return sum(faces.values())


def _change(
    client: Client, ids: Iterable[str], event: Mapping[str, Any], is_done: Callable[[Face], bool] = lambda _: True
) -> Changed:
    wanted = list(dict.fromkeys(map(fields.face_id, ids)))
    stored = client.stored(wanted)
    # Also sent where it seems to change nothing: the event is a decision, which outlasts later upserts.
    client.apply({"id": face_id, **event} for face_id in stored)
    apply_until_done(
        client, lambda: [{"id": face.id, **event} for face, _ in client.stored(stored).values() if not is_done(face)]
    )
    return Changed(list(stored), [face_id for face_id in wanted if face_id not in stored])
