"""Requests. Unknown fields are refused, since a misspelt filter would widen a search."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from faceleaf import limits
from faceleaf.errors import BadField, TooLarge
from faceleaf.protocol import fields

DEFAULT_K = 10
DEFAULT_TIMEOUT_MS = 5000

_Count = Annotated[int, Meta(ge=1)]
_Natural = Annotated[int, Meta(ge=0)]


class Filter(Struct, forbid_unknown_fields=True):
    camera: Sequence[str | int] | None = None
    person: Sequence[str | int] | None = None
    named: bool | None = None
    tags: dict[str, str] | None = None
    since: int | float | None = None
    until: int | float | None = None

    def __post_init__(self) -> None:
        self.camera = _names(self.camera, "filter.camera")
        self.person = _names(self.person, "filter.person")
        if self.tags is not None:
            self.tags = fields.tags(self.tags)
        if self.since:  # 0 means the same in every unit
            self.since = fields.milliseconds(self.since, "filter.since")
        if self.until is not None:
            self.until = fields.milliseconds(self.until, "filter.until")


class Request(Struct, forbid_unknown_fields=True, kw_only=True):
    op: str | None = None
    after: list[tuple[_Natural, _Natural]] | None = None
    timeout_ms: Annotated[float, Meta(gt=0)] | None = None
    max_staleness_ms: Annotated[float, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.after and len(self.after) > 1:
            # A waiting request is checked again and again, so keep only what decides: each partition's last offset.
            self.after = list(dict(sorted(self.after)).items())
            if len(self.after) > limits.MAX_PARTITIONS:
                raise TooLarge(f"`after` names over {limits.MAX_PARTITIONS:,} partitions")

    @property
    def timeout(self) -> float:
        """Seconds."""
        return timeout_seconds(self.timeout_ms or DEFAULT_TIMEOUT_MS)


class Search(Request):
    vector: Any = None
    id: str | int | None = None
    k: _Count | None = None
    max_distance: Annotated[float, Meta(ge=0)] | None = None
    min_similarity: Annotated[float, Meta(ge=-1, le=1)] | None = None
    by: Literal["face", "person"] | None = None
    filter: Filter | None = None
    recall: Annotated[float, Meta(gt=0, le=1)] | None = None
    leaves: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    exact: bool | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.vector is None) == (self.id is None):
            raise BadField("a search needs either `vector` or `id`")
        if self.max_distance is not None and self.min_similarity is not None:
            raise BadField("give either `max_distance` or `min_similarity`")
        if self.id is not None:
            self.id = fields.face_id(self.id)
        if self.model is not None:
            fields.text(self.model, "model")
        if self.wanted > limits.MAX_K:
            raise TooLarge(f"`k` is over the limit of {limits.MAX_K:,}")

    @property
    def wanted(self) -> int:
        return self.k or DEFAULT_K


class Listing(Request, kw_only=True):
    limit: _Count | None = None
    cursor: Annotated[str, Meta(pattern=r"^[0-9A-Za-z_-]{1,1400}$")] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wanted > limits.MAX_PAGE:
            raise TooLarge(f"`limit` is over {limits.MAX_PAGE:,}")

    @property
    def wanted(self) -> int:
        return self.limit or limits.MAX_PAGE


class ListNames(Listing, kw_only=True):
    query: str | None = None  # the starts of words of a name
    like: str | None = None  # a whole name, whatever its case, accents or spacing
    prefix: str | None = None  # the exact start of a name
    watchlist: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in ("query", "like", "prefix", "watchlist"):
            if value := getattr(self, field):
                setattr(self, field, fields.name(value, field))


class ListPeople(ListNames):
    pass


class ListWatched(ListNames):
    pass


class ListWatchlists(Listing):
    like: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.like:
            self.like = fields.name(self.like, "like")


class ListVisits(Listing):
    person: str | int | None = None
    vector: Any = None
    id: str | int | None = None
    model: str | None = None
    since: int | float | None = None
    until: int | float | None = None
    camera: str | int | list[str | int] | None = None
    max_distance: Annotated[float, Meta(ge=0)] | None = None
    min_similarity: Annotated[float, Meta(ge=-1, le=1)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(given is not None for given in (self.person, self.vector, self.id)) != 1:
            raise BadField("`visits` needs one of `person`, `vector` and `id`")
        if self.max_distance is not None and self.min_similarity is not None:
            raise BadField("give either `max_distance` or `min_similarity`")
        if self.person is not None:
            self.person = fields.name(self.person, "person")
        if self.id is not None:
            self.id = fields.face_id(self.id)
        if self.model is not None:
            fields.text(self.model, "model")
        self.since, self.until = fields.period(self.since, self.until)
        _names(self.cameras, "camera")

    @property
    def cameras(self) -> Sequence[str | int] | None:
        return [self.camera] if isinstance(self.camera, str | int) else self.camera


class ListFaces(Listing):
    person: str | int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.person = fields.name(self.person, "person")


class GetFaces(Request, kw_only=True):
    ids: list[str | int]

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.ids) > limits.MAX_PAGE:
            raise TooLarge(f"`ids` has {len(self.ids):,} entries; the limit is {limits.MAX_PAGE:,}")
        self.ids = [fields.face_id(each, "ids") for each in self.ids]


class Describe(Request):
    pass


KINDS: dict[str, type[Request]] = {
    "search": Search,
    "people": ListPeople,
    "faces": ListFaces,
    "watchlists": ListWatched,
    "lists": ListWatchlists,
    "visits": ListVisits,
    "get": GetFaces,
    "describe": Describe,
}


def read_request(message: Any) -> Request:
    """The checks that need no gallery, so that a client can make them too."""
    return fields.read_as(fields.kind_named(KINDS, message), message)


def timeout_seconds(timeout_ms: float) -> float:
    return min(timeout_ms, limits.LONGEST_WAIT_MS) / 1000


def _names(values: Sequence[str | int] | None, field: str) -> list[str] | None:
    if values is None:
        return None
    if len(values) > limits.MAX_FILTER_VALUES:
        raise TooLarge(f"`{field}` has {len(values):,} entries; the limit is {limits.MAX_FILTER_VALUES:,}")
    return [fields.name(value, field) for value in values]
