"""Where exact distances get their vectors: from memory, or from the caller, a few at a time."""

from collections.abc import Callable

import numpy as np

from faceleaf.index import portable, routines
from faceleaf.index.arrays import Floats, Growing, Rows, Stored, as_stored, spans
from faceleaf.index.metric import Metric, padded
from faceleaf.index.portable import EMPTY
from faceleaf.late_imports import import_lock

Fetch = Callable[[Rows], Floats]  # rows to vectors; NaN where a face is gone

_FETCH_ROWS = 4096
_ROUNDED_FROM_DIM = 128
_ROUNDED_AT_ONCE = 128  # vectors, which stay in the cache for every step


class Kept:
    """Prepared vectors by row. Two generations of an index share them.

    Long vectors of length 1 are kept as 16-bit integers with a scale for each, which leaves a distance right to five
    decimals. Short ones would be rounded too coarsely for that, and so would those of L1 and L2, which have any length.
    """

    least_miss = 0.0

    def __init__(self, metric: Metric, dim: int) -> None:
        self._l1, self._is_rounded = metric.l1, metric.unit and dim >= _ROUNDED_FROM_DIM
        self._floats, self._shorts = Growing((padded(dim),), np.float32), Growing((padded(dim),), np.int16)
        self._scales = Growing((), np.float32)
        self.bytes_a_face = self.cost = 2 * padded(dim) + 4 if self._is_rounded else 4 * padded(dim)

    @property
    def stored(self) -> Stored:
        return self._floats.array, self._shorts.array, self._scales.array

    def write(self, rows: Rows, prepared: Floats) -> None:
        end = int(rows.max()) + 1
        if not self._is_rounded:
            self._floats.reserve(end)
            self._floats.array[rows] = prepared
            return
        self._shorts.reserve(end)
        self._scales.reserve(end)
        for span in spans(len(rows), _ROUNDED_AT_ONCE):
            some = prepared[span]
            whole = np.rint(some * (np.iinfo(np.int16).max / np.abs(some).max(axis=1, keepdims=True)))
            self._shorts.array[rows[span]] = whole
            self._scales.array[rows[span]] = 1 / np.sqrt(np.vecdot(whole, whole))

    def wipe(self, rows: Rows) -> None:
        if self._is_rounded:
            self._shorts.array[rows], self._scales.array[rows] = 0, np.nan
        else:
            self._floats.array[rows] = np.nan

    def read(self, rows: Rows) -> Floats:
        return portable.read(self.stored, rows)

    def compare_all(self, queries: Floats, rows: Rows, k: int) -> Rows:
        heaps = np.full((len(queries), k), EMPTY)
        routines.compare_all(queries, self.stored, rows, rows, self._l1, heaps)
        return heaps

    def compare_own(self, queries: Floats, rows: Rows, ends: Rows, k: int) -> Rows:
        with import_lock:
            from faceleaf.index.exact import compare_own  # imports Numba

        return compare_own(queries, self.stored, rows, rows, ends, self._l1, k)


class Fetched:
    """Vectors that stay with the caller, for an index under a memory budget."""

    bytes_a_face = 0
    stored = as_stored(np.zeros((0, 0), np.float32))
    cost = 50_000  # fetching one takes about as long as scanning this many bytes
    least_miss = 1e-6  # any less would be planned as an exact search, which fetches every face

    def __init__(self, metric: Metric, dim: int, fetch: Fetch) -> None:
        self._metric, self._dim, self._fetch = metric, dim, fetch

    def write(self, rows: Rows, prepared: Floats) -> None:
        pass

    def wipe(self, rows: Rows) -> None:
        pass

    def read(self, rows: Rows) -> Floats:
        vectors = self._fetch(rows)
        present = ~np.isnan(vectors[:, 0])
        prepared = np.full((len(rows), padded(self._dim)), np.nan, np.float32)
        prepared[present] = self._metric.prepare(vectors[present], self._dim)
        return prepared

    def compare_all(self, queries: Floats, rows: Rows, k: int) -> Rows:
        heaps = np.full((len(queries), k), EMPTY)
        for span in spans(len(rows), _FETCH_ROWS):
            vectors, places = as_stored(self.read(rows[span])), np.arange(len(rows[span]))
            routines.compare_all(queries, vectors, places, rows[span], self._metric.l1, heaps)
        return heaps

    def compare_own(self, queries: Floats, rows: Rows, ends: Rows, k: int) -> Rows:
        with import_lock:
            from faceleaf.index.exact import compare_own  # imports Numba

        if len(rows) <= _FETCH_ROWS:
            vectors = as_stored(self.read(rows))
            return compare_own(queries, vectors, np.arange(len(rows)), rows, ends, self._metric.l1, k)
        own = np.split(rows, ends[:-1])
        return np.concatenate([self.compare_all(query[None], its, k) for query, its in zip(queries, own, strict=True)])
