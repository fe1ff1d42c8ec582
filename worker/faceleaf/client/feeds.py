"""Following a gallery's alerts or rejections, outside any consumer group."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing
from math import inf
from typing import Generic, TypeVar

import msgspec
from cachetools import FIFOCache

from faceleaf.errors import BadInput, Unavailable
from faceleaf.kafka import Cluster, Record, TopicPartition, on_kafka_python, read_partitions, timeouts
from faceleaf.protocol import codec

Message = TypeVar("Message")

_REMEMBERED = 100_000
_POLL_SECONDS = 0.25


class Tail:
    """Starts at the first record appended since `since_ms`, or at the end."""

    def __init__(self, cluster: Cluster, topic: str, since_ms: int | None = None, *, mostly_idle: bool = False) -> None:
        self._cluster = cluster
        self._topic = cluster.topic(topic)
        starts = cluster.ends(self._topic) if since_ms is None else cluster.first_since(self._topic, since_ms)
        places = {TopicPartition(topic, partition): offset for partition, offset in starts.items()}
        settings = on_kafka_python(cluster.settings) if mostly_idle else cluster.settings
        # A long wait keeps an idle client quiet, but a partition that starts after the others would sit it out.
        self._consumer = read_partitions(settings, places, fetch_wait=5 if len(places) == 1 else 1)

    def close(self) -> None:
        self._consumer.close()

    def poll(self) -> list[Record]:
        return [record for records in self._consumer.poll(_POLL_SECONDS).values() for record in records]

    def until_end(self) -> Iterator[Record]:
        """All that Kafka holds now."""
        ends, consumer = self._cluster.ends(self._topic), self._consumer
        for place in consumer.partitions:
            if (consumer.position(place) or 0) > ends[place.partition]:  # the topic was made again
                consumer.seek(place, 0)
        deadline = time.monotonic() + timeouts.CALL
        while any((consumer.position(place) or 0) < ends[place.partition] for place in consumer.partitions):
            if records := self.poll():
                yield from records
                deadline = time.monotonic() + timeouts.CALL
            elif time.monotonic() >= deadline:
                raise Unavailable(f"Kafka did not deliver the records of {self._topic.name} in time")


class Repeats:
    """Recognizes what a worker sent again after a crash."""

    def __init__(self) -> None:
        self._seen: FIFOCache[Hashable, None] = FIFOCache(_REMEMBERED)

    def is_new(self, key: Hashable) -> bool:
        if key in self._seen:
            return False
        self._seen[key] = None
        return True


def read_entry(value: bytes | None, kind: type[Message]) -> Message | None:
    """None for a record that no worker wrote, which must not keep a reader from the rest."""
    try:
        return msgspec.convert(codec.decode(value).messages[0], kind)
    except (BadInput, msgspec.ValidationError, IndexError, UnicodeError):
        return None


class Feed(Generic[Message]):
    """A topic's entries, each once: two with the same `key` are the same. `screen` may change or drop some."""

    def __init__(
        self,
        tail: Tail,
        kind: type[Message],
        key: Callable[[Message], Hashable],
        seconds: float | None,
        screen: Callable[[list[Message]], list[Message]] = list,
    ) -> None:
        self._tail = tail
        self._kind = kind
        self._key = key
        self._screen = screen
        self._repeats = Repeats()
        self._stop_at = inf if seconds is None else time.monotonic() + seconds
        self.is_open = True

    def __iter__(self) -> Iterator[Message]:
        with closing(self):
            while self.is_open:
                yield from self.poll()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._tail.close()

    def poll(self) -> list[Message]:
        """Waits a moment at most. Once the time is up, it gives all that Kafka holds by then, and closes."""
        is_last = time.monotonic() >= self._stop_at
        records = self._tail.until_end() if is_last else self._tail.poll()
        entries = (read_entry(record.value, self._kind) for record in records)
        new = [entry for entry in entries if entry is not None and self._repeats.is_new(self._key(entry))]
        if is_last:
            self.close()
        return self._screen(new)
