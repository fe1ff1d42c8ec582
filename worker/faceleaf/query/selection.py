"""Which faces a request's filter lets through."""

from collections.abc import Iterator
from functools import cached_property
from math import inf, prod

import numpy as np
from numpy.typing import NDArray

from faceleaf.protocol.fields import WATCHLIST_TAG
from faceleaf.protocol.requests import Filter
from faceleaf.replica.catalog import Catalog, Rows
from faceleaf.replica.lookup import Ranges, distinct
from faceleaf.replica.tags import Tags
from faceleaf.store.records import key_of, tag_key

_NAMED, _UNNAMED = Ranges.of_keys_after(0), Ranges.of_keys([0])
_SCAN_ABOVE = 1 / 16  # of the rows: reading a column through is then cheaper than picking from it
_SAMPLE = np.random.default_rng(0).random(256)  # places in the gallery, as shares of its size
_SAMPLED_FROM = 2048  # rows: a search among fewer is too quick to be worth planning


class _InColumn:
    """The condition that a column has a value in `ranges`."""

    def __init__(self, catalog: Catalog, name: str, ranges: Ranges) -> None:
        self._column, self._lookup, self._ranges = catalog[name], catalog.lookup(name), ranges
        self.most = self._lookup.count(ranges)

    def candidates(self) -> Rows:
        return self._lookup.candidates(self._ranges)

    def mask(self) -> NDArray[np.bool_]:
        mask = np.zeros(len(self._column), bool)
        if self.most > len(self._column) * _SCAN_ABOVE:
            self._ranges.mark(self._column, mask)
        else:
            mask[self._lookup.matching(self._ranges, self._column)] = True
        return mask

    def passes(self, rows: Rows) -> NDArray[np.bool_]:
        return self._ranges.hold(self._column[rows])


class _HasTag:
    """The condition that a face has the tag with this key."""

    def __init__(self, catalog: Catalog, tags: Tags, key: int) -> None:
        self._size, self._tags, self._key = catalog.size, tags, Ranges.of_keys([key])
        self.most = tags.most_with(self._key)

    def candidates(self) -> Rows:
        return self._tags.rows_with(self._key)

    def mask(self) -> NDArray[np.bool_]:
        mask = np.zeros(self._size, bool)
        mask[self.candidates()] = True
        return mask

    def passes(self, rows: Rows) -> NDArray[np.bool_]:
        return self._tags.have(rows, self._key)


class Selection:
    """The rows that pass a filter, as a list, a mask or a test. An empty row may pass: the index knows those."""

    def __init__(self, catalog: Catalog, wanted: Filter, named_only: bool) -> None:
        self._size = catalog.size
        conditions = list(_conditions(catalog, wanted, named_only))
        self._conditions = sorted(conditions, key=lambda condition: condition.most)
        self.most = self._conditions[0].most if conditions else catalog.size
        self.is_narrow = self.most <= self._size * _SCAN_ABOVE  # listing its rows costs less than reading columns

    @cached_property
    def share(self) -> float:
        """Of the rows, about how many pass. A wrong guess costs time, and changes no answer."""
        shares = [min(1, condition.most / max(1, self._size)) for condition in self._conditions]
        if len(shares) < 2 or (self.is_narrow and self.most < _SAMPLED_FROM):
            return prod(shares)
        # Conditions often go together, as cameras and times do.
        if self.is_narrow and len(rows := self._conditions[0].candidates()):
            passing = self.passes(rows[(_SAMPLE * len(rows)).astype(np.int64)]).mean() * len(rows) / self._size
        else:
            passing = self.passes((_SAMPLE * self._size).astype(np.int64)).mean()
        return max(prod(shares), float(passing))

    def rows(self) -> Rows:
        """Takes time in proportion to `most`."""
        return distinct(self._passing_candidates())

    def mask(self) -> NDArray[np.bool_]:
        if not self.is_narrow:
            mask = np.ones(self._size, bool)
            for condition in self._conditions:
                mask &= condition.mask()
            return mask
        mask = np.zeros(self._size, bool)
        mask[self._passing_candidates()] = True
        return mask

    def passes(self, rows: Rows) -> NDArray[np.bool_]:
        if not self._conditions:
            return np.ones(rows.shape, bool)
        passing, *others = (condition.passes(rows) for condition in self._conditions)
        for other in others:
            passing &= other
        return passing

    def _passing_candidates(self) -> Rows:
        rows = self._conditions[0].candidates() if self._conditions else np.arange(self._size)
        for condition in reversed(self._conditions):  # the first passes nearly all of its own candidates
            rows = rows[condition.passes(rows)]
        return rows


def _conditions(catalog: Catalog, wanted: Filter, named_only: bool) -> Iterator[_InColumn | _HasTag]:
    if wanted.camera is not None:
        yield _InColumn(catalog, "camera", Ranges.of_keys(map(key_of, wanted.camera)))
    if wanted.person is not None:
        yield _InColumn(catalog, "person", Ranges.of_keys(map(key_of, wanted.person)))
    elif wanted.named or named_only:
        yield _InColumn(catalog, "person", _NAMED)
    if wanted.named is False:
        yield _InColumn(catalog, "person", _UNNAMED)
    if wanted.since is not None or wanted.until is not None:
        # A face without a time holds 0.
        yield _InColumn(catalog, "seen_at", Ranges.of_times(wanted.since or 1, wanted.until or inf))
    for name, value in (wanted.tags or {}).items():
        if name == WATCHLIST_TAG:
            yield _HasTag(catalog, catalog.listed, key_of(value))
        else:
            yield _HasTag(catalog, catalog.tags, tag_key(name, value))
