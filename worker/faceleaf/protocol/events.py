"""Events, which change a gallery, and the notice that one was refused."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, cast, get_args

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict, astuple
from numpy.typing import NDArray

from faceleaf import limits
from faceleaf.errors import BY_CODE, BadField, BadInput, LowQuality, TooLarge
from faceleaf.protocol import change_capture, codec, fields, spelling, thumbnails, vectors
from faceleaf.protocol.cameras import read_heartbeat
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.plain_upserts import UpsertFields, decode_plain
from faceleaf.protocol.replies import brief

WATCHLIST_TAG = fields.WATCHLIST_TAG
WATCH_NEEDS_LIST = "a `watch` needs a `watchlist`; to take someone off every list, send `unwatch`"
UPDATABLE = ("tags", "ref", "camera", "seen_at", "expires_at")

VerdictName = Literal["seen", "right", "wrong"]
VERDICTS: tuple[VerdictName, ...] = get_args(VerdictName)
HexVersion = Annotated[str, Meta(pattern="^([0-9a-f]{2})*$", max_length=40)]


class Upsert(UpsertFields, gc=False):
    """Also the shape of a sighting."""

    def __post_init__(self) -> None:
        self.id = fields.face_id(self.id)
        if self.person is not None:
            self.person = fields.name(self.person, "person")
        _check_updatable(self)
        if self.quality is not None and not math.isfinite(self.quality):
            raise BadField("`quality` must be a finite number")
        if self.model is not None:
            fields.text(self.model, "model")
        if self.gateway_key is not None:
            fields.text(self.gateway_key, "gateway_key")


class Delete(Struct):
    id: str | int

    def __post_init__(self) -> None:
        self.id = fields.face_id(self.id)


class Label(Struct):
    id: str | int
    person: str | int | None = None

    def __post_init__(self) -> None:
        self.id = fields.face_id(self.id)
        if self.person is not None:
            self.person = fields.name(self.person, "person")


class Update(Struct):
    """Changes some fields of a stored face. A null is the same as an absent field, so `clear` names those to remove."""

    id: str | int
    tags: dict[str, str] | None = None
    ref: str | None = None
    camera: str | int | None = None
    seen_at: int | float | None = None
    expires_at: int | float | None = None
    clear: list[Literal["tags", "ref", "camera", "seen_at", "expires_at"]] | None = None
    thumbnail: Any = None

    def __post_init__(self) -> None:
        self.id = fields.face_id(self.id)
        _check_updatable(self)
        self.clear = self.clear and sorted(set(self.clear))
        if not self.changes():
            raise BadField(f"an `update` needs one of {', '.join(UPDATABLE)}, or `clear`")

    def changes(self) -> dict[str, Any]:
        given = {name: value for name in (*UPDATABLE, "thumbnail") if (value := getattr(self, name)) is not None}
        return {**dict.fromkeys(self.clear or ()), **given}


def _check_updatable(event: Upsert | Update) -> None:
    if event.camera is not None:
        event.camera = fields.name(event.camera, "camera")
    if event.seen_at is not None:
        event.seen_at = fields.milliseconds(event.seen_at, "seen_at")
    if event.expires_at is not None:
        event.expires_at = fields.milliseconds(event.expires_at, "expires_at")
    if event.tags is not None:
        event.tags = fields.tags(event.tags)
    if event.ref is not None:
        fields.text(event.ref, "ref", limits.MAX_REF)


class Rename(Struct):
    """Merges two people, if `to` exists."""

    person: str | int
    to: str | int

    def __post_init__(self) -> None:
        self.person = fields.name(self.person, "person")
        self.to = fields.name(self.to, "to")


class Erase(Struct):
    person: str | int
    similar: list[str | int] | None = None  # ids of faces to erase too, if they are still unnamed

    def __post_init__(self) -> None:
        self.person = fields.name(self.person, "person")
        if self.similar is not None:
            if len(self.similar) > limits.MAX_ARRAY:
                raise TooLarge(f"`similar` has {len(self.similar):,} ids; the limit is {limits.MAX_ARRAY:,}")
            self.similar = [fields.face_id(each, "similar") for each in self.similar]


class _WatchlistChange(Struct):
    id: str | int | None = None
    person: str | int | None = None
    watchlist: str | None = None

    def __post_init__(self) -> None:
        if self.id is not None:  # a face stands for its person, so a name beside it adds nothing
            self.id, self.person = fields.face_id(self.id), None
        elif self.person is not None:
            self.person = fields.name(self.person, "person")
        else:
            raise BadField("a watch needs `person` or `id`")
        if self.watchlist is not None:
            self.watchlist = fields.watchlist(self.watchlist)


class Watch(_WatchlistChange):
    """Puts a person or a face on a list, until a time or for good."""

    until: int | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.until is not None:
            self.until = fields.milliseconds(self.until, "until")
        if self.watchlist is None:
            raise BadField(WATCH_NEEDS_LIST)


class Unwatch(_WatchlistChange):
    """Takes a person or a face off a list. With no `watchlist`, off every list."""


class GiveVerdict(Struct):
    """Marks an alert. With no `verdict`, takes its mark off."""

    alert_id: str
    verdict: VerdictName | None = None
    note: str | None = None
    by: str | None = None
    add_face: bool | None = None  # stores the sighting as one more face of the person

    def __post_init__(self) -> None:
        fields.face_id(self.alert_id, "alert_id")
        fields.text(self.note or "", "note", limits.MAX_NOTE)
        fields.text(self.by or "", "by")
        if self.add_face and self.verdict != "right":
            raise BadField("`add_face` goes only with the verdict `right`")


class Exclude(Struct):
    """Follows the verdict `wrong`, and is written by Faceleaf itself. It lets a replay find the look-alike's vector."""

    alert_id: str
    vector: Any
    id: str
    as_of: HexVersion  # the version at which `person` and `id` stood for whom the alert matched
    person: str | None = None
    camera: str | None = None
    seen_at: int | float | None = None

    def __post_init__(self) -> None:
        self.seen_at = None if self.seen_at is None else fields.milliseconds(self.seen_at, "seen_at")
        fields.face_id(self.alert_id, "alert_id")
        fields.face_id(self.id)
        self.person = None if self.person is None else fields.name(self.person, "person")
        fields.text(self.camera or "", "camera")


