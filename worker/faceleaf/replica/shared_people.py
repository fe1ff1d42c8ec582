"""People whose faces lie in several slices."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceleaf.replica.breaker import Breaker
from faceleaf.replica.range_search import Floats
from faceleaf.store.people import named_slots
from faceleaf.store.reader import ShardReader
from faceleaf.store.slices import Slice


class SharedPeople:
    """Asks Redis what a slice cannot know by itself.

    A person is counted by the first slice that holds a face of theirs, so that the slices' totals add up. For each
    person whom it leaves to an earlier slice, a slice remembers one such face, and asks again when that face changes.
    """

    def __init__(self, readers: Sequence[ShardReader], part: Slice, breaker: Breaker) -> None:
        self._readers, self._part, self._breaker = readers, part, breaker
        self._person_at: dict[int, int] = {}  # by the remembered face's row

    def counted_earlier(self, people: Collection[int], is_everyone: bool) -> set[int]:
        """Those of these people who have a face in an earlier slice."""
        if self._part.number == 1:
            return set()
        with self._breaker.guard():
            if is_everyone:
                self._person_at = {}
                rows = {person: row for person, row in self._earlier_faces(None) if person in people}
            else:
                rows = dict(filter(None, (next(self._earlier_faces(person), None) for person in people)))
        self._person_at.update((row, person) for person, row in rows.items())
        return set(rows)

    def changed(self, reader: ShardReader, summaries: NDArray[Any]) -> set[int]:
        """The people whom another slice may have begun or ceased to count, by these changes of its slots."""
        summaries = summaries[self._are_earlier(reader, summaries)]
        former = (self._person_at.pop(reader.row_elsewhere(slot), 0) for slot in summaries["slot"].tolist())
        return {*former, *summaries["person"].tolist()} - {0}

    def first_vectors(self, person: int, most: int) -> Floats:
        """Of the person's faces in the whole gallery's lowest rows."""
        shards = len(self._readers)
        with self._breaker.guard():
            pages = (
                page["slot"].astype(np.int64) * shards + reader.shard.number
                for reader in self._readers
                for page in named_slots(reader.shard, person)
            )
            rows = np.sort(np.concatenate([np.empty(0, np.int64), *pages]))[:most]
            blocks = [each.peek_slots(rows[rows % shards == each.shard.number] // shards) for each in self._readers]
        return np.concatenate([block.vectors[block.headers["person"] == person] for block in blocks])

    def _earlier_faces(self, person: int | None) -> Iterator[tuple[int, int]]:
        """Each one's person and row."""
        for reader in self._readers:
            for page in named_slots(reader.shard, person):
                for its_person, slot in page[self._are_earlier(reader, page)].tolist():
                    yield its_person, reader.row_elsewhere(slot)

    def _are_earlier(self, reader: ShardReader, faces: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray((faces["slot"] + reader.shard.number) % self._part.of < self._part.number - 1)
