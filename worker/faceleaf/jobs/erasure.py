"""Erasing a person, with the unnamed faces that match theirs, and the receipt for it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct

from faceleaf import limits
from faceleaf.client import Client
from faceleaf.errors import SetupError, Unavailable
from faceleaf.jobs.editing import apply_until_done, find_person, require_person
from faceleaf.kafka.cluster import Cluster
from faceleaf.protocol import fields
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.replies import Face
from faceleaf.settings import Settings

_IDS_AN_EVENT = 500  # of the longest kind, these still fit a record
_BROKER_CHECK_MS = 300_000  # Kafka's default for how often it looks for segments to delete


class Lookalike(NamedTuple):
    face: Face
    distance: float  # to the nearest of the person's faces


class Copy(Struct):
    """Something that an erasure leaves behind."""

    place: str
    holds: str
    until: datetime | None = None  # None if no clock removes it
    removal: str | None = None  # what does


class Receipt(Struct):
    gallery: str
    person: str
    erased_at: datetime
    faces: list[Face]
    watchlists: list[str]  # that the person was taken off
    kept: list[str]  # ids of similar faces that were given a name meanwhile
    remaining: list[Copy]


def find_lookalikes(client: Client, person: str, max_distance: float) -> list[Lookalike]:
    """Every unnamed face within `max_distance` of one of the person's, nearest first. Exact, so none is missed.

    Reads Redis only if there are more than one reply can hold.
    """
    options = {"k": limits.MAX_K, "exact": True, "filter": {"named": False}, "max_distance": max_distance}
    nearest: dict[str, float] = {}
    for reply in client.search_stored((face.id for face in client.faces(person)), **options):  # type: ignore[arg-type]
        if len(reply.matches) == limits.MAX_K:
            return _scan_for_lookalikes(client.settings, fields.name(person, "person"), max_distance)
        for match in reply.matches:
            nearest[match.id] = min(match.distance, nearest.get(match.id, match.distance))
    found = (Lookalike(face, nearest[face.id]) for face, _ in client.stored(nearest).values())
    return sorted(found, key=lambda lookalike: lookalike.distance)


def faces_to_erase(client: Client, person: str, similar: Iterable[str] = ()) -> list[Face]:
    """As things stand now: the person's faces, then those of `similar` that are still unnamed."""
    client.catch_up()
    return client.faces(person) + [face for face, _ in client.stored(similar).values() if face.person is None]


def erase_person(client: Client, person: str, similar: Sequence[str] = ()) -> Receipt:
    """Returns once the faces are gone. Of the ids in `similar`, only faces that are still unnamed go."""
    _, watchlists = require_person(client, person)
    erased: dict[str, Face] = {}

    def outstanding() -> list[dict[str, Any]]:
        faces = faces_to_erase(client, person, similar)
        erased.update((face.id, face) for face in faces)
        if not (faces or find_person(client, person)[1]):
            return []
        unnamed = [face.id for face in faces if face.person is None]
        parts = [unnamed[first : first + _IDS_AN_EVENT] for first in range(0, len(unnamed), _IDS_AN_EVENT)]
        return [{"op": "erase", "person": person, "similar": part or None} for part in parts or [[]]]

    apply_until_done(client, outstanding)
    now, survivors = datetime.now(UTC), client.stored([*erased, *similar])
    return Receipt(
        gallery=client.settings.gallery,
        person=fields.name(person, "person"),
        erased_at=now,
        faces=[face for face in erased.values() if face.id not in survivors],
        watchlists=watchlists,
        kept=list(survivors),
        remaining=list(_remaining_copies(client, now)),
    )


def _scan_for_lookalikes(settings: Settings, person: str, max_distance: float) -> list[Lookalike]:
    from faceleaf.analysis.stored import unnamed_lookalikes
    from faceleaf.store import Store

    store = Store.open(settings)
    return list(map(Lookalike._make, unnamed_lookalikes(store.scan, person, store.settings.metric, max_distance)))


def _remaining_copies(client: Client, now: datetime) -> Iterator[Copy]:
    if client.describe().index_holds_erased:
        yield Copy("index", "centres close to the erased faces", removal="the rebuild that this erasure started")
    names = Topics(client.settings.gallery)
    contents = {
        names.events: "the faces as they were sent, with vectors",
        names.sightings: "sightings, with vectors",
        names.search: "requests, with vectors",
        names.replies: "matches, with the name and refs",
        names.alerts: "alerts, with the name, places and times",
        names.rejected: "ids of refused events",
        names.audit: "the name and ids, where a gateway's key searched, viewed, changed or erased them",
    }
    configs: dict[str, dict[str, str]] = {}
    with suppress(SetupError, Unavailable), Cluster(client.settings) as cluster:  # the erasure is done by now
        configs = cluster.configs(contents.keys() - {names.audit})
        configs |= cluster.configs([names.audit])  # apart, since ACLs are likelier to hide it
    for name, holds in contents.items():
        config = configs.get(name, {})
        if (retention_ms := int(config.get("retention.ms", -1))) < 0:
            cause = "is not limited" if config else "could not be read, which takes the ACL DescribeConfigs"
            yield Copy(name, holds, removal=f"the topic's retention, which {cause}")
        else:
            kept_ms = retention_ms + int(config.get("segment.ms", 0)) + _BROKER_CHECK_MS
            yield Copy(name, holds, _later(now, kept_ms), "the topic's retention")
    yield Copy(names.erasures, "salted hashes, which keep the faces from being stored again", removal="faceleaf drop")
    yield Copy("Redis's files", "the faces, with vectors", removal="the next BGREWRITEAOF or BGSAVE")
    yield Copy(
        "Redis's slow log", "ids, and the start of a face, if it is on and a command was slow", removal="SLOWLOG RESET"
    )
    yield Copy("exports", "the faces, with vectors", removal="deleting the files exported before now")
    yield Copy("delivered alerts", "the name, places, times and pictures", removal="deleting them at each destination")
    yield Copy("photos", "what each face's `ref` names", removal="deleting them where you keep them")


def _later(now: datetime, milliseconds: int) -> datetime | None:
    try:
        return now + timedelta(milliseconds=milliseconds)
    except OverflowError:  # a retention can be set to the largest integer
        return None
