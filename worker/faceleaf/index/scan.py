"""The scan: from queries to the rows whose codes score well enough to deserve an exact distance.

A code survives if it scores within `margin` of the query's `anchor`-th best code, and is either among those best or
scores at most `reach`, the score that a face at `max_distance` may have. The query's own code always survives, so
a stored vector finds itself whatever the plan.
"""

from typing import Any

import numpy as np

from faceleaf.index.arrays import Bytes, Floats, Ints, Mask, Rows, Stored
from faceleaf.index.coarse_quantizer import ANY_SCORE, Scores, rank_leaves
from faceleaf.index.codec import make_tables, own_scores
from faceleaf.index.compiling import helper, kernel
from faceleaf.index.exact import compare_own, in_order, replace_largest
from faceleaf.index.leaves import FIRST, SIZE
from faceleaf.index.portable import EMPTY, ROW_BITS
from faceleaf.index.probe_list import FLAT_STREAMS, LEAF_STREAMS, all_flat_runs, by_leaf, fetch_order
from faceleaf.index.second_codes import SecondArrays, shortlist
from faceleaf.index.simd import lowest_bit, prefetch, score_run, scores_within
from faceleaf.index.space import project_queries
from faceleaf.index.widths import BLOCK, GROUP_BYTES, RUN, STEPS

FLAT = 0  # as a number of leaves to read: read the flat codes instead
CROWDED = -1  # the cut of a query whose hits did not fit; it lets nothing more through

CodecArrays = tuple[Ints, Floats, Floats, Floats]
TrainedArrays = tuple[Floats, Floats, CodecArrays, CodecArrays, Bytes, bool]
LeafArrays = tuple[Ints, Rows, Bytes, Ints]  # fullness, runs, codes and rows


@kernel
def find_and_rerank(
    queries: Floats,
    trained: TrainedArrays,
    leaves: LeafArrays,
    mask: Mask,
    plan: tuple[int, int, int, int],
    room: int,
    second: SecondArrays,
    vectors: Stored,
    wanted: tuple[int, float, float],
    unit: bool,
    max_distance: float,
) -> tuple[Rows, Floats, Rows]:
    """All steps in one call, which for a single query saves a fifth of the time. Also gives each query's cut."""
    least_cuts = np.zeros(len(queries), np.int64)
    candidates, _, ends, cuts, _ = find_candidates(queries, trained, leaves, mask, plan, room, least_cuts)
    ends = shortlist(queries, second, vectors, candidates, ends, wanted)
    heaps = compare_own(queries, vectors, candidates, candidates, ends, trained[5], wanted[0])
    rows, distances = in_order(heaps, wanted[0], trained[5], unit, max_distance)
    return rows, distances, cuts


@kernel
def find_candidates(
    queries: Floats,
    trained: TrainedArrays,
    leaves: LeafArrays,
    mask: Mask,
    plan: tuple[int, int, int, int],
    room: int,
    least_cuts: Rows,
) -> tuple[Rows, Scores, Rows, Rows, Rows]:
    """All queries' candidates and their scores, and for each query: where they end, its cut and its own code's score.

    An empty `mask` lets every row through. No query's cut falls below its entry in `least_cuts`.
    """
    middle, axes, codec, centre_codec, centres, l1 = trained
    fullness, runs, blocks, held = leaves
    probes, points = plan[0], project_queries(queries, middle, axes)
    if probes == FLAT:
        visits = all_flat_runs(len(fullness), len(runs), len(points))
    else:
        ranked, counts = rank_leaves(make_tables(points, *centre_codec, l1), centres, fullness, probes)
        visits = by_leaf(ranked, counts)
    hits, found = np.empty((len(points), room + BLOCK), np.int64), np.zeros(len(points), np.int64)
    rows, tables = held.reshape(-1), make_tables(points, *codec, l1)
    own = own_scores(points, tables, codec[0], codec[1])
    least_cuts = np.maximum(least_cuts, own)
    cuts = _scan(tables, visits, runs, blocks, rows, mask, plan, least_cuts, hits, found)
    for query in range(len(points)):
        found[query] = _weed(hits, query, found[query], cuts[query], rows, mask)
    candidates, scores, ends = _distinct_rows(hits, found, rows, probes != FLAT)
    return candidates, scores, ends, cuts, own


