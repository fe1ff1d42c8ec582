"""Finding the rows that hold given values in a column, without reading the whole column."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from faceleaf.index.masks import mark_within

Rows = NDArray[np.int64]
Column = NDArray[Any]

_STEP = 16
_FEW_RANGES = 8
_LEAST_BACKLOG = 1024
_BACKLOG_SHARE = 1 / 64  # a merge reads the whole column, so it must get rarer as the gallery grows
_MOST_RANGES_IN_TURN = 256  # beyond that, a binary search for each value costs less


class Ranges(NamedTuple):
    """Closed ranges of values, ascending and apart."""

    lows: Column
    highs: Column

    @classmethod
    def of_keys(cls, keys: Iterable[int]) -> Self:
        points = np.array(sorted(set(keys)), np.uint64)
        return cls(points, points)

    @classmethod
    def of_keys_after(cls, key: int) -> Self:
        return cls(np.array([key + 1], np.uint64), np.array([2**64 - 1], np.uint64))

    @classmethod
    def of_times(cls, first: float, last: float) -> Self:
        return cls(np.array([first], np.float64), np.array([last], np.float64)) if first <= last else cls.of_keys([])

    def hold(self, values: Column) -> NDArray[np.bool_]:
        if not 0 < len(self.lows) <= _FEW_RANGES:
            return np.asarray(self.lows.searchsorted(values, "right") > self.highs.searchsorted(values))
        tests: list[NDArray[np.bool_]] = [
            values == low if low == high else (values >= low) & (values <= high)
            for low, high in zip(self.lows.tolist(), self.highs.tolist(), strict=True)
        ]
        for other in tests[1:]:
            tests[0] |= other
        return tests[0]

    def mark(self, column: Column, mask: NDArray[np.bool_]) -> None:
        """Set `mask` where these hold the value, for a whole column."""
        if len(self.lows) <= _MOST_RANGES_IN_TURN:
            mark_within(column, self.lows, self.highs, mask)
        else:
            mask |= self.hold(column)


class _Run(NamedTuple):
    """Rows in the order of the values that they once held, and every `step`-th of those values."""

    rows: NDArray[np.int32]
    values: Column
    step: int

    def count(self, ranges: Ranges) -> int:
        """At least as many as `candidates` gives."""
        if not len(self.rows):
            return 0
        steps = self.values.searchsorted(ranges.highs, "right") - self.values.searchsorted(ranges.lows)
        return int(sum(steps.tolist())) * self.step + len(steps) * (self.step - 1)

    def candidates(self, ranges: Ranges) -> list[NDArray[np.int32]]:
        if not len(self.rows):
            return []
        firsts, ends = self.values.searchsorted(ranges.lows), self.values.searchsorted(ranges.highs, "right")
        if len(firsts) <= _FEW_RANGES:
            spans = zip(firsts.tolist(), ends.tolist(), strict=True)
            return [self.rows[max(0, (first - 1) * self.step + 1) : end * self.step] for first, end in spans]
        starts = (firsts - 1) * self.step + 1
        sizes = ends * self.step - starts
        places = np.repeat(starts + sizes - sizes.cumsum(), sizes)
        return [self.rows.take(places + np.arange(len(places)), mode="clip")]


class Lookup:
    """A secondary index on one column, at 4.5 bytes a row.

    A changed row is entered again in a short second run, and its old entry stays until `merge`.
    """

    _settled: _Run
    _recent: _Run

    def __init__(self, column: Column) -> None:
        order = np.argsort(column).astype(np.int32)
        self._start(order, column)

    @property
    def backlog(self) -> int:
        return len(self._recent.rows)

    @property
    def is_due(self) -> bool:
        """Whether to `merge`."""
        return self.backlog > max(_LEAST_BACKLOG, len(self._settled.rows) * _BACKLOG_SHARE)

    def count(self, ranges: Ranges) -> int:
        """No more rows than this have a value in `ranges`."""
        return self._settled.count(ranges) + self._recent.count(ranges)

    def candidates(self, ranges: Ranges) -> Rows:
        """Every row with a value in `ranges`, some of them twice, and a few other rows."""
        parts = self._settled.candidates(ranges) + self._recent.candidates(ranges)
        return np.concatenate(parts, dtype=np.int64) if parts else np.empty(0, np.int64)

    def matching(self, ranges: Ranges, column: Column) -> Rows:
        """The rows with a value in `ranges`, some of them twice."""
        rows = self.candidates(ranges)
        return rows[ranges.hold(column[rows])]

    def note(self, rows: Rows, column: Column) -> None:
        """The values at `rows` have changed."""
        recent = self._recent
        values = np.concatenate([recent.values, column[rows]])
        order = np.argsort(values, kind="stable")  # linear on what is sorted already
        self._recent = _Run(np.concatenate([recent.rows, rows], dtype=np.int32)[order], values[order], 1)

    def merge(self, column: Column) -> None:
        changed = np.zeros(len(column), bool)
        changed[self._recent.rows] = True
        kept, fresh = self._settled.rows[~changed[self._settled.rows]], np.flatnonzero(changed)
        fresh = fresh[np.argsort(column[fresh])]
        self._start(np.insert(kept, column[kept].searchsorted(column[fresh]), fresh), column)

    def _start(self, order: NDArray[np.int32], column: Column) -> None:
        self._settled = _Run(order, column[order[::_STEP]], _STEP)
        self._recent = _Run(np.empty(0, np.int32), np.empty(0, column.dtype), 1)


def distinct(rows: Rows) -> Rows:
    """Several times as fast as `np.unique`, which hashes."""
    ordered = np.sort(rows)
    first = np.ones(len(ordered), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first]
