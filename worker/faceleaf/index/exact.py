"""Exact distances, and the heaps that keep the nearest.

A heap is a row of int64 keys with the largest first. A key holds a gap's bits above a row number, so ties go by row.
"""

import numpy as np

from faceleaf.index.arrays import Floats, Ints, Rows, Stored, as_stored
from faceleaf.index.compiling import helper, kernel
from faceleaf.index.portable import EMPTY, LONGEST, ROW_BITS, SAME_DIRECTION
from faceleaf.index.simd import absolute, bits_of, float_of, load, load_scaled, prefetch, splat, square, total
from faceleaf.index.widths import LANES

_FLOATS_AHEAD = 512  # how far re-ranking asks for memory before it needs it
_PAGES_AHEAD = 20  # vectors: one line of each is asked for earlier still, so that its address is translated by then
_TILE_FLOATS = 4096  # of stored vectors, which stay in the first-level cache for every query


@helper
def gap(first: Floats, first_row: int, second: Floats, second_row: int, l1: bool) -> np.float32:
    width, sums = first.shape[1], splat(0.0)
    for at in range(0, width, LANES):
        step = load(first, first_row * width + at) - load(second, second_row * width + at)
        sums = sums + absolute(step) if l1 else sums + square(step)
    result: np.float32 = total(sums)
    return result


@helper
def _stored_gap(queries: Floats, query: int, vectors: Stored, row: int, later: int, l1: bool) -> np.float32:
    """As `gap`. Row `later` is asked for a line at a time: all at once, the requests would stall the sums."""
    (floats, shorts, scales), width, sums = vectors, queries.shape[1], splat(0.0)
    if len(scales):
        scale = splat(scales[row])
        for at in range(0, width, LANES):
            prefetch(shorts, later * width + at)
            sums = sums + square(load(queries, query * width + at) - load_scaled(shorts, row * width + at, scale))
    else:
        for at in range(0, width, LANES):
            prefetch(floats, later * width + at)
            step = load(queries, query * width + at) - load(floats, row * width + at)
            sums = sums + absolute(step) if l1 else sums + square(step)
    result: np.float32 = total(sums)
    return result


@helper
def _prefetch_start(vectors: Stored, row: int) -> None:
    floats, shorts, scales = vectors
    if len(scales):
        prefetch(shorts, row * shorts.shape[1])
        prefetch(scales, row)
    else:
        prefetch(floats, row * floats.shape[1])


@helper
def replace_largest(heaps: Rows, heap: int, key: int | np.int64, size: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and heaps[heap, child + 1] > heaps[heap, child]:
            child += 1
        if heaps[heap, child] <= key:
            break
        heaps[heap, at] = heaps[heap, child]
        at = child
    heaps[heap, at] = key


@helper
def compare_some(queries: Floats, query: int, vectors: Stored, places: Rows, rows: Rows, l1: bool, heaps: Rows) -> None:
    """Offer one query the vectors at `places`, under the names `rows`. A vector of NaN is passed over."""
    ahead, last = 2 + _FLOATS_AHEAD // queries.shape[1], len(places) - 1
    for at in range(min(_PAGES_AHEAD, len(places))):
        _prefetch_start(vectors, places[at])
    for at in range(len(places)):
        _prefetch_start(vectors, places[min(at + _PAGES_AHEAD, last)])
        found = _stored_gap(queries, query, vectors, places[at], places[min(at + ahead, last)], l1)
        key = bits_of(found) << 32 | rows[at]
        if key < heaps[query, 0] and found == found:
            replace_largest(heaps, query, key, heaps.shape[1])


@helper
def compare_all(queries: Floats, vectors: Stored, places: Rows, rows: Rows, l1: bool, heaps: Rows) -> None:
    """As `compare_some`, for every query."""
    width = queries.shape[1]
    tile, ahead, last = max(1, _TILE_FLOATS // width), 2 + _FLOATS_AHEAD // width, len(places) - 1
    for start in range(0, len(places), tile):
        for query in range(len(queries)):
            for at in range(start, min(start + tile, len(places))):
                later = places[at]
                if query == 0:
                    _prefetch_start(vectors, places[min(at + _PAGES_AHEAD, last)])
                    later = places[min(at + ahead, last)]
                found = _stored_gap(queries, query, vectors, places[at], later, l1)
                key = bits_of(found) << 32 | rows[at]
                if key < heaps[query, 0] and found == found:
                    replace_largest(heaps, query, key, heaps.shape[1])


@kernel
def compare_own(queries: Floats, vectors: Stored, places: Rows, rows: Rows, ends: Rows, l1: bool, k: int) -> Rows:
    """Heaps of the nearest among each query's own candidates, which end at `ends[query]`."""
    heaps, start = np.full((len(queries), k), EMPTY), 0
    for query in range(len(queries)):
        compare_some(queries, query, vectors, places[start : ends[query]], rows[start : ends[query]], l1, heaps)
        start = ends[query]
    return heaps


@kernel
def in_order(heaps: Rows, k: int, l1: bool, unit: bool, max_distance: float) -> tuple[Rows, Floats]:
    """Empty the heaps into rows and distances, nearest first; -1 and infinity pad."""
    rows, distances = np.full((len(heaps), k), -1, np.int64), np.full((len(heaps), k), np.inf, np.float32)
    for query in range(len(heaps)):
        for size in range(heaps.shape[1] - 1, -1, -1):
            key = heaps[query, 0]
            replace_largest(heaps, query, heaps[query, size], size)
            found = float_of(key >> 32)
            distance = np.float32(found if l1 else min(found / 2, 2) if unit else np.sqrt(found))
            distance = np.float32(0) if unit and distance < SAME_DIRECTION else distance
            if key != EMPTY and distance <= max_distance:
                rows[query, size], distances[query, size] = key & ROW_BITS, distance
    return rows, distances


@kernel
def nearest_centre(points: Floats, centres: Floats, l1: bool) -> tuple[Ints, Floats]:
    labels, gaps = np.zeros(len(points), np.int32), np.full(len(points), np.inf, np.float32)
    for point in range(len(points)):
        for centre in range(len(centres)):
            found = gap(points, point, centres, centre, l1)
            if found < gaps[point]:
                labels[point], gaps[point] = centre, found
    return labels, gaps


def nearest(queries: Floats, vectors: Floats, rows: Rows, k: int, l1: bool) -> tuple[Rows, Floats]:
    """Each query's `k` nearest among `rows`, with city-block or Euclidean distances."""
    heaps = np.full((len(queries), k), EMPTY)
    compare_all(queries, as_stored(vectors), rows, rows, l1, heaps)
    return in_order(heaps, k, l1, False, np.inf)


@kernel
def normalise(vectors: Floats, unit: bool) -> int:
    """Scale to length 1 if `unit`. Returns the first unusable row, or -1."""
    for row in range(len(vectors)):
        a = b = c = d = 0.0  # four sums, so that the additions overlap
        for at in range(0, vectors.shape[1], 4):
            a += np.float64(vectors[row, at]) ** 2
            b += np.float64(vectors[row, at + 1]) ** 2
            c += np.float64(vectors[row, at + 2]) ** 2
            d += np.float64(vectors[row, at + 3]) ** 2
        length = np.sqrt(a + b + c + d)
        if not length <= LONGEST or (unit and length == 0):
            return row
        if unit:
            factor = 1 / length
            for at in range(vectors.shape[1]):
                vectors[row, at] *= factor
    return -1
