"""Partitions that have records to read, and yet do not move."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Generic, TypeVar

Partition = TypeVar("Partition")


class Stalls(Generic[Partition]):
    """Watches a consumer's positions, since the Kafka libraries wait out some stalls in silence."""

    def __init__(self, behind: Callable[[], Mapping[Partition, int]], seconds: float) -> None:
        """`behind` gives the position of each partition that has more to read. It is asked every `seconds`."""
        self._behind, self._seconds = behind, seconds
        self._last: Mapping[Partition, int] = {}
        self._look_at = -inf

    def look(self, now: float) -> dict[Partition, int]:
        """Now and then, the positions that were the same at the last look."""
        if now < self._look_at:
            return {}
        before, self._last, self._look_at = self._last, self._behind(), now + self._seconds
        return dict(before.items() & self._last.items())
