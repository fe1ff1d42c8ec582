"""Searches with a filter, or by person. Each takes the cheapest of four ways that gives its whole answer.

1. If few faces pass, they are compared exactly.
2. Otherwise an ordinary search fetches some extra neighbours, and the filter is tested on those. That settles it if
   enough pass, or if the threshold cut the list short, as it nearly always does.
3. Without a threshold, it may take hundreds of neighbours. The filter is then tested on the scan's candidates, before
   any is compared exactly, so searches with different filters still share a scan.
4. Otherwise the index is given the rows that pass: as a list to compare, or as a mask for a scan.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil, log2, sqrt
from typing import NamedTuple

import numpy as np
from msgspec.msgpack import encode
from numpy.typing import NDArray

from faceleaf.index.target import ANCHOR
from faceleaf.protocol.requests import Filter, Search
from faceleaf.query.search import Floats, Plan, nearest
from faceleaf.query.selection import Selection
from faceleaf.replica.catalog import Catalog, Rows
from faceleaf.replica.lookup import Ranges
from faceleaf.replica.replica import Replica

Ranked = tuple[list[int], list[float]]  # one query's rows and distances; -1 may pad

_FEW_ROWS = 300  # comparing a query with so many costs less than a search
_TESTS_A_COMPARISON = 8
_LEAST_EXTRA, _MOST_EXTRA = 16, 64  # neighbours worth fetching in order to filter them afterwards
_ROWS_AN_EXTRA = 16_000  # masking so many costs about as much as fetching one
_CODES_A_ROOT = 1.25  # of the rows: with more of a scan's best codes to test, comparing all that pass costs less
_SHARING_A_MASK = 4  # searches, from which on it is the cheaper way
_FACES_A_PERSON = 4  # a first guess


class _Group(NamedTuple):
    """Searches that differ only in their vectors."""

    selection: Selection
    by_person: bool
    places: list[int]


def nearest_filtered(replica: Replica, queries: Floats, plan: Plan, requests: Sequence[Search]) -> list[Ranked]:
    found: dict[int, Ranked] = {}
    groups = list(_groups(replica.catalog, requests))
    by_width: dict[int, list[_Group]] = defaultdict(list)
    by_codes: dict[int, list[_Group]] = defaultdict(list)
    for group in groups:
        if width := _width(replica.catalog, group, plan):
            by_width[width].append(group)
        elif codes := _codes(replica.catalog, group, plan):
            by_codes[codes].append(group)
    for codes, alike in by_codes.items():
        found.update(_filter_candidates(replica, queries, plan, codes, alike))
    for width, alike in by_width.items():
        found.update(_filter_afterwards(replica, queries, plan, width, alike))
    for group in groups:
        if places := [place for place in group.places if place not in found]:
            found.update(zip(places, _filter_first(replica, queries[places], plan, group), strict=True))
    return [found[place] for place in range(len(requests))]


def grouped(requests: Sequence[Search]) -> list[list[int]]:
    """The places of the searches that share a filter and a `by`."""
    alike: dict[tuple[bytes, bool], list[int]] = defaultdict(list)
    for place, request in enumerate(requests):
        alike[encode(request.filter), request.by == "person"].append(place)
    return list(alike.values())


def _groups(catalog: Catalog, requests: Sequence[Search]) -> Iterator[_Group]:
    for places in grouped(requests):
        wanted, by_person = requests[places[0]].filter or Filter(), requests[places[0]].by == "person"
        yield _Group(Selection(catalog, wanted, by_person), by_person, places)


def _width(catalog: Catalog, group: _Group, plan: Plan) -> int | None:
    """How many neighbours to fetch unfiltered, if that is worth trying."""
    selection = group.selection
    if plan.exact or (_can_list(selection) and selection.share * catalog.size <= _FEW_ROWS):
        return None
    wanted = plan.k * (_FACES_A_PERSON if group.by_person else 1)
    extra = min(max(catalog.size // _ROWS_AN_EXTRA, _LEAST_EXTRA), _MOST_EXTRA)
    if plan.max_distance is not None:
        return wanted + extra  # the same for any filter, so that all share one batch
    needed = _needed(wanted, selection.share)
    return 8 * int(needed / 8 + 1) if needed <= wanted + extra else None


def _codes(catalog: Catalog, group: _Group, plan: Plan) -> int | None:
    """Among how many of the best codes to look for faces that pass, if that is worth trying."""
    plain = plan.max_distance is None and not (plan.exact or plan.leaves or group.by_person)
    if not plain or len(group.places) >= _SHARING_A_MASK or not group.selection.share:
        return None
    needed = _needed(max(plan.k, ANCHOR), group.selection.share)
    if needed > _CODES_A_ROOT * sqrt(catalog.size):
        return None
    return ceil(2 ** (ceil(3 * log2(needed)) / 3))  # in coarse steps, so that similar filters share a batch


def _needed(wanted: int, share: float) -> float:
    """How many faces hold `wanted` that pass, with three standard deviations to spare."""
    return (wanted + 3 * sqrt(wanted * (1 - share))) / share


def _can_list(selection: Selection) -> bool:
    return selection.most <= _FEW_ROWS * _TESTS_A_COMPARISON


def _filter_afterwards(
    replica: Replica, queries: Floats, plan: Plan, width: int, groups: list[_Group]
) -> Iterator[tuple[int, Ranked]]:
    """The places that this settles, with their answers."""
    asked = [(group, place) for group in groups for place in group.places]
    all_rows, all_distances = nearest(replica, queries[[place for _, place in asked]], plan._replace(k=width))
    counts = np.count_nonzero(all_rows >= 0, axis=1).tolist()
    for at, ((group, place), count) in enumerate(zip(asked, counts, strict=True)):
        if not count:
            yield place, ([], [])
            continue
        rows = all_rows[at, :count]
        kept = group.selection.passes(rows).nonzero()[0]
        if group.by_person:
            kept = kept[_first_of_each_person(replica.catalog, rows[kept])]
        if len(kept) >= plan.k or count < width:
            yield place, (rows[kept[: plan.k]].tolist(), all_distances[at, kept[: plan.k]].tolist())


def _filter_candidates(
    replica: Replica, queries: Floats, plan: Plan, codes: int, groups: list[_Group]
) -> Iterator[tuple[int, Ranked]]:
    """The places that this settles, with their answers."""
    places = [place for group in groups for place in group.places]
    tests = [group.selection.passes for group in groups for _ in group.places]
    rows, distances = replica.index.search_passing(queries[places], tests, codes, plan.k, plan.recall)
    for place, its_rows, its_distances in zip(places, rows.tolist(), distances.tolist(), strict=True):
        if its_rows[-1] >= 0:
            yield place, (its_rows, its_distances)


def _filter_first(replica: Replica, queries: Floats, plan: Plan, group: _Group) -> list[Ranked]:
    selection, asked = group.selection, (plan.k, plan.max_distance)
    if _can_list(selection) and len(passing := selection.rows()) <= _FEW_ROWS:
        k = max(1, len(passing)) if group.by_person else plan.k
        rows, distances = replica.index.search_rows(queries, passing, k, plan.max_distance)
        if group.by_person:
            return [best_faces(replica.catalog, *found, plan.k) for found in zip(rows, distances, strict=True)]
    elif group.by_person:
        mask = selection.mask()
        return [_nearest_people(replica, query[None], plan, mask.copy()) for query in queries]
    elif selection.is_narrow and not plan.leaves and replica.index.prefers_rows(selection.most, *asked, plan.recall):
        rows, distances = replica.index.search_rows(queries, selection.rows(), *asked)
    else:
        rows, distances = nearest(replica, queries, plan, selection.mask())
    return list(zip(rows.tolist(), distances.tolist(), strict=True))


def _nearest_people(replica: Replica, query: Floats, plan: Plan, mask: NDArray[np.bool_]) -> Ranked:
    """Each round leaves out the people found so far, so nobody's many faces can crowd out the rest."""
    catalog, wider = replica.catalog, plan._replace(k=plan.k * _FACES_A_PERSON)
    rounds: list[tuple[Rows, Floats]] = []
    people = 0
    while True:
        (rows,), (distances,) = nearest(replica, query, wider, mask)
        rounds.append((rows, distances))
        keys = set(catalog["person"][rows[rows >= 0]].tolist())
        people += len(keys)
        if people >= plan.k or rows[-1] < 0:
            rows, distances = map(np.concatenate, zip(*rounds, strict=True))
            order = np.argsort(distances, kind="stable")
            return best_faces(catalog, rows[order], distances[order], plan.k)
        mask[catalog.rows_with("person", Ranges.of_keys(keys))] = False


def best_faces(catalog: Catalog, rows: Rows, distances: Floats, people: int) -> Ranked:
    kept = _first_of_each_person(catalog, rows[rows >= 0])[:people]
    return rows[kept].tolist(), distances[kept].tolist()


def _first_of_each_person(catalog: Catalog, rows: Rows) -> list[int]:
    firsts: dict[int, int] = {}
    for place, person in enumerate(catalog["person"][rows].tolist()):
        firsts.setdefault(person, place)
    return list(firsts.values())
