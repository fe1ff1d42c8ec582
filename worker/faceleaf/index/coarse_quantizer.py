"""Ranks all leaves by their centres, which are kept as codes. A greedy descent of the tree would lose too much."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from faceleaf.index.arrays import Bytes, Floats, Ints, Rows, spans
from faceleaf.index.codec import Codec, fit_codec, in_blocks, out_of_blocks
from faceleaf.index.compiling import helper, kernel
from faceleaf.index.exact import gap, replace_largest
from faceleaf.index.portable import EMPTY, ROW_BITS
from faceleaf.index.simd import bit_count, lower_scores, lowest_bit, score_block, scores_within
from faceleaf.index.widths import BLOCK, GROUP_BYTES

ANY_SCORE = 2**15 - 1
FULL = 16
_CENTRE_BYTES = 64
_CHOICE = 16  # nearest leaves among which a face's copies are placed
_VARIETY, _L1_VARIETY = 0.9, 0.12  # weights of direction against distance, in choosing them
_LEAF_BITS = 24

Scores = NDArray[np.int16]


@dataclass(frozen=True)
class CoarseQuantizer:
    """Chooses the leaves that hold a face, and ranks those that a query probes."""

    codec: Codec
    blocks: Bytes
    leaf_count: int

    @cached_property
    def centres(self) -> Floats:
        return self.codec.decode(out_of_blocks(self.blocks)[: self.leaf_count])

    @cached_property
    def _squared_lengths(self) -> Floats:
        lengths: Floats = np.square(self.centres).sum(axis=1)
        return lengths

    def assign(self, points: Floats, copies: int, l1: bool, salt: int = 0) -> Ints:
        """Each point's nearest leaf, then other near ones that lie on different sides of it."""
        leaves = np.empty((len(points), copies), np.int32)
        choice = min(self.leaf_count, max(copies, _CHOICE if copies > 1 else 1))
        for span in spans(len(points), 128):
            tables = self.codec.tables(points[span], l1)
            near = np.sort(_best_leaves(tables, self.blocks, self.leaf_count, choice, salt + span.start))
            leaves[span] = _varied(
                points[span], self.centres, self._squared_lengths, near & (2**_LEAF_BITS - 1), copies, l1
            )
        return leaves


def fit_coarse_quantizer(centres: Floats, l1: bool, rng: np.random.Generator) -> CoarseQuantizer:
    codec = fit_codec(centres, _CENTRE_BYTES, l1, rng, np.zeros(len(centres), np.float32), 1 if l1 else 1.5)
    if not l1:
        codec = codec._replace(extras=codec.codewords**2)
    return CoarseQuantizer(codec, in_blocks(codec.encode(centres)), len(centres))


@helper
def score_all(tables: Bytes, query: int, blocks: Bytes, scores: Scores) -> None:
    size = blocks.shape[1] * BLOCK
    for block in range(len(blocks)):
        score_block(blocks, block * size, tables, query * size, blocks.shape[1] // GROUP_BYTES, scores, block * BLOCK)


@kernel
def rank_leaves(tables: Bytes, blocks: Bytes, fullness: Ints, wanted: int) -> tuple[Ints, Rows]:
    """Each query's `wanted` nearest leaves in order, and any that tie with the last; and how many that makes.

    A leaf counts as its `fullness` out of `FULL`, so a query in an emptied region reads on.
    """
    leaf_count = len(fullness)
    ranked, counts = np.empty((len(tables), leaf_count), np.int32), np.empty(len(tables), np.int64)
    scores, near = np.empty(len(blocks) * BLOCK, np.int16), np.empty(leaf_count + 1, np.int32)
    starts = np.empty(256 * blocks.shape[1] // GROUP_BYTES, np.int64)
    for query in range(len(tables)):
        score_all(tables, query, blocks, scores)
        starts[:] = 0
        for leaf in range(leaf_count):
            starts[np.uint16(scores[leaf])] += np.int64(fullness[leaf]) << 32 | 1
        taken, counted, beyond = 0, 0, 0
        while counted < wanted * FULL and taken < leaf_count:
            counted += starts[beyond] >> 32
            starts[beyond], taken = taken, taken + (starts[beyond] & ROW_BITS)
            beyond += 1
        found = np.uint64(0)
        for leaf in range(leaf_count):  # without a branch, which would often be mispredicted
            near[found] = leaf
            found += np.uint64(scores[leaf] < beyond)
        for leaf in near[:taken]:
            ranked[query, starts[scores[leaf]]] = leaf
            starts[scores[leaf]] += 1
        counts[query] = taken
    return ranked, counts


@kernel
def _best_leaves(tables: Bytes, blocks: Bytes, leaf_count: int, copies: int, first_salt: int) -> Rows:
    heaps, scores = np.full((len(tables), copies), EMPTY), np.empty(len(blocks) * BLOCK, np.int16)
    lowest = np.empty(BLOCK, np.int16)
    for point in range(len(tables)):
        score_all(tables, point, blocks, scores)
        scores[leaf_count:] = ANY_SCORE
        cut = _bound(scores, copies, lowest)
        for first in range(0, len(scores), BLOCK):
            passing = scores_within(scores, first, cut)
            while passing:
                leaf = first + lowest_bit(passing)
                passing &= passing - 1
                # Ties fall at random, so that identical vectors spread over the leaves that they caused.
                chance = (leaf * 40503 + (first_salt + point) * 30011) ** 2 * 2654435761 >> 24 & 0xFFFF
                key = (np.int64(scores[leaf]) << 16 | chance) << _LEAF_BITS | leaf
                if leaf < leaf_count and key < heaps[point, 0]:
                    replace_largest(heaps, point, key, copies)
    return heaps


@helper
def _bound(scores: Scores, count: int, lowest: Scores) -> int:
    """A score that `count` of them do not exceed, and few more: from the lowest in each column of the blocks."""
    lowest[:] = ANY_SCORE
    for first in range(0, len(scores), BLOCK):
        lower_scores(lowest, scores, first)
    bound = ANY_SCORE
    for column in range(BLOCK):
        score = int(lowest[column])
        bound = min(bound, score if bit_count(scores_within(lowest, 0, score)) >= count else ANY_SCORE)
    return bound


@kernel
def _varied(points: Floats, centres: Floats, lengths: Floats, near: Rows, copies: int, l1: bool) -> Ints:
    """A query that misses one leaf tends to miss those in the same direction, so a copy there would add little."""
    chosen, width, origin = np.empty((len(points), copies), np.int32), near.shape[1], np.zeros_like(points[:1])
    costs, squares, along = np.empty(width), np.empty(width), np.empty(width)
    for point in range(len(points)):
        length = gap(points, point, origin, 0, False)
        for at in range(width if copies > 1 else 0):
            leaf = near[point, at]
            squares[at] = gap(points, point, centres, leaf, False)
            costs[at] = gap(points, point, centres, leaf, True) if l1 else squares[at]
            along[at] = (length + squares[at] - lengths[leaf]) / 2 / np.sqrt(length + 1e-30)
        weight, last = _L1_VARIETY * costs[0] / (squares[0] + 1e-30) if l1 else _VARIETY, 0
        for copy in range(copies):
            chosen[point, copy], costs[last], best = near[point, last], np.inf, 0
            for at in range(width if copy + 1 < copies else 0):
                # The product of the two ways from the point to a centre, without their parts along the point itself.
                between = gap(centres, near[point, last], centres, near[point, at], False)
                costs[at] += weight * ((squares[last] + squares[at] - between) / 2 - along[last] * along[at])
                best = at if costs[at] < costs[best] else best
            last = best
    return chosen
