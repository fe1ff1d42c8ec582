"""Product quantization: each subspace, a run of one or more axes, is coded as the nearest of 16 codewords.

A query becomes one table of 16 bytes a subspace, and a code's *score* is the sum of its entries. Tables are scaled so
that the best possible code scores 0 and an average code about `GROUP_SCORE` for each 16 subspaces, in any units.
"""

from typing import NamedTuple

import numpy as np

from faceleaf.index.arrays import Bytes, Floats, Ints, Rows
from faceleaf.index.compiling import kernel
from faceleaf.index.simd import absolute, at_most, least, load, lowest_bit, root, splat, store, store_bytes, total
from faceleaf.index.widths import BLOCK, GROUP_BYTES

CODEWORDS = 16
GROUP_SUBSPACES = 2 * GROUP_BYTES
GROUP_SCORE = 150  # leaves room under 255, where a group's sum saturates
_ROUNDS = 12


class Codec(NamedTuple):
    """A product quantizer with 4-bit codes. It encodes faces, and turns queries into look-up tables."""

    subspaces: Ints  # (subspaces, 2): first axis, and one past the last
    codewords: Floats  # (width, 16)
    extras: Floats  # (width, 16): what a codeword omits. L1: its faces' scatter. Otherwise: their squared length.
    shares: Floats  # (subspaces, 16): how often each codeword is used

    @property
    def code_bytes(self) -> int:
        return len(self.subspaces) // 2

    def encode(self, points: Floats) -> Bytes:
        chosen = _nearest_codewords(points, self.subspaces, self.codewords)
        return chosen[:, 0::2] | chosen[:, 1::2] << np.uint8(4)

    def decode(self, codes: Bytes) -> Floats:
        chosen = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), -1)
        points = np.zeros((len(codes), len(self.codewords)), np.float32)
        for (first, end), used in zip(self.subspaces, chosen.T, strict=True):
            points[:, first:end] = self.codewords[first:end, used].T
        return points

    def tables(self, points: Floats, l1: bool) -> Bytes:
        return make_tables(points, *self, l1)


def fit_codec(
    points: Floats, code_bytes: int, l1: bool, rng: np.random.Generator, lengths: Floats, spread_power: float
) -> Codec:
    """`lengths` are the points' squared distances from the middle, counting axes that the projection dropped.

    An axis claims bits by its spread to the `spread_power`.
    """
    subspaces = _share_axes(points.std(axis=0, dtype=np.float64) ** spread_power, 2 * code_bytes)
    columns = np.ascontiguousarray(points.T)
    codewords = np.zeros((len(columns), CODEWORDS), np.float32)
    for first, end in subspaces:
        # Other faces for each subspace: codewords stay near their seeds, and together they would spell those faces out.
        codewords[first:end] = columns[first:end, rng.integers(len(points), size=CODEWORDS)]
        if end - first == 1:
            codewords[first] = np.quantile(columns[first], np.linspace(0.01, 0.99, CODEWORDS))
    for _ in range(_ROUNDS):
        chosen = np.ascontiguousarray(_nearest_codewords(points, subspaces, codewords).T)
        counts = np.array([np.bincount(used, minlength=CODEWORDS) for used in chosen])
        for (first, end), used, count in zip(subspaces, chosen, counts, strict=True):
            for axis in range(first, end):
                np.divide(np.bincount(used, columns[axis], CODEWORDS), count, out=codewords[axis], where=count > 0)

    extras = np.zeros_like(codewords)
    if l1:
        for (first, end), used, count in zip(subspaces, chosen, counts, strict=True):
            for axis in range(first, end):
                scatter = np.bincount(used, np.abs(columns[axis] - codewords[axis, used]), CODEWORDS)
                extras[axis] = (scatter / np.maximum(count, 1)) ** 2
    else:
        # Fitted rather than summed: the codewords' own lengths would be pure noise for vectors all of one length.
        unexplained = lengths - lengths.mean(dtype=np.float64)
        for _ in range(3):
            for (first, end), used, count in zip(subspaces, chosen, counts, strict=True):
                if end > first:
                    effect = np.bincount(used, unexplained, CODEWORDS) / np.maximum(count, 1)
                    extras[first] += effect
                    unexplained -= effect[used]
    return Codec(subspaces, codewords, extras, (counts / len(points)).astype(np.float32))


