"""G.erasures, which keeps a gallery's salt and erasure hashes for when Redis loses them or a snapshot predates them.

It also notes a gap: that the gallery holds, or held, more than its events topic can replay.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from faceleaf.errors import FaceleafError
from faceleaf.kafka import whole_topic
from faceleaf.kafka.backends import open_producer
from faceleaf.kafka.cluster import Cluster
from faceleaf.kafka.producer import Outcome
from faceleaf.protocol.erasures import ErasureRecord
from faceleaf.protocol.gallery import Topics

PARTITION = whole_topic.PARTITION
_SALT_KEY = b"salt"
_GAP_KEY = b"gap"

_decode = msgspec.msgpack.Decoder(ErasureRecord).decode


class Erasures(NamedTuple):
    salt: bytes  # empty if the topic is missing or empty
    records: list[ErasureRecord]  # the one that counts for each digest


def encode(record: ErasureRecord) -> tuple[bytes, bytes]:
    """Key and value."""
    return record.key, msgspec.msgpack.encode(record)


def latest(records: Iterable[ErasureRecord]) -> list[ErasureRecord]:
    """For each digest, the record of the highest version."""
    return list({record.digest: record for record in sorted(records, key=lambda record: record.version)}.values())


def read(cluster: Cluster, gallery: str | None = None) -> Erasures:
    """`gallery` names another than the one in the cluster's settings."""
    salt, records = b"", []
    for record in whole_topic.read(cluster, Topics(gallery or cluster.settings.gallery).erasures):
        if record.key == _SALT_KEY:
            salt = record.value or salt
        elif record.key != _GAP_KEY:
            with suppress(msgspec.DecodeError):  # another program's record must not make the gallery unrecoverable
                records.append(_decode(record.value or b""))
    return Erasures(salt, latest(records))


def write(cluster: Cluster, salt: bytes, records: Iterable[ErasureRecord] = ()) -> None:
    """Returns once Kafka holds them all. The salt goes first, since no record is of use without it."""
    topic, failures = Topics(cluster.settings.gallery).erasures, []

    def note(outcome: Outcome) -> None:
        if isinstance(outcome, FaceleafError):
            failures.append(outcome)

    with open_producer(cluster.settings) as producer:
        producer.deliver(topic, salt, key=_SALT_KEY, partition=PARTITION)
        for key, value in map(encode, records):
            producer.send(topic, value, key=key, partition=PARTITION, done=note)
        producer.flush()
    if failures:
        raise failures[0]


def has_gap(cluster: Cluster) -> bool:
    return any(
        record.key == _GAP_KEY for record in whole_topic.read(cluster, Topics(cluster.settings.gallery).erasures)
    )


def note_gap(cluster: Cluster) -> None:
    if not has_gap(cluster):
        with open_producer(cluster.settings) as producer:
            producer.deliver(Topics(cluster.settings.gallery).erasures, b"1", key=_GAP_KEY, partition=PARTITION)
