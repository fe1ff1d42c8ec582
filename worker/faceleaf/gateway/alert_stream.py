"""Alerts and verdicts as server-sent events."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from itertools import chain
from math import inf
from threading import Event, Thread

import msgspec

from faceleaf.client.feeds import Repeats, read_entry
from faceleaf.errors import FaceleafError, Unavailable
from faceleaf.gateway.galleries import Gallery
from faceleaf.gateway.history import cursor_of, within
from faceleaf.gateway.keys import now_ms
from faceleaf.kafka import Cluster, TopicPartition, read_partitions, whole_topic
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.replies import Failure
from faceleaf.store.history import AlertFilter, History

_POLL_SECONDS = 0.25
_VERDICT_SECONDS = 0.5
_ERASURE_SECONDS = 1  # Kafka has an erasure just before Redis does
_HEARTBEAT_SECONDS = 10  # keeps proxies from closing a quiet stream
_REST_SECONDS = 30  # after Redis has failed, or each alert would wait for a frozen one
_LIVE_MS = 5000  # a younger alert is sent as it is, since its worker has just checked the name
_MISSED_MS = 600_000
_MOST_UNSENT_VERDICTS = 10_000


class AlertStream:
    """One caller's stream, with a consumer and threads of its own, so that a slow reader delays nobody."""

    def __init__(self, cluster: Cluster, gallery: Gallery, cursor: str | None, wanted: AlertFilter) -> None:
        """Blocks. The place is fixed here, before the caller hears that the stream is open."""
        self._gallery, self._repeats = gallery, Repeats()
        self._wanted = wanted._replace(since=None)  # for a stream, that is where it starts
        topic = cluster.topic(gallery.topics.alerts)
        self._ends = cluster.ends(topic)
        self._erasures_end, self._erasure_due = whole_topic.end_of(cluster, gallery.topics.erasures), inf
        is_by_time = wanted.since is not None and cursor is None
        self._next = cluster.first_since(topic, wanted.since or 0) if is_by_time else within(self._ends, cursor)
        self._ask_redis_at = 0.0
        self._judged: deque[Alert] = deque(maxlen=_MOST_UNSENT_VERDICTS)

    async def events(
        self, is_allowed: Callable[[], bool], before_showing: Callable[[list[Alert]], Awaitable[None]]
    ) -> AsyncGenerator[bytes, None]:
        """An alert's id is the cursor after it. Named events are `heartbeat`, `verdict`, `erased` and `failure`."""
        following, ended = Event(), Event()
        Thread(target=self._follow_verdicts, args=[following, ended], name="faceleaf-verdicts", daemon=True).start()
        try:
            await asyncio.to_thread(following.wait, _POLL_SECONDS)
            yield f"retry: 2000\nid: {cursor_of(self._next)}\n\n".encode()
            sent_at = time.monotonic()
            async with aclosing(self._batches()) as batches:
                async for batch in batches:
                    if not is_allowed():
                        return
                    if batch:
                        await before_showing([alert for _, alert in batch])
                    due = [_event(f"id: {cursor}", alert) for cursor, alert in batch] + self._notices()
                    if due or time.monotonic() - sent_at > _HEARTBEAT_SECONDS:
                        yield b"".join(due) or _event("event: heartbeat", {"at": now_ms()})
                        sent_at = time.monotonic()
        except FaceleafError as error:
            yield _event("event: failure", Failure.of(error))
        finally:
            ended.set()

    def _notices(self) -> list[bytes]:
        judged = (self._judged.popleft() for _ in range(len(self._judged)))
        notices = [_event("event: verdict", {"alert_id": each.alert_id, "verdict": each.verdict}) for each in judged]
        if time.monotonic() >= self._erasure_due:
            self._erasure_due = inf
            notices.append(_event("event: erased", {"at": now_ms()}))
        return notices

    def _follow_verdicts(self, following: Event, ended: Event) -> None:
        """Has its own thread, because live alerts must not wait for Redis."""
        position, wanted = None, self._wanted._replace(verdict=None)
        while not ended.is_set():
            with suppress(FaceleafError):
                history = History(self._gallery.store())
                alerts, position = history.verdicts_after(position or history.last_verdict())
                self._judged.extend(filter(wanted.passes, alerts))
            following.set()
            ended.wait(_VERDICT_SECONDS)

    async def _batches(self) -> AsyncGenerator[list[tuple[str, Alert]], None]:
        polls, reader = self._polls(), ThreadPoolExecutor(1, "faceleaf-stream")
        try:
            while True:
                yield await asyncio.wrap_future(reader.submit(next, polls))
        finally:
            reader.submit(polls.close)  # after a poll that is still running
            reader.shutdown(wait=False)

    def _polls(self) -> Generator[list[tuple[str, Alert]], None, None]:
        gallery = self._gallery
        starts = {TopicPartition(gallery.topics.alerts, partition): at for partition, at in self._next.items()}
        erasures = TopicPartition(gallery.topics.erasures, whole_topic.PARTITION)
        starts[erasures] = self._erasures_end
        with read_partitions(gallery.connection_settings, starts, fetch_bytes=2**18, fetch_wait=1) as consumer:
            while True:
                batch, old, polled = [], [], consumer.poll(_POLL_SECONDS)
                if polled.pop(erasures, None):
                    self._erasure_due = min(self._erasure_due, time.monotonic() + _ERASURE_SECONDS)
                for record in chain.from_iterable(polled.values()):
                    self._next[record.partition] = record.offset + 1
                    if (alert := read_entry(record.value, Alert)) and self._repeats.is_new(alert.alert_id):
                        batch.append((cursor_of(self._next), alert))
                        if record.offset < self._ends[record.partition] or record.timestamp < now_ms() - _LIVE_MS:
                            old.append(alert)
                today = dict(zip((alert.alert_id for alert in old), self._as_of_today(old), strict=True))
                shown = ((cursor, today.get(alert.alert_id, alert)) for cursor, alert in batch)
                yield [(cursor, alert) for cursor, alert in shown if alert and self._wanted.passes(alert)]

    def _as_of_today(self, alerts: list[Alert]) -> list[Alert | None]:
        """While Redis is down, a caller who reconnects still gets the alerts that it missed, but no history."""
        if alerts and time.monotonic() >= self._ask_redis_at:
            try:
                return History(self._gallery.store()).as_of_today(alerts)
            except FaceleafError:
                self._ask_redis_at = time.monotonic() + _REST_SECONDS
        if any((alert.at or 0) < now_ms() - _MISSED_MS for alert in alerts):
            raise Unavailable("Redis cannot tell who was erased, so old alerts are not shown; live ones are")
        return list(alerts)


def _event(first_line: str, data: object) -> bytes:
    return b"%s\ndata: %s\n\n" % (first_line.encode(), msgspec.json.encode(data))