@kernel
def _scan(
    tables: Bytes,
    visits: Rows,
    runs: Rows,
    blocks: Bytes,
    rows: Ints,
    mask: Mask,
    plan: tuple[int, int, int, int],
    least_cuts: Rows,
    hits: Rows,
    found: Rows,
) -> Rows:
    """Fill `hits` with scores and places; a row number would cost a cache miss each. Returns each query's last cut."""
    probes, anchor, margin, reach = plan
    best, cuts = np.full((len(tables), anchor), EMPTY), np.full(len(tables), ANY_SCORE)
    worst = np.full(len(tables), ANY_SCORE)  # the score of each query's `anchor`-th best
    scores, passing = np.empty((4 * RUN + 1, BLOCK), np.int16), np.empty(4 * RUN + 1, np.int64)
    groups, room = blocks.shape[1] // GROUP_BYTES, hits.shape[1] - BLOCK
    coming = fetch_order(visits, runs, blocks.shape[1] * BLOCK, FLAT_STREAMS if probes == FLAT else LEAF_STREAMS)
    visit, later, blocks_read = 0, 0, 0
    while visit < len(visits):
        leaf = visits[visit] >> 32
        while later < len(visits) and visits[later] >> 32 == leaf:
            later += 1
        first, faces = runs[leaf, FIRST], runs[leaf, SIZE]
        end = first * BLOCK + faces
        length, passes = (faces + BLOCK - 1) // BLOCK, (later - visit + 3) // 4
        # Prefetching is spread over all passes, so that memory works while they compute.
        cursor, step = blocks_read * STEPS, STEPS // passes
        for left in range(passes, 0, -1):
            together = (later - visit + left - 1) // left
            a, b = visits[visit] & ROW_BITS, visits[visit + min(1, together - 1)] & ROW_BITS
            c, d = visits[visit + min(2, together - 1)] & ROW_BITS, visits[visit + together - 1] & ROW_BITS
            for done in range(0, length, RUN):
                at, count = first + done, min(RUN, length - done)
                if together == 1:
                    filled = score_run(
                        blocks, at, count, groups, coming, cursor, step, tables, (a,), cuts, scores, passing
                    )
                elif together == 2:
                    filled = score_run(
                        blocks, at, count, groups, coming, cursor, step, tables, (a, b), cuts, scores, passing
                    )
                elif together == 3:
                    filled = score_run(
                        blocks, at, count, groups, coming, cursor, step, tables, (a, b, c), cuts, scores, passing
                    )
                else:
                    filled = score_run(
                        blocks, at, count, groups, coming, cursor, step, tables, (a, b, c, d), cuts, scores, passing
                    )
                cursor += count * step
                row = np.int64(0)
                while row < filled:
                    row, query, start = _collect(scores, passing, row, filled, at, end, rows, cuts, worst, hits, found)
                    for hit in hits[query, start : found[query]]:
                        if hit >> 32 < worst[query] and _allowed(mask, rows[hit & ROW_BITS]):
                            last = _rank(best, query, hit & ~ROW_BITS | rows[hit & ROW_BITS], probes != FLAT)
                            cut = max(least_cuts[query], min(last + margin, max(reach, last)))
                            worst[query], cuts[query] = min(ANY_SCORE, last), min(ANY_SCORE, cut)
                    if found[query] > room:
                        found[query] = _weed(hits, query, found[query], cuts[query], rows, mask)
                        if found[query] > room * 3 // 4:
                            cuts[query], found[query] = CROWDED, 0
            visit += together
        blocks_read += length
    return cuts


