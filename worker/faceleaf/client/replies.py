"""Handing each reply to the future that waits for it."""

import random
import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import cache
from threading import Event, Thread
from typing import Any, NamedTuple

import msgspec

from faceleaf.client.waiting import running_future
from faceleaf.errors import FaceleafError, Stale, Timeout, Unavailable
from faceleaf.kafka import AckOrError, TopicPartition, is_final, read_partitions
from faceleaf.protocol import codec
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.replies import Failure
from faceleaf.settings import Settings

_GRACE_SECONDS = 0.5  # for a worker's own last word, such as `stale`, to arrive
_POLL_SECONDS = 0.1  # how soon a close or a timeout is noticed
_CLOSE_SECONDS = 0.5
_FETCH_WAIT_SECONDS = 5  # delays no reply, and keeps an idle client quiet


class _Awaited(NamedTuple):
    future: Future[Any]
    kind: type
    is_array: bool
    timeout: float
    deadline: float


class Replies:
    """Reads one partition of the replies, and times requests out, on a thread of its own."""

    def __init__(self, settings: Settings, ends: Mapping[int, int]) -> None:
        """It starts at one of these `ends`, which were noted before anything was sent, so no reply can be skipped."""
        self.has_waited_in_vain = False  # set by a stale or missing reply
        self._topics = Topics(settings.gallery)
        self._awaited: dict[bytes, _Awaited] = {}
        self._closed = Event()
        topic, partition = self._topics.replies, random.choice(list(ends))
        self.address = (codec.REPLY_TOPIC, topic.encode()), (codec.REPLY_PARTITION, partition.to_bytes(4))
        start = {TopicPartition(topic, partition): ends[partition]}
        self._consumer = read_partitions(settings, start, read_committed=False, fetch_wait=_FETCH_WAIT_SECONDS)
        self._thread = Thread(target=self._read, name="faceleaf-replies", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(_CLOSE_SECONDS)
        self._fail_all(Unavailable("the client was closed"))

    def expect(self, correlation: bytes, kind: type, is_array: bool, timeout: float) -> Future[Any]:
        future, deadline = running_future(), time.monotonic() + timeout + _GRACE_SECONDS
        self._awaited[correlation] = _Awaited(future, kind, is_array, timeout, deadline)
        if self._closed.is_set():  # meanwhile, by another thread
            self._resolve(correlation, Unavailable("the client was closed"))
        return future

    def note_sent(self, correlation: bytes, outcome: AckOrError) -> None:
        if isinstance(outcome, FaceleafError):
            self._resolve(correlation, outcome)

    def _read(self) -> None:
        time_out_at = 0.0
        with self._consumer:
            while not self._closed.is_set():
                try:
                    for records in self._consumer.poll(_POLL_SECONDS).values():
                        for record in records:
                            correlation = dict(record.headers).get(codec.CORRELATION_ID)
                            self._resolve(correlation or b"", record.value or b"")
                except FaceleafError as error:
                    if is_final(error):  # after any other, the requests time out if it lasts
                        self._fail_all(error)
                    self._closed.wait(_POLL_SECONDS)
                if (now := time.monotonic()) >= time_out_at:
                    self._time_out(now)
                    time_out_at = now + _POLL_SECONDS

    def _time_out(self, now: float) -> None:
        for correlation, awaited in self._awaited.copy().items():
            if now >= awaited.deadline:
                cause = f"no reply on {self._topics.search} in {awaited.timeout:g} s; is `faceleaf serve` running?"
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
