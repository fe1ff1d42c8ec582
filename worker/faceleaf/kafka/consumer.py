"""Reading from Kafka: given partitions, or those that a consumer group hands out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from math import inf
from typing import Generic, NamedTuple, Self, TypeVar

from faceleaf.kafka.records import Record, TopicPartition

Partition = TypeVar("Partition")
Offsets = Mapping[TopicPartition, int]
Polled = dict[TopicPartition, list[Record]]
OnAssign = Callable[[list[TopicPartition]], Offsets]
OnRevoke = Callable[[list[TopicPartition]], None]


def readers_group(gallery: str) -> str:
    """librdkafka needs a group id even outside a group. Nothing joins this one or commits to it."""
    return f"{gallery}.readers"


class ConsumerOptions(NamedTuple):
    skip_gaps: bool
    read_committed: bool
    fetch_bytes: int
    fetch_wait: float
    partition_bytes: int = 2**20  # of one partition in one fetch; a larger batch still comes whole


class Consumer(ABC):
    """Reads partitions, and rides out broker failures by itself. For one thread at a time."""

    partitions: list[TopicPartition]  # sorted; replaced, never changed, so other threads may look

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def poll(self, seconds: float) -> Polled:
        """What has arrived, as soon as anything has. May return nothing before the time is up.

        After a failure that names its `topics`, further polls go on with the others.
        """

    @abstractmethod
    def position(self, partition: TopicPartition) -> int | None:
        """The next offset to read, if known. It also moves past transaction markers and aborted records."""

    @abstractmethod
    def end(self, partition: TopicPartition) -> int | None:
        """The high watermark, as of the last fetch."""

    @abstractmethod
    def seek(self, partition: TopicPartition, offset: int) -> None: ...

    @abstractmethod
    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        """Polls leave these out until they are resumed, or revoked and assigned again."""

    @abstractmethod
    def resume(self, partitions: Iterable[TopicPartition]) -> None: ...

    @abstractmethod
    def paused(self) -> set[TopicPartition]: ...

    @abstractmethod
    def close(self) -> None:
        """Leaves the group, if any. It commits nothing and calls no callback."""


class Reader(Consumer):
    """A consumer outside any group, which is told its partitions."""

    @abstractmethod
    def add(self, starts: Offsets) -> None: ...

    @abstractmethod
    def remove(self, partitions: Collection[TopicPartition]) -> None: ...


class GroupMember(Consumer):
    """A consumer whose partitions come from its group. Rebalancing is cooperative: only partitions that move stop."""

    joined: bool  # whether the group counts it as a member, be it with no partition

    @abstractmethod
    def subscribe(self, topics: Collection[str]) -> None:
        """Read these topics from now on. There must be at least one."""

    @abstractmethod
    def commit(self, offsets: Offsets, any_partition: bool = False) -> None:
        """Does not wait, and by default ignores partitions of others. A lost commit only repeats some records."""


class Assignment:
    """A group member's partitions and callbacks. A back end reports rebalances here, from inside its library's poll."""

    def __init__(self, on_assign: OnAssign, on_revoke: OnRevoke | None) -> None:
        self.partitions: list[TopicPartition] = []
        self.is_closing = False
        self._on_assign = on_assign
        self._on_revoke = on_revoke
        self._failure: Exception | None = None

    def add(self, added: list[TopicPartition]) -> Offsets:
        """Returns where they start."""
        starts: Offsets = {}
        if added and not self.is_closing and not self._failure:
            try:
                starts = self._on_assign(sorted(added))
            except Exception as error:  # the libraries would hide it or its kind
                self._failure = error
        self.partitions = sorted({*self.partitions, *added})
        return {partition: starts[partition] for partition in added if partition in starts}

    def remove(self, revoked: list[TopicPartition]) -> None:
        owned = sorted(set(revoked).intersection(self.partitions))
        if owned and self._on_revoke and not self.is_closing and not self._failure:
            try:
                self._on_revoke(owned)
            except Exception as error:
                self._failure = error
        self.partitions = sorted(set(self.partitions).difference(owned))

    def check(self) -> None:
        """A callback's error ends the member: it must not read from offsets that nobody chose."""
        if self._failure:
            raise self._failure


class Stalls(Generic[Partition]):
    """Finds partitions that have records to read and yet do not move, which the libraries may wait out in silence."""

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
