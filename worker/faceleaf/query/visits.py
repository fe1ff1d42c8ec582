"""When somebody was seen: all the stored camera faces that match a vector, a stored face or a person."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from faceleaf.errors import BadField, NotFound
from faceleaf.protocol import fields, vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import VisitsPage
from faceleaf.protocol.requests import Filter, ListVisits, Search
from faceleaf.query import search
from faceleaf.query.listing import match_of, rows_after
from faceleaf.query.pages import page_of
from faceleaf.query.search import Floats, Plan
from faceleaf.query.selection import Selection
from faceleaf.replica.catalog import Rows
from faceleaf.replica.lookup import Ranges
from faceleaf.replica.replica import Replica
from faceleaf.store.records import key_of

COMPARED_FACES = 64  # of one person
_FIRST_K, _LARGEST_K = 64, 16_384


def visits(replica: Replica, gallery: GallerySettings, request: ListVisits) -> VisitsPage:
    """A person's visits are the faces that have their name, and the unnamed ones that match theirs."""
    catalog = replica.catalog
    plan = Plan.of(Search(id="any", max_distance=request.max_distance, min_similarity=request.min_similarity), gallery)
    if plan.max_distance is None:
        raise BadField("the gallery has no threshold to match visits by; give one, or run `faceleaf calibrate`")
    wanted = Filter(camera=request.cameras, since=request.since, until=request.until)
    allowed = Selection(catalog, wanted, named_only=False).mask() & (catalog["camera"] != 0)
    if request.person is None:
        queries, own = _one_query(replica, gallery, request), np.empty(0, np.int64)
    else:
        own = catalog.rows_with("person", Ranges.of_keys([key_of(request.person)]))
        queries, own = _faces_of(replica, str(request.person), own), own[allowed[own]]
        allowed &= catalog["person"] == 0
    found = catalog.by_time(np.concatenate([own, *_all_within(replica, queries, plan, allowed)]))

    rows = rows_after(found, request.cursor)[: request.wanted + 1]
    distances = _nearest_distances(replica, queries, rows)
    matches = (match_of(catalog.face(row), distances[row], gallery.metric) for row in rows.tolist() if row in distances)
    page, cursor = page_of(matches, request.wanted)
    return VisitsPage(page, cursor, len(found.rows), plan.max_distance)


def _one_query(replica: Replica, gallery: GallerySettings, request: ListVisits) -> Floats:
    if request.id is not None:
        return vectors.stack([search.query_vector(replica, Search(id=request.id))], gallery.dim)
    fields.check_model(request.model, gallery)
    query = vectors.stack([vectors.read(request.vector, gallery.dim)], gallery.dim)
    for fault in vectors.faults(query, gallery.metric).values():
        raise fault
    return query


def _faces_of(replica: Replica, person: str, rows: Rows) -> Floats:
    if replica.others:
        found = replica.others.people.first_vectors(key_of(person), COMPARED_FACES)
    else:
        found = replica.index.vectors(rows[:COMPARED_FACES])
    if not len(found := found[~np.isnan(found[:, 0])]):
        raise NotFound(f"no face has the name {person!r}; names must match exactly, as `faceleaf people` lists them")
    return found


def _all_within(replica: Replica, queries: Floats, plan: Plan, allowed: NDArray[np.bool_]) -> list[Rows]:
    """Each round leaves out the faces found so far, and asks again for the queries whose answers were full."""
    found, k = [], _FIRST_K
    while len(queries):
        rows, _ = search.nearest(replica, queries, plan._replace(k=k), allowed)
        found.append(rows[rows >= 0])
        allowed[found[-1]] = False
        queries, k = queries[rows[:, -1] >= 0], min(4 * k, _LARGEST_K)
    return found


def _nearest_distances(replica: Replica, queries: Floats, rows: Rows) -> dict[int, float]:
    """By row, to the nearest query. A face that was deleted a moment ago may be missing."""
    nearest: dict[int, float] = {}
    found, distances = replica.index.search_rows(queries, rows, max(1, len(rows)))
    for row, distance in zip(found[found >= 0].tolist(), distances[found >= 0].tolist(), strict=True):
        nearest[row] = min(distance, nearest.get(row, inf))
    return nearest
