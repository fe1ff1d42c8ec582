"""NumPy forms of the kernels that an untrained index needs. They round in the same order, so results agree to the bit.

`exact` describes the heaps.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceleaf.index.arrays import Floats, Mask, Rows, Stored, spans
from faceleaf.index.widths import LANES

EMPTY = np.iinfo(np.int64).max
ROW_BITS = 0xFFFFFFFF
LONGEST = 1e15  # squares of longer vectors could overflow float32
SAME_DIRECTION = 5e-7  # a smaller cosine distance is given as 0, which a vector must be from its rounded self
_FLOATS_AT_ONCE = 2**20


def normalise(vectors: Floats, unit: bool) -> int:
    squares = np.square(vectors, dtype=np.float64).reshape(len(vectors), vectors.shape[1] // 4, 4)
    a, b, c, d = squares.sum(axis=1).T
    lengths = np.sqrt(a + b + c + d)
    if len(bad := np.flatnonzero(~(lengths <= LONGEST) | (unit & (lengths == 0)))):
        return int(bad[0])
    if unit:
        vectors *= 1 / lengths[:, None]
    return -1


def read(vectors: Stored, rows: Rows) -> Floats:
    floats, shorts, scales = vectors
    return shorts[rows] * scales[rows, None] if len(scales) else floats[rows]


def compare_all(queries: Floats, vectors: Stored, places: Rows, rows: Rows, l1: bool, heaps: Rows) -> None:
    k = heaps.shape[1]
    for span in spans(len(places), max(k, _FLOATS_AT_ONCE // max(queries.shape))):
        some, names = read(vectors, places[span]), rows[span]
        if (gone := np.isnan(some[:, 0])).any():
            some, names = some[~gone], names[~gone]
        contenders = [slice(None)] * len(queries) if l1 or len(some) <= k else _contenders(queries, some, k)
        for query, heap, which in zip(queries, heaps, contenders, strict=True):
            keys = _gaps(query, some[which], l1).view(np.int32).astype(np.int64) << 32 | names[which]
            heap[::-1] = np.sort(np.concatenate([heap, keys]))[:k]  # a descending row is a heap


def in_order(heaps: Rows, k: int, l1: bool, unit: bool, max_distance: float) -> tuple[Rows, Floats]:
    keys = np.full((len(heaps), k), EMPTY)
    keys[:, : heaps.shape[1]] = np.sort(heaps, axis=1)
    gaps = (keys >> 32).astype(np.int32).view(np.float32)
    distances = gaps if l1 else np.minimum(gaps / 2, 2) if unit else np.sqrt(gaps)
    distances = np.where(unit & (distances < np.float64(SAME_DIRECTION)), np.float32(0), distances)
    kept = (keys != EMPTY) & (distances <= np.float64(max_distance))
    return np.where(kept, keys & ROW_BITS, -1), np.where(kept, distances, np.float32(np.inf))


def mark_within(values: NDArray[Any], lows: NDArray[Any], highs: NDArray[Any], mask: Mask) -> None:
    for low, high in zip(lows, highs, strict=True):
        mask |= (values >= low) & (values <= high)


def _contenders(queries: Floats, vectors: Floats, k: int) -> Mask:
    """Which vectors may be among each query's `k` nearest: one matrix product, allowing for its rounding."""
    lengths = np.einsum("ij,ij->i", queries, queries)[:, None] + np.einsum("ij,ij->i", vectors, vectors)
    rough = lengths - 2 * (queries @ vectors.T)
    error = lengths * (4 * vectors.shape[1] * np.finfo(np.float32).eps) + np.finfo(np.float32).tiny
    contenders: Mask = rough - error <= np.partition(rough + error, k - 1, axis=1)[:, k - 1 : k]
    return contenders


def _gaps(query: Floats, vectors: Floats, l1: bool) -> Floats:
    steps = query - vectors
    terms = np.abs(steps, out=steps) if l1 else np.square(steps, out=steps)
    sums: Floats = terms.reshape(len(vectors), len(query) // LANES, LANES).sum(axis=1)
    while half := sums.shape[1] // 2:
        sums = sums[:, :half] + sums[:, half:]
    return sums[:, 0]
