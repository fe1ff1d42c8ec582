"""A group member whose partitions only decide what it reads, so that one member can read a whole topic."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from math import inf

from faceleaf.kafka.consumer import GroupMember, Offsets, OnAssign, OnRevoke, Polled, Reader
from faceleaf.kafka.records import TopicPartition

_GROUP_SECONDS = 0.25  # between looks at the group, while there is something to read
_CHOICE_SECONDS = 1.0  # between choices, while the group changes nothing

Choose = Callable[[str, list[int]], list[int]]  # from a topic and the partitions that the group gave, those to read


class ElectedMember(GroupMember):
    """It keeps the partitions of `voter` paused, and reads with a second consumer, which is open only while needed.

    `on_assign` must say where each partition starts. One that it leaves out is offered again.
    """

    def __init__(
        self,
        voter: GroupMember,
        open_reader: Callable[[Offsets], Reader],
        choose: Choose,
        on_assign: OnAssign,
        on_revoke: OnRevoke,
    ) -> None:
        self.partitions = []
        self.joined = False
        self._voter, self._open_reader = voter, open_reader
        self._choose, self._on_assign, self._on_revoke = choose, on_assign, on_revoke
        self._reader: Reader | None = None
        self._given: list[TopicPartition] = []
        self._look_at = self._choose_at = -inf

    def poll(self, seconds: float) -> Polled:
        if not (self._reader and self.joined) or time.monotonic() >= self._look_at:
            self._follow_group(0 if self._reader else min(seconds, _GROUP_SECONDS))
        return self._reader.poll(min(seconds, _GROUP_SECONDS)) if self._reader else {}

    def _follow_group(self, seconds: float) -> None:
        self._voter.poll(seconds)
        now = time.monotonic()
        self._look_at = now + _GROUP_SECONDS
        if self._voter.partitions is not self._given or now >= self._choose_at:
            self._given, self._choose_at = self._voter.partitions, now + _CHOICE_SECONDS
            self._voter.pause(self._given)
            self._choose_partitions()
        self.joined = self._voter.joined

    def _choose_partitions(self) -> None:
        given = defaultdict(list)
        for topic, partition in self._given:
            given[topic].append(partition)
        wanted = {TopicPartition(topic, part) for topic, its in given.items() for part in self._choose(topic, its)}
        if self._reader and (dropped := sorted(set(self.partitions) - wanted)):
            self._on_revoke(dropped)
            self._reader.remove(dropped)
        if (added := sorted(wanted.difference(self.partitions))) and (starts := self._on_assign(added)):
            if self._reader:
                self._reader.add(starts)
            else:
                self._reader = self._open_reader(starts)
        if self._reader and not self._reader.partitions:
            self._close_reader()
        self.partitions = self._reader.partitions if self._reader else []

    def subscribe(self, topics: Collection[str]) -> None:
        self._voter.subscribe(topics)
        self._look_at = self._choose_at = -inf

    def commit(self, offsets: Offsets, any_partition: bool = False) -> None:
        self._voter.commit({place: offsets[place] for place in self.partitions if place in offsets}, any_partition=True)

    def position(self, partition: TopicPartition) -> int | None:
        return self._reader.position(partition) if self._reader else None

    def end(self, partition: TopicPartition) -> int | None:
        return self._reader.end(partition) if self._reader else None

    def seek(self, partition: TopicPartition, offset: int) -> None:
        if self._reader:
            self._reader.seek(partition, offset)

    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        if self._reader:
            self._reader.pause(partitions)

    def resume(self, partitions: Iterable[TopicPartition]) -> None:
        if self._reader:
            self._reader.resume(partitions)

    def paused(self) -> set[TopicPartition]:
        return self._reader.paused() if self._reader else set()

    def close(self) -> None:
        self.joined = False
        self._voter.close()
        self._close_reader()

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()