class Forget(Struct):
    """Removes the face that an alert's camera saw: its vector, its picture and its exclusion. The alert stays."""

    alert_id: str

    def __post_init__(self) -> None:
        fields.face_id(self.alert_id, "alert_id")


Event = Upsert | Delete | Label | Update | Rename | Erase | Watch | Unwatch | GiveVerdict | Exclude | Forget
KINDS: dict[str, type[Event]] = {
    "upsert": Upsert,
    "delete": Delete,
    "label": Label,
    "update": Update,
    "rename": Rename,
    "erase": Erase,
    "watch": Watch,
    "unwatch": Unwatch,
    "verdict": GiveVerdict,
    "exclude": Exclude,
    "forget": Forget,
}
OPS = {kind: op for op, kind in KINDS.items()}
_FIELDS = {kind: frozenset(("op", *kind.__struct_fields__)) for kind in KINDS.values()}


class Rejection(Struct, omit_defaults=True):
    code: str
    message: str
    id: str | None
    topic: str
    partition: int
    offset: int
    place: int  # in the record's array
    camera: str | None = None
    key: str | None = None  # the name of the API key, if a gateway refused it; `partition` and `offset` are then -1


def read_event(message: Any, is_sighting: bool = False) -> Event:
    """The checks that need no gallery, so that a client can make them too.

    A sighting is not refused for a misspelt field, since its alert matters more than that field.
    """
    if isinstance(message, dict):
        message = change_capture.as_event(message)
    kind = fields.kind_named(KINDS, message)
    if not is_sighting and not _FIELDS[kind].issuperset(message):
        spelling.refuse_near_misses(message, kind.__struct_fields__, KINDS)
    return fields.read_as(kind, message)


def as_message(event: Event) -> dict[str, Any]:
    """What `read_event` reads as this event."""
    return {"op": OPS[type(event)]} | {name: value for name, value in asdict(event).items() if value is not None}


class Refused(NamedTuple):
    source: int  # which of the given values held it
    place: int
    id: str | None
    error: BadInput
    camera: str | None = None

    @classmethod
    def of(cls, message: Any, source: int, place: int, error: BadInput) -> "Refused":
        """Takes the id and the camera from the message, as far as they can be read."""
        bare = _bare(error.code, brief(error))
        return cls(
            source, place, _readable(message, "id", fields.face_id), bare, _readable(message, "camera", fields.name)
        )

    def notice(self, topic: str, partition: int, offset: int, key: str | None = None) -> Rejection:
        error = self.error
        return Rejection(error.code, brief(error), self.id, topic, partition, offset, self.place, self.camera, key)


