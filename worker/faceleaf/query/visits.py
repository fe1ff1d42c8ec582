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
_ROWS_AT_ONCE = 512


def visits(replica: Replica, gallery: GallerySettings, request: ListVisits) -> VisitsPage:
    """A person's visits are the faces that have their name, and the unnamed ones that match and are not excluded."""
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
    matching = _all_within(replica, queries, plan, allowed)
    if request.person is not None:
        matching = _not_excluded(replica, str(request.person), queries, matching)
    found = catalog.by_time(np.concatenate([own, matching]))

    rows = rows_after(found, request.cursor)[: request.wanted + 1]
    measured = zip(rows.tolist(), _nearest_distances(replica, queries, rows).tolist(), strict=True)
    matches = (match_of(catalog.face(row), distance, gallery.metric) for row, distance in measured if distance < inf)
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


def _all_within(replica: Replica, queries: Floats, plan: Plan, allowed: NDArray[np.bool_]) -> Rows:
    """Each round leaves out the faces found so far, and asks again for the queries whose answers were full."""
    found, k = [], _FIRST_K
    while len(queries):
        rows, _ = search.nearest(replica, queries, plan._replace(k=k), allowed)
        found.append(rows[rows >= 0])
        allowed[found[-1]] = False
        queries, k = queries[rows[:, -1] >= 0], min(4 * k, _LARGEST_K)
    return np.concatenate(found)


def _not_excluded(replica: Replica, person: str, faces: Floats, rows: Rows) -> Rows:
    """As for alerts, a face that is nearer to one of the person's exclusions than to their faces is not theirs."""
    if (lookalikes := replica.watched.exclusions.lookalikes(person)) is None:
        return rows
    return rows[_nearest_distances(replica, faces, rows) <= _nearest_distances(replica, lookalikes, rows)]


def _nearest_distances(replica: Replica, queries: Floats, rows: Rows) -> NDArray[np.float64]:
    """From each row to the nearest query. It is infinite for a face that was deleted a moment ago."""
    distinct, places = np.unique(rows, return_inverse=True)
    nearest = np.full(len(distinct), inf)
    for first in range(0, len(distinct), _ROWS_AT_ONCE):
        part = distinct[first : first + _ROWS_AT_ONCE]
        found, distances = replica.index.search_rows(queries, part, len(part))
        np.minimum.at(nearest, first + np.searchsorted(part, found[found >= 0]), distances[found >= 0])
    return nearest[places]
