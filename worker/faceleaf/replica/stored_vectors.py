"""The vectors that a search needs and the replica does not keep: under a memory budget, or in another slice."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from faceleaf.replica.breaker import Breaker
from faceleaf.replica.catalog import Catalog, Rows
from faceleaf.store.reader import BLOCK_SLOTS, ShardReader
from faceleaf.store.store import Store


class StoredVectors:
    """Reads them from Redis, on any thread. It does not refer to the replica, which is so freed once it is replaced."""

    catalog: Catalog  # the replica's, set once that is made

    def __init__(self, store: Store, readers: Sequence[ShardReader], breaker: Breaker) -> None:
        self._store = store
        self._readers = readers
        self._breaker = breaker

    def of_id(self, face_id: str) -> bytes | None:
        with self._breaker.guard():
            return self._store.vector_of(face_id)

    def of_rows(self, rows: Rows) -> NDArray[np.float32]:
        """NaN where a row was since emptied or written again, and may be another person's."""
        distinct, places = np.unique(rows, return_inverse=True)
        vectors = np.full((len(distinct), self._store.settings.dim), np.nan, np.float32)
        for reader in self._readers:
            its_rows = self.catalog.held(distinct[distinct % len(self._readers) == reader.shard.number])
            for first in range(0, len(its_rows), BLOCK_SLOTS):
                with self._breaker.guard():
                    block = reader.peek(its_rows[first : first + BLOCK_SLOTS])
                same = block.versions == self.catalog["version"][block.rows]
                vectors[np.searchsorted(distinct, block.rows[same])] = block.vectors[same]
        return vectors[places]
