"""The producer on kafka-python."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Condition, Thread
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError, for_code

from faceleaf.errors import FaceleafError
from faceleaf.kafka import errors, timeouts
from faceleaf.kafka.kafka_python.connection import connect, translate, translated
from faceleaf.kafka.kafka_python.repairs import abort
from faceleaf.kafka.producer import BATCH_BYTES, MOST_REQUEST_BYTES, Outgoing, Producer, ProducerOptions
from faceleaf.kafka.records import Ack
from faceleaf.settings import Settings

Report = Callable[[], object]  # leads to a callback, so it runs outside the lock

_LOOKUP_SECONDS = 0.5
_RETRY_SECONDS = 0.25


class KafkaPythonProducer(Producer):
    """kafka-python's `send` blocks on a topic that is new to it, and one failed batch can end its producer for good.

    So a record for a new topic, or any after a failure, waits in a backlog. A thread here looks the topic up or
    replaces the producer, and then sends the backlog in order.
    """

    def __init__(self, settings: Settings, options: ProducerOptions) -> None:
        super().__init__(settings, options)
        self._producer = self._connect()
        self._known: dict[str, int] = {}  # partition counts of the topics that `_producer` has metadata for
        self._is_spent = False
        self._backlog = deque[tuple[float, Outgoing]]()  # each with its deadline
        self._state = Condition()
        self._stopped = False
        self._helper = Thread(target=self._send_backlog, name="faceleaf-backlog", daemon=True)
        self._helper.start()

    def _connect(self) -> KafkaProducer:
        request_ms = self._settings.kafka_options.get("request_timeout_ms", timeouts.REQUEST * 1000)
        request_ms = int(min(request_ms, self._options.delivery_seconds * 1000))
        return connect(
            KafkaProducer,
            self._settings,
            enable_idempotence=self._options.idempotent,
            acks="all",
            linger_ms=self._options.linger_ms,
            batch_size=BATCH_BYTES,
            max_request_size=MOST_REQUEST_BYTES,
            max_block_ms=0,
            request_timeout_ms=request_ms,
            delivery_timeout_ms=int(self._options.delivery_seconds * 1000) + self._options.linger_ms,
            metadata_max_age_ms=int(timeouts.METADATA_AGE * 1000),
            metrics_enabled=False,
        )

    def _send(self, record: Outgoing) -> None:
        with self._state:
            if self._stopped:
                report: Report | None = partial(self._finish, record, self._closed_error())
            elif not (report := None if self._backlog else self._hand_over(record)):
                self._backlog.append((time.monotonic() + self._options.delivery_seconds, record))
                self._state.notify()
        if report:
            report()

    def _hand_over(self, record: Outgoing) -> Report | None:
        """None if the record has to wait."""
        if self._is_spent or not self._has_address(record):
            return None
        try:
            for value, headers in record.leading:
                self._producer.send(record.topic, value, None, list(headers), record.partition)
            sent = self._producer.send(record.topic, record.value, record.key, list(record.headers), record.partition)
        except (KafkaTimeoutError, ValueError):  # the topic is gone from the metadata, or has shrunk
            self._is_spent = True
            return None
        except KafkaError as error:
            return partial(self._finish, record, translate(self._settings, error, record.topic))
        return partial(sent.add_both, self._delivered, self._producer, record)

    def _has_address(self, record: Outgoing) -> bool:
        return 0 <= (record.partition or 0) < self._known.get(record.topic, 0)

    def _delivered(self, producer: KafkaProducer, record: Outgoing, result: Any) -> None:
        if not isinstance(result, Exception):
            self._finish(record, Ack(record.topic, result.partition, result.offset, result.timestamp))
            return
        if producer is self._producer:
            self._is_spent = True
        self._finish(record, self._closed_error() if self._stopped else translate(self._settings, result, record.topic))

    def _send_backlog(self) -> None:
        while record := self._next_waiting():
            try:
                self._prepare(record)
            except FaceleafError as error:
                self._fail_waiting(record, error)
                if not errors.is_final(error):
                    time.sleep(_RETRY_SECONDS)

    def _next_waiting(self) -> Outgoing | None:
        """Sends what can go, and returns the first record that cannot."""
        while True:
            with self._state:
                self._state.wait_for(lambda: self._backlog or self._stopped)
                if self._stopped:
                    return None
                if not (report := self._hand_over(record := self._backlog[0][1])):
                    return record
                self._backlog.popleft()
            report()

    def _prepare(self, record: Outgoing) -> None:
        if self._is_spent or record.topic in self._known:  # in the second case, partitions may have been added
            self._replace_producer()
        try:
            self._known[record.topic] = self._count_partitions(record.topic)
        except FaceleafError as error:
            self._is_spent |= errors.is_final(error)  # it would ask for that topic for ever
            raise
        if not self._has_address(record):
            raise errors.refused(f"{record.topic} has no partition {record.partition}")

    def _count_partitions(self, topic: str) -> int:
        deadline = time.monotonic() + _LOOKUP_SECONDS
        while not self._stopped:
            with translated(self._settings, topic), suppress(KafkaTimeoutError):
                return len(self._producer.partitions_for(topic))
            if time.monotonic() >= deadline:
                self._check_exists(topic)
                break
            time.sleep(0.01)
        raise errors.failed(self._settings, f"no metadata for {topic}")

    def _check_exists(self, topic: str) -> None:
        """The producer reports a missing or forbidden topic as a timeout."""
        with connect(KafkaAdminClient, self._settings) as admin, translated(self._settings, topic):
            if code := admin.describe_topics([topic])[0]["error_code"]:
                raise for_code(code)(topic)

    def _replace_producer(self) -> None:
        with suppress(KafkaError):  # its records go first
            self._producer.flush(self._options.delivery_seconds)
        fresh = self._connect()
        with self._state:
            if self._stopped:
                spent = fresh
            else:
                spent, self._producer, self._known, self._is_spent = self._producer, fresh, {}, False
        abort(spent)

    def _fail_waiting(self, cause: Outgoing, error: FaceleafError) -> None:
        """A final error fails the records that it applies to, and any other those that are out of time."""
        now, is_final, failed = time.monotonic(), errors.is_final(error), []
        with self._state:
            waiting, self._backlog = self._backlog, deque()
            for deadline, record in waiting:
                is_alike = record is cause or (record.topic == cause.topic and not self._has_address(record))
                if deadline <= now or (is_final and is_alike):
                    failed.append(record)
                else:
                    self._backlog.append((deadline, record))
        for record in failed:
            self._finish(record, error)

    def _close(self) -> None:
        with self._state:
            self._stopped, waiting, self._backlog = True, self._backlog, deque()
            self._state.notify()
        abort(self._producer)
        for _, record in waiting:
            self._finish(record, self._closed_error())
        self._helper.join(_LOOKUP_SECONDS)
