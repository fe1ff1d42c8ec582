"""Records, partitions and topics, the same on both back ends."""

import struct
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec

Headers = Sequence[tuple[str, bytes]]

NO_TOPIC_ID = str(UUID(int=0))  # from brokers that have no topic ids, such as Kafka before 2.8


class Record(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]  # without those whose name is not UTF-8


class Ack(NamedTuple):
    """Where Kafka put a record. On a gallery's topics, `timestamp` is the broker's append time."""

    topic: str
    partition: int
    offset: int  # negative if unknown: a record that was sent again can be acknowledged by way of a later one
    timestamp: int


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class Topic(NamedTuple):
    name: str
    id: str  # a topic that is deleted and made again gets another, unless it is NO_TOPIC_ID
    partitions: list[int]
    epochs: list[int]  # of the partitions' leaders: one changes whenever a broker restarts or hands over


class Replicas(NamedTuple):
    """The brokers that hold one partition."""

    leader: int | None
    assigned: list[int]
    in_sync: list[int]


class Acl(NamedTuple):
    """Allows one operation on some topics or groups."""

    operation: Literal["Read", "Write", "Create", "Delete", "Describe", "DescribeConfigs"]
    names: list[str]
    kind: Literal["topic", "group"] = "topic"
    prefixed: bool = False


def in_batches(records: list[Record], most_bytes: int = 512 * 1024) -> Iterator[list[Record]]:
    """Runs of records small enough that no step on them takes long."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += max(len(record.value or b""), 256)
        if size >= most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def partition_for(key: bytes, partitions: int) -> int:
    """Where Java's producer, and both back ends, send a record with this key: 32-bit MurmurHash2 with Kafka's seed."""
    multiplier, mask, whole = 0x5BD1E995, 0xFFFFFFFF, len(key) & ~3
    digest = 0x9747B28C ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        word = word * multiplier & mask
        digest = (digest * multiplier ^ (word ^ word >> 24) * multiplier) & mask
    if whole < len(key):
        digest = (digest ^ int.from_bytes(key[whole:], "little")) * multiplier & mask
    digest = (digest ^ digest >> 13) * multiplier & mask
    return ((digest ^ digest >> 15) & 0x7FFFFFFF) % partitions
