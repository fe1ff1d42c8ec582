"""Ranks all leaves by their centres, which are kept as codes. A greedy descent of the tree would lose too much."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.index.arrays import Bytes, Floats, Ints, Rows, spans
from faceleaf.index.codec import Codec, fit_codec, in_blocks
from faceleaf.index.compiling import helper, kernel
from faceleaf.index.exact import EMPTY, replace_largest
from faceleaf.index.simd import BLOCK, GROUP_BYTES, lowest_bit, score_block

ANY_SCORE = 2**15 - 1
_CENTRE_BYTES = 64
_LEAF_BITS = 24

Scores = NDArray[np.int16]


class Router(NamedTuple):
    codec: Codec
    blocks: Bytes
    leaf_count: int

    def assign(self, points: Floats, copies: int, l1: bool, salt: int = 0) -> Ints:
        """Each point's nearest leaves, the nearest first."""
        leaves = np.empty((len(points), copies), np.int32)
        for span in spans(len(points), 128):
            keys = _best_leaves(
                self.codec.tables(points[span], l1), self.blocks, self.leaf_count, copies, salt + span.start
            )
            leaves[span] = np.sort(keys) & (2**_LEAF_BITS - 1)
        return leaves


def fit_router(centres: Floats, l1: bool, rng: np.random.Generator) -> Router:
    codec = fit_codec(centres, _CENTRE_BYTES, l1, rng, np.zeros(len(centres), np.float32))
    if not l1:
        codec = codec._replace(extras=codec.words**2)
    return Router(codec, in_blocks(codec.encode(centres)), len(centres))


@helper
def score_all(tables: Bytes, query: int, blocks: Bytes, scores: Scores) -> None:
    size = blocks.shape[1] * BLOCK
    for block in range(len(blocks)):
        score_block(
            blocks, block * size, tables, query * size, blocks.shape[1] // GROUP_BYTES, scores, block * BLOCK, 0
        )


@kernel
def rank_leaves(tables: Bytes, blocks: Bytes, leaf_count: int, wanted: int) -> tuple[Ints, Rows]:
    """Each query's `wanted` nearest leaves in order, and any that tie with the last; and how many that makes."""
    ranked, counts = np.empty((len(tables), leaf_count), np.int32), np.empty(len(tables), np.int64)
    scores, near = np.empty(len(blocks) * BLOCK, np.int16), np.empty(leaf_count + 1, np.int32)
    starts = np.empty(256 * blocks.shape[1] // GROUP_BYTES, np.int32)
    for query in range(len(tables)):
        score_all(tables, query, blocks, scores)
        starts[:] = 0
        for leaf in range(leaf_count):
            starts[np.uint16(scores[leaf])] += 1
        taken, beyond = 0, 0
        while taken < min(wanted, leaf_count):
            starts[beyond], taken = taken, taken + starts[beyond]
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
    heaps, scores = np.full((len(tables), copies), EMPTY), np.empty(BLOCK, np.int16)
    size, groups = blocks.shape[1] * BLOCK, blocks.shape[1] // GROUP_BYTES
    for point in range(len(tables)):
        cut = ANY_SCORE
        for block in range(len(blocks)):
            passing = score_block(blocks, block * size, tables, point * size, groups, scores, 0, cut)
            while passing:
                place = lowest_bit(passing)
                passing &= passing - 1
                leaf = block * BLOCK + place
                # Ties fall at random, so that identical vectors spread over the leaves that they caused.
                chance = (leaf * 40503 + (first_salt + point) * 30011) ** 2 * 2654435761 >> 24 & 0xFFFF
                key = (np.int64(scores[place]) << 16 | chance) << _LEAF_BITS | leaf
                if leaf < leaf_count and key < heaps[point, 0]:
                    replace_largest(heaps, point, key, copies)
                    cut = min(ANY_SCORE, heaps[point, 0] >> (16 + _LEAF_BITS))
    return heaps
