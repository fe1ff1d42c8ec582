"""Reading a shard's faces, and then its changes, from one unbroken history."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceleaf.protocol.gallery import GallerySettings
from faceleaf.store.layouts import LOG_OFFSET, SLOT, SLOT_SUMMARY
from faceleaf.store.lua import shard_script
from faceleaf.store.records import KEY, Block
from faceleaf.store.shard import LogEntry, Shard
from faceleaf.store.slices import WHOLE, Slice

BLOCK_SLOTS = 4096
_SLOT = SLOT.dtype["slot"]

_read = shard_script("shard", "history", "read", flags="no-writes")
_follow = shard_script("shard", "history", "follow", flags="no-writes")
_slots_of_people = shard_script("shard", "history", "slots_of_people", flags="no-writes")


class Changes(NamedTuple):
    block: Block
    visible: dict[int, int]  # the partitions whose offsets moved
    more: bool
    removals_ahead: bool  # in the log that is still unread, so a face in `block` may have left another row
    elsewhere: NDArray[Any]  # a `SLOT_SUMMARY` of each changed slot of another slice


class ShardReader:
    """Every read raises BrokenLog if Redis has lost something that an earlier one saw.

    A face's row, its number in a replica, interleaves the shards' slots: slot × shards + shard.

    For slice I of N it reads the slots for which (slot + shard) % N is I - 1, and a row is slot // N × shards + shard.
    Other slices' faces are read only through `read_elsewhere`.
    """

    def __init__(self, shard: Shard, settings: GallerySettings, part: Slice = WHOLE) -> None:
        self.shard = shard
        self.start = shard.state()
        self.through = self.start.ordering.through  # the version of the last event in the changes read so far
        self._dim = settings.dim
        self._shards = settings.shards
        self._stride, self._first_slot = part.of, part.first_slot(shard.number)
        self._seen = self.start.head
        self._followed = self.start.head.id

    @property
    def block_count(self) -> int:
        """Blocks that cover the faces which were there at the start."""
        return -(-self.start.slots // BLOCK_SLOTS)

    def block_rows(self, number: int) -> NDArray[np.int64]:
        return self._rows(self._block_slots(number))

    def share_of_block(self, number: int) -> slice:
        """Picks the slots that this reads from all of the block's."""
        return slice((self._first_slot - number * BLOCK_SLOTS) % self._stride, None, self._stride)

    def blocks(self) -> Iterator[Block]:
        for every in map(self._block_slots, range(self.block_count)):
            slots = every[every < self.start.slots]
            self._seen, block = self._read(slots, self._rows(slots))
            yield block

    def peek(self, rows: NDArray[np.int64]) -> Block:
        """For any thread, and for a caller that keeps nothing of what it reads."""
        return self._read(rows // self._shards * self._stride + self._first_slot, rows)[1]

    def peek_slots(self, slots: NDArray[np.int64]) -> Block:
        """The same for slots of any slice."""
        return self._read(slots, self.row_elsewhere(slots))[1]

    def changes(self) -> Changes:
        head, token, self._followed, offsets, packed, records, others, removals_ahead, through = self.shard.run(
            _follow, *self._seen, self._followed, BLOCK_SLOTS, self._stride, self._first_slot
        )
        self._seen, self.through = LogEntry(head, token), through or self.through
        slots, firsts = np.unique(np.frombuffer(packed, _SLOT), return_index=True)
        block = Block(self._rows(slots), [records[first] for first in firsts.tolist()], self._dim)
        visible, elsewhere = (
            dict(np.frombuffer(offsets, LOG_OFFSET.dtype).tolist()),
            np.frombuffer(others, SLOT_SUMMARY.dtype),
        )
        return Changes(block, visible, self._followed != head, bool(removals_ahead), elsewhere)

    def slots_elsewhere(self, people: Sequence[int]) -> list[int]:
        """Of these people's faces in other slices. The key 0 stands for all faces with watches of their own."""
        head, token, packed = self.shard.run(_slots_of_people, *self._seen, np.array(people, KEY).tobytes())
        self._seen, slots = LogEntry(head, token), np.frombuffer(packed, _SLOT)
        return list(map(int, slots[slots % self._stride != self._first_slot]))

    def read_elsewhere(self, slots: Sequence[int]) -> Block:
        wanted = np.array(slots, np.int64)
        self._seen, block = self._read(wanted, self.row_elsewhere(wanted))
        return block

    def row_elsewhere(self, slot: Any) -> Any:
        """Another slice's face has a negative row here: the complement of its row in the whole gallery."""
        return ~(slot * self._shards + self.shard.number)

    def has_followed(self, entry: LogEntry) -> bool:
        return int(self._followed.partition(b"-")[0]) >= int(entry.id.partition(b"-")[0])

    @property
    def log_position(self) -> tuple[str, bytes]:
        """The log's key, and the last entry that was read."""
        return self.shard.keys["log"], self._followed

    def _read(self, slots: NDArray[np.int64], rows: NDArray[np.int64]) -> tuple[LogEntry, Block]:
        head, token, records = self.shard.run(_read, *self._seen, slots.astype(_SLOT).tobytes())
        return LogEntry(head, token), Block(rows, records, self._dim)

    def _block_slots(self, number: int) -> NDArray[np.int64]:
        return np.arange(number * BLOCK_SLOTS, (number + 1) * BLOCK_SLOTS)[self.share_of_block(number)]

    def _rows(self, slots: NDArray[np.integer]) -> NDArray[np.int64]:
        return slots.astype(np.int64) // self._stride * self._shards + self.shard.number
