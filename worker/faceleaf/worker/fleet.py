"""Which workers belong together, and what follows from that: their consumer groups, and their pace when idle."""

from dataclasses import dataclass, field
from functools import cached_property

from xxhash import xxh32_hexdigest

from faceleaf.protocol.gallery import FLEET_PREFIX, Topics
from faceleaf.store.slices import WHOLE, Slice
from faceleaf.worker.request_memory import RequestMemory

_GALLERIES_A_PACE = 5
_SLOWEST_PACE = 15  # readings must still be renewed before they lapse


@dataclass
class Fleet:
    """The workers that were started for one gallery, or with one pattern, as one of them sees it."""

    pattern: str | None = None
    part: Slice = WHOLE  # that this worker holds of each gallery
    galleries: int = 1  # that this worker serves now
    request_memory: RequestMemory = field(default_factory=RequestMemory)

    @cached_property
    def name(self) -> str:
        """Empty without a pattern."""
        return "" if self.pattern is None else FLEET_PREFIX + xxh32_hexdigest(self.pattern.encode())

    @property
    def pace(self) -> float:
        """Routine checks come this many times less often, so that their cost hardly grows with the galleries."""
        return min(max(1, self.galleries / _GALLERIES_A_PACE), _SLOWEST_PACE)

    def group(self, topic: str) -> str:
        return group_of(self.name, topic)

    @property
    def is_sliced(self) -> bool:
        return self.part != WHOLE

    def requests_group(self, topics: Topics) -> str:
        """Each slice has its own, and so sees every request."""
        return self.group(topics.search) + (f".{self.part.number}-of-{self.part.of}" if self.is_sliced else "")

    def merging_group(self, topics: Topics) -> str:
        """One for each set of slices, so that a new set can start beside the old."""
        return f"{self.group(topics.partials)}.{self.part.of}"


def group_of(fleet: str, topic: str) -> str:
    """The consumer group in which the fleet of this name shares `topic`, and its other galleries' like topics."""
    return Topics.group(f"{fleet}.{topic.partition('.')[2]}" if fleet else topic)
