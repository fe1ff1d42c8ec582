"""Partitions that have records to read, and yet do not move."""

from collections.abc import Callable, Mapping
from math import inf

STALL_SECONDS = 30.0
STALL_CAUSES = "its broker is down, a transaction is open on it, or a producer wrote a malformed batch there"


class Stalls:
    """Watches one topic's positions for a subscription, since the Kafka libraries wait out some stalls in silence."""

    def __init__(self, behind: Callable[[], Mapping[int, int]]) -> None:
        """`behind` gives the position of each partition that has more to read."""
        self._behind = behind
        self._last: Mapping[int, int] = {}
        self._look_at = -inf

    def look(self, now: float) -> list[tuple[int, int]]:
        """Now and then, each (partition, offset) that was the same at the last look."""
        if now < self._look_at:
            return []
        before, self._last, self._look_at = self._last, self._behind(), now + STALL_SECONDS
        return sorted(before.items() & self._last.items())
