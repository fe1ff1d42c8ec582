"""G.erasures, which keeps a gallery's salt and erasure hashes for when Redis loses them or a snapshot predates them.

It also notes the id of the gallery's first events topic, since when the gallery has had format 3, and a gap: that the
gallery holds, or held, more than its events topic can replay.
"""

from collections.abc import Iterable
from contextlib import suppress
from math import inf
from typing import NamedTuple

import msgspec

from faceleaf.errors import FaceleafError
from faceleaf.kafka import whole_topic
from faceleaf.kafka.backends import open_producer
from faceleaf.kafka.cluster import Cluster
from faceleaf.kafka.producer import AckOrError
from faceleaf.kafka.records import NO_TOPIC_ID
from faceleaf.protocol.erasures import ErasureRecord
from faceleaf.protocol.gallery import Topics

PARTITION = whole_topic.PARTITION
_SALT_KEY = b"salt"
_GAP_KEY = b"gap"
_EVENTS_ID_KEY = b"events"
_FORMAT_3_KEY = b"format 3"
_NOTE_KEYS = _GAP_KEY, _EVENTS_ID_KEY, _FORMAT_3_KEY

_decode = msgspec.msgpack.Decoder(ErasureRecord).decode


class Erasures(NamedTuple):
    salt: bytes  # empty if the topic is missing or empty
    records: list[ErasureRecord]  # the one that counts for each digest


class Notes(NamedTuple):
    has_gap: bool
    first_events_id: str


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
        elif record.key not in _NOTE_KEYS:
            with suppress(msgspec.DecodeError):  # another program's record must not make the gallery unrecoverable
                records.append(_decode(record.value or b""))
    return Erasures(salt, latest(records))


def write(cluster: Cluster, salt: bytes, records: Iterable[ErasureRecord] = ()) -> None:
    """Returns once Kafka holds them all. The salt goes first, since no record is of use without it."""
    topic, failures = Topics(cluster.settings.gallery).erasures, []

    def note(outcome: AckOrError) -> None:
        if isinstance(outcome, FaceleafError):
            failures.append(outcome)

    with open_producer(cluster.settings) as producer:
        producer.deliver(topic, salt, key=_SALT_KEY, partition=PARTITION)
        for key, value in map(encode, records):
            producer.send(topic, value, key=key, partition=PARTITION, done=note)
        producer.flush()
    if failures:
        raise failures[0]


def read_notes(cluster: Cluster) -> Notes:
    noted = _read_noted(cluster)
    return Notes(_GAP_KEY in noted, noted.get(_EVENTS_ID_KEY) or NO_TOPIC_ID)


def note_gap(cluster: Cluster) -> None:
    _note_once(cluster, {_GAP_KEY: "1"})


def note_origin(cluster: Cluster, events_id: str) -> None:
    _note_once(cluster, {_FORMAT_3_KEY: "1"} | ({} if events_id == NO_TOPIC_ID else {_EVENTS_ID_KEY: events_id}))


def format_3_since(cluster: Cluster) -> float:
    """By Kafka's clock, in epoch milliseconds. Without the note, every event counts as earlier."""
    records = whole_topic.read(cluster, Topics(cluster.settings.gallery).erasures)
    return next((record.timestamp for record in records if record.key == _FORMAT_3_KEY), inf)


def _read_noted(cluster: Cluster) -> dict[bytes, str]:
    noted: dict[bytes, str] = {}
    for record in whole_topic.read(cluster, Topics(cluster.settings.gallery).erasures):
        if record.key and record.key in _NOTE_KEYS:
            noted.setdefault(record.key, (record.value or b"").decode(errors="replace"))
    return noted


def _note_once(cluster: Cluster, notes: dict[bytes, str]) -> None:
    if missing := notes.keys() - _read_noted(cluster):
        with open_producer(cluster.settings) as producer:
            for key in missing:
                topic = Topics(cluster.settings.gallery).erasures
                producer.deliver(topic, notes[key].encode(), key=key, partition=PARTITION)
