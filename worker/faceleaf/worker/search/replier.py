"""Sends replies where the request's headers say, and nowhere outside the gallery's reply topics."""

import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from faceleaf import limits
from faceleaf.errors import FaceleafError, Overloaded, Unavailable
from faceleaf.kafka import Cluster, Headers, Outcome, Producer, open_producer
from faceleaf.protocol import codec
from faceleaf.query.failures import failure_of
from faceleaf.settings import Settings
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.supervisor import Wake

_LONGEST_TOPIC = 249
_LOOKUP_BACKLOG = 16 * 2**20  # bytes
_REPLY_OVERHEAD = 512
_IDLE_SECONDS = 60.0


def open_reply_producer(settings: Settings) -> Producer:
    """A reply is useless after its caller's timeout, so it is not worth long retries. A repeat does no harm."""
    return open_producer(settings, idempotent=False, delivery_seconds=10, most_unsent_bytes=32 * 2**20)


class _Outgoing(NamedTuple):
    topic: bytes
    partition: int | None
    headers: Headers
    value: bytes
    size: int


class Replier:
    """`send` never waits. A reply to a topic or partition that is not known to exist goes through `look_up`.

    That runs on another thread, so a wrong address delays no other reply, and makes no broker create a topic.
    """

    def __init__(self, cluster: Cluster, gallery: GalleryState, producer: Producer) -> None:
        replies_topic = gallery.topics.replies
        self.lookup_wanted = Wake()
        self._cluster = cluster
        self._default = replies_topic.encode()
        self._allowed = re.compile(rf"{re.escape(replies_topic)}(\.[\w.-]+)?".encode())
        self._unaddressed: deque[_Outgoing] = deque()
        self._bytes_queued = self._bytes_looked_up = 0
        self._partitions: dict[bytes, int] = {}  # of the topics that are known to exist
        self._producer = producer
        self._memory = gallery.fleet.request_memory
        self._misaddressed, self._undelivered = map(gallery.metrics.replies_dropped.labels, ("address", "kafka"))

    @property
    def held_bytes(self) -> int:
        return self._bytes_queued - self._bytes_looked_up

    def send(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            headers = dict(job.record.headers)
            topic = headers.get(codec.REPLY_TOPIC) or self._default
            named = headers.get(codec.REPLY_PARTITION)
            if (named and len(named) != 4) or not (topic in self._partitions or self._is_allowed(topic)):
                self._misaddressed.inc()
                continue
            partition = int.from_bytes(named) if named else None
            correlation = headers.get(codec.CORRELATION_ID)
            echoed = [] if correlation is None else [(codec.CORRELATION_ID, correlation)]
            try:
                value = job.reply(limits.MAX_RECORD_BYTES - len(correlation or b""))
            except Exception as error:
                value = job.reply_only(failure_of(error))
            if not self._post(topic, partition, echoed, value):
                size = len(value) + len(correlation or b"") + _REPLY_OVERHEAD
                self._hold(_Outgoing(topic, partition, echoed, value, size))

    def look_up(self) -> float:
        """Returns the seconds until it is next due, unless `lookup_wanted` is set."""
        if replies := [self._unaddressed.popleft() for _ in range(len(self._unaddressed))]:
            with suppress(Unavailable):
                found = self._cluster.existing({reply.topic.decode() for reply in replies})
                self._partitions |= {name.encode(): len(topic.partitions) for name, topic in found.items()}
            self._misaddressed.inc(sum(not self._post(*reply[:4]) for reply in replies))
            self._bytes_looked_up += sum(reply.size for reply in replies)
        return _IDLE_SECONDS

    def _is_allowed(self, topic: bytes) -> bool:
        return len(topic) <= _LONGEST_TOPIC and bool(self._allowed.fullmatch(topic))

    def _post(self, topic: bytes, partition: int | None, headers: Headers, value: bytes) -> bool:
        if (partition or 0) >= self._partitions.get(topic, 0):
            return False
        self._producer.send(topic.decode(), value, partition=partition, headers=headers, done=self._note, wait=False)
        return True

    def _hold(self, reply: _Outgoing) -> None:
        if self.held_bytes >= self._memory.limit(self, _LOOKUP_BACKLOG):
            self._misaddressed.inc()
            return
        self._bytes_queued += reply.size
        self._unaddressed.append(reply)
        self.lookup_wanted.set()

    def _note(self, outcome: Outcome) -> None:
        if isinstance(outcome, FaceleafError):
            self._undelivered.inc()
            if not isinstance(outcome, Unavailable | Overloaded):  # a reply topic may have been deleted
                self._partitions = {}
