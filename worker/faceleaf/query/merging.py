"""From each slice's answer to a request, to the answer that the whole gallery gives."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from faceleaf.protocol.replies import (
    Answer,
    Description,
    FacesPage,
    Failure,
    PeoplePage,
    Person,
    Reply,
    StoredFaces,
    VisitsPage,
)
from faceleaf.protocol.requests import GetFaces, Listing, Request, Search
from faceleaf.query.pages import Listed, cursor_after, order_of, page_of
from faceleaf.query.search import nearest_first

PASSING_CODES = ("stale", "overloaded", "unavailable")  # of errors that say nothing about the request itself

_Entry = TypeVar("_Entry", bound=Listed)


class Asked(Struct, array_like=True, gc=False):
    """What merging must know of a request. It has no vector."""

    limit: int = 0  # of matches, or of a page
    by_person: bool = False
    by_vector: bool = False
    places: list[int] = []  # of this slice's faces, among the ids that were asked for

    @classmethod
    def of(cls, request: Request | None, answer: Answer | None) -> "Asked":
        if isinstance(request, Search):
            return cls(request.wanted, request.by == "person", request.id is None)
        if isinstance(request, Listing):
            return cls(request.wanted)
        if isinstance(request, GetFaces) and isinstance(answer, StoredFaces):
            places = {face_id: place for place, face_id in enumerate(dict.fromkeys(map(str, request.ids)))}
            return cls(places=[places[face.id] for face in answer.faces])
        return cls()


def merge(asked: Sequence[Asked], answers: Sequence[Any]) -> Answer:
    """One of each for every slice. If any slice failed, so does the whole."""
    if failures := [answer for answer in answers if isinstance(answer, Failure)]:
        return min(failures, key=lambda failure: failure.error.code in PASSING_CODES)
    first, limit = answers[0], asked[0].limit
    merged: Any
    match first:
        case Reply():
            # A face that was deleted and added again can be in two slices for a moment.
            found = nearest_first((match for answer in answers for match in answer.matches), asked[0].by_person)
            merged = replace(first, matches=found[:limit], generation=min(each.generation for each in answers))
        case PeoplePage():
            people: dict[str, Person] = {}
            for entry in (entry for answer in answers for entry in answer.people):
                people.setdefault(entry.person, replace(entry, faces=0)).faces += entry.faces
            page, cursor = _page(people.values(), [each.people[-1] for each in answers if each.cursor], limit)
            merged = PeoplePage(page, cursor, sum(each.total for each in answers))
        case FacesPage() | VisitsPage():
            field = "faces" if isinstance(first, FacesPage) else "visits"
            faces = {face.id: face for answer in answers for face in getattr(answer, field)}
            shown, cursor = _page(faces.values(), [getattr(each, field)[-1] for each in answers if each.cursor], limit)
            merged = replace(first, **{field: shown}, cursor=cursor, total=sum(each.total for each in answers))
        case StoredFaces():
            held = {
                place: (face, checksum)
                for its, answer in zip(asked, answers, strict=True)
                for place, face, checksum in zip(its.places, answer.faces, answer.checksums, strict=True)
            }
            merged = StoredFaces([held[place][0] for place in sorted(held)], [held[place][1] for place in sorted(held)])
        case Description():
            merged = replace(
                first,
                faces=sum(each.faces for each in answers),
                generation=min(each.generation for each in answers),
                index_holds_erased=any(each.index_holds_erased for each in answers),
            )
        case _:  # every slice knows all that is watched
            merged = min(answers, key=attrgetter("behind_ms"))
    merged.behind_ms = max(answer.behind_ms for answer in answers)
    whole: Answer = merged
    return whole


def _page(entries: Iterable[_Entry], lasts: Sequence[_Entry], limit: int) -> tuple[list[_Entry], str | None]:
    """`lasts` end the pages of the slices that have more. Only up to the earliest has every slice told all it has."""
    ordered = sorted(entries, key=order_of)
    if not lasts:
        return page_of(ordered, limit)
    end = min(lasts, key=order_of)
    page, cursor = page_of(ordered[: bisect_right(ordered, order_of(end), key=order_of)], limit)
    return page, cursor or cursor_after(end)
