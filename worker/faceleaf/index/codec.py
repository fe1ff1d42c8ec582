"""Short codes: each *part* of a projected vector, a run of one or more axes, becomes the nearest of 16 words.

A query becomes one table of 16 bytes a part, and a code's *score* is the sum of its entries. Tables are scaled so that
the query's own best code scores 0 and an average code about `GROUP_SCORE` for each 16 parts, whatever the data's units.
"""

from typing import NamedTuple

import numpy as np

from faceleaf.index.arrays import Bytes, Floats, Ints
from faceleaf.index.compiling import kernel
from faceleaf.index.simd import (
    BLOCK,
    GROUP_BYTES,
    absolute,
    at_most,
    column_of,
    least,
    load,
    lowest_bit,
    root,
    splat,
    store,
    store_bytes,
    total,
)

WORDS = 16
GROUP_PARTS = 2 * GROUP_BYTES
GROUP_SCORE = 150  # leaves room under 255, where a group's sum saturates
_ROUNDS = 12
_SPREAD_POWER = 1.5  # an error along a wide axis meets a large coordinate of the query too


class Codec(NamedTuple):
    parts: Ints  # (parts, 2): first axis, and one past the last
    words: Floats  # (width, 16)
    extras: Floats  # (width, 16): what a word leaves unsaid. L1: its faces' scatter. Otherwise: their squared length.
    shares: Floats  # (parts, 16): how often each word is used

    @property
    def code_bytes(self) -> int:
        return len(self.parts) // 2

    def encode(self, points: Floats) -> Bytes:
        chosen = _nearest_words(points, self.parts, self.words)
        return chosen[:, 0::2] | chosen[:, 1::2] << np.uint8(4)

    def decode(self, codes: Bytes) -> Floats:
        chosen = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), -1)
        points = np.zeros((len(codes), len(self.words)), np.float32)
        for (first, end), used in zip(self.parts, chosen.T, strict=True):
            points[:, first:end] = self.words[first:end, used].T
        return points

    def tables(self, points: Floats, l1: bool) -> Bytes:
        return make_tables(points, *self, l1)


def fit_codec(points: Floats, code_bytes: int, l1: bool, rng: np.random.Generator, lengths: Floats) -> Codec:
    """`lengths` are the points' squared distances from the middle, counting axes that the projection dropped."""
    parts = _share_axes(points.std(axis=0, dtype=np.float64) ** (1 if l1 else _SPREAD_POWER), 2 * code_bytes)
    columns = np.ascontiguousarray(points.T)
    words = np.ascontiguousarray(columns[:, rng.integers(len(points), size=WORDS)])
    for first, end in parts:
        if end - first == 1:
            words[first] = np.quantile(columns[first], np.linspace(0.01, 0.99, WORDS))
    for _ in range(_ROUNDS):
        chosen = np.ascontiguousarray(_nearest_words(points, parts, words).T)
        counts = np.array([np.bincount(used, minlength=WORDS) for used in chosen])
        for (first, end), used, count in zip(parts, chosen, counts, strict=True):
            for axis in range(first, end):
                np.divide(np.bincount(used, columns[axis], WORDS), count, out=words[axis], where=count > 0)

    extras = np.zeros_like(words)
    if l1:
        for (first, end), used, count in zip(parts, chosen, counts, strict=True):
            for axis in range(first, end):
                scatter = np.bincount(used, np.abs(columns[axis] - words[axis, used]), WORDS)
                extras[axis] = (scatter / np.maximum(count, 1)) ** 2
    else:
        # Fitted rather than summed: the words' own lengths would be pure noise for vectors that are all of one length.
        unexplained = lengths - lengths.mean(dtype=np.float64)
        for _ in range(3):
            for (first, end), used, count in zip(parts, chosen, counts, strict=True):
                if end > first:
                    effect = np.bincount(used, unexplained, WORDS) / np.maximum(count, 1)
                    extras[first] += effect
                    unexplained -= effect[used]
    return Codec(parts, words, extras, (counts / len(points)).astype(np.float32))


def _share_axes(weights: Floats, most_parts: int) -> Ints:
    """Cut the axes into parts of four bits. An axis of twice the weight gets one bit more; a light one gets none."""
    count = min(most_parts, len(weights))
    wanted = np.log2(np.maximum(weights / (weights.max() or 1), 1e-9))
    levels = np.linspace(-4, 34, 2000)
    bits = np.clip(wanted + levels[:, None], 0, 4)
    bits = bits[min(int(np.searchsorted(bits.sum(axis=1), 4 * count)), len(levels) - 1)]
    part_of_axis = ((np.cumsum(bits) - bits / 2) // 4)[: np.flatnonzero(bits)[-1] + 1]
    edges = np.searchsorted(part_of_axis, np.arange(count + 1))
    # Dealt out like cards, so that every group of parts weighs about the same.
    order = np.arange(count).reshape(GROUP_PARTS, -1).T.ravel()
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
    return np.array([column_of(place) for place in range(BLOCK)], np.int32)


@kernel
def _nearest_words(points: Floats, parts: Ints, words: Floats) -> Bytes:
    chosen = np.empty((len(points), len(parts)), np.uint8)
    for point in range(len(points)):
        for part in range(len(parts)):
            gaps = splat(0.0)
            for axis in range(parts[part, 0], parts[part, 1]):
                step = splat(points[point, axis]) - load(words, axis * WORDS)
                gaps = gaps + step * step
            chosen[point, part] = lowest_bit(at_most(gaps, least(gaps))) & 15
    return chosen


@kernel
def make_tables(points: Floats, parts: Ints, words: Floats, extras: Floats, shares: Floats, l1: bool) -> Bytes:
    tables = np.empty((len(points), len(parts), WORDS), np.uint8)
    entries = np.empty((len(parts), WORDS), np.float32)
    for point in range(len(points)):
        average = splat(0.0)
        for part in range(len(parts)):
            gaps = splat(0.0)
            for axis in range(parts[part, 0], parts[part, 1]):
                here, word, extra = splat(points[point, axis]), load(words, axis * WORDS), load(extras, axis * WORDS)
                step = here - word
                gaps = gaps + (root(step * step + extra) if l1 else extra - (here + here) * word)
            gaps = absolute(gaps - splat(least(gaps)))
            store(entries, part * WORDS, gaps)
            average = average + gaps * load(shares, part * WORDS)
        scale = splat(GROUP_SCORE * (len(parts) // GROUP_PARTS) / max(total(average), 1e-30))
        for part in range(len(parts)):
            store_bytes(tables, (point * len(parts) + part) * WORDS, load(entries, part * WORDS) * scale)
    return tables