def _share_axes(weights: Floats, most_subspaces: int) -> Ints:
    """Cut the axes into subspaces of four bits. An axis of twice the weight gets one bit more; a light one, none."""
    count = min(most_subspaces, len(weights))
    wanted = np.log2(np.maximum(weights / (weights.max() or 1), 1e-9))
    levels = np.linspace(-4, 34, 2000)
    bits = np.clip(wanted + levels[:, None], 0, 4)
    bits = bits[min(int(np.searchsorted(bits.sum(axis=1), 4 * count)), len(levels) - 1)]
    subspace_of_axis = ((np.cumsum(bits) - bits / 2) // 4)[: np.flatnonzero(bits)[-1] + 1]
    edges = np.searchsorted(subspace_of_axis, np.arange(count + 1))
    # Dealt out like cards, so that every group of subspaces weighs about the same.
    order = np.arange(count).reshape(GROUP_SUBSPACES, -1).T.ravel()
    return np.ascontiguousarray(np.stack([edges[:-1], edges[1:]], axis=1)[order], np.int32)


def in_blocks(codes: Bytes) -> Bytes:
    """Interleave codes for `score_block`. The last block is filled up with zeros."""
    blocks = np.zeros((-(-len(codes) // BLOCK), codes.shape[1], BLOCK), np.uint8)
    places = np.arange(len(codes))
    blocks[places // BLOCK, :, _columns()[places % BLOCK]] = codes
    return blocks


def out_of_blocks(blocks: Bytes) -> Bytes:
    return blocks[:, :, _columns()].transpose(0, 2, 1).reshape(-1, blocks.shape[1])


def _columns() -> Ints:
    """`column_of` each place, without the compiler."""
    return np.arange(BLOCK, dtype=np.int32).reshape(-1, 2).T.ravel()


@kernel
def _nearest_codewords(points: Floats, subspaces: Ints, codewords: Floats) -> Bytes:
    chosen = np.empty((len(points), len(subspaces)), np.uint8)
    for point in range(len(points)):
        for subspace in range(len(subspaces)):
            gaps = splat(0.0)
            for axis in range(subspaces[subspace, 0], subspaces[subspace, 1]):
                step = splat(points[point, axis]) - load(codewords, axis * CODEWORDS)
                gaps = gaps + step * step
            chosen[point, subspace] = lowest_bit(at_most(gaps, least(gaps))) & 15
    return chosen


@kernel
def own_scores(points: Floats, tables: Bytes, subspaces: Ints, codewords: Floats) -> Rows:
    """The most that each query's own code can score. It is seldom the best code, as tables also estimate lengths."""
    chosen, scores = _nearest_codewords(points, subspaces, codewords), np.zeros(len(points), np.int64)
    for point in range(len(points)):
        for subspace in range(len(subspaces)):
            scores[point] += tables[point, subspace, chosen[point, subspace]]
    return scores


@kernel
def make_tables(points: Floats, subspaces: Ints, codewords: Floats, extras: Floats, shares: Floats, l1: bool) -> Bytes:
    tables = np.empty((len(points), len(subspaces), CODEWORDS), np.uint8)
    entries = np.empty((len(subspaces), CODEWORDS), np.float32)
    for point in range(len(points)):
        average = splat(0.0)
        for subspace in range(len(subspaces)):
            gaps = splat(0.0)
            for axis in range(subspaces[subspace, 0], subspaces[subspace, 1]):
                here, codeword, extra = (
                    splat(points[point, axis]),
                    load(codewords, axis * CODEWORDS),
                    load(extras, axis * CODEWORDS),
                )
                step = here - codeword
                gaps = gaps + (root(step * step + extra) if l1 else extra - (here + here) * codeword)
            gaps = absolute(gaps - splat(least(gaps)))
            store(entries, subspace * CODEWORDS, gaps)
            average = average + gaps * load(shares, subspace * CODEWORDS)
        scale = splat(GROUP_SCORE * (len(subspaces) // GROUP_SUBSPACES) / max(total(average), 1e-30))
        for subspace in range(len(subspaces)):
            store_bytes(
                tables, (point * len(subspaces) + subspace) * CODEWORDS, load(entries, subspace * CODEWORDS) * scale
            )
    return tables
