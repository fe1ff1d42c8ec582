"""The kernel behind `byte_vectors`. It works on *costs*, which are negated scores."""

import numpy as np
from numpy.typing import NDArray

from faceleaf.index.arrays import Bytes, Floats, Rows
from faceleaf.index.compiling import kernel
from faceleaf.index.simd import at_most, byte_products, least, load, lowest_bit, splat
from faceleaf.index.widths import LANES, LINE, QUERIES_TOGETHER


@kernel
def scan_bytes(numbers: Bytes, facts: Floats, queries: NDArray[np.uint32], query_facts: Floats, pairs: Rows) -> int:
    """Fill `pairs` with queries and slots. Returns how many there are, or -1 if they do not fit."""
    lines, asked, count = numbers.shape[1], len(query_facts), 0
    products = np.empty((QUERIES_TOGETHER, LANES), np.float32)
    lowest, best = np.full(asked, np.finfo(np.float32).max, np.float32), np.full(asked, -1)
    for group in range(len(numbers)):
        place = group * 4 * LANES
        scales, lengths = load(facts, place), load(facts, place + LANES)
        errors, own_costs = load(facts, place + 2 * LANES), load(facts, place + 3 * LANES)
        for first in range(0, asked, QUERIES_TOGETHER):
            byte_products(numbers, group * lines * LINE, lines, queries, first * lines, products)
            for query in range(first, min(first + QUERIES_TOGETHER, asked)):
                its = np.uint64(query)  # without a sign, so that no negative index is tested for
                product = load(products, (query - first) * LANES) - splat(query_facts[its, 1])
                costs = own_costs - product * scales * splat(query_facts[its, 0])
                bounds = costs - errors * splat(query_facts[its, 2]) - lengths * splat(query_facts[its, 3])
                if at_most(costs, lowest[its]):
                    lowest[its] = least(costs)
                    best[its] = group * LANES + lowest_bit(at_most(costs, lowest[its]))
                passing = at_most(bounds, query_facts[its, 4])
                while passing:
                    if count + asked == len(pairs):
                        return -1
                    pairs[count, 0], pairs[count, 1] = query, group * LANES + lowest_bit(passing)
                    passing &= passing - 1
                    count += 1
    for at in range(count):
        if best[pairs[at, 0]] == pairs[at, 1]:
            best[pairs[at, 0]] = -1
    for query in range(asked):
        pairs[count, 0], pairs[count, 1] = query, best[query]
        count += best[query] >= 0
    return count
