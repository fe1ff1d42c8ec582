"""Which faces a request's filter lets through."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from faceleaf.messages.requests import Filter
from faceleaf.mirror.catalog import Catalog, Rows
from faceleaf.store.records import key_of, tag_key

_SAMPLE = 1024
_SPREAD = np.random.default_rng(0).random(_SAMPLE)  # not a stride, which cameras taking turns would fall in step with


class Selection:
    def __init__(self, catalog: Catalog, wanted: Filter | None, named_only: bool) -> None:
        self._catalog = catalog
        self._wanted = wanted or Filter()
        self._named_only = named_only
        self._cameras = _keys(self._wanted.camera)
        self._people = _keys(self._wanted.person)
        self._tags = [tag_key(*tag) for tag in (self._wanted.tags or {}).items()]

    def share(self) -> float:
        """The share of rows that pass, estimated from a sample."""
        return np.count_nonzero(self.passes((_SPREAD * self._catalog.size).astype(np.int64))) / _SAMPLE

    def mask(self) -> NDArray[np.bool_]:
        return self.passes(slice(None))

    def passes(self, rows: Rows | slice) -> NDArray[np.bool_]:
        """An empty row may pass: the index knows which those are."""
        catalog, wanted = self._catalog, self._wanted
        tests = []
        if self._cameras is not None:
            tests.append(np.isin(catalog["camera"][rows], self._cameras))
        if self._people is not None:
            tests.append(np.isin(catalog["person"][rows], self._people))
        if wanted.named or self._named_only:
            tests.append(catalog["person"][rows] != 0)
        if wanted.named is False:
            tests.append(catalog["person"][rows] == 0)
        if wanted.since is not None or wanted.until is not None:
            seen_at = catalog["seen_at"][rows]
            tests.append(seen_at >= (wanted.since or 1))  # a face without a time holds 0
            if wanted.until is not None:
                tests.append(seen_at <= wanted.until)
        count = catalog.size if isinstance(rows, slice) else len(rows)
        for key in self._tags:
            tests.append(np.zeros(count, bool))
            for column in catalog.tags:
                tests[-1] |= column[rows] == key
        passing: NDArray[np.bool_] = tests.pop() if tests else np.ones(count, bool)
        for test in tests:
            passing &= test
        return passing


def _keys(names: Sequence[str | int] | None) -> NDArray[np.uint64] | None:
    return None if names is None else np.array([key_of(name) for name in names], np.uint64)
