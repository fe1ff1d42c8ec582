"""A consumer on librdkafka."""

import gc
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import Any

import confluent_kafka
from confluent_kafka import OFFSET_STORED, KafkaError, KafkaException, Message

from faceleaf.errors import FaceleafError
from faceleaf.kafka import errors, timeouts
from faceleaf.kafka.consumer import ConsumerOptions, Offsets, Polled, Reader, Stalls, readers_group
from faceleaf.kafka.librdkafka.connection import Handle, translate, translated
from faceleaf.kafka.librdkafka.fallback import FallbackReader, is_misnumbered
from faceleaf.kafka.records import Record, TopicPartition
from faceleaf.settings import Settings

_MOST_RECORDS = 20_000  # of one poll
_CLOSE_SECONDS = 3
_STALL_SECONDS = 3.0
_FALLBACK_POLL_SECONDS = 0.05
_COMMITTED_SECONDS = 0.5
# Where `headers()` fails, it sets an exception and still returns. Only a call from C is sure to notice.
_headers = methodcaller("headers")
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}


class LibrdkafkaConsumer(Reader):
    """Keeps its own positions, since librdkafka's are unset before the first record and out of date after a seek."""

    def __init__(self, settings: Settings, options: ConsumerOptions, starts: Offsets) -> None:
        self._open(settings, options, {"group.id": readers_group(settings.gallery)})
        self._is_member = False
        self.partitions = []
        self.add(starts)

    def add(self, starts: Offsets) -> None:
        self.partitions = sorted({*self.partitions, *starts})
        self._positions.update(starts)
        with translated(self._settings):
            self._client.incremental_assign(
                [confluent_kafka.TopicPartition(*place, at) for place, at in starts.items()]
            )

    def remove(self, partitions: Collection[TopicPartition]) -> None:
        self.partitions = sorted(set(self.partitions).difference(partitions))
        with translated(self._settings):
            self._forget(self._client, partitions)
            self._client.incremental_unassign(native_partitions(partitions))

    def _forget(self, client: Any, partitions: Collection[TopicPartition]) -> None:
        self._read_since_seek.difference_update(partitions)
        self._misnumbered.difference_update(partitions)
        if paused := self._paused.intersection(partitions):  # librdkafka would keep them paused if they came back
            self._paused -= paused
            client.resume(native_partitions(paused))
        for place in partitions:
            self._positions.pop(place, None)

    def _open(self, settings: Settings, options: ConsumerOptions, group: dict[str, Any]) -> None:
        self._settings = settings
        self._positions: dict[TopicPartition, int] = {}
        self._read_since_seek: set[TopicPartition] = set()
        self._paused: set[TopicPartition] = set()
        self._is_consuming = False
        self._failures: dict[str | None, FaceleafError] = {}  # by topic, for the next polls to raise
        self._misnumbered: set[TopicPartition] = set()  # may send librdkafka past the end, to stop or start over
        self._stalls = Stalls(self._behind, _STALL_SECONDS)
        self._fallback = FallbackReader(settings, options)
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
        self._handle = Handle(confluent_kafka.Consumer, settings, configuration | group)
        self._handle.wait_for_broker()

    @property
    def _client(self) -> Any:
        return self._handle.client

    def poll(self, seconds: float) -> Polled:
        if self._failures:
            raise self._failures.pop(next(iter(self._failures)))
        if polled := self._from_fallback():
            return polled
        polled = self._fetch(min(seconds, _FALLBACK_POLL_SECONDS) if self._fallback.is_reading else seconds)
        if stalled := self._stalls.look(time.monotonic()):
            self._fall_back(stalled)
        return polled if polled or not self._failures else self.poll(0)

    def _fetch(self, seconds: float) -> Polled:
        with translated(self._settings):
            # `consume` alone would wait until it had them all.
            if (first := self._client.poll(seconds)) is None:
                return {}
            self._is_consuming = True
            try:
                messages = [first, *self._client.consume(_MOST_RECORDS, 0)]
            finally:
                self._is_consuming = False
        return self._sort(messages)

    def _sort(self, messages: list[Message]) -> Polled:
        runs: dict[tuple[str, int], list[Record]] = {}
        ends: dict[TopicPartition, int] = {}
        unreadable: dict[TopicPartition, int] = {}
        failed: list[Message] = []
        for message in messages:
            topic, partition = place = message.topic(), message.partition()
            if unreadable and place in unreadable:
                continue
            if error := message.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    ends[TopicPartition(*place)] = message.offset()
                else:
                    failed.append(message)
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
        for owner in self._find_misnumbered(polled):
            ends.pop(owner, None)
            unreadable[owner] = polled.pop(owner)[0].offset
        self._positions.update({place: end for place, end in ends.items() if place in owned})
        for owner, records in polled.items():
            self._positions[owner] = max(records[-1].offset + 1, ends.get(owner, 0))
        self._read_since_seek.difference_update(ends)
        self._read_since_seek.update(polled)
        for message in failed:
            self._note(message)
        self._misnumbered.difference_update(polled)
        for owner in owned.intersection(unreadable):  # librdkafka goes on after a corrupt batch, which would lose it
            self.seek(owner, self._positions.get(owner, unreadable[owner]))
        return polled

    def _find_misnumbered(self, polled: Polled) -> list[TopicPartition]:
        at = self._positions.get
        found = [
            place
            for place, run in polled.items()
            if is_misnumbered(run, at(place), partial(self.end, place))
            or (place in self._misnumbered and run[0].offset < at(place, 0))
        ]
        if found:
            self._misnumbered.update(found)
            self._fall_back({place: at(place, OFFSET_STORED) for place in found})
        return found

    def _behind(self) -> Offsets:
        behind, watermarks = {}, self._client.get_watermark_offsets
        with translated(self._settings):
            for place in set(self.partitions) - self._paused:
                position = self._positions.get(place, OFFSET_STORED)
                if max(position, 0) < watermarks(confluent_kafka.TopicPartition(*place), cached=True)[1]:
                    behind[place] = position
        return behind

    def _fall_back(self, starts: Offsets) -> None:
        """A partition that began at its group's offset has no known position until it has been read from."""
        if unknown := [place for place, start in starts.items() if start == OFFSET_STORED]:
            with suppress(KafkaException):
                for found in self._client.committed(native_partitions(unknown), _COMMITTED_SECONDS):
                    if not found.error:
                        self._positions[TopicPartition(found.topic, found.partition)] = max(found.offset, 0)
        self._fallback.begin({place: self._positions[place] for place in starts if place in self._positions})

    def _from_fallback(self) -> Polled:
        polled = {}
        for place, (start, end, records) in self._fallback.take().items():
            if self._positions.get(place) == start and place not in self._paused:
                self.seek(place, end)
                polled[place] = records
        return {place: records for place, records in polled.items() if records}

    def _note(self, message: Any) -> None:
        """librdkafka also reports what it is already recovering from, such as a lost broker or a missing topic."""
        error, topic, partition = message.error(), message.topic(), message.partition()
        place = TopicPartition(topic, partition)
        if error.code() == KafkaError._AUTO_OFFSET_RESET and place in self._misnumbered:
            position = self._positions.get(place, message.offset())
            if position != message.offset():
                self.seek(place, position)
                return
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
                (found,) = self._client.position(native_partitions([partition]))
            self._positions[partition] = max(self._positions[partition], found.offset)
        return self._positions.get(partition)

    def end(self, partition: TopicPartition) -> int | None:
        with translated(self._settings):
            _, high = self._client.get_watermark_offsets(*native_partitions([partition]), cached=True)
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
                if partition in self._misnumbered:
                    with translated(self._settings):
                        self._client.incremental_unassign(native_partitions([partition]))
                        self._client.incremental_assign([confluent_kafka.TopicPartition(*partition, offset)])
                    return
                if time.monotonic() >= deadline:
                    raise errors.failed(self._settings, error.args[0].str()) from None
            time.sleep(0.005)

    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        if running := set(partitions).intersection(self.partitions) - self._paused:
            self._paused |= running
            with translated(self._settings):
                self._client.pause(native_partitions(running))

    def resume(self, partitions: Iterable[TopicPartition]) -> None:
        if paused := self._paused.intersection(partitions):
            self._paused -= paused
            with translated(self._settings):
                self._client.resume(native_partitions(paused))
            for partition in paused - self._read_since_seek:  # librdkafka would go on after the last record it gave
                if partition in self._positions:
                    self._seek(partition, self._positions[partition])
            # With nothing to fetch, a broker's thread sleeps for up to a second. Any request wakes it, but
            # that takes time which other topics' records should not wait for.
            is_alone = len({place.topic for place in self.partitions}) == 1
            for native in native_partitions(paused if is_alone else ()):
                with suppress(KafkaException):
                    self._client.get_watermark_offsets(native, timeout=0.002)

    def paused(self) -> set[TopicPartition]:
        return set(self._paused)

    def close(self) -> None:
        self._handle.close_within(_CLOSE_SECONDS)


def native_partitions(partitions: Iterable[TopicPartition]) -> list[Any]:
    return [confluent_kafka.TopicPartition(*place) for place in partitions]


def _readable_headers(message: Message) -> list[Any]:
    """After `headers()` has failed on a name that is not UTF-8.

    confluent-kafka then keeps the list, with a null pointer for that name. Touching it would crash the process; the
    garbage collector's view of the pair skips it.
    """
    try:
        return [pair for pair in _headers(message) or () if len(gc.get_referents(pair)) == 2]
    except (SystemError, UnicodeDecodeError):
        return []
