"""The scan: from queries to the rows whose codes score well enough to deserve an exact distance.

A code survives if it scores within `margin` of the query's `anchor`-th best code, and is either among those best or
scores at most `reach`, the score that a face at `max_distance` may have. The query's own code always survives, so
a stored vector finds itself whatever the plan.
"""

import numpy as np

from faceleaf.index.arrays import Bytes, Floats, Ints, Mask, Rows
from faceleaf.index.coarse_quantizer import ANY_SCORE, Scores, rank_leaves
from faceleaf.index.codec import make_tables, own_scores
from faceleaf.index.compiling import helper, kernel
from faceleaf.index.exact import compare_own, in_order, replace_largest
from faceleaf.index.leaves import FIRST, SIZE
from faceleaf.index.portable import EMPTY, ROW_BITS
from faceleaf.index.probe_list import all_flat_runs, by_leaf, fetch_order
from faceleaf.index.simd import lowest_bit, prefetch, score_run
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
    vectors: Floats,
    k: int,
    unit: bool,
    max_distance: float,
) -> tuple[Rows, Floats, Rows]:
    """Both steps in one call, which for a single query saves a fifth of the time. Also gives each query's cut."""
    least_cuts = np.zeros(len(queries), np.int64)
    candidates, _, ends, cuts, _ = find_candidates(queries, trained, leaves, mask, plan, room, least_cuts)
    heaps = compare_own(queries, vectors, candidates, candidates, ends, trained[5], k)
    rows, distances = in_order(heaps, k, trained[5], unit, max_distance)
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
    scores, passing = np.empty((4 * RUN + 1, BLOCK), np.int16), np.empty(4 * RUN + 1, np.int64)
    groups, room = blocks.shape[1] // GROUP_BYTES, hits.shape[1] - BLOCK
    coming, visit, later, blocks_read = fetch_order(visits, runs, blocks.shape[1] * BLOCK), 0, 0, 0
    while visit < len(visits):
        leaf = visits[visit] >> 32
        while later < len(visits) and visits[later] >> 32 == leaf:
            later += 1
        first, faces = runs[leaf, FIRST], runs[leaf, SIZE]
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
                for row in range(filled):
                    query, bits = passing[row] >> 40, passing[row] & ROW_BITS
                    start, cut, kept = (at + (passing[row] >> 32 & 255)) * BLOCK, cuts[query], found[query]
                    while bits:
                        column = lowest_bit(bits)
                        bits &= bits - 1
                        score, place = np.int64(scores[row, column]), start + column
                        if score > cut or place >= first * BLOCK + faces:
                            continue
                        hits[query, kept] = score << 32 | place
                        kept += 1
                        prefetch(rows, place)
                        if score < best[query, 0] >> 32 and _allowed(mask, rows[place]):
                            last = _rank(best, query, score << 32 | rows[place], probes != FLAT)
                            cut = min(ANY_SCORE, max(least_cuts[query], min(last + margin, max(reach, last))))
                    if kept > room:
                        kept = _weed(hits, query, kept, cut, rows, mask)
                        if kept > room * 3 // 4:
                            cut, kept = CROWDED, 0
                    cuts[query], found[query] = cut, kept
            visit += together
        blocks_read += length
    return cuts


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
    scores = np.empty(len(candidates), np.int16)
    for query in range(len(hits)):
        for at in range(found[query]):  # a loop of its own, so that the cache misses overlap
            hits[query, at] = hits[query, at] & ~ROW_BITS | rows[hits[query, at] & ROW_BITS]
        slots = 64
        while copied and slots < 8 * found[query]:
            slots *= 2
        seen = np.full(slots, -1, np.int32)
        for hit in hits[query, : found[query]]:
            row = hit & ROW_BITS
            candidates[count], scores[count] = row, hit >> 32
            count += _enter_new(seen, row) if copied else True
        ends[query] = count
    return candidates[:count], scores[:count], ends


@helper
def _enter_new(seen: Ints, row: int) -> bool:
    """Add a row to a hash set whose size is a power of two. Returns whether it was missing."""
    slot = row * 2654435761 >> 12 & (len(seen) - 1)
    while (seen[slot] != row) & (seen[slot] >= 0):
        slot = (slot + 1) & (len(seen) - 1)
    missing: bool = seen[slot] < 0
    seen[slot] = row
    return missing
