"""Exact range search: all the vectors within a distance of each query."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from faceleaf.index import Index, TrainedIndex
from faceleaf.index.byte_vectors import ByteVectors
from faceleaf.replica.lookup import Rows

Floats = NDArray[np.float32]

_TILE = 1024  # vectors multiplied at once, so that their scores stay in the cache
_NEVER = np.finfo(np.float32).min / 2
_MOST_CANDIDATES = 50_000
_USUAL_MATCHES = 16
_MEASURING_COST = 128  # one candidate takes about as long to measure as this many to multiply as floats


class Neighbours(NamedTuple):
    """Of one query."""

    nearest: float  # the distance to the nearest vector, in range or not; infinite if there is none
    slots: Rows
    distances: Floats


class RangeSearch(Protocol):
    """Holds vectors in numbered slots."""

    def put(self, slots: Rows, vectors: Floats) -> None: ...

    def remove(self, slots: Rows) -> None: ...

    def vectors(self, slots: Rows) -> Floats: ...

    def search(self, queries: Floats, max_distance: float, among: Rows | None) -> Iterator[Neighbours]:
        """`among` limits it to these slots, which must be filled."""


def range_search(dim: int, metric: str, *, rough_nearest: bool = False) -> RangeSearch:
    """With `rough_nearest` it is several times as fast, but a nearest vector out of range may lose a near tie."""
    return _CityBlock(dim) if metric == "l1" else _Euclidean(dim, metric == "cosine", rough_nearest)


def unit(vectors: Floats) -> Floats:
    """Scaled to length 1, each or the only one. Zeros stay zeros."""
    lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=-1, keepdims=True))
    return np.asarray(vectors / np.maximum(lengths, 1e-30), np.float32)


def distances_to(query: Floats, vectors: Floats, metric: str) -> Floats:
    """For a few vectors, which no search has to find."""
    if metric == "cosine":
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        return np.asarray(np.clip(1 - vectors @ unit(query) / lengths, 0, 2))
    return np.asarray(np.linalg.norm(vectors - query, 1 if metric == "l1" else 2, axis=1))


class _Euclidean:
    """For l2 and cosine. A matrix product finds the candidates, and each is then measured in double precision.

    A slot holds (v, -|v|²/2), whose product with (q, 1) is (|q|² - |q - v|²) / 2. Both squared lengths are shrunk by
    the most that rounding can cost a float32 product, so no vector in range is missed.

    With `uses_bytes` the product is taken on bytes. Their bound is wider, and too wide for vectors that are far longer
    than the distances between them, so floats take over if it lets too many through.
    """

    def __init__(self, dim: int, unit: bool, uses_bytes: bool) -> None:
        self._unit = unit
        self._shrink = 1 - 2 * (dim + 4) * float(np.finfo(np.float32).eps)
        self._matrix = np.empty((0, dim + 1), np.float32)
        self._bytes = ByteVectors(dim) if uses_bytes else None
        self._end = 0

    def put(self, slots: Rows, vectors: Floats) -> None:
        self._end = max(self._end, int(slots.max()) + 1)
        if self._end > len(self._matrix):
            grown = np.zeros((max(self._end, len(self._matrix) * 5 // 4), self._matrix.shape[1]), np.float32)
            grown[:, -1] = _NEVER
            grown[: len(self._matrix)] = self._matrix
            self._matrix = grown
        prepared = self._prepare(vectors)
        self._matrix[slots, :-1] = prepared
        self._matrix[slots, -1] = _squared_lengths(prepared) * (-self._shrink / 2)
        if self._bytes:
            self._bytes.put(slots, prepared, self._matrix[slots, -1])

    def remove(self, slots: Rows) -> None:
        self._matrix[slots, :-1], self._matrix[slots, -1] = 0, _NEVER
        if self._bytes:
            self._bytes.remove(slots)

    def vectors(self, slots: Rows) -> Floats:
        return self._matrix[slots, :-1]

    def search(self, queries: Floats, max_distance: float, among: Rows | None) -> Iterator[Neighbours]:
        matrix = self._matrix[: self._end] if among is None else self._matrix[among]
        prepared = self._prepare(queries)
        lengths = _squared_lengths(prepared)
        reach = 2 * max_distance if self._unit else min(max_distance, 1e18) ** 2
        floors = np.maximum((lengths * self._shrink - reach * (1 + 1e-6)) / 2, _NEVER / 2)
        most = min(_MOST_CANDIDATES, len(queries) * (_USUAL_MATCHES + len(matrix) // _MEASURING_COST))
        candidates = self._bytes.candidates(prepared, floors, most) if self._bytes and among is None else None
        if (candidates := candidates or _scan(matrix, prepared, floors)) is None:
            for half in np.array_split(queries, 2):
                yield from self.search(half, max_distance, among)
            return

        asked, places = candidates
        nearest, distances = np.full(len(queries), np.inf, np.float32), np.empty(len(asked), np.float32)
        for first in range(0, len(asked), _TILE):
            part = slice(first, first + _TILE)
            gaps = matrix[places[part], :-1] - prepared[asked[part]].astype(np.float64)
            distances[part] = self._distances(_squared_lengths(gaps))
        np.minimum.at(nearest, asked, distances)
        within = np.flatnonzero(distances <= np.float64(max_distance))
        within = within[np.argsort(asked[within], kind="stable")]
        slots, distances = places[within] if among is None else among[places[within]], distances[within]
        ends = asked[within].searchsorted(np.arange(len(queries) + 1)).tolist()
        for closest, (first, end) in zip(nearest.tolist(), pairwise(ends), strict=True):
            yield Neighbours(closest, slots[first:end], distances[first:end])

    def _prepare(self, vectors: Floats) -> Floats:
        return (vectors / np.sqrt(_squared_lengths(vectors))[:, None]).astype(np.float32) if self._unit else vectors

    def _distances(self, squared: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.minimum(squared / 2, 2) if self._unit else np.sqrt(squared)


class _CityBlock:
    """For l1, which no matrix product gives: the index's exact scan."""

    def __init__(self, dim: int) -> None:
        self._index = Index(TrainedIndex.flat(dim, "l1"))
        self._end = 0

    def put(self, slots: Rows, vectors: Floats) -> None:
        self._index.put(slots, vectors)
        self._end = max(self._end, int(slots.max()) + 1)

    def remove(self, slots: Rows) -> None:
        self._index.remove(slots)

    def vectors(self, slots: Rows) -> Floats:
        return self._index.vectors(slots)

    def search(self, queries: Floats, max_distance: float, among: Rows | None) -> Iterator[Neighbours]:
        among = np.arange(self._end) if among is None else among
        for query, slots, distances in zip(
            queries, *self._index.search_rows(queries, among, _USUAL_MATCHES), strict=True
        ):
            nearest = float(distances[0])
            if distances[-1] <= np.float64(max_distance):  # a full answer may have left someone out
                (slots,), (distances,) = self._index.search_rows(query, among, len(among), max_distance)
            within = distances <= np.float64(max_distance)
            yield Neighbours(nearest, slots[within], distances[within])


