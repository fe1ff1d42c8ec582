"""A client's connection to Kafka."""

import secrets
from contextlib import AbstractContextManager, nullcontext
from threading import Lock

from faceleaf import limits
from faceleaf.errors import TooLarge, Unavailable
from faceleaf.kafka import Cluster, PartitionCounts, open_producer
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings

DELIVERY_SECONDS = 30


class Connection:
    """What a client's parts share: one producer, and what is known about the topics."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topics = Topics(settings.gallery)
        self.token = secrets.token_bytes(12)  # starts the correlation id of all that this client sends
        self.producer = open_producer(settings, delivery_seconds=DELIVERY_SECONDS)
        self._lock = Lock()
        self._cluster: Cluster | None = None
        self._is_closed = False
        self._partition_counts = PartitionCounts(settings)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self.producer.close()
        if self._cluster:
            self._cluster.close()

    def check_open(self) -> None:
        if self._is_closed:
            raise Unavailable("the client was closed")

    @property
    def cluster(self) -> Cluster:
        with self._lock:
            self.check_open()
            self._cluster = self._cluster or Cluster(self.settings, mostly_idle=True)
            return self._cluster

    def cluster_once(self) -> AbstractContextManager[Cluster]:
        """For a rare question, which is not worth the threads that `cluster` keeps running."""
        self.check_open()
        return nullcontext(self._cluster) if self._cluster else Cluster(self.settings)

    def ends(self, topic: str) -> dict[int, int]:
        return self.cluster.ends(self.cluster.topic(topic))

    def partitions(self, topic: str) -> int:
        self.check_open()
        return self._partition_counts.of(topic)


def check_size(value: bytes) -> None:
    if len(value) > limits.MAX_RECORD_BYTES:
        raise TooLarge(f"the message has {len(value):,} bytes; the limit is {limits.MAX_RECORD_BYTES:,}")
