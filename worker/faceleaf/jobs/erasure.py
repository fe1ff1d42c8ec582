"""Erasing a person, with the unnamed faces that match theirs, and the receipt for it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct

from faceleaf import limits
from faceleaf.client import Client
from faceleaf.errors import NotFound, SetupError, Stale, TooLarge, Unavailable
from faceleaf.jobs.editing import apply_until_done, require_person
from faceleaf.jobs.searching import search_remaining
from faceleaf.jobs.verdicts import Floats, find_unclaimed
from faceleaf.kafka import Cluster, MissingTopic
from faceleaf.late_imports import import_lock
from faceleaf.protocol import fields
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.replies import Face, Person
from faceleaf.settings import Settings
from faceleaf.store import Store
from faceleaf.store.cooldowns import forget_strangers
from faceleaf.store.history import AlertFilter, History
from faceleaf.store.people import blocks_of, time_of_erasure
from faceleaf.store.records import Block, key_of

Progress = Callable[[float, str], None]  # hears the share that is done, and a few words

_MOST_FACES_SEARCHED = 256  # for more, one pass over Redis costs less than an exact search for each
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


_UNREAD_HISTORY = Copy(
    "the history in Redis",
    "alerts, and any pictures or exclusions of the person that were nobody's on record",
    removal="an ingest worker, for the alerts; `faceleaf exclusions find`, for the rest",
)


class Receipt(Struct):
    gallery: str
    person: str
    erased_at: datetime
    faces: list[Face]
    watchlists: list[str]  # that the person was taken off
    kept: list[str]  # ids of similar faces that were given a name meanwhile
    remaining: list[Copy]
    already_erased: bool = False  # by an earlier call, of whose faces nothing is left to list
    # What left the history. All are None if it could not be read, and then `remaining` lists it.
    alerts: int | None = None
    exclusions: int | None = None
    sightings: list[str] | None = (
        None  # ids of other alerts, which have lost a picture or vector that matched the person
    )


class AlreadyErased(NotFound):
    def __init__(self, person: str, erased_at: datetime) -> None:
        super().__init__(f"{person!r} was erased at {erased_at:%Y-%m-%dT%H:%M:%SZ}, and nobody has that name now")
        self.erased_at = erased_at


def subject(client: Client, person: str) -> Person:
    """Who there is to erase or export under this name. Raises `NotFound`, or `AlreadyErased`, if there is nobody."""
    try:
        return require_person(client, person)
    except NotFound:
        name = fields.name(person, "person")
        if (history := _history(client)) and history.knows(name):
            return Person(name, 0)
        if erased_at := _time_of_erasure(client.settings, name):
            raise AlreadyErased(person, erased_at) from None
        raise


def find_lookalikes(
    client: Client, person: str, max_distance: float, progress: Progress = lambda *_: None
) -> list[Lookalike]:
    """Every unnamed face within `max_distance` of one of the person's, nearest first. Exact, so none is missed.

    Reads Redis only if the person has very many faces, or one of them has more matches than a reply can hold.
    """
    if client.person(person).faces <= _MOST_FACES_SEARCHED:
        with suppress(TooLarge):
            return _search_for_lookalikes(client, person, max_distance, progress)
    return _scan_for_lookalikes(client.settings, fields.name(person, "person"), max_distance, progress)


def faces_to_erase(client: Client, person: str, similar: Iterable[str] = ()) -> list[Face]:
    """As things stand now: the person's faces, then those of `similar` that are still unnamed."""
    client.catch_up()
    return client.faces(person) + [face for face, _ in client.stored(similar).values() if face.person is None]


def count_alerts(client: Client, person: str) -> int | None:
    """Those that an erasure would remove. None if the history cannot be read."""
    history = _history(client)
    return history.count(AlertFilter(person=person).checked()) if history else None


def erase_person(
    client: Client, person: str, similar: Sequence[str] = (), seen: Person | None = None, named_only: bool = False
) -> Receipt:
    """Returns once the faces are gone. Of the ids in `similar`, only faces that are still unnamed go. Safe to repeat.

    `seen` is what `subject` gave a moment ago. With it, the erasure goes ahead even if the last face has expired.
    Unless `named_only`, it also removes the pictures and exclusions that match the person but were nobody's on record.
    """
    name, faces = fields.name(person, "person"), faces_to_erase(client, person, similar)
    try:
        watchlists = subject(client, person).watchlists
    except NotFound as absent:
        if not (seen or faces):
            if isinstance(absent, AlreadyErased):
                return _receipt(client, name, absent.erased_at, already_erased=True)
            raise
        watchlists = []
    erased = {face.id: face for face in faces}

    def outstanding() -> list[dict[str, Any]]:
        left = faces_to_erase(client, person, similar)
        erased.update((face.id, face) for face in left)
        return _erase_events(name, left) if left or client.person(name).watchlists else []

    history = _history(client)
    from_history = _begin_in_history(client, history, name, named_only) if history else {}
    client.apply(_erase_events(name, faces))
    apply_until_done(client, outstanding)
    if history := history and _history(client):  # again, for the alerts that were raised meanwhile
        history.update()
        if not named_only:  # under a rule for strangers, the person may be among them
            forget_strangers(history.store)
    now, survivors = datetime.now(UTC), client.stored([*erased, *similar])
    gone = [face for face in erased.values() if face.id not in survivors]
    receipt = _receipt(client, name, now, faces=gone, watchlists=watchlists, kept=list(survivors), **from_history)
    if history is None:
        receipt.remaining.append(_UNREAD_HISTORY)
    return receipt


