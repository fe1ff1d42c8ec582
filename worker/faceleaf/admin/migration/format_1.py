"""Format 1's faces, tombstones and waiting events, and what they become in the present format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from faceleaf import limits
from faceleaf.admin.parts import Faces, Natural, Part, Tombstones, Waiting, Watches
from faceleaf.protocol import events
from faceleaf.protocol.fields import nfc
from faceleaf.store.faces import Decisions, Membership, StoredFace, split_tags


class Face(Struct, tag_field="op", tag="upsert", gc=False):
    vector: bytes
    id: str
    camera: str | None = None
    seen_at: int | None = None
    tags: dict[str, str] | None = None
    ref: str | None = None
    quality: float | None = None
    expires_at: int | None = None
    person: str | None = None


class Tombstone(Struct, tag_field="op", tag="delete"):
    id: str


class Label(Struct, tag_field="op", tag="label"):
    id: str
    person: str | None = None


class Watch(Struct, tag_field="op", tag="watch"):
    id: str
    watchlist: str | None = None


class Erase(Struct, tag_field="op", tag="erase"):
    person: str


class SnapshotPart(Struct, tag="part"):
    shard: Natural
    stamps: bytes  # the events' versions
    events: bytes


Event = Face | Tombstone | Label | Watch | Erase
Piece = tuple[int, list[tuple[bytes, Event]]]  # a shard's number, and some of its events with their versions


def as_parts(pieces: Iterable[Piece]) -> Iterator[Part]:
    """Names and watches count as decided, and a watch on a named face becomes its person's."""
    joined: dict[str, dict[str, bytes]] = defaultdict(dict)  # by person and list: the last face's version
    erases: dict[str, bytes] = {}
    for shard, versioned in pieces:
        faces, tombstones, waiting = [], [], []
        for version, event in versioned:
            if isinstance(event, Face):
                faces.append(face := _face(version, event))
                if face.person is not None and (watchlist := face.decisions.sent_watchlist) is not None:
                    joined[face.person][watchlist] = max(version, joined[face.person].get(watchlist, b""))
            elif isinstance(event, Tombstone):
                tombstones.append((version, event.id))
            else:
                waiting.append((version, _waiting(event)))
                if isinstance(event, Erase):
                    erases[name(event.person)] = min(version, erases.get(name(event.person), version))
        found: list[Part] = [Faces(faces), Tombstones(tombstones), Waiting.of(shard, waiting)]
        yield from (part for part in found if part.items)

    yield Watches([(person, _memberships(lists)) for person, lists in joined.items()])
    # An erase that still waits takes all of its person's watches, so one on a later face must be made again after it.
    later = (
        (version, events.Watch(person=person, watchlist=watchlist))
        for person, erased_at in erases.items()
        for watchlist, version in joined.get(person, {}).items()
        if version > erased_at
    )
    yield Waiting.of(0, later)


def name(text: str) -> str:
    """NFC makes a few letters longer."""
    return nfc(text)[: limits.MAX_NAME]


def _face(version: bytes, face: Face) -> StoredFace:
    tags, watchlist = split_tags(face.tags and {name(key): name(value) for key, value in face.tags.items()})
    person, camera = face.person and name(face.person), face.camera and name(face.camera)
    own = [Membership(watchlist, version, decided=True)] if watchlist is not None and person is None else []
    decisions = Decisions(None, watchlist, name_decided=person is not None, watches=own)
    return StoredFace(
        face.id,
        face.vector,
        version,
        person,
        camera,
        face.seen_at,
        tags,
        face.ref,
        face.quality,
        face.expires_at,
        decisions,
    )


def _waiting(event: Label | Watch | Erase) -> events.Event:
    if isinstance(event, Label):
        return events.Label(event.id, event.person and name(event.person))
    if isinstance(event, Watch):
        if event.watchlist is None:
            return events.Unwatch(event.id)
        return events.Watch(event.id, watchlist=name(event.watchlist))
    return events.Erase(name(event.person))


def _memberships(lists: dict[str, bytes]) -> list[Membership]:
    return [
        Membership(watchlist, at, decided=True) for at, watchlist in sorted(zip(lists.values(), lists, strict=True))
    ]
