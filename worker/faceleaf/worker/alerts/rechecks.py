"""Sightings that were checked while the worker was behind: which they are, and reading them from Kafka again."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

from faceleaf.kafka import Consumer, Record, TopicPartition, read_partitions
from faceleaf.settings import Settings
from faceleaf.worker.turns import Turns

_MOST_SPANS = 1024  # for a partition; beyond that, neighbours are joined
_FETCH_BYTES = 2**20


class Span(NamedTuple):
    """Offsets of one partition, with two times on the monotonic clock."""

    start: int
    end: int
    read_at: float  # of the last: a replica that is whole at this time has every event sent before them
    checked_at: float  # of the first: only watched faces that changed since can give a new alert

    def joined(self, other: "Span") -> "Span":
        start, end = min(self.start, other.start), max(self.end, other.end)
        return Span(start, end, max(self.read_at, other.read_at), min(self.checked_at, other.checked_at))


class Rechecks:
    """Holds offsets rather than records, which Kafka keeps, so its memory is bounded however long the outage."""

    def __init__(self) -> None:
        self._spans: dict[int, deque[Span]] = {}

    def __bool__(self) -> bool:
        return bool(self._spans)

    def add(self, partition: int, span: Span) -> None:
        spans = self._spans.setdefault(partition, deque())
        if len(spans) >= _MOST_SPANS:
            pairs = [spans.popleft().joined(spans.popleft()) for _ in range(len(spans) // 2)]
            spans.extendleft(reversed(pairs))
        spans.append(span)

    def put_back(self, partition: int, span: Span) -> None:
        """For one that was taken, and whose check was not final after all."""
        spans = self._spans.setdefault(partition, deque())
        spans.appendleft(span.joined(spans.popleft()) if spans else span)

    def forget(self, partitions: list[int]) -> None:
        for partition in partitions:
            self._spans.pop(partition, None)

    def starts(self) -> dict[int, int]:
        return {partition: spans[0].start for partition, spans in self._spans.items()}

    def take_due(self, whole_at: float, changed_at: float) -> dict[int, Span]:
        """Remove all that the replica has caught up with, and return those that were checked before `changed_at`."""
        due: dict[int, Span] = {}
        for partition, spans in list(self._spans.items()):
            while spans and spans[0].read_at <= whole_at:
                if (span := spans.popleft()).checked_at <= changed_at:
                    due[partition] = due[partition].joined(span) if partition in due else span
            if not spans:
                del self._spans[partition]
        return due

    def distrust(self) -> None:
        """They were checked against another replica, whose changes say nothing of this one's."""
        for partition, spans in self._spans.items():
            self._spans[partition] = deque(span._replace(checked_at=-inf) for span in spans)


class Rereader:
    """Has a consumer of its own while there is something to read, so that the group's consumer never goes back."""

    def __init__(self, settings: Settings, topic: str, turns: Turns) -> None:
        self._turns = turns  # a worker's galleries have one such consumer at a time
        self.spans: dict[int, Span] = {}  # what is left, by partition
        self._settings = settings
        self._topic = topic
        self._consumer: Consumer | None = None

    @property
    def read_at(self) -> float:
        return max(span.read_at for span in self.spans.values())

    def start(self, spans: dict[int, Span]) -> None:
        self.close()
        self.spans = spans

    def has_turn(self) -> bool:
        return self._turns.take(self)

    def distrust(self) -> None:
        """As `Rechecks.distrust`."""
        self.spans = {partition: span._replace(checked_at=-inf) for partition, span in self.spans.items()}

    @contextmanager
    def next_records(self) -> Iterator[tuple[list[Record], float]]:
        """What has arrived, and the earliest time of its first check. It counts as done unless the caller raises."""
        wanted = {TopicPartition(self._topic, partition): span for partition, span in self.spans.items()}
        if self._consumer is None:
            starts = {partition: span.start for partition, span in wanted.items()}
            self._consumer = read_partitions(self._settings, starts, fetch_bytes=_FETCH_BYTES, fetch_wait=0.02)
        polled = self._consumer.poll(0)
        records = [record for key, span in wanted.items() for record in polled.get(key, ()) if record.offset < span.end]
        yield records, min(span.checked_at for span in wanted.values())

        for key, span in wanted.items():
            # The position also passes records that retention has taken.
            reached = polled[key][-1].offset + 1 if polled.get(key) else self._consumer.position(key) or span.start
            if reached < span.end:
                self.spans[key.partition] = span._replace(start=reached)
            else:
                del self.spans[key.partition]
                self._consumer.pause([key])
        if not self.spans:
            self.close()

    def close(self) -> None:
        self._turns.leave(self)
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()
