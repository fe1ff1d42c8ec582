"""Exact searches under a memory budget. They read every vector from Redis, so changes are let in between blocks."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from faceleaf.errors import Overloaded
from faceleaf.protocol import vectors
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Answer, Match, Reply
from faceleaf.protocol.requests import Filter, Search
from faceleaf.query import search
from faceleaf.query.failures import failure_of
from faceleaf.query.filtered import best_faces, grouped
from faceleaf.query.search import Floats, Plan
from faceleaf.query.selection import Selection
from faceleaf.replica.catalog import Catalog, Rows
from faceleaf.replica.replica import Replica

_BLOCK_ROWS = 4096
_CATCH_UP_SECONDS = 0.01


def answer_stepwise(
    replica: Replica, gallery: GallerySettings, requests: Sequence[Search], has_time: Callable[[], bool]
) -> list[Answer]:
    """As `answer_all`, but it takes the replica's lock itself. It asks `has_time` before each block."""
    answers: dict[int, Answer] = {}
    batches: dict[Plan, dict[int, bytes]] = {}
    for place, request in enumerate(requests):
        try:
            with replica.slow:
                plan, query = Plan.of(request, gallery), search.query_vector(replica, request)
            batches.setdefault(plan, {})[place] = query
        except Exception as error:
            answers[place] = failure_of(error)

    for plan, batch in batches.items():
        places, similarity = list(batch), search.min_similarity(plan.max_distance, gallery.metric)
        for alike in grouped([requests[place] for place in places]):
            own = [places[at] for at in alike]
            queries = vectors.stack([batch[place] for place in own], gallery.dim)
            try:
                found = _scan(replica, queries, plan, requests[own[0]], gallery.metric, has_time)
            except Exception as error:
                answers |= dict.fromkeys(own, failure_of(error))
                continue
            for place, matches in zip(own, found, strict=True):
                answers[place] = Reply(matches, plan.max_distance, replica.generation.number, 0.0, similarity)
    return [answers[place] for place in range(len(requests))]


def _scan(
    replica: Replica, queries: Floats, plan: Plan, request: Search, metric: str, has_time: Callable[[], bool]
) -> list[list[Match]]:
    """Each block's rows become matches while the lock is held, since a row may later hold another face."""
    catalog, by_person = replica.catalog, request.by == "person"
    best: list[list[Match]] = [[] for _ in queries]
    postponed: list[int] = []
    for block in _blocks(catalog, postponed):
        if not has_time():
            raise Overloaded("an exact search under a memory budget reads all of Redis; raise `timeout_ms`")
        replica.let_changes_in()
        with replica.slow:
            held = catalog.held(block)
            passing = held[Selection(catalog, request.filter or Filter(), by_person).passes(held)]
            k = max(1, len(passing)) if by_person else plan.k
            replica.outdated.clear()
            found = replica.index.search_rows(queries, passing, k, plan.max_distance)
            postponed += replica.outdated.intersection(passing.tolist())
            for kept, rows, distances in zip(best, *found, strict=True):
                if by_person:
                    rows, distances = best_faces(catalog, rows, distances, plan.k)
                kept += search.matches(catalog, list(map(int, rows)), list(map(float, distances)), metric)
                kept[:] = search.nearest_first(kept, by_person)[: plan.k]
    return best


def _blocks(catalog: Catalog, postponed: list[int]) -> Iterator[Rows]:
    """Every row, and then those that the caller postpones because Redis is ahead of the replica there."""
    first = 0
    while first < catalog.size:
        yield np.arange(first, first := first + _BLOCK_ROWS)
    while postponed:
        time.sleep(_CATCH_UP_SECONDS)
        block, postponed[:] = postponed[:_BLOCK_ROWS], postponed[_BLOCK_ROWS:]
        yield np.array(block)