class Checked(NamedTuple):
    accepted: list[tuple[int, int, Event]]  # source, place, event; an upsert's `vector` is now float32 bytes
    vectors: NDArray[np.float32]  # of the accepted upserts, in order
    refused: list[Refused]


def check_records(values: Iterable[bytes | None], gallery: GallerySettings, are_sightings: bool = False) -> Checked:
    """Sort the events in Kafka record values into the good and the bad. One record is held decoded at a time."""
    accepted: list[tuple[int, int, Event]] = []
    refused = []
    packed: list[bytes] = []
    size, has_rules = gallery.dim * vectors.FLOAT.itemsize, (gallery.model, gallery.min_quality) != (None, None)
    for source, value in enumerate(values):
        plain = decode_plain(value, gallery.dim)
        try:
            messages: list[Any] = codec.decode(value).messages if plain is None else plain
        except BadInput as error:
            refused.append(Refused(source, 0, None, _bare(error.code, brief(error))))
            continue
        for place, message in enumerate(messages):
            try:
                if are_sightings and read_heartbeat(message):
                    continue
                event = read_event(message, are_sightings) if plain is None else Upsert(*astuple(message)[:-1])
                if type(event) is Upsert:
                    if has_rules or event.model is not None:
                        check_guards(event, gallery)
                    if type(event.vector) is not bytes or len(event.vector) != size:
                        event.vector = vectors.read(event.vector, gallery.dim)
                    if event.thumbnail is not None:
                        event.thumbnail = checked_thumbnail(event.thumbnail, gallery, are_sightings)
                    packed.append(event.vector)
                elif type(event) is Exclude:
                    event.vector = vectors.checked(event.vector, gallery.dim, gallery.metric)
                elif type(event) is Update and event.thumbnail is not None:
                    event.thumbnail = checked_thumbnail(event.thumbnail, gallery, are_sightings)
                    if not event.changes():
                        continue
                accepted.append((source, place, event))
            except BadInput as error:
                refused.append(Refused.of(message, source, place, error))
    return _without_bad_vectors(Checked(accepted, vectors.stack(packed, gallery.dim), refused), gallery.metric)


def _without_bad_vectors(checked: Checked, metric: str) -> Checked:
    if not (faults := vectors.faults(checked.vectors, metric)):
        return checked
    upserts = [(source, place, event) for source, place, event in checked.accepted if isinstance(event, Upsert)]
    refused = [Refused.of(upserts[row][2], *upserts[row][:2], error) for row, error in faults.items()]
    spoilt = {upserts[row][:2] for row in faults}
    return Checked(
        [entry for entry in checked.accepted if entry[:2] not in spoilt],
        np.delete(checked.vectors, list(faults), axis=0),
        sorted(checked.refused + refused, key=lambda entry: entry[:2]),
    )


def check_guards(face: Upsert, gallery: GallerySettings) -> None:
    fields.check_model(face.model, gallery)
    if gallery.min_quality is not None and face.quality is not None and face.quality < gallery.min_quality:
        raise LowQuality(f"`quality` is {face.quality:g}, below the gallery's minimum of {gallery.min_quality:g}")


def checked_thumbnail(thumbnail: Any, gallery: GallerySettings, is_sighting: bool) -> bytes | None:
    """A bad picture costs a sighting only that picture, never its alert."""
    try:
        return thumbnails.read(thumbnail) if gallery.thumbnails else None
    except BadInput:
        if is_sighting:
            return None
        raise


@lru_cache(256)
def _bare(code: str, message: str) -> BadInput:
    """Shared, and without a traceback: one byte of input can be a bad event, and must not cost kilobytes."""
    return cast(BadInput, BY_CODE[code](message))


def _readable(message: Any, field: str, check: Callable[[str | int, str], str]) -> str | None:
    value = message.get(field) if isinstance(message, dict) else getattr(message, field, None)
    try:
        return check(value, field) if type(value) in (str, int) and value is not None else None
    except BadInput:
        return None
