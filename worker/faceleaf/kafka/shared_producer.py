"""One producer for several senders, each of which waits only for its own records."""

from collections import OrderedDict
from functools import partial
from threading import Condition, Lock
from typing import Self

from faceleaf.errors import FaceleafError, Unavailable
from faceleaf.kafka.backends import open_producer
from faceleaf.kafka.producer import AckOrError, Producer
from faceleaf.kafka.records import Headers
from faceleaf.settings import Settings

_DELIVERY_SECONDS = 20
_MOST_UNSENT_BYTES = 64 * 2**20


class SharedProducer:
    """A producer that connects when it is first needed, and again after `close`.

    It is not idempotent, since all that it sends may be repeated. An idempotent one needs an id first, which a broker
    may be unable to give for 30 s after its controller has frozen.
    """

    def __init__(self, settings: Settings, linger_ms: int = 0) -> None:
        self._settings = settings
        self._linger_ms = linger_ms
        self._connecting = Lock()
        self._producer: Producer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> Producer:
        with self._connecting:
            self._producer = self._producer or open_producer(
                self._settings,
                idempotent=False,
                delivery_seconds=_DELIVERY_SECONDS,
                linger_ms=self._linger_ms,
                most_unsent_bytes=_MOST_UNSENT_BYTES,
            )
            return self._producer

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.close()


class Deliveries:
    """One sender's records on a shared producer. It sends without waiting, until `confirm`."""

    def __init__(self, producer: SharedProducer) -> None:
        self._producer = producer
        self._progress = Condition()
        self.sent = 0
        self._unconfirmed: OrderedDict[int, None] = OrderedDict()  # by the number of those sent before
        self._failure: FaceleafError | None = None

    def send(
        self, topic: str, value: bytes, *, key: bytes | None = None, partition: int | None = None, headers: Headers = ()
    ) -> None:
        producer = self._producer.connect()
        with self._progress:
            number, self.sent = self.sent, self.sent + 1
            self._unconfirmed[number] = None
        producer.send(topic, value, key=key, partition=partition, headers=headers, done=partial(self._note, number))

    @property
    def under_way(self) -> int:
        """The records that have neither been confirmed nor failed."""
        return len(self._unconfirmed)

    def wait(self, count: int, seconds: float) -> bool:
        """Whether Kafka holds the first `count` records by then. After a failure, the caller must send all again."""
        with self._progress:
            is_done = self._progress.wait_for(lambda: self._has_settled(count), seconds)
            failure, self._failure = self._failure, None
        if failure:
            raise Unavailable(str(failure))
        return is_done

    def confirm(self) -> None:
        """Returns once Kafka holds all that was sent since the last call. Otherwise the caller must send it again."""
        if not self.wait(self.sent, 2 * _DELIVERY_SECONDS):
            raise Unavailable("Kafka did not confirm a message in time")

    def _has_settled(self, count: int) -> bool:
        return next(iter(self._unconfirmed), self.sent) >= count

    def _note(self, number: int, outcome: AckOrError) -> None:
        with self._progress:
            if isinstance(outcome, FaceleafError):
                self._failure = self._failure or outcome
            del self._unconfirmed[number]
            if self._has_settled(number):  # it was the oldest
                self._progress.notify_all()
