"""The producer on librdkafka."""

from functools import partial
from threading import Event, Lock, Thread

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message

from faceleaf.errors import FaceleafError
from faceleaf.kafka import timeouts
from faceleaf.kafka.librdkafka.connection import Handle, translate
from faceleaf.kafka.producer import BATCH_BYTES, MOST_REQUEST_BYTES, Outgoing, Producer, ProducerOptions
from faceleaf.kafka.records import Ack
from faceleaf.settings import Settings

_ANY_PARTITION = -1
_POLL_SECONDS = 0.1
_IDLE_SECONDS = 10  # between looks at the errors that queue up while a broker is down


class LibrdkafkaProducer(Producer):
    """librdkafka queues and retries; one thread here hands out its delivery reports, and sleeps while none is due."""

    def __init__(self, settings: Settings, options: ProducerOptions) -> None:
        super().__init__(settings, options)
        self._handle = self._connect()
        self._handle.wait_for_broker()
        self._sending = Lock()
        self._spent: list[Handle] = []
        self._reports_due = Event()
        self._stopped = False
        self._reporter = Thread(target=self._report, name="faceleaf-deliveries", daemon=True)
        self._reporter.start()

    def _connect(self) -> Handle:
        options = {
            "enable.idempotence": self._options.idempotent,
            "acks": "all",
            "max.in.flight": 5,
            "partitioner": "murmur2_random",
            "sticky.partitioning.linger.ms": 0,
            "linger.ms": self._options.linger_ms,
            "batch.size": BATCH_BYTES,
            "message.max.bytes": MOST_REQUEST_BYTES,
            "message.timeout.ms": int(self._options.delivery_seconds * 1000),
            "request.timeout.ms": int(timeouts.REQUEST * 1000),
            "queue.buffering.max.messages": 0,  # `Producer` has the bound
        }
        return Handle(confluent_kafka.Producer, self._settings, options)

    def _send(self, record: Outgoing) -> None:
        with self._sending:
            failure = self._closed_error() if self._stopped else self._produce(record)
        if failure:
            self._finish(record, failure)
        elif not self._reports_due.is_set():
            self._reports_due.set()

    def _produce(self, record: Outgoing, may_reconnect: bool = True) -> FaceleafError | None:
        try:
            produce = self._handle.client.produce
            partition = _ANY_PARTITION if record.partition is None else record.partition
            for value, headers in record.leading:
                produce(record.topic, value, None, partition, headers=list(headers))
            produce(
                record.topic,
                record.value,
                record.key,
                partition,
                on_delivery=partial(self._delivered, record),
                headers=list(record.headers),
            )
        except KafkaException as exception:
            error = exception.args[0]
            # librdkafka remembers a topic as missing or forbidden until its next refresh, and a fatal error for good.
            if not may_reconnect or error.code() == KafkaError.MSG_SIZE_TOO_LARGE or not self._may_replace(error):
                return translate(self._settings, error, record.topic)
            try:
                spent, self._handle = self._handle, self._connect()
            except FaceleafError as failure:
                return failure
            self._spent.append(spent)
            return self._produce(record, may_reconnect=False)
        return None

    def _may_replace(self, error: KafkaError) -> bool:
        """Not while records are under way, which later ones could overtake."""
        return error.code() == KafkaError._FATAL or not len(self._handle.client)

    def _delivered(self, record: Outgoing, error: KafkaError | None, message: Message) -> None:
        if error is None:
            offset = message.offset()
            ack = Ack(record.topic, message.partition(), -1 if offset is None else offset, message.timestamp()[1])
            self._finish(record, ack)
        else:
            self._finish(record, self._explain(error, record.topic))

    def _explain(self, error: KafkaError, topic: str) -> FaceleafError:
        if error.code() in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT):
            if self._stopped:
                return self._closed_error()
            # A fatal error purges the queue.
            handles = [self._handle, *self._spent]
            error = next((fatal for each in handles for fatal in each.complaints if fatal.fatal()), error)
        return translate(self._settings, error, topic)

    def _report(self) -> None:
        while not self._stopped:
            self._reports_due.clear()
            while self._spent:
                _shut(self._spent[0])
                del self._spent[0]
            self._poll()
            if not self._unsent_bytes:
                self._reports_due.wait(_IDLE_SECONDS)
        for handle in (*self._spent, self._handle):
            _shut(handle)

    def _poll(self) -> None:
        handle = self._handle
        try:
            handle.client.poll(_POLL_SECONDS if self._unsent_bytes else 0)
        except KafkaException as fatal:
            handle.complaints[:] = [fatal.args[0]]

    def _close(self) -> None:
        with self._sending:
            self._stopped = True
        self._reports_due.set()
        self._reporter.join(timeouts.REQUEST)


def _shut(handle: Handle) -> None:
    handle.client.purge()
    while len(handle.client):
        try:
            handle.client.poll(0.01)
        except KafkaException as fatal:
            handle.complaints[:] = [fatal.args[0]]
    handle.close()
