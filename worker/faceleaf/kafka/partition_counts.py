"""How many partitions topics have, for senders that choose among them."""

import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from threading import Thread

from faceleaf.errors import FaceleafError
from faceleaf.kafka import timeouts
from faceleaf.kafka.cluster import Cluster


class PartitionCounts:
    """Follows added partitions, and holds no thread while unused. Safe to share between threads."""

    def __init__(self, cluster: Callable[[], Cluster]) -> None:
        """`cluster` gives the sender's own lasting connection."""
        self._cluster = cluster
        self._counts: dict[str, int] = {}
        self._due: dict[str, float] = {}

    def known(self, topic: str) -> int | None:
        """The count that `look_up` last found. It never waits: an old count is looked up again in the background."""
        if time.monotonic() >= self._due.get(topic, inf):
            self._due[topic] = time.monotonic() + timeouts.CALL
            Thread(target=self._refresh, args=[topic], name="faceleaf-partitions", daemon=True).start()
        return self._counts.get(topic)

    def look_up(self, topic: str) -> int:
        """Waits for Kafka, and raises if the topic is missing or forbidden."""
        self._counts[topic] = count = len(self._cluster().topic(topic).partitions)
        self._due[topic] = time.monotonic() + timeouts.METADATA_AGE
        return count

    def _refresh(self, topic: str) -> None:
        with suppress(FaceleafError):  # a send will report it
            self.look_up(topic)
