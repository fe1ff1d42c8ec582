"""Searches on a mirror: plain ones in batches, and those with a filter or by person one at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.gallery import GallerySettings
from faceleaf.messages.replies import Match
from faceleaf.messages.requests import Search
from faceleaf.mirror.catalog import Catalog, Rows
from faceleaf.mirror.mirror import Mirror
from faceleaf.mirror.selection import Selection

Floats = NDArray[np.float32]
Found = tuple[Rows, Floats]

_ALWAYS_MASK_BELOW = 100_000  # rows; testing them all costs less than a search
_FEW_ROWS = 2000  # comparing a query with so many costs about one search
_MOST_EXTRA = 256  # neighbours worth fetching in order to filter them afterwards
_FACES_A_PERSON = 8  # a first guess


class Plan(NamedTuple):
    """What the index is asked. Searches with equal plans can share a batch."""

    k: int
    max_distance: float | None
    recall: float
    leaves: int | None
    exact: bool

    @classmethod
    def of(cls, request: Search, gallery: GallerySettings) -> "Plan":
        cut_off = gallery.max_distance if request.max_distance is None else request.max_distance
        recall = request.recall or gallery.recall
        return cls(request.wanted, None if cut_off == np.inf else cut_off, recall, request.leaves, bool(request.exact))


def nearest(mirror: Mirror, queries: Floats, plan: Plan, mask: NDArray[np.bool_] | None = None) -> Found:
    return mirror.index.search(
        queries, plan.k, plan.max_distance, plan.recall, leaves=plan.leaves, exact=plan.exact, mask=mask
    )


def nearest_selected(mirror: Mirror, query: Floats, plan: Plan, request: Search) -> Found:
    catalog, by_person = mirror.catalog, request.by == "person"
    selection = Selection(catalog, request.filter, named_only=by_person)
    fetched = plan.k * _FACES_A_PERSON if by_person else plan.k

    if catalog.size > _ALWAYS_MASK_BELOW and not plan.exact and (share := selection.share()) * catalog.size > _FEW_ROWS:
        # Testing a few neighbours is far cheaper than testing every row, and usually settles it.
        needed = int(fetched / share * 1.5) + 8
        if needed <= fetched + _MOST_EXTRA or plan.max_distance is not None:
            wider = plan._replace(k=min(needed, fetched + _MOST_EXTRA))
            rows, distances = _trimmed(nearest(mirror, query, wider))
            kept = np.flatnonzero(selection.passes(rows))
            if by_person:
                kept = kept[_first_of_each_person(catalog, rows[kept])]
            if len(kept) >= plan.k or len(rows) < wider.k:
                return rows[kept[: plan.k]], distances[kept[: plan.k]]

    if by_person:
        return _nearest_people(mirror, query, plan._replace(k=fetched), plan.k, selection.mask())
    return _trimmed(nearest(mirror, query, plan, selection.mask()))


def matches(catalog: Catalog, rows: list[int], distances: list[float]) -> list[Match]:
    # Keyed by id: a mirror that is catching up may briefly hold a deleted and re-added face at two rows.
    found: dict[str, Match] = {}
    for row, distance in zip(rows, distances, strict=True):
        if row < 0:
            break
        face = catalog.face(row)
        found.setdefault(face.id, Match(face.id, distance, face.person, face.camera, face.seen_at, face.tags, face.ref))
    return list(found.values())


def _nearest_people(mirror: Mirror, query: Floats, plan: Plan, people: int, mask: NDArray[np.bool_]) -> Found:
    """Each round leaves out the people found so far, so nobody's many faces can crowd out the rest."""
    person = mirror.catalog["person"]
    best_rows, best_distances = np.empty(0, np.int64), np.empty(0, np.float32)
    while True:
        rows, distances = _trimmed(nearest(mirror, query, plan, mask))
        firsts = _first_of_each_person(mirror.catalog, rows)
        best_rows, best_distances = np.r_[best_rows, rows[firsts]], np.r_[best_distances, distances[firsts]]
        if len(best_rows) >= people or len(rows) < plan.k:
            order = np.argsort(best_distances, kind="stable")[:people]
            return best_rows[order], best_distances[order]
        mask &= ~np.isin(person, person[rows[firsts]])


def _first_of_each_person(catalog: Catalog, rows: Rows) -> NDArray[np.intp]:
    return np.sort(np.unique(catalog["person"][rows], return_index=True)[1])


def _trimmed(found: Found) -> Found:
    """One query's answer, without its padding."""
    rows, distances = found[0][0], found[1][0]
    return rows[rows >= 0], distances[rows >= 0]
