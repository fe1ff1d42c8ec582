"""What every client and the gateway send through: the connections to Kafka, and a future for each request."""

import random
import secrets
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from threading import RLock
from typing import TYPE_CHECKING, Any

from faceleaf import limits
from faceleaf.client.replies import Replies
from faceleaf.client.waiting import off_loop, pause
from faceleaf.errors import TooLarge, Unavailable
from faceleaf.kafka import AckOrError, Cluster, Headers, PartitionCounts, Producer, open_producer
from faceleaf.late_imports import import_lock
from faceleaf.protocol import codec
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings

if TYPE_CHECKING:
    from faceleaf.store import Store

DELIVERY_SECONDS = 30
_ROOM_CHECK_SECONDS = 0.005


class Core:
    """One client's connections. Each is opened on first use, so that a camera needs no right to read.

    Its plain methods may block, and its coroutines never block an event loop. While too much is unsent, a record waits
    for room, or without `waits_for_room` fails as `Overloaded`.
    """

    def __init__(self, settings: Settings, waits_for_room: bool = True) -> None:
        self.settings = settings
        self.topics = Topics(settings.gallery)
        self.token = secrets.token_bytes(12)  # starts the correlation id of all that this client sends
        self.replies: Replies | None = None
        self._waits_for_room = waits_for_room
        self._opening = RLock()
        self._opened = ExitStack()
        self._is_closed = False
        self._producer: Producer | None = None
        self._cluster: Cluster | None = None
        self._redis: Any = None
        self._partition_counts = PartitionCounts(self.cluster)
        self._request_numbers = count(random.randrange(limits.MAX_PARTITIONS))  # so clients start on other partitions

    def close(self) -> None:
        with self._opening:
            self._is_closed = True
        self._opened.close()

    def on_close(self, close: Callable[[], None]) -> None:
        self._opened.callback(close)

    def check_open(self) -> None:
        if self._is_closed:
            raise Unavailable("the client was closed")

    def producer(self) -> Producer:
        with self._opening:
            self.check_open()
            self._producer = self._producer or self._opened.enter_context(
                open_producer(self.settings, delivery_seconds=DELIVERY_SECONDS)
            )
            return self._producer

    def cluster(self) -> Cluster:
        with self._opening:
            self.check_open()
            self._cluster = self._cluster or self._opened.enter_context(Cluster(self.settings, mostly_idle=True))
            return self._cluster

    def store(self) -> "Store":
        """Only alert rules and the history need Redis. It is opened each time, since a restore replaces it."""
        with import_lock:
            from faceleaf.store import Store  # slow to import
            from faceleaf.store.connect import connect

        with self._opening:
            self.check_open()
            self._redis = self._redis or self._opened.enter_context(closing(connect(self.settings)))
        return Store.open(self.settings, self._redis)

    def ends(self, topic: str) -> dict[int, int]:
        cluster = self.cluster()
        return cluster.ends(cluster.topic(topic))

    def open_replies(self) -> Replies:
        with self._opening:
            if self.replies is None:
                self.replies = Replies(self.settings, self.ends(self.topics.replies))
                self.on_close(self.replies.close)
            return self.replies

    async def partitions(self, topic: str) -> int:
        self.check_open()
        counts = self._partition_counts
        # Many tasks may start at once, and those that had to wait for a thread need not ask Kafka again.
        return counts.known(topic) or await off_loop(lambda: counts.known(topic) or counts.look_up(topic))

    async def send(
        self,
        topic: str,
        value: bytes,
        partition: int,
        key: bytes | None,
        headers: Headers,
        done: Callable[[AckOrError], None],
    ) -> None:
        """Returns once the record is queued. `done` hears of its fate, on another thread."""
        producer = self._producer or await off_loop(self.producer)
        while self._waits_for_room and producer.is_full:
            await pause(_ROOM_CHECK_SECONDS)
        producer.send(topic, value, key=key, partition=partition, headers=headers, done=done, wait=self._waits_for_room)

    async def ask(self, message: Any, kind: Any, timeout: float) -> Future[Any]:
        """Sends a request. The future holds a `kind`, or for an array a list with a `kind` or an error for each."""
        check_size(value := codec.encode(message))
        number = next(self._request_numbers)
        partition = number % await self.partitions(self.topics.search)
        replies = self.replies or await off_loop(self.open_replies)
        correlation = self.token + number.to_bytes(8)
        reply = replies.expect(correlation, kind, isinstance(message, list), timeout)
        headers = (*replies.address, (codec.CORRELATION_ID, correlation))
        await self.send(self.topics.search, value, partition, None, headers, partial(replies.note_sent, correlation))
        return reply


def check_size(value: bytes) -> None:
    if len(value) > limits.MAX_RECORD_BYTES:
        raise TooLarge(f"the message has {len(value):,} bytes; the limit is {limits.MAX_RECORD_BYTES:,}")
