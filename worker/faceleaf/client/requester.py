"""Requests in flight: sends them, and hands each reply to the future that waits for it."""

import random
import time
from concurrent.futures import Future
from functools import cache, partial
from itertools import count
from threading import Event, Thread
from typing import Any, NamedTuple

import msgspec

from faceleaf.client.connection import Connection, check_size
from faceleaf.errors import FaceleafError, Stale, Timeout, Unavailable
from faceleaf.kafka import Outcome, TopicPartition, is_final, read_partitions
from faceleaf.protocol import codec
from faceleaf.protocol.replies import Failure

_GRACE_SECONDS = 0.5  # for a worker's own last word, such as `stale`, to arrive
_POLL_SECONDS = 0.05  # how soon a close is noticed
_SWEEP_SECONDS = 0.1  # how soon a timeout is
_IDLE_AFTER_SECONDS = 1
_IDLE_POLL_SECONDS = 2  # so that other callers' replies do not pile up
_CLOSE_SECONDS = 0.5
_FETCH_WAIT_SECONDS = 5  # delays no reply, and keeps an idle client quiet


class _Awaited(NamedTuple):
    future: Future[Any]
    kind: type
    is_array: bool
    timeout: float
    deadline: float


class Requester:
    """Reads one partition of the replies on one thread, and times requests out on another. Both rest while idle."""

    def __init__(self, connection: Connection, waits_for_room: bool = True) -> None:
        """Unless it `waits_for_room`, `ask` never blocks: while too much is unsent, a request is `Overloaded`."""
        self._waits_for_room = waits_for_room
        self.has_waited_in_vain = False  # set by a stale or missing reply
        self._connection = connection
        self._search, replies = connection.topics.search, connection.topics.replies
        self._numbers = count(random.randrange(connection.partitions(self._search)))
        self._awaited: dict[bytes, _Awaited] = {}
        self._closed, self._in_use = Event(), Event()
        self._asked_at = time.monotonic()

        # The place is fixed before anything is sent, so the very first reply cannot be skipped.
        with connection.cluster_once() as cluster:
            partition, end = random.choice(list(cluster.ends(cluster.topic(replies)).items()))
        self._address = (codec.REPLY_TOPIC, replies.encode()), (codec.REPLY_PARTITION, partition.to_bytes(4))
        start = {TopicPartition(replies, partition): end}
        self._consumer = read_partitions(
            connection.settings, start, read_committed=False, fetch_wait=_FETCH_WAIT_SECONDS
        )
        self._thread = Thread(target=self._read, name="faceleaf-replies", daemon=True)
        self._thread.start()
        Thread(target=self._watch_deadlines, name="faceleaf-timeouts", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._in_use.set()
        self._thread.join(_CLOSE_SECONDS)
        self._fail_all(Unavailable("the client was closed"))

    def ask(self, message: Any, kind: type, timeout: float) -> Future[Any]:
        """The future holds a `kind`, or for an array a list with a `kind` or an error for each request."""
        check_size(value := codec.encode(message))
        number, future = next(self._numbers), Future[Any]()
        future.set_running_or_notify_cancel()
        partition = number % self._connection.partitions(self._search)
        correlation = self._connection.token + number.to_bytes(8)
        self._asked_at = now = time.monotonic()
        deadline = now + timeout + _GRACE_SECONDS
        self._awaited[correlation] = _Awaited(future, kind, isinstance(message, list), timeout, deadline)
        if not self._in_use.is_set():
            self._in_use.set()
        headers, sent = (*self._address, (codec.CORRELATION_ID, correlation)), partial(self._sent, correlation)
        self._connection.producer.send(
            self._search, value, partition=partition, headers=headers, done=sent, wait=self._waits_for_room
        )
        if self._closed.is_set():  # meanwhile, by another thread
            self._resolve(correlation, Unavailable("the client was closed"))
        return future

    def _sent(self, correlation: bytes, outcome: Outcome) -> None:
        if isinstance(outcome, FaceleafError):
            self._resolve(correlation, outcome)

    def _is_idle(self) -> bool:
        return not self._awaited and time.monotonic() - self._asked_at > _IDLE_AFTER_SECONDS

    def _read(self) -> None:
        with self._consumer:
            while not self._closed.is_set():
                try:
                    if not (polled := self._consumer.poll(_POLL_SECONDS if self._in_use.is_set() else 0)):
                        self._in_use.wait(_IDLE_POLL_SECONDS)  # a long poll would wake five times a second
                    for records in polled.values():
                        for record in records:
                            correlation = dict(record.headers).get(codec.CORRELATION_ID)
                            self._resolve(correlation or b"", record.value or b"")
                except FaceleafError as error:
                    if is_final(error):  # after any other, the requests time out if it lasts
                        self._fail_all(error)
                    self._closed.wait(_POLL_SECONDS)

    def _watch_deadlines(self) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            self._time_out(time.monotonic())
            if self._is_idle():
                self._in_use.clear()
                if self._awaited or self._closed.is_set():  # either may have changed just before that
                    self._in_use.set()
                self._in_use.wait()

    def _time_out(self, now: float) -> None:
        for correlation, awaited in self._awaited.copy().items():
            if now >= awaited.deadline:
                cause = f"no reply on {self._search} in {awaited.timeout:g} s; is `faceleaf serve` running?"
                self._resolve(correlation, Timeout(cause))

    def _fail_all(self, error: FaceleafError) -> None:
        for correlation in list(self._awaited):
            self._resolve(correlation, error)

    def _resolve(self, correlation: bytes, outcome: bytes | FaceleafError) -> None:
        if (awaited := self._awaited.pop(correlation, None)) is None:
            return
        if isinstance(outcome, FaceleafError):
            result: Any = outcome
        else:
            result = (_read_array if awaited.is_array else _read_reply)(outcome, awaited.kind)
        if isinstance(result[0] if isinstance(result, list) and result else result, Stale | Timeout):
            self.has_waited_in_vain = True
        if isinstance(result, FaceleafError):
            awaited.future.set_exception(result)
        else:
            awaited.future.set_result(result)


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


def _read_reply(value: bytes | msgspec.Raw, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(value)
    except (msgspec.DecodeError, UnicodeError) as error:
        try:
            return _decoder(Failure).decode(value).error.exception()
        except (msgspec.DecodeError, UnicodeError):
            return FaceleafError(f"the reply cannot be read: {error}")


def _read_array(value: bytes, kind: type) -> Any:
    entries = _read_reply(value, list[msgspec.Raw])
    return [_read_reply(entry, kind) for entry in entries] if isinstance(entries, list) else entries