def _history(client: Client) -> History | None:
    """None without access to Redis, or if the history is stuck. An erasure must go ahead all the same."""
    with suppress(SetupError, Unavailable, Stale):
        return client.open_history()
    return None


def _begin_in_history(client: Client, history: History, person: str, named_only: bool) -> dict[str, Any]:
    """Forgets the sightings that match the person, while their faces are there to compare. Returns receipt fields."""
    found = [] if named_only else find_unclaimed(history, lambda: _vectors_of(history.store, person))
    sightings = [each.alert_id for each in found if each.person != person]  # their own go anyway
    counts = {"alerts": history.count(AlertFilter(person=person)), "exclusions": len(history.exclusions(person))}
    if sightings:
        client.apply({"op": "forget", "alert_id": alert_id} for alert_id in sightings)
    return counts | {"sightings": sightings}


def _vectors_of(store: Store, person: str) -> list[Floats]:
    return [block.vectors[block.headers["person"] == key_of(person)] for block in blocks_of(store, person)]


def _erase_events(person: str, faces: Sequence[Face]) -> list[dict[str, Any]]:
    unnamed = [face.id for face in faces if face.person is None]
    parts = [unnamed[first : first + _IDS_AN_EVENT] for first in range(0, len(unnamed), _IDS_AN_EVENT)]
    return [{"op": "erase", "person": person, "similar": part or None} for part in parts or [[]]]


def _receipt(client: Client, person: str, erased_at: datetime, **particulars: Any) -> Receipt:
    nothing: dict[str, Any] = {"faces": [], "watchlists": [], "kept": []}
    remaining = list(_remaining_copies(client, erased_at))
    return Receipt(client.settings.gallery, person, erased_at, remaining=remaining, **nothing | particulars)


def _time_of_erasure(settings: Settings, person: str) -> datetime | None:
    """Of the last erasure of this name. None also without access to Redis, which erasing does not otherwise need."""
    with suppress(SetupError, Unavailable):
        if time_ms := time_of_erasure(Store.open(settings), person):
            return datetime.fromtimestamp(time_ms / 1000, UTC)
    return None


def _search_for_lookalikes(client: Client, person: str, max_distance: float, progress: Progress) -> list[Lookalike]:
    ids, nearest = [face.id for face in client.faces(person)], dict[str, float]()
    replies = search_remaining(
        client, ids, k=limits.MAX_K, exact=True, filter={"named": False}, max_distance=max_distance
    )
    for done, reply in enumerate(replies):
        progress(done / len(ids), f"{done:,} faces compared")
        if len(reply.matches) == limits.MAX_K:
            raise TooLarge("a face has more matches than a reply can hold")
        for match in reply.matches:
            nearest[match.id] = min(match.distance, nearest.get(match.id, match.distance))
    found = (Lookalike(face, nearest[face.id]) for face, _ in client.stored(nearest).values())
    return sorted(found, key=lambda lookalike: lookalike.distance)


def _scan_for_lookalikes(settings: Settings, person: str, max_distance: float, progress: Progress) -> list[Lookalike]:
    with import_lock:
        from faceleaf.analysis.stored import unnamed_lookalikes

    store = Store.open(settings)
    own = _vectors_of(store, person)
    blocks = max(1, sum(reader.block_count for reader in store.readers()))

    def scan() -> Iterator[Block]:
        for done, block in enumerate(store.scan()):
            progress(done / blocks, "comparing")
            yield block

    return list(map(Lookalike._make, unnamed_lookalikes(scan(), own, store.settings.metric, max_distance)))


def _remaining_copies(client: Client, now: datetime) -> Iterator[Copy]:
    if client.describe().index_holds_erased:
        yield Copy("index", "centres close to the erased faces", removal="the rebuild that this erasure started")
    names = Topics(client.settings.gallery)
    contents = {
        names.events: "the faces and exclusions as they were sent, with vectors, and verdicts' notes",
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
        own_replies = (name for name in cluster.topic_names() if name.startswith(f"{names.replies}."))
        contents |= dict.fromkeys(own_replies, contents[names.replies])
        if _may_exist(cluster, names.partials):
            contents[names.partials] = "matches, with the name and refs, where workers serve slices"
        for name in contents.keys() - configs.keys():  # apart, since ACLs are likelier to hide them
            with suppress(SetupError, Unavailable):
                configs |= cluster.configs([name])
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


def _may_exist(cluster: Cluster, topic: str) -> bool:
    """Kafka does not tell an account that ACLs keep from a topic whether there is one."""
    try:
        cluster.topic(topic)
    except (SetupError, Unavailable) as error:
        return not isinstance(error, MissingTopic)
    return True


def _later(now: datetime, milliseconds: int) -> datetime | None:
    try:
        return now + timedelta(milliseconds=milliseconds)
    except OverflowError:  # a retention can be set to the largest integer
        return None
