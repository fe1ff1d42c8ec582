"""Opens producers and consumers on the back end that the settings choose. Only that library is imported.

Each function connects before it returns, and raises a `KafkaFailure` that names the cause if it cannot.
"""

from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Protocol, cast

from faceleaf.kafka.consumer import Assignment, ConsumerOptions, GroupMember, Offsets, OnAssign, OnRevoke, Reader
from faceleaf.kafka.consumer import readers_group as readers_group
from faceleaf.kafka.producer import Producer, ProducerOptions
from faceleaf.late_imports import import_lock
from faceleaf.settings import Settings

# In place of a time, as in Kafka's ListOffsets request.
LATEST = -1
EARLIEST = -2


class OffsetLookup(Protocol):
    """Workers look up offsets so often that each back end does it itself. Safe to share between threads.

    A call is one attempt, of about `timeouts.REQUEST` at most; `Cluster` retries.
    """

    def offsets(self, topic: str, times_ms: Mapping[int, int]) -> dict[int, int]:
        """By partition: the first offset at that time or later, or a negative number if there is none."""

    def close(self) -> None: ...


class Backend(Protocol):
    """What the packages `librdkafka` and `kafka_python` each provide."""

    def BackendProducer(self, settings: Settings, options: ProducerOptions) -> Producer: ...

    def BackendConsumer(self, settings: Settings, options: ConsumerOptions, starts: Offsets) -> Reader: ...

    def BackendMember(
        self, settings: Settings, options: ConsumerOptions, group: str, topics: Collection[str], assignment: Assignment
    ) -> GroupMember: ...

    def BackendOffsets(self, settings: Settings) -> OffsetLookup: ...


def backend(settings: Settings) -> Backend:
    with import_lock:
        return cast(Backend, import_module(f"faceleaf.kafka.{settings.kafka_backend.replace('-', '_')}"))


def on_kafka_python(settings: Settings) -> Settings:
    """For a connection that is seldom used. Its thread sleeps until then, while librdkafka's wake every second."""
    return settings.model_copy(update={"kafka_client": "kafka-python"})


def open_producer(
    settings: Settings,
    *,
    idempotent: bool = True,
    delivery_seconds: float = 30,
    linger_ms: int = 0,
    most_unsent_bytes: int = 16 * 2**20,
) -> Producer:
    """It waits for all in-sync replicas: what only the leader has is lost even in an orderly change of leader.

    Unless it is `idempotent`, a retry may repeat or reorder records. A record that Kafka has not confirmed in about
    `delivery_seconds` fails.
    """
    options = ProducerOptions(idempotent, delivery_seconds, linger_ms, most_unsent_bytes)
    return backend(settings).BackendProducer(settings, options)


def read_partitions(
    settings: Settings,
    starts: Offsets,
    *,
    skip_gaps: bool = True,
    read_committed: bool = True,
    fetch_bytes: int = 8 * 2**20,
    fetch_wait: float = 0.25,
) -> Reader:
    """Read these partitions from these offsets, outside any group.

    An offset that Kafka does not hold leads to the earliest, or without `skip_gaps` raises `OffsetOutOfRange`.
    `fetch_wait` is how long a broker holds an empty fetch. A longer one costs less when idle and delays no record, but
    a seek, a resume or a further partition may wait that long.
    """
    options = ConsumerOptions(skip_gaps, read_committed, fetch_bytes, fetch_wait)
    return backend(settings).BackendConsumer(settings, options, starts)


def join_group(
    settings: Settings,
    group: str,
    topics: Collection[str],
    on_assign: OnAssign,
    on_revoke: OnRevoke | None = None,
    *,
    skip_gaps: bool = True,
    read_committed: bool = True,
    fetch_bytes: int = 8 * 2**20,
    fetch_wait: float = 0.25,
    partition_bytes: int = 2**20,
) -> GroupMember:
    """Read topics as one member of a group. Options are those of `read_partitions`.

    `on_assign` gets only the partitions that were added, and says where they start; those that it leaves out start at
    the group's offsets. `on_revoke` gets those that are being taken away, and may commit them. Both run during `poll`,
    maybe on another thread. If one raises, so does every later `poll`.
    """
    options = ConsumerOptions(skip_gaps, read_committed, fetch_bytes, fetch_wait, partition_bytes)
    return backend(settings).BackendMember(settings, options, group, topics, Assignment(on_assign, on_revoke))
