"""Consumers on librdkafka."""

import gc
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from operator import methodcaller
from threading import Thread
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message

from faceleaf.errors import FaceleafError
from faceleaf.kafka import errors, timeouts
from faceleaf.kafka.consumer import Assignment, Consumer, ConsumerOptions, GroupMember, Offsets, Polled, readers_group
from faceleaf.kafka.librdkafka.connection import Connection, translate, translated
from faceleaf.kafka.records import Record, TopicPartition
from faceleaf.settings import Settings

_MOST_RECORDS = 20_000  # of one poll
_CLOSE_SECONDS = 3
# Where `headers()` fails, it sets an exception and still returns. Only a call from C is sure to notice.
_headers = methodcaller("headers")
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}


class LibrdkafkaConsumer(Consumer):
    """Keeps its own positions, since librdkafka's are unset before the first record and out of date after a seek."""

    def __init__(self, settings: Settings, options: ConsumerOptions, starts: Offsets) -> None:
        self._open(settings, options, {"group.id": readers_group(settings.gallery)})
        self._is_member = False
        self.partitions = sorted(starts)
        self._positions.update(starts)
        with translated(settings):
            self._client.assign([confluent_kafka.TopicPartition(*place, offset) for place, offset in starts.items()])

    def _open(self, settings: Settings, options: ConsumerOptions, group: dict[str, Any]) -> None:
        self._settings = settings
        self._positions: dict[TopicPartition, int] = {}
        self._read_since_seek: set[TopicPartition] = set()
        self._paused: set[TopicPartition] = set()
        self._is_consuming = False
        self._failures: dict[str | None, FaceleafError] = {}  # by topic, for the next polls to raise
        configuration = {
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "auto.offset.reset": "earliest" if options.skip_gaps else "error",
            "isolation.level": "read_committed" if options.read_committed else "read_uncommitted",
            "fetch.wait.max.ms": int(options.fetch_wait * 1000),
            "fetch.max.bytes": max(options.fetch_bytes, 2**20),
            "max.partition.fetch.bytes": options.partition_bytes,
            "queued.max.messages.kbytes": options.fetch_bytes // 1024,
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 100,
            "socket.timeout.ms": int(max(timeouts.REQUEST, options.fetch_wait + 1) * 1000),
        }
        self._connection = Connection(confluent_kafka.Consumer, settings, configuration | group)
        self._connection.wait_for_broker()

    @property
    def _client(self) -> Any:
        return self._connection.client

    def poll(self, seconds: float) -> Polled:
        if self._failures:
            raise self._failures.pop(next(iter(self._failures)))
        with translated(self._settings):
            # `consume` alone would wait until it had them all.
            if (first := self._client.poll(seconds)) is None:
                return {}
            self._is_consuming = True
            try:
                messages = [first, *self._client.consume(_MOST_RECORDS, 0)]
            finally:
                self._is_consuming = False
        polled = self._sort(messages)
        return polled if polled or not self._failures else self.poll(0)

    def _sort(self, messages: list[Message]) -> Polled:
        runs: dict[tuple[str, int], list[Record]] = {}
        ends: dict[TopicPartition, int] = {}
        unreadable: dict[TopicPartition, int] = {}
        for message in messages:
            topic, partition = place = message.topic(), message.partition()
            if unreadable and place in unreadable:
                continue
            if error := message.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    ends[TopicPartition(*place)] = message.offset()
                else:
                    self._note(error, topic, partition)
                    if error.code() in _UNREADABLE and message.offset() is not None:
                        unreadable[TopicPartition(*place)] = message.offset()
                continue
            try:
                headers = _headers(message) or ()
            except (SystemError, UnicodeDecodeError):
                headers = _readable_headers(message)
            offset, (_, timestamp) = message.offset(), message.timestamp()
            record = Record(topic, partition, offset, timestamp, message.key(), message.value(), headers)
            runs.setdefault(place, []).append(record)

        owned = set(self.partitions)  # a rebalance during `consume` may have taken some
        polled = {TopicPartition(*place): records for place, records in runs.items() if place in owned}
        self._positions.update({place: end for place, end in ends.items() if place in owned})
        for owner, records in polled.items():
            self._positions[owner] = max(records[-1].offset + 1, ends.get(owner, 0))
        self._read_since_seek.difference_update(ends)
        self._read_since_seek.update(polled)
        for owner in owned.intersection(unreadable):  # librdkafka goes on after a corrupt batch, which would lose it
            self.seek(owner, self._positions.get(owner, unreadable[owner]))
        return polled

    def _note(self, error: KafkaError, topic: str | None, partition: int) -> None:
        """librdkafka also reports what it is already recovering from, such as a lost broker or a missing topic."""
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED and not self._is_member:
            return  # reading needs no ACL on `readers_group`
        failure = translate(self._settings, error, topic)
        if error.code() in _UNREADABLE:
            failure = errors.failed(self._settings, f"partition {partition} of {topic} is damaged: {error.str()}")
        is_lasting = errors.is_final(failure) and not isinstance(failure, errors.MissingTopic)
        if is_lasting or error.code() == KafkaError._FATAL or error.code() in _UNREADABLE:
            topic = None if error.code() == KafkaError._FATAL else topic
            self._failures.setdefault(topic, errors.in_topics(failure, [topic] if topic else []))

    def position(self, partition: TopicPartition) -> int | None:
        # During a rebalance inside `consume`, librdkafka counts records that the caller has yet to get.
        if partition in self._read_since_seek and not self._is_consuming:
            with translated(self._settings):
                (found,) = self._client.position(_native([partition]))
            self._positions[partition] = max(self._positions[partition], found.offset)
        return self._positions.get(partition)

    def end(self, partition: TopicPartition) -> int | None:
        with translated(self._settings):
            _, high = self._client.get_watermark_offsets(*_native([partition]), cached=True)
        return high if high >= 0 else None

    def seek(self, partition: TopicPartition, offset: int) -> None:
        self._positions[partition] = offset
        self._read_since_seek.discard(partition)
        if partition not in self._paused:
            self._seek(partition, offset)

    def _seek(self, partition: TopicPartition, offset: int) -> None:
        deadline = time.monotonic() + timeouts.REQUEST
        while True:
            try:
                self._client.seek(confluent_kafka.TopicPartition(*partition, offset))
                return
            except KafkaException as error:  # a partition that was just assigned takes a moment to start
                if time.monotonic() >= deadline:
                    raise errors.failed(self._settings, error.args[0].str()) from None
            time.sleep(0.005)

    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        if running := set(partitions).intersection(self.partitions) - self._paused:
            self._paused |= running
            with translated(self._settings):
                self._client.pause(_native(running))

    def resume(self, partitions: Iterable[TopicPartition]) -> None:
        if paused := self._paused.intersection(partitions):
            self._paused -= paused
            with translated(self._settings):
                self._client.resume(_native(paused))
            for partition in paused - self._read_since_seek:  # librdkafka would go on after the last record it gave
                if partition in self._positions:
                    self._seek(partition, self._positions[partition])
            # With nothing to fetch, a broker's thread sleeps for up to a second. Any request wakes it, but
            # that takes time which other topics' records should not wait for.
            is_alone = len({place.topic for place in self.partitions}) == 1
            for native in _native(paused if is_alone else ()):
                with suppress(KafkaException):
                    self._client.get_watermark_offsets(native, timeout=0.002)

    def paused(self) -> set[TopicPartition]:
        return set(self._paused)

    def close(self) -> None:
        # Leaving a group waits for its coordinator, which may be dead.
        closing = Thread(target=self._disconnect, name="faceleaf-consumer-close", daemon=True)
        closing.start()
        closing.join(_CLOSE_SECONDS)

    def _disconnect(self) -> None:
        with suppress(KafkaException):
            self._connection.close()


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

    def commit(self, offsets: Offsets) -> None:
        owned = [
            confluent_kafka.TopicPartition(*place, offsets[place]) for place in self.partitions if place in offsets
        ]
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
        self._read_since_seek.difference_update(revoked)
        self.partitions = self._assignment.partitions
        if paused := self._paused.intersection(revoked):  # librdkafka would keep them paused if they came back
            self._paused -= paused
            client.resume(_native(paused))
        for place in revoked:
            self._positions.pop(place, None)

    def _lost(self, client: Any, partitions: list[Any]) -> None:
        self.joined = False
        self._revoked(client, partitions)


def _native(partitions: Iterable[TopicPartition]) -> list[Any]:
    return [confluent_kafka.TopicPartition(*place) for place in partitions]


def _neutral(partitions: list[Any]) -> list[TopicPartition]:
    return [TopicPartition(native.topic, native.partition) for native in partitions]


def _readable_headers(message: Message) -> list[Any]:
    """After `headers()` has failed on a name that is not UTF-8.

    confluent-kafka then keeps the list, with a null pointer for that name. Touching it would crash the process; the
    garbage collector's view of the pair skips it.
    """
    try:
        return [pair for pair in _headers(message) or () if len(gc.get_referents(pair)) == 2]
    except (SystemError, UnicodeDecodeError):
        return []
