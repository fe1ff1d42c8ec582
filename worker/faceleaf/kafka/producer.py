"""Writing to Kafka."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Condition
from typing import NamedTuple, Self

from faceleaf.errors import FaceleafError, Overloaded
from faceleaf.kafka import errors
from faceleaf.kafka.records import Ack, Headers
from faceleaf.settings import Settings

AckOrError = Ack | FaceleafError

MOST_REQUEST_BYTES = 2**20
BATCH_BYTES = 256 * 1024
_RECORD_OVERHEAD_BYTES = 512


class ProducerOptions(NamedTuple):
    idempotent: bool
    delivery_seconds: float
    linger_ms: int
    most_unsent_bytes: int


class Outgoing(NamedTuple):
    topic: str
    value: bytes
    key: bytes | None
    partition: int | None
    headers: Headers
    done: Callable[[AckOrError], None] | None
    size: int
    leading: Sequence[tuple[bytes, Headers]] = ()  # values that go just before it, and share its outcome


class Producer(ABC):
    """Sends records in order, and reports each one's outcome exactly once. Safe to share between threads.

    This class bounds the memory; a back end delivers. A record that fails does not stop later ones.
    """

    def __init__(self, settings: Settings, options: ProducerOptions) -> None:
        self._settings = settings
        self._options = options
        self._progress = Condition()
        self._unsent_bytes = 0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_full(self) -> bool:
        """Whether `send` would wait, or fail as `Overloaded`."""
        return self._unsent_bytes >= self._options.most_unsent_bytes

    def send(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Headers = (),
        done: Callable[[AckOrError], None] | None = None,
        wait: bool = True,
    ) -> None:
        """Queue a record. Without a `partition`, the key's murmur2 hash picks one, or with no key any is taken.

        While too much is unsent this waits, or with `wait=False` fails the record as `Overloaded`. It waits for nothing
        else, and every failure goes to `done`. That may run on any thread, this one included, and must not block.
        """
        self._queue(Outgoing(topic, value, key, partition, headers, done, len(value) + _RECORD_OVERHEAD_BYTES), wait)

    def send_together(
        self,
        topic: str,
        partition: int | None,
        records: Sequence[tuple[bytes, Headers]],
        done: Callable[[AckOrError], None],
    ) -> None:
        """Like `send` without waiting, at a fraction of the cost: `done` hears only of the last of these values."""
        *leading, (value, headers) = records
        size = sum([len(value) for value, _ in records]) + _RECORD_OVERHEAD_BYTES * len(records)
        self._queue(Outgoing(topic, value, None, partition, headers, done, size, leading), wait=False)

    def submit(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Headers = (),
        wait: bool = True,
    ) -> Future[Ack]:
        """Like `send`, with a future for Kafka's answer. Cancelling it does not take the record back."""
        future = Future[Ack]()
        future.set_running_or_notify_cancel()

        def done(outcome: AckOrError) -> None:
            if isinstance(outcome, Ack):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)

        self.send(topic, value, key=key, partition=partition, headers=headers, done=done, wait=wait)
        return future

    def deliver(
        self, topic: str, value: bytes, *, key: bytes | None = None, partition: int | None = None, headers: Headers = ()
    ) -> Ack:
        """Send one record and wait for Kafka's answer. Raises its failure."""
        return self.submit(topic, value, key=key, partition=partition, headers=headers).result()

    def flush(self, seconds: float | None = None) -> bool:
        """Wait until no record is without its outcome, and say whether that came about."""
        with self._progress:
            return self._progress.wait_for(lambda: not self._unsent_bytes, seconds)

    def close(self, seconds: float = 2) -> None:
        """Give unsent records a moment, then fail them."""
        with self._progress:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            self.flush(seconds)
            self._close()

    def _queue(self, record: Outgoing, wait: bool) -> None:
        with self._progress:
            while (is_full := self.is_full) and wait:
                self._progress.wait()
            self._unsent_bytes += record.size
        if self._closed:
            self._finish(record, self._closed_error())
        elif is_full:
            self._finish(record, Overloaded("too many records are waiting for Kafka"))
        else:
            self._send(record)

    def _finish(self, record: Outgoing, outcome: AckOrError) -> None:
        try:
            if record.done:
                record.done(outcome)
        except Exception:  # it would end the thread that reports every other record
            logging.getLogger(__name__).exception("a delivery callback failed")
        with self._progress:
            self._unsent_bytes -= record.size
            if not self._unsent_bytes or self._unsent_bytes + record.size >= self._options.most_unsent_bytes:
                self._progress.notify_all()

    def _closed_error(self) -> FaceleafError:
        return errors.failed(self._settings, "the producer was closed before Kafka confirmed the record")

    @abstractmethod
    def _send(self, record: Outgoing) -> None:
        """Never waits or raises, and leads to one call of `_finish`."""

    @abstractmethod
    def _close(self) -> None:
        """Fails what is unsent."""
