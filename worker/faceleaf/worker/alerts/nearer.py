"""Finds the other named person, if there is one, whom an alert's sighting resembles more than its match."""

import time
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Match
from faceleaf.query.listing import match_of
from faceleaf.replica.replica import Replica
from faceleaf.worker.alerts.check import Candidate

PATIENCE = 0.25  # seconds that a batch of alerts waits for the search

_QUERIES_AT_ONCE = 32
_ROUNDING = 1e-5  # the same photo under two names is no nearer under either


def nearest_named(alerts: Sequence[Candidate], replica: Replica, gallery: GallerySettings) -> dict[str, Match]:
    """By alert id, the nearest named face in the replica, for as many alerts as there is time."""
    found: dict[str, Match] = {}
    deadline = time.monotonic() + PATIENCE
    # A sighting's alerts come together, and share one search.
    matched = [[*its] for _, its in groupby((each for each in alerts if each.match), lambda each: id(each.compared))]
    for first in range(0, len(matched), _QUERIES_AT_ONCE):
        part = matched[first : first + _QUERIES_AT_ONCE]
        queries = np.array([its[0].compared.seen.vector for its in part])
        reach = max(gallery.max_distance or 0, *(each.match.distance for its in part for each in its if each.match))
        if (left := deadline - time.monotonic()) <= 0 or not replica.quick.acquire(timeout=left):
            break
        try:
            answer = replica.index.search(queries, 1, reach, gallery.recall, mask=replica.catalog["person"] != 0)
            for its, (row,), (distance,) in zip(part, *(array.tolist() for array in answer), strict=True):
                if row >= 0:
                    named = match_of(replica.catalog.face(row), distance, gallery.metric)
                    found.update((each.claim.alert_id, named) for each in its)
        finally:
            replica.quick.release()
    return found


def nearer_person(alert: Candidate, named: Match | None, metric: str) -> Match | None:
    """`named` is from `nearest_named`. The watched people count without it, since a slice holds them all."""
    if (match := alert.match) is None:
        return None
    others = [named] if named else []
    if hit := next((hit for hit in alert.compared.hits if hit.nearest.person), None):
        others.append(match_of(hit.nearest.listed_face(), hit.distance, metric))
    limit = match.distance - _ROUNDING * max(1, match.distance)
    nearer = (other for other in others if other.person != match.person and other.distance < limit)
    return min(nearer, key=attrgetter("distance"), default=None)
