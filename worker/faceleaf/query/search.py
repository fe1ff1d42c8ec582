"""What a search asks of the index, and the reply that comes of it."""

from collections.abc import Iterable
from math import inf
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.errors import BadField, NotFound
from faceleaf.protocol import vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Match
from faceleaf.protocol.requests import Search
from faceleaf.query.listing import match_of
from faceleaf.replica.catalog import Catalog, Rows
from faceleaf.replica.replica import Replica

Floats = NDArray[np.float32]
Found = tuple[Rows, Floats]

MANY_LEAVES = 4096
_NEARLY_EXACT = 0.999  # for a higher recall, the planner reads most leaves


class Plan(NamedTuple):
    """What the index is asked. Searches with equal plans can share a batch."""

    k: int
    max_distance: float | None
    recall: float
    leaves: int | None
    exact: bool

    @classmethod
    def of(cls, request: Search, gallery: GallerySettings) -> "Plan":
        if request.min_similarity is None:
            cut_off = gallery.max_distance if request.max_distance is None else request.max_distance
        elif gallery.metric == "cosine":
            cut_off = complement(request.min_similarity)
        else:
            raise BadField(
                f"`min_similarity` is for cosine, and this gallery uses {gallery.metric}; give `max_distance`"
            )
        recall = request.recall or gallery.recall
        return cls(request.wanted, None if cut_off == inf else cut_off, recall, request.leaves, bool(request.exact))


def complement(cosine: float) -> float:
    """A cosine distance as a similarity, or the reverse. Rounded, so that 0.7 gives 0.3 and not 0.30000000000000004."""
    return round(1 - cosine, 12)


def min_similarity(max_distance: float | None, metric: str) -> float | None:
    return complement(max_distance) if metric == "cosine" and max_distance is not None else None


def reads_most_faces(request: Search, gallery: GallerySettings) -> bool:
    """Whether its plan scans most of the faces that pass its filter. The index puts `leaves` before `recall`."""
    if request.exact:
        return True
    return request.leaves > MANY_LEAVES if request.leaves else (request.recall or gallery.recall) > _NEARLY_EXACT


def query_vector(replica: Replica, request: Search) -> bytes:
    if request.id is None:
        sent: bytes = request.vector
        return sent
    row = replica.catalog.row_of(str(request.id))
    if row is None and replica.others and (elsewhere := replica.others.vector_of(str(request.id))):
        return elsewhere
    if row is None or np.isnan(stored := replica.index.vectors([row])).any():
        raise NotFound(f"no face has the id {request.id!r}")
    return vectors.to_bytes(stored)


def nearest(replica: Replica, queries: Floats, plan: Plan, mask: NDArray[np.bool_] | None = None) -> Found:
    return replica.index.search(
        queries, plan.k, plan.max_distance, plan.recall, leaves=plan.leaves, exact=plan.exact, mask=mask
    )


def matches(catalog: Catalog, rows: list[int], distances: list[float], metric: str) -> list[Match]:
    # Keyed by id: a replica that is catching up may briefly hold a deleted and re-added face at two rows.
    found: dict[str, Match] = {}
    for row, distance in zip(rows, distances, strict=True):
        if row < 0:
            break
        face = catalog.face(row)
        if face.id not in found:
            found[face.id] = match_of(face, distance, metric)
    return list(found.values())


def nearest_first(found: Iterable[Match], by_person: bool) -> list[Match]:
    """With each face, or each person, once."""
    firsts: dict[str | None, Match] = {}
    for match in sorted(found, key=attrgetter("distance")):
        firsts.setdefault(match.person if by_person else match.id, match)
    return list(firsts.values())