@helper
def _collect(
    scores: Scores,
    passing: Rows,
    first_row: int | np.int64,
    end_row: int,
    first_block: int,
    end_place: int,
    rows: Ints,
    cuts: Rows,
    worst: Rows,
    hits: Rows,
    found: Rows,
) -> tuple[Any, Any, Any]:
    """Turn what `score_run` listed into hits, until a query has a new best code or no more room.

    Returns the next row, that query, and where its latest hits start. Places have no sign, which saves Numba's tests.
    """
    room, query = hits.shape[1] - BLOCK, np.uint64(0)
    for row in range(first_row, end_row):
        listed = passing[np.uint64(row)]
        query, start = np.uint64(listed >> 8), (first_block + (listed & 255)) * BLOCK
        bits = scores_within(scores, row * BLOCK, cuts[query]) & (1 << min(BLOCK, end_place - start)) - 1
        kept = before = found[query]
        while bits:
            column = lowest_bit(bits)
            bits &= bits - 1
            hits[query, np.uint64(kept)] = np.int64(scores[np.uint64(row), np.uint64(column)]) << 32 | start + column
            prefetch(rows, start + column)
            kept += 1
        found[query] = kept
        if scores_within(scores, row * BLOCK, worst[query] - 1) or kept > room:
            return row + 1, np.int64(query), before
    return end_row, np.int64(query), found[query]


@helper
def _rank(best: Rows, query: int, key: int, copied: bool) -> int:
    """Enter a face among the query's best, unless a copy of it is there. Returns the worst of their scores."""
    copies = 0
    for at in range(best.shape[1] if copied else 0):
        copies += best[query, at] == key
    if not copies:
        replace_largest(best, query, key, best.shape[1])
    last: int = best[query, 0] >> 32
    return last


@helper
def _allowed(mask: Mask, row: int) -> bool:
    return len(mask) == 0 or (row < len(mask) and mask[row])


@helper
def _weed(hits: Rows, query: int, count: int, cut: int, rows: Ints, mask: Mask) -> int:
    kept = 0
    for at in range(count):
        hits[query, kept] = hits[query, at]
        kept += hits[query, at] >> 32 <= cut
    if len(mask):
        count, kept = kept, 0
        for at in range(count):
            hits[query, kept] = hits[query, at]
            kept += _allowed(mask, rows[hits[query, at] & ROW_BITS])
    return kept


@kernel
def _distinct_rows(hits: Rows, found: Rows, rows: Ints, copied: bool) -> tuple[Rows, Scores, Rows]:
    """Where faces are `copied` into several leaves, one is found once for each copy that was read."""
    candidates, ends, count = np.empty(found.sum() + 1, np.int64), np.empty(len(hits), np.int64), 0
    scores, last_row = np.empty(len(candidates), np.int16), 0
    for query in range(len(hits)):
        own = hits[query, : found[query]]
        for at in range(len(own)):  # a loop of its own, so that the cache misses overlap
            row = rows[np.uint64(own[at] & ROW_BITS)]
            own[at], last_row = own[at] & ~ROW_BITS | row, max(last_row, row)
    seen = np.zeros(last_row // 64 + 1 if copied else 0, np.int64)  # a bit for each row
    for query in range(len(hits)):
        first = count
        for hit in hits[query, : found[query]]:
            row = hit & ROW_BITS
            candidates[np.uint64(count)], scores[np.uint64(count)] = row, hit >> 32
            count += _enter_new(seen, row) if copied else 1
        for row in candidates[first : count if copied else first]:
            seen[np.uint64(row >> 6)] = 0
        ends[query] = count
    return candidates[:count], scores[:count], ends


@helper
def _enter_new(seen: Rows, row: int) -> int:
    """Set a row's bit. Returns 1 if it was not set."""
    word = np.uint64(row >> 6)
    is_new: int = ~seen[word] >> (row & 63) & 1
    seen[word] |= 1 << (row & 63)
    return is_new
