"""Replies. None has a place for a vector."""

from msgspec import Struct

from faceleaf.errors import BY_CODE, FaceleafError

_LONGEST_MESSAGE = 300


class Match(Struct, gc=False):
    id: str
    distance: float
    person: str | None = None
    camera: str | None = None
    seen_at: int | None = None
    tags: dict[str, str] | None = None
    ref: str | None = None
    watchlists: list[str] = []
    similarity: float | None = None  # under cosine


class Reply(Struct):
    matches: list[Match]
    max_distance: float | None
    generation: int
    took_ms: float = 0.0
    min_similarity: float | None = None
    behind_ms: int = 0  # the most that the answer can be behind Kafka


class Face(Struct, gc=False):
    id: str
    person: str | None = None
    camera: str | None = None
    seen_at: int | None = None
    tags: dict[str, str] | None = None
    ref: str | None = None
    quality: float | None = None
    expires_at: int | None = None
    watchlists: list[str] = []


class FacesPage(Struct):
    faces: list[Face]
    cursor: str | None  # for the next page
    total: int = 0  # on all pages
    behind_ms: int = 0


class StoredFaces(Struct):
    faces: list[Face]
    checksums: list[int]  # of their vectors
    behind_ms: int = 0


class Person(Struct):
    person: str
    faces: int
    watchlists: list[str] = []


class PeoplePage(Struct):
    people: list[Person]
    cursor: str | None
    total: int = 0
    behind_ms: int = 0


class Watched(Struct):
    """A watched person, or a watched face without a name."""

    watchlists: list[str]
    person: str | None = None
    id: str | None = None
    until: dict[str, int] = {}  # by list, for the watches that end by themselves


class WatchedPage(Struct):
    watched: list[Watched]
    cursor: str | None
    total: int = 0
    behind_ms: int = 0


class Watchlist(Struct):
    name: str
    size: int  # its people, and its faces without a name


class ListsPage(Struct):
    lists: list[Watchlist]
    cursor: str | None
    total: int = 0
    behind_ms: int = 0


class VisitsPage(Struct):
    visits: list[Match]  # newest first
    cursor: str | None
    total: int
    max_distance: float
    behind_ms: int = 0


class Description(Struct):
    faces: int
    generation: int
    dim: int
    metric: str
    model: str | None
    max_distance: float | None
    min_similarity: float | None = None
    thumbnails: bool = False
    index_holds_erased: bool = False  # until the rebuild that an erasure started has ended
    behind_ms: int = 0


class Fault(Struct):
    code: str
    message: str

    def exception(self) -> FaceleafError:
        return BY_CODE.get(self.code, FaceleafError)(self.message)


class Failure(Struct):
    error: Fault

    @classmethod
    def of(cls, error: FaceleafError) -> "Failure":
        return cls(Fault(error.code, brief(error)))


Answer = Reply | FacesPage | StoredFaces | PeoplePage | WatchedPage | ListsPage | VisitsPage | Description | Failure


def brief(error: Exception) -> str:
    """A message may quote a field's name, which the sender chose: keep it short and encodable."""
    return str(error)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
