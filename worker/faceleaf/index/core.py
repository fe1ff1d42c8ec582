"""The index that users and workers search: faces by row number, under one trained index."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from faceleaf.errors import BadField
from faceleaf.index import routines
from faceleaf.index.arrays import Answer, Floats, Growing, Mask, Rows, RowTest, spans
from faceleaf.index.metric import as_matrix, metric_named
from faceleaf.index.target import Target
from faceleaf.index.trained import CHUNK, TrainedIndex
from faceleaf.index.vectors import Fetch, Fetched, Kept
from faceleaf.late_imports import import_lock

if TYPE_CHECKING:  # these import Numba, which an untrained index does without
    from faceleaf.index.redundancy import Redundancy
    from faceleaf.index.scanner import Scanner
    from faceleaf.index.tree import TreeLimits

_BATCH = 64  # queries scanned together
_INHERITED_CAUTION = 4.0  # a new generation has probably cured what called for more
_MOST_ROWS = 2**31 - 1


class Index:
    """Finds the nearest faces, by row number, with exact distances.

    Any number of threads may search at once, but not while one calls `put` or `remove`.

    With `fetch`, the index keeps only codes and asks for the vectors of each search's candidates.
    """

    def __init__(
        self, trained: TrainedIndex, *, fetch: Fetch | None = None, _shared: Kept | Fetched | None = None
    ) -> None:
        self.trained = trained
        self.caution = 1.0  # the planner aims at this many times fewer misses than it is allowed
        self._metric = metric_named(trained.metric)
        self._vectors: Kept | Fetched = _shared or (
            Fetched(self._metric, trained.dim, fetch) if fetch else Kept(self._metric, trained.dim)
        )
        self._scanner = self._new_scanner()
        self._fetch = fetch
        self._held = Growing((), np.bool_)
        self._size = self._end = 0

    @classmethod
    def build(
        cls,
        vectors: ArrayLike,
        metric: str = "cosine",
        *,
        max_distance: float | None = None,
        recall: float = 0.99,
        tree: "str | TreeLimits" = "lk",
        redundancy: "Redundancy | None" = None,
        seed: int = 0,
    ) -> Self:
        """An index whose rows are those of `vectors`. The usual `max_distance` and `recall` size its codes."""
        with import_lock:
            from faceleaf.index.training import train_index

        given = as_matrix(vectors)
        trained, leaves = train_index(
            given, metric, tree=tree, redundancy=redundancy, max_distance=max_distance, recall=recall, seed=seed
        )
        index = cls(trained)
        index.put(np.arange(len(given)), given, leaves)
        return index

    def __len__(self) -> int:
        return self._size

    @property
    def nbytes(self) -> int:
        return self._end * (1 + self._vectors.bytes_a_face) + (self._scanner.nbytes if self._scanner else 0)

    @property
    def keeps_vectors(self) -> bool:
        return self._fetch is None

    def leaf_sizes(self) -> Rows:
        return self._scanner.leaves.sizes.copy() if self._scanner else np.array([self._size])

    def put(self, rows: ArrayLike, vectors: ArrayLike, leaves: ArrayLike | None = None) -> None:
        """Add faces, or replace them. `leaves`, from `trained.assign`, saves choosing those again."""
        numbers, given = _row_numbers(rows), as_matrix(vectors)
        if len(numbers) != len(given):
            raise BadField(f"{len(numbers)} rows were given for {len(given)} vectors")
        chosen = None if leaves is None else np.asarray(leaves).reshape(len(numbers), self.trained.copies)
        if len(numbers) > CHUNK:  # a bad vector must change nothing
            self._metric.check(given, self.trained.dim)
        for span in spans(len(numbers), CHUNK):
            prepared = self._metric.prepare(given[span], self.trained.dim)
            distinct, from_end = np.unique(numbers[span][::-1], return_index=True)
            last = len(prepared) - 1 - from_end
            prepared = prepared[last]
            self._vectors.write(distinct, prepared)
            self._enter(distinct, prepared, None if chosen is None else chosen[span][last])

    def remove(self, rows: ArrayLike) -> None:
        if len(held := self._among_held(np.unique(_row_numbers(rows)))):
            self._leave(held)
            self._vectors.wipe(held)

    def vectors(self, rows: ArrayLike) -> Floats:
        """As they are compared: of length 1 under cosine. NaN for a row that holds no face."""
        numbers = _row_numbers(rows)
        found, held = np.full((len(numbers), self.trained.dim), np.nan, np.float32), self._holds(numbers)
        found[held] = self._vectors.read(numbers[held])[:, : self.trained.dim]
        return found

    def successor(self, trained: TrainedIndex) -> "Index":
        """An empty index that shares this one's vectors. Fill it with `place`, and make every change to both."""
        index = Index(trained, fetch=self._fetch, _shared=self._vectors)
        index.caution = min(self.caution, _INHERITED_CAUTION)
        return index

    def place(self, rows: Rows, leaves: ArrayLike | None = None) -> None:
        """Take in distinct rows whose vectors the predecessor holds."""
        prepared = self._vectors.read(rows)
        if (present := ~np.isnan(prepared[:, 0])).any():
            self._enter(rows[present], prepared[present], None if leaves is None else np.asarray(leaves)[present])

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        max_distance: float | None = None,
        recall: float = 0.99,
        *,
        leaves: int | None = None,
        exact: bool = False,
        mask: Mask | None = None,
        threads: int = 1,
    ) -> Answer:
        """Rows and exact distances, (queries, k) each, nearest first; -1 and infinity pad.

        `mask` says by row which faces may be returned. `leaves` reads that many in place of the planner's choice.
        """
        target = Target.checked(k, max_distance, recall, leaves, self.caution)
        prepared = self._metric.prepare(queries, self.trained.dim)
        allowed = None if mask is None else np.ascontiguousarray(mask, bool).ravel()
        if exact or (recall == 1 and not leaves) or not len(prepared):
            return self._compare_all(prepared, self._rows(allowed), target)
        if len(prepared) <= _BATCH and threads == 1:
            return self._search(prepared, target, allowed)
        if threads < 1:
            raise BadField(f"threads must be at least 1, not {threads!r}")
        batches = np.array_split(prepared, min(len(prepared), max(threads, -(-len(prepared) // _BATCH))))
        run = map if threads == 1 else _pool(threads).map
        rows, distances = zip(*run(lambda batch: self._search(batch, target, allowed), batches), strict=True)
        return np.concatenate(rows), np.concatenate(distances)

    def search_rows(
        self, queries: ArrayLike, rows: ArrayLike, k: int = 10, max_distance: float | None = None
    ) -> Answer:
        """An exact search among `rows`."""
        numbers, target = _row_numbers(rows), Target.checked(k, max_distance)
        held = self._among_held(numbers if (numbers[1:] > numbers[:-1]).all() else np.unique(numbers))
        return self._compare_all(self._metric.prepare(queries, self.trained.dim), held, target)

    def prefers_rows(self, count: int, k: int = 10, max_distance: float | None = None, recall: float = 0.99) -> bool:
        """Whether `search_rows` among `count` faces costs less than `search` with a mask of them."""
        target = Target.checked(k, max_distance, recall, None, self.caution)
        return not self._scanner or not self._scanner.scans(target, self._size, min(count, self._size))

    def search_passing(
        self, queries: ArrayLike, tests: Sequence[RowTest], among: int, k: int = 10, recall: float = 0.99
    ) -> Answer:
        """Each query's nearest faces that pass its own test, which sees only rows near the query.

        A query gets no rows at all if too few of the `among` best codes pass, or if no scan suits. Use a mask then.
        """
        target = Target.checked(k, None, recall, None, self.caution)
        prepared = self._metric.prepare(queries, self.trained.dim)
        if len(tests) != len(prepared):
            raise BadField(f"{len(tests)} tests were given for {len(prepared)} queries")
        if not isinstance(among, int) or among < k:
            raise BadField(f"among must be a whole number of at least k, not {among!r}")
        rows, distances = np.full((len(tests), k), -1, np.int64), np.full((len(tests), k), np.inf, np.float32)
        if self._scanner and recall < 1:
            for span in spans(len(tests), _BATCH):
                if found := self._scanner.answer_passing(prepared[span], tests[span], target, self._size, among):
                    rows[span], distances[span] = found
        return rows, distances

    def _new_scanner(self) -> "Scanner | None":
        if not self.trained.ivf_pq:
            return None
        with import_lock:
            from faceleaf.index.scanner import Scanner

        return Scanner(self.trained, self._vectors)

    def _search(self, prepared: Floats, target: Target, mask: Mask | None) -> Answer:
        if self._scanner and (plan := self._scanner.plan(target, prepared, self._size, mask)):
            return self._scanner.answer(prepared, target, plan, mask)
        return self._compare_all(prepared, self._rows(mask), target)

    def _compare_all(self, prepared: Floats, rows: Rows, target: Target) -> Answer:
        heaps = self._vectors.compare_all(prepared, rows, max(1, min(target.k, len(rows))))
        return routines.in_order(heaps, target.k, self._metric.l1, self._metric.unit, target.max_distance)

    def _rows(self, mask: Mask | None) -> Rows:
        return np.flatnonzero(self._held.array[: self._end]) if mask is None else self._among_held(np.flatnonzero(mask))

    def _holds(self, rows: Rows) -> Mask:
        known = rows < self._end
        held: Mask = known & self._held.array.take(rows, mode="clip") if self._end else known
        return held

    def _among_held(self, rows: Rows) -> Rows:
        return rows[self._holds(rows)]

    def _enter(self, rows: Rows, prepared: Floats, leaves: Rows | None) -> None:
        if len(replaced := self._among_held(rows)):
            self._leave(replaced)
        if self._scanner:
            self._scanner.add(rows, prepared, leaves)
        self._end = max(self._end, int(rows.max()) + 1)
        self._held.reserve(self._end)
        self._held.array[rows] = True
        self._size += len(rows)

    def _leave(self, rows: Rows) -> None:
        if self._scanner:
            self._scanner.remove(rows)
        self._held.array[rows] = False
        self._size -= len(rows)


def _row_numbers(rows: ArrayLike) -> Rows:
    numbers = np.ravel(rows)
    if len(numbers) and (numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= _MOST_ROWS):
        raise BadField(f"rows are whole numbers from 0 to {_MOST_ROWS - 1}")
    return numbers.astype(np.int64, copy=False)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "faceleaf-search")