def _scan(matrix: Floats, queries: Floats, floors: NDArray[np.float64]) -> tuple[Rows, Rows] | None:
    """The query and row of each score that reaches its floor, or else of a query's best. None if there are too many."""
    extended = np.vstack([queries.T, np.ones(len(queries), np.float32)])
    scores, best = np.empty((_TILE, len(queries)), np.float32), np.full(len(queries), _NEVER / 2, np.float32)
    asked, places, best_places, count = [], [], np.full(len(queries), -1), 0
    for first in range(0, len(matrix), _TILE):
        tile = matrix[first : first + _TILE]
        tops = np.matmul(tile, extended, out=scores[: len(tile)]).max(axis=0)
        if len(better := np.flatnonzero(tops > best)):
            best[better], best_places[better] = tops[better], first + scores[: len(tile), better].argmax(axis=0)
        if len(near := np.flatnonzero(tops >= floors)):
            rows, columns = np.nonzero(scores[: len(tile), near] >= floors[near])
            asked.append(near[columns])
            places.append(rows + first)
            if (count := count + len(rows)) > _MOST_CANDIDATES and len(queries) > 1:
                return None
    unmatched = np.flatnonzero((best < floors) & (best_places >= 0))
    return np.concatenate([*asked, unmatched]), np.concatenate([*places, best_places[unmatched]])


def _squared_lengths(vectors: NDArray[np.floating]) -> NDArray[np.float64]:
    lengths: NDArray[np.float64] = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    return lengths
