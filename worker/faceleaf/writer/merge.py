"""Merging the partitions of the events topic into one order: by append time, then partition, then offset."""

import time
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import inf
from operator import attrgetter

from faceleaf.kafka import Record
from faceleaf.store.shard import Position

_SAMPLE_SECONDS = 1.0  # that a sample of Kafka's ends serves, while no record comes
_CHUNK_BYTES = 64 * 1024
_time_of = attrgetter("timestamp")


def weight(records: Iterable[Record]) -> int:
    """About the bytes that they take in memory."""
    return sum([len(record.value or b"") + 256 for record in records])


class Merge:
    """A record's turn comes once every other partition has a later record, or is known to be read to its end.

    The ends are asked for after the record was read, so whatever was acknowledged before it lies below them.
    """

    def __init__(self, starts: Mapping[int, Position], read_ends: Callable[[], Mapping[int, int]]) -> None:
        self._read = {partition: Position(start.offset, start.time) for partition, start in starts.items()}
        self._read_ends = read_ends
        self._early: dict[int, list[Record]] = {}  # by partition: read, but their turn has not come
        self._due: deque[Record] = deque()  # in order
        self._early_bytes, self._due_bytes = Counter[int](), 0
        self._taken: dict[int, Position] = {}
        self._ends: Mapping[int, int] = {}
        self._sampled_at, self._sampled_ms = -inf, 0

    def start_of(self, partition: int) -> int:
        """The offset of the first record that has not been added."""
        return self._read.get(partition, Position()).offset

    def add(self, partition: int, records: list[Record], end: int = 0) -> None:
        """`end` may lie beyond the last record, past transaction markers."""
        offset, latest, _ = self._read.get(partition, Position())
        for record in records:
            # A new leader's clock may be behind the old one's, and a partition's own order must hold.
            if record.timestamp < latest:
                record.timestamp = latest
            latest = record.timestamp
        if records:
            self._early.setdefault(partition, []).extend(records)
            self._early_bytes[partition] += weight(records)
            offset, self._sampled_at = records[-1].offset + 1, -inf
        self._read[partition] = Position(max(offset, end), latest)

    @property
    def is_empty(self) -> bool:
        return not (self._due or self._early)

    def held_bytes(self, partition: int) -> int:
        """Of the records that wait for another partition, and of all whose turn has come."""
        return self._early_bytes[partition] + self._due_bytes

    def take(self, wants_time: bool) -> Iterator[list[Record]]:
        """Short runs of the records whose turn has come. With `wants_time`, it brings `settled_ms` up to date."""
        if not self._due and (self._early or wants_time):
            self._sample()
            self._release()
        while self._due:
            chunk, size = [], 0
            while self._due and size < _CHUNK_BYTES:
                chunk.append(record := self._due.popleft())
                size += len(record.value or b"") + 32
            self._due_bytes -= weight(chunk)
            last = {record.partition: record for record in chunk}
            self._taken |= {part: Position(record.offset + 1, record.timestamp) for part, record in last.items()}
            yield chunk

    def positions(self) -> dict[int, Position]:
        """After all that was taken."""
        if not self._due:
            self._taken |= {partition: at for partition, at in self._read.items() if partition not in self._early}
        return dict(self._taken)

    @property
    def settled_ms(self) -> int:
        """No record that has yet to be taken is earlier than this."""
        waiting = [run[0].timestamp for run in (self._due, *self._early.values()) if run]
        return min([self._sampled_ms, *waiting, *(time_ms for time_ms, _ in self._unread())])

    def _sample(self) -> None:
        if (now := time.monotonic()) >= self._sampled_at + _SAMPLE_SECONDS:
            now_ms = int(time.time() * 1000)
            self._ends = self._read_ends()
            self._sampled_at, self._sampled_ms = now, now_ms

    def _unread(self) -> list[tuple[int, int]]:
        """For each partition that has more to read: the earliest time that its next record can have, and its number."""
        read = ((partition, self._read.get(partition, Position()), end) for partition, end in self._ends.items())
        return [(at.time, partition) for partition, at, end in read if at.offset < end]

    def _release(self) -> None:
        limit, limit_partition = min(self._unread(), default=(inf, 0))
        released: list[Record] = []
        for partition in sorted(self._early):
            records = self._early.pop(partition)
            count = (bisect_right if partition <= limit_partition else bisect_left)(records, limit, key=_time_of)
            released += records[:count]
            self._early_bytes[partition] -= (size := weight(records[:count]))
            self._due_bytes += size
            if count < len(records):
                self._early[partition] = records[count:]
        self._due.extend(sorted(released, key=_time_of))  # a stable sort keeps partitions and offsets in order
