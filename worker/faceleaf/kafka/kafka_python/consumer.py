"""Consumers on kafka-python."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import kafka
from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.errors import (
    CorruptRecordError,
    KafkaError,
    LogTruncationError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
    UnsupportedCodecError,
)

from faceleaf.errors import FaceleafError
from faceleaf.kafka import errors, timeouts
from faceleaf.kafka.consumer import Assignment, ConsumerOptions, GroupMember, Offsets, Polled, Reader
from faceleaf.kafka.kafka_python.connection import connect, translate
from faceleaf.kafka.kafka_python.repairs import UNREADABLE_NAME, Network, drop_corrupt_fetch
from faceleaf.kafka.records import Record, TopicPartition
from faceleaf.settings import Settings

_CLOSE_MS = 3000
_LOOK_SECONDS = 0.01
_JOIN_POLL_SECONDS = 0.25
_JOIN_WAIT_SECONDS = 4.0  # of one `poll`
_STUCK_JOIN_SECONDS = 12.0


class KafkaPythonConsumer(Reader):
    """A `KafkaConsumer`, with Faceleaf's records and errors."""

    def __init__(self, settings: Settings, options: ConsumerOptions, starts: Offsets) -> None:
        self._settings, self._options = settings, options
        self._client = self._connect()
        self.partitions = []
        self.add(starts)

    def add(self, starts: Offsets) -> None:
        self.partitions = sorted({*self.partitions, *starts})
        self._client.assign(_native(self.partitions))  # those that it had keep their positions
        for partition, offset in starts.items():
            self.seek(partition, offset)

    def remove(self, partitions: Collection[TopicPartition]) -> None:
        self.partitions = sorted(set(self.partitions).difference(partitions))
        self._client.assign(_native(self.partitions))
        for place in partitions:
            self._positions.pop(place, None)
            self._topic_ids.pop(place.topic, None)

    def _connect(self, **membership: Any) -> KafkaConsumer:
        options, wait_ms = self._options, int(self._options.fetch_wait * 1000)
        request_ms = self._settings.kafka_options.get("request_timeout_ms", int(timeouts.REQUEST * 1000))
        network = Network()
        client = connect(
            KafkaConsumer,
            self._settings,
            network,
            metrics_enabled=False,
            enable_auto_commit=False,
            auto_offset_reset="earliest" if options.skip_gaps else "none",
            isolation_level="read_committed" if options.read_committed else "read_uncommitted",
            metadata_max_age_ms=int(timeouts.METADATA_AGE * 1000) if membership else 60_000,
            fetch_max_wait_ms=wait_ms,
            request_timeout_ms=request_ms + wait_ms,
            retry_backoff_ms=20,
            # A poll must take all that was fetched: a partition with leftovers sits out the others' next long poll.
            max_poll_records=1_000_000,
            fetch_max_bytes=options.fetch_bytes,
            max_partition_fetch_bytes=options.partition_bytes,
            **membership,
        )
        self._network = network
        self._topic_ids: dict[str, object] = {}
        self._positions: dict[TopicPartition, int] = {}  # as last known
        self._is_polling = False
        self._deferred: FaceleafError | None = None  # for the next poll to raise
        return client

    def poll(self, seconds: float) -> Polled:
        if self._client.paused().issuperset(self.partitions):  # kafka-python would spin
            time.sleep(seconds)
            seconds = min(seconds, _LOOK_SECONDS)
        return self._fetch(seconds)

    def _fetch(self, seconds: float) -> Polled:
        self._restart_remade_topics()
        if failure := self._deferred:
            self._deferred = None
            raise failure
        self._is_polling = True
        try:
            fetched = self._client.poll(seconds * 1000)
        except KafkaError as error:
            raise self._translate(error) from None
        finally:
            self._is_polling = False
        polled = {TopicPartition(*place): list(map(_record, records)) for place, records in fetched.items() if records}
        self._positions.update({place: records[-1].offset + 1 for place, records in polled.items()})
        return polled

    def _translate(self, error: KafkaError) -> FaceleafError:
        topics: Iterable[str] = ()
        if isinstance(error, CorruptRecordError | UnsupportedCodecError):
            topics = drop_corrupt_fetch(self._client)
        elif isinstance(error, LogTruncationError):
            topics = [place.topic for place in error.divergent_offsets]
        elif isinstance(error, OffsetOutOfRangeError | NoOffsetForPartitionError | TopicAuthorizationFailedError):
            # Partitions or topics, unless the error is of the whole response.
            named = error.args[0] if error.args and isinstance(error.args[0], set | dict) else ()
            topics = [each if isinstance(each, str) else each.topic for each in named]
        return errors.in_topics(translate(self._settings, error), topics)

    def _restart_remade_topics(self) -> None:
        """kafka-python takes a topic that was made again for a truncated one, and goes on at its end."""
        for topic in {place.topic for place in self.partitions}:
            topic_id = self._network.topic_id(topic)
            if topic_id is not None and self._topic_ids.setdefault(topic, topic_id) != topic_id:
                self._topic_ids[topic] = topic_id
                if not self._options.skip_gaps:
                    raise errors.in_topics(errors.out_of_range(f"{topic} was deleted and made again"), [topic])
                self._client.seek_to_beginning(*_native(place for place in self.partitions if place.topic == topic))

    def position(self, partition: TopicPartition) -> int | None:
        if not self._is_polling:  # in a rebalance callback, kafka-python may refuse to say
            try:
                if (offset := self._client.position(kafka.TopicPartition(*partition), timeout_ms=0)) is not None:
                    self._positions[partition] = offset
            except KafkaError as error:  # it may be another topic's
                self._deferred = self._deferred or self._translate(error)
        return self._positions.get(partition)

    def end(self, partition: TopicPartition) -> int | None:
        return next((self._client.highwater(place) for place in self._assigned([partition])), None)

    def seek(self, partition: TopicPartition, offset: int) -> None:
        self._positions[partition] = offset
        for place in self._assigned([partition]):
            self._client.seek(place, offset)

    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        self._client.pause(*self._assigned(partitions))

    def resume(self, partitions: Iterable[TopicPartition]) -> None:
        self._client.resume(*self._assigned(partitions))

    def paused(self) -> set[TopicPartition]:
        return {TopicPartition(*place) for place in self._client.paused()}

    def _assigned(self, partitions: Iterable[TopicPartition]) -> list[Any]:
        """kafka-python has dropped a partition by the time that it reports its revocation."""
        return _native(self._client.assignment().intersection(partitions))

    def close(self) -> None:
        with suppress(KafkaError):
            self._client.close(autocommit=False, timeout_ms=_CLOSE_MS)


