"""Vectors rounded to a byte a number, whose products are several times cheaper, and have a bounded error."""

import numpy as np
from numpy.typing import NDArray

from faceleaf.index import routines
from faceleaf.index.arrays import Floats, Growing, Rows
from faceleaf.index.widths import LANES, QUERIES_TOGETHER

_STORED_TOP, _QUERY_TOP = 63, 127  # with larger stored numbers, AVX2's sums of two products would overflow
_ZERO = 64  # stored numbers are raised by this, since the instructions want one side without a sign
_FLOAT_ERROR = 1e-4  # of a vector's length: far more than the float32 arithmetic of a bound can lose


class ByteVectors:
    """Finds the slots whose *score*, the product with a query plus the slot's own offset, may reach a floor."""

    def __init__(self, dim: int) -> None:
        self._words = -(-dim // 4)
        self._numbers = Growing((self._words, LANES), np.uint32)  # four numbers of each of 16 slots in turn
        self._facts = Growing((4, LANES), np.float32)  # the scale, length and error of each, and its negated offset
        self._groups = 0

    def put(self, slots: Rows, vectors: Floats, offsets: Floats) -> None:
        groups, lanes = np.divmod(slots, LANES)
        if (end := int(groups.max()) + 1) > self._groups:
            self._numbers.reserve(end)
            self._facts.reserve(end)
            self._facts.array[self._groups : end, -1] = np.inf
            self._groups = end
        whole, scales, lengths, errors = self._rounded(vectors, _STORED_TOP)
        self._numbers.array[groups, :, lanes] = (whole + np.int8(_ZERO)).view(np.uint32)
        self._facts.array[groups, :, lanes] = np.column_stack([scales, lengths, errors, -offsets])

    def remove(self, slots: Rows) -> None:
        groups, lanes = np.divmod(slots, LANES)
        self._numbers.array[groups, :, lanes] = 0
        self._facts.array[groups, :, lanes] = 0, 0, 0, np.inf

    def candidates(self, queries: Floats, floors: NDArray[np.float64], most: int) -> tuple[Rows, Rows] | None:
        """Pairs of a query and a slot: all that reach the query's floor, a few more, and each query's likely best.

        None if they are more than `most`, or while the kernels are not compiled.
        """
        if not routines.scan_bytes:
            return None
        whole, scales, lengths, errors = self._rounded(queries, _QUERY_TOP)
        # By Cauchy-Schwarz, a product is off by at most |query| |its slot's error| + |its error| |rounded slot|.
        facts = np.column_stack([scales, _ZERO * whole.sum(axis=1), lengths + errors, errors, -floors])
        words = np.zeros((-(-len(queries) // QUERIES_TOGETHER), QUERIES_TOGETHER, self._words), np.uint32)
        words.reshape(-1, self._words)[: len(queries)] = whole.view(np.uint32)
        pairs = np.empty((most + len(queries), 2), np.int64)
        count = routines.scan_bytes(
            self._numbers.array[: self._groups].view(np.uint8),
            self._facts.array,
            np.ascontiguousarray(words.transpose(0, 2, 1)),
            facts.astype(np.float32),
            pairs,
        )
        return None if count < 0 else (pairs[:count, 0], pairs[:count, 1])

    def _rounded(self, vectors: Floats, top: int) -> tuple[NDArray[np.int8], Floats, Floats, Floats]:
        """Whole numbers up to `top`, their scales, and the lengths of the rounded vectors and of their errors."""
        scales = np.maximum(np.abs(vectors).max(axis=1) / top, np.float32(1e-30))
        exact = vectors / scales[:, None]
        rounded = np.rint(exact)
        exact -= rounded
        lengths, errors = (np.sqrt(np.vecdot(each, each)) * scales for each in (rounded, exact))
        whole = np.zeros((len(vectors), 4 * self._words), np.int8)
        whole[:, : vectors.shape[1]] = rounded
        return whole, scales, lengths, errors + _FLOAT_ERROR * lengths
