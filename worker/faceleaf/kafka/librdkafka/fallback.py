"""Reads with kafka-python the malformed batches that brokers accept, and that librdkafka stops at or misnumbers."""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import NamedTuple

from faceleaf.errors import FaceleafError
from faceleaf.kafka.backends import backend
from faceleaf.kafka.consumer import ConsumerOptions, Offsets
from faceleaf.kafka.records import Record, TopicPartition
from faceleaf.settings import Settings

_READ_SECONDS = 3.0
_REST_SECONDS = 10.0  # after finding nothing: an open transaction or a lost broker looks like a stall too


class Stretch(NamedTuple):
    """All that a partition holds from `start` up to `end`."""

    start: int
    end: int
    records: list[Record]


class FallbackReader:
    """Reads on a thread of its own, since the broker may be down."""

    def __init__(self, settings: Settings, options: ConsumerOptions) -> None:
        self._settings = settings.model_copy(update={"kafka_client": "kafka-python"})
        self._options = options._replace(fetch_wait=0.05)
        self._found: dict[TopicPartition, Stretch] = {}
        self._rests_until: dict[tuple[TopicPartition, int], float] = {}  # by partition and offset
        self.is_reading = False

    def begin(self, starts: Offsets) -> None:
        """Does nothing while it is busy."""
        if self.is_reading or self._found:
            return
        now = time.monotonic()
        self._rests_until = {start: until for start, until in self._rests_until.items() if until > now}
        if starts := dict(starts.items() - self._rests_until.keys()):
            self.is_reading = True
            Thread(target=self._read, args=(starts,), name="faceleaf-fallback-reader", daemon=True).start()

    def take(self) -> dict[TopicPartition, Stretch]:
        if self.is_reading:
            return {}
        found, self._found = self._found, {}
        return found

    def _read(self, starts: Offsets) -> None:
        try:
            with suppress(FaceleafError):  # librdkafka reports the same trouble
                self._found = self._stretches(starts)
        finally:
            if not self._found:
                self._rests_until |= dict.fromkeys(starts.items(), time.monotonic() + _REST_SECONDS)
            self.is_reading = False

    def _stretches(self, starts: Offsets) -> dict[TopicPartition, Stretch]:
        with backend(self._settings).BackendConsumer(self._settings, self._options, starts) as consumer:
            deadline = time.monotonic() + _READ_SECONDS
            while time.monotonic() < deadline:
                polled = consumer.poll(0.25)
                found = {
                    place: Stretch(start, end, polled.get(place, []))
                    for place, start in starts.items()
                    if (end := consumer.position(place)) and end != start
                }
                if found:
                    return found
        return {}


def is_misnumbered(records: list[Record], position: int | None, end: Callable[[], int | None]) -> bool:
    """Gaps are normal, but offsets within a run never repeat, go back, or reach the partition's end.

    librdkafka forgets the end when it fetches beyond it.
    """
    offsets = [record.offset for record in records]
    if position is not None and offsets == list(range(position, position + len(offsets))):
        return False
    return offsets != sorted(set(offsets)) or offsets[-1] >= (end() or 0)
