"""The order in which a scan probes leaves, and prefetches them. A *visit* is a leaf and a query in one number."""

import numpy as np

from faceleaf.index.arrays import Ints, Rows
from faceleaf.index.compiling import kernel
from faceleaf.index.leaves import FIRST, SIZE
from faceleaf.index.widths import BLOCK

_LEADING_LEAVES = 3  # each query reads its nearest first, which tightens its cut for the rest
LEAF_STREAMS = 4  # memory delivers several leaves at once about a third faster than one after another
FLAT_STREAMS = 2  # fewer, since the processor also fetches ahead by itself along a stream that does not end


@kernel
def all_flat_runs(first: int, end: int, queries: int) -> Rows:
    """The runs are cut into `FLAT_STREAMS` parts, which take turns."""
    visits, part, at = np.empty((end - first, queries), np.int64), (end - first) // FLAT_STREAMS + 1, 0
    for start in range(first, min(first + part, end)):
        for run in range(start, end, part):
            for query in range(queries):
                visits[at, query] = run << 32 | query
            at += 1
    return visits.reshape(-1)


@kernel
def by_leaf(ranked: Ints, counts: Rows) -> Rows:
    """After the leading visits, those to one leaf come together, so that it is fetched once."""
    starts = np.zeros(ranked.shape[1] + 1, np.int64)
    for query in range(len(ranked)):
        starts[0] += min(counts[query], _LEADING_LEAVES)
        for rank in range(_LEADING_LEAVES, counts[query]):
            starts[ranked[query, rank] + 1] += 1
    for leaf in range(ranked.shape[1]):
        starts[leaf + 1] += starts[leaf]
    visits, leading = np.empty(starts[-1], np.int64), 0
    for query in range(len(ranked)):
        for rank in range(counts[query]):
            leaf = ranked[query, rank]
            if rank < _LEADING_LEAVES:
                visits[leading] = np.int64(leaf) << 32 | query
                leading += 1
            else:
                visits[starts[leaf]] = np.int64(leaf) << 32 | query
                starts[leaf] += 1
    return visits


@kernel
def fetch_order(visits: Rows, runs: Rows, block_bytes: int, streams: int) -> Rows:
    """For each block that the scan will read, the place of a later one to ask for meanwhile."""
    leaves, count, blocks, lead = np.zeros((len(visits) + streams, 2), np.int64), 0, 0, 0
    for visit in range(len(visits)):
        leaf = visits[visit] >> 32
        if visit == 0 or leaf != visits[visit - 1] >> 32:
            leaves[count, 0], leaves[count, 1] = runs[leaf, FIRST], (runs[leaf, SIZE] + BLOCK - 1) // BLOCK
            blocks += leaves[count, 1]
            count += 1
    places = np.empty(blocks + 1, np.int64)
    for first in range(streams, count, streams):
        for block in range(leaves[first : first + streams, 1].max()):
            for leaf in range(first, first + streams):
                places[lead] = (leaves[leaf, 0] + block) * block_bytes
                lead += block < leaves[leaf, 1]
    places[lead:] = 0
    return places
