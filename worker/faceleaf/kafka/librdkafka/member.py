"""A member of a consumer group, on librdkafka."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaException

from faceleaf.kafka import timeouts
from faceleaf.kafka.consumer import Assignment, ConsumerOptions, GroupMember, Offsets, Polled
from faceleaf.kafka.librdkafka.connection import translated
from faceleaf.kafka.librdkafka.consumer import LibrdkafkaConsumer
from faceleaf.kafka.records import TopicPartition
from faceleaf.settings import Settings


class LibrdkafkaMember(LibrdkafkaConsumer, GroupMember):
    """A consumer in a group."""

    def __init__(
        self, settings: Settings, options: ConsumerOptions, group: str, topics: Collection[str], assignment: Assignment
    ) -> None:
        self._assignment = assignment
        self._is_member = True
        self.partitions = []
        self.joined = False
        session_ms = int(settings.kafka_session_timeout * 1000)
        membership = {
            "group.id": group,
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": min(1000, session_ms // 4),
            "max.poll.interval.ms": max(session_ms, int(timeouts.MAX_POLL_INTERVAL * 1000)),
            # Nothing else ends the wait for a frozen coordinator's answer to a join.
            "coordinator.query.interval.ms": int(timeouts.METADATA_AGE * 1000),
        }
        self._open(settings, options, membership)
        self.subscribe(topics)

    def subscribe(self, topics: Collection[str]) -> None:
        with translated(self._settings):
            self._client.subscribe(list(topics), on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost)

    def poll(self, seconds: float) -> Polled:
        self._assignment.check()
        polled = super().poll(seconds)
        self._assignment.check()
        return polled

    def commit(self, offsets: Offsets, any_partition: bool = False) -> None:
        places = offsets if any_partition else offsets.keys() & self.partitions
        owned = [confluent_kafka.TopicPartition(*place, offsets[place]) for place in places]
        if owned and self.joined:
            with suppress(KafkaException):
                self._client.commit(offsets=owned, asynchronous=True)

    def close(self) -> None:
        self._assignment.is_closing, self.joined = True, False
        super().close()

    def _assigned(self, client: Any, partitions: list[Any]) -> None:
        added = _neutral(partitions)
        starts = self._assignment.add(added)
        for place, native in zip(added, partitions, strict=True):
            native.offset = starts.get(place, native.offset)
        client.incremental_assign(partitions)
        self._positions.update(starts)
        self.partitions, self.joined = self._assignment.partitions, not self._assignment.is_closing

    def _revoked(self, client: Any, partitions: list[Any]) -> None:
        revoked = _neutral(partitions)
        self._assignment.remove(revoked)
        self.partitions = self._assignment.partitions
        self._forget(client, revoked)

    def _lost(self, client: Any, partitions: list[Any]) -> None:
        """A deleted topic's partitions count as lost too. Only a member that is out of the group has no id."""
        self.joined = self.joined and bool(client.memberid())
        self._revoked(client, partitions)


def _neutral(partitions: list[Any]) -> list[TopicPartition]:
    return [TopicPartition(native.topic, native.partition) for native in partitions]
