"""Sends replies where the request's headers say, and nowhere outside the gallery's reply topics."""

import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

from faceleaf import limits
from faceleaf.errors import FaceleafError, Overloaded, Unavailable
from faceleaf.kafka import AckOrError, Cluster, Headers, Producer
from faceleaf.protocol import codec
from faceleaf.protocol.replies import Failure
from faceleaf.query.failures import failure_of
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.periodic import Wake
from faceleaf.worker.request_memory import Allowance
from faceleaf.worker.search.jobs import Job

_LONGEST_TOPIC = 249
_REPLY_OVERHEAD = 512
_LARGE_REPLY = 64 * 1024

_Reply = tuple[bytes, Headers]


class _Unaddressed(NamedTuple):
    topic: bytes
    partition: int | None
    replies: list[_Reply]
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
        self._unaddressed: deque[_Unaddressed] = deque()
        self._partitions: dict[bytes, int] = {}  # of the topics that are known to exist
        self._producer = producer
        self._metrics = gallery.metrics
        self._memory = Allowance(gallery.fleet.request_memory)  # for the unaddressed replies
        self._misaddressed, self._undelivered = map(gallery.metrics.replies_dropped.labels, ("address", "kafka"))

    def send(self, jobs: Sequence[Job]) -> None:
        started = time.monotonic()
        by_address: dict[tuple[bytes | None, bytes | None], list[_Reply]] = defaultdict(list)
        for job in jobs:
            headers = dict(job.record.headers)
            correlation = headers.get(codec.CORRELATION_ID)
            beside = len(correlation) if correlation else 0
            try:
                value = job.reply(limits.MAX_RECORD_BYTES - beside)
            except Exception as error:
                value = job.reply_only(failure_of(error))
            address = headers.get(codec.REPLY_TOPIC), headers.get(codec.REPLY_PARTITION)
            reply = value, () if correlation is None else [(codec.CORRELATION_ID, correlation)]
            if len(value) + beside > _LARGE_REPLY:  # Kafka may refuse it, so it goes alone
                self._address(*address, [reply])
            else:
                by_address[address].append(reply)
        for address, replies in by_address.items():
            self._address(*address, replies)
        _count_replies(self._metrics, jobs, started, time.monotonic())

    def look_up(self) -> float:
        """Returns the seconds until it is next due, unless `lookup_wanted` is set."""
        if held := [self._unaddressed.popleft() for _ in range(len(self._unaddressed))]:
            with suppress(Unavailable):
                found = self._cluster.existing({each.topic.decode() for each in held})
                self._partitions |= {name.encode(): len(topic.partitions) for name, topic in found.items()}
            for topic, partition, replies, size in held:
                if not self._post(topic, partition, replies):
                    self._misaddressed.inc(len(replies))
                self._memory.add(-size)
        return inf

    def _is_allowed(self, topic: bytes) -> bool:
        return len(topic) <= _LONGEST_TOPIC and bool(self._allowed.fullmatch(topic))

    def _address(self, topic: bytes | None, named: bytes | None, replies: list[_Reply]) -> None:
        topic, partition = topic or self._default, int.from_bytes(named) if named and len(named) == 4 else None
        if (named and partition is None) or not (topic in self._partitions or self._is_allowed(topic)):
            self._misaddressed.inc(len(replies))
        elif not self._post(topic, partition, replies):
            self._hold(topic, partition, replies)

    def _post(self, topic: bytes, partition: int | None, replies: list[_Reply]) -> bool:
        if (partition or 0) >= self._partitions.get(topic, 0):
            return False
        self._producer.send_together(topic.decode(), partition, replies, partial(self._note, len(replies)))
        return True

    def _hold(self, topic: bytes, partition: int | None, replies: list[_Reply]) -> None:
        if self._memory.room <= 0:
            self._misaddressed.inc(len(replies))
            return
        size = sum(_REPLY_OVERHEAD + len(value) + sum(len(each) for _, each in headers) for value, headers in replies)
        self._memory.add(size)
        self._unaddressed.append(_Unaddressed(topic, partition, replies, size))
        self.lookup_wanted.set()

    def _note(self, replies: int, outcome: AckOrError) -> None:
        if isinstance(outcome, FaceleafError):
            self._undelivered.inc(replies)
            if not isinstance(outcome, Unavailable | Overloaded):  # a reply topic may have been deleted
                self._partitions = {}


def _count_replies(metrics: Metrics, jobs: Sequence[Job], replying_at: float, now: float) -> None:
    """It makes only a few metric calls for the whole batch."""
    metrics.search_stage_seconds.labels("reply").observe(now - replying_at)
    by_read_time: dict[float, int] = {}
    for job in jobs:
        by_read_time[job.read_at] = by_read_time.get(job.read_at, 0) + len(job.answers)
    for read_at, count in by_read_time.items():
        metrics.search_seconds.observe(now - read_at, count)
    codes = [answer.error.code for job in jobs for answer in job.answers if isinstance(answer, Failure)]
    metrics.requests.labels("ok").inc(sum(by_read_time.values()) - len(codes))
    if codes:
        for code, count in Counter(codes).items():
            metrics.requests.labels(code).inc(count)
