"""The mutable index."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faceleaf.index.layout import Layout
from faceleaf.index.metric import Floats, metric_named

Rows = NDArray[np.int64]
Answer = tuple[Rows, Floats]


class Index:
    def __init__(self, layout: Layout, *, fetch: Callable[[Rows], Floats] | None = None) -> None:
        self.layout = layout
        self._metric = metric_named(layout.metric)
        self._fetch = fetch
        self._stored: dict[int, Floats] = {}
        self._placed: set[int] = set()

    @classmethod
    def build(cls, vectors: ArrayLike, metric: str = "cosine") -> "Index":
        build = Layout.fit(vectors, metric)
        index = cls(build.layout)
        index.put(np.arange(len(build.leaves)), vectors, build.leaves)
        return index

    def __len__(self) -> int:
        return len(self._placed)

    def put(self, rows: ArrayLike, vectors: ArrayLike, leaves: ArrayLike | None = None) -> None:
        prepared = self._metric.prepare(vectors, self.layout.dim)
        if self._fetch is None:
            self._stored.update(zip(np.atleast_1d(rows).tolist(), prepared.copy(), strict=True))
        self.place(rows)

    def place(self, rows: ArrayLike, leaves: ArrayLike | None = None) -> None:
        self._placed.update(np.atleast_1d(rows).tolist())

    def remove(self, rows: ArrayLike) -> None:
        for row in np.atleast_1d(rows).tolist():
            self._placed.discard(row)
            self._stored.pop(row, None)

    def vectors(self, rows: ArrayLike) -> Floats:
        wanted = np.atleast_1d(np.asarray(rows, np.int64))
        if self._fetch is not None:
            return self._fetch(wanted)
        gone = np.full(self.layout.dim, np.nan, np.float32)
        return np.array([self._stored.get(row, gone) for row in wanted.tolist()]).reshape(-1, self.layout.dim)

    def successor(self, layout: Layout) -> "Index":
        index = Index(layout, fetch=self._fetch)
        index._stored = self._stored
        return index

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        max_distance: float | None = None,
        recall: float = 0.99,
        *,
        leaves: int | None = None,
        exact: bool = False,
        mask: NDArray[np.bool_] | None = None,
        threads: int = 1,
    ) -> Answer:
        rows = [row for row in self._placed if mask is None or (row < len(mask) and mask[row])]
        return self.search_rows(queries, rows, k, max_distance)

    def search_rows(
        self, queries: ArrayLike, rows: ArrayLike, k: int = 10, max_distance: float | None = None
    ) -> Answer:
        prepared = self._metric.prepare(queries, self.layout.dim)
        wanted = np.array(sorted(self._placed.intersection(np.atleast_1d(rows).tolist())), np.int64)
        vectors = self.vectors(wanted)
        found = np.full((len(prepared), k), -1, np.int64)
        distances = np.full((len(prepared), k), np.inf, np.float32)
        for at, query in enumerate(prepared):
            gaps = self._metric.distances(query, vectors)
            best = np.argsort(gaps, kind="stable")[:k]
            best = best[gaps[best] <= (np.inf if max_distance is None else max_distance)]
            found[at, : len(best)], distances[at, : len(best)] = wanted[best], gaps[best]
        return found, distances

    def leaf_sizes(self) -> Rows:
        return np.array([len(self)])

    @property
    def nbytes(self) -> int:
        return len(self._stored) * self.layout.dim * 4


def warm_up(metric: str) -> None:
    """Compile or load every kernel."""
    Index.build(np.eye(4), metric).search(np.ones(4))