class _Assignor(CooperativeStickyAssignor):  # type: ignore[misc]
    """Notes when a rebalance begins and ends, which a listener hears of only if partitions move."""

    def __init__(self) -> None:
        super().__init__()
        self.rebalancing_since: float | None = time.monotonic()
        self.is_member = False

    def metadata(self, topics: Any) -> Any:
        self.rebalancing_since = self.rebalancing_since or time.monotonic()
        return super().metadata(topics)

    def on_assignment(self, assignment: Any, generation: int) -> None:
        super().on_assignment(assignment, generation)
        self.rebalancing_since, self.is_member = None, True


class KafkaPythonMember(KafkaPythonConsumer, GroupMember, ConsumerRebalanceListener):  # type: ignore[misc]
    """A consumer in a group. The listener's methods run on kafka-python's I/O thread, while `poll` waits."""

    def __init__(
        self, settings: Settings, options: ConsumerOptions, group: str, topics: Collection[str], assignment: Assignment
    ) -> None:
        self._settings, self._options, self._group, self._assignment = settings, options, group, assignment
        self._topics = list(topics)
        self.partitions = []
        self.joined = self._has_new_topics = False
        self._join()

    def _join(self) -> None:
        assignor, session_ms = _Assignor(), int(self._settings.kafka_session_timeout * 1000)
        self._client = self._connect(
            group_id=self._group,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_poll_interval_ms=max(session_ms, int(timeouts.MAX_POLL_INTERVAL * 1000)),
        )
        self._assignor = assignor
        self._client.subscribe(self._topics, listener=self)

    def subscribe(self, topics: Collection[str]) -> None:
        """It takes effect between rebalances: kafka-python would refuse the outcome of one that is under way."""
        self._topics = list(topics)
        self._has_new_topics = True

    def poll(self, seconds: float) -> Polled:
        self._assignment.check()
        self._rejoin_if_stuck()
        if self._has_new_topics and not self._assignor.rebalancing_since:
            self._has_new_topics = False
            self._client.subscribe(self._topics, listener=self)
        deadline = time.monotonic() + _JOIN_WAIT_SECONDS
        polled = {} if self._assignor.rebalancing_since else super().poll(seconds)
        # kafka-python throws away a join that completes between two polls, so leave few gaps until the group is stable.
        while not polled and self._assignor.rebalancing_since and time.monotonic() < deadline:
            polled = self._fetch(_JOIN_POLL_SECONDS)
        self._assignment.check()
        self.joined = self._assignor.is_member
        if not polled and (hidden := self._network.unauthorized_topics().intersection(self._topics)):
            raise self._translate(TopicAuthorizationFailedError(hidden))
        return polled

    def _rejoin_if_stuck(self) -> None:
        """kafka-python waits over a minute for a frozen coordinator to answer a join."""
        since = self._assignor.rebalancing_since
        if since and time.monotonic() - since > _STUCK_JOIN_SECONDS:
            stuck = self._client
            self.on_partitions_lost(self.partitions)
            self._join()
            with suppress(KafkaError):
                stuck.close(autocommit=False, timeout_ms=500)

    def commit(self, offsets: Offsets, any_partition: bool = False) -> None:
        places = offsets if any_partition else offsets.keys() & self.partitions
        owned = {kafka.TopicPartition(*place): OffsetAndMetadata(offsets[place], "", -1) for place in places}
        if owned and self.joined:
            with suppress(KafkaError):
                self._client.commit_async(owned)

    def close(self) -> None:
        self._assignment.is_closing, self.joined = True, False
        super().close()

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        for partition, offset in self._assignment.add([TopicPartition(*place) for place in assigned]).items():
            self.seek(partition, offset)
        self.partitions = self._assignment.partitions

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self._assignment.remove([TopicPartition(*place) for place in revoked])
        for place in revoked:
            self._positions.pop(place, None)
        self.partitions = self._assignment.partitions

    def on_partitions_lost(self, lost: Collection[Any]) -> None:
        self.joined = self._assignor.is_member = False
        self._assignor.member_assignment = None  # or the next join would claim them
        self.on_partitions_revoked(lost)


def _native(partitions: Iterable[TopicPartition]) -> list[Any]:
    return [kafka.TopicPartition(*place) for place in partitions]


def _record(native: Any) -> Record:
    headers = [header for header in native.headers if header[0] != UNREADABLE_NAME] if native.headers else ()
    return Record(native.topic, native.partition, native.offset, native.timestamp, native.key, native.value, headers)
