"""A bound on the memory that unanswered requests take, in all of a worker's galleries together."""

from threading import Lock

POOL_BYTES = 192 * 2**20
MOST_BYTES, LEAST_BYTES = 32 * 2**20, 256 * 1024  # that one holder may take


class RequestMemory:
    """The worker's total of all its allowances."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self.lock = Lock()


class Allowance:
    """One holder's part of the pool: up to a quarter of what is free, so that floods always leave room for others."""

    def __init__(self, memory: RequestMemory) -> None:
        self._memory = memory
        self.held_bytes = 0

    @property
    def room(self) -> int:
        """The bytes that it may still take. It is negative if it holds too much."""
        quarter = (POOL_BYTES - self._memory.held_bytes) // 4
        return max(LEAST_BYTES, min(quarter, MOST_BYTES)) - self.held_bytes

    def add(self, size: int) -> None:
        """A negative size gives memory back. Any thread may call it."""
        with self._memory.lock:
            self._memory.held_bytes += size
            self.held_bytes += size

    def clear(self) -> None:
        self.add(-self.held_bytes)
