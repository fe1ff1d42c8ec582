"""A bound on the memory that unanswered requests take, in all of a worker's galleries together."""

from threading import Lock
from typing import Protocol
from weakref import WeakSet

MOST_BYTES = 256 * 2**20
_QUEUES_A_GALLERY = 6  # unread, quick, slow, waiting, unaddressed and merging


class Queue(Protocol):
    @property
    def held_bytes(self) -> int: ...


class RequestMemory:
    """Half is set aside for the queues in equal shares, so that no flood takes it all. Any may borrow the rest."""

    def __init__(self) -> None:
        self.galleries = 1
        self._lock = Lock()
        self._in_use = WeakSet[Queue]()

    def limit(self, queue: Queue, most: int) -> int:
        """The bytes that it may hold for now, if it wants up to `most`. It must ask each time before it grows."""
        if self.galleries == 1:
            return most
        share = MOST_BYTES // 2 // (_QUEUES_A_GALLERY * self.galleries)
        with self._lock:
            others = {other: held for other in self._in_use if other is not queue and (held := other.held_bytes)}
            if len(self._in_use) != len(others) + 1 or queue not in self._in_use:
                self._in_use = WeakSet([queue, *others])
        borrowed = sum(max(0, held - share) for held in others.values())
        return min(most, share + max(0, MOST_BYTES // 2 - borrowed))
