"""The one consumer loop, on which ingest, search and alerts all run."""

import time
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from math import inf
from threading import Event, Lock, Thread
from typing import Any

from faceleaf.kafka import (
    ElectedMember,
    GroupMember,
    KafkaFailure,
    Record,
    SharedProducer,
    TopicPartition,
    join_group,
    read_partitions,
)
from faceleaf.settings import Settings
from faceleaf.worker.handler import IDLE_SECONDS, Handler
from faceleaf.worker.health import OUTAGES, Outages, closing_down, watched
from faceleaf.worker.subscription import Subscription

_COMMIT_SECONDS = 1.0
_RECOMMIT_SECONDS = 10.0  # of unchanged offsets, in case a commit was lost
_OUTSIDE_SECONDS = 0.1  # between looks at handlers that want no partitions
_JOINING_SECONDS = 0.1
_SWEEP_SECONDS_A_HANDLER = 0.01
_HANDOVER_SECONDS = 0.5  # that all galleries wait for Kafka to confirm the messages of those that lose partitions
_LAST_COMMIT_SECONDS = 5.0
_SOON_SECONDS = 0.3  # a handler that is due later waits for a sweep


class ConsumerLoop:
    """A thread that feeds handlers, one a topic, as one member of the workers' consumer group.

    A handler that fails, or whose topic cannot be read, gives up that topic, so that a worker which cannot go on keeps
    no partition from one that can. With no topic left, or when the member itself fails, the loop leaves the group.
    """

    def __init__(self, part: str, settings: Settings, producer: SharedProducer) -> None:
        self._part = part
        self._settings = settings
        self._producer = producer
        self._finishing, self._finished = Event(), Future[None]()
        self._changing = Lock()
        self._subscriptions: dict[str, Subscription] = {}  # by topic; replaced, never changed
        self._member: GroupMember | None = None
        self._topics: set[str] = set()
        self._due_soon: dict[Subscription, float] = {}
        self._wait = 0.0
        self._sweep_at = self._commit_at = self._recommit_at = -inf

    def start(self) -> None:
        Thread(target=self._run, name=self._part, daemon=True).start()

    def finish(self) -> Future[None]:
        """For any thread. The loop finishes the work in hand, hands its partitions over, and ends."""
        self._finishing.set()
        return self._finished

    def add(self, subscription: Subscription) -> None:
        """For any thread. An earlier subscription to that topic must have ended."""
        with self._changing:
            if self._finishing.is_set():
                subscription.end()
            else:
                self._subscriptions = self._subscriptions | {subscription.handler.topic: subscription}

    def _run(self) -> None:
        outages, pause = Outages(self._part, self._count_outage), 0.0
        while not self._finishing.wait(pause):
            try:
                with watched(self._part):
                    pause = self.step()
            except OUTAGES as error:
                pause = outages.note(error)
            except Exception as fault:
                self._fail(fault)
                pause = 0
        try:
            with closing_down(self._part):
                self.close()
        except Exception as fault:
            self._fail(fault)
        with self._changing:
            ending, self._subscriptions = self._subscriptions, {}
        for each in ending.values():
            each.end()
        self._finished.set_result(None)

    def _count_outage(self, part: str) -> None:
        for each in self._subscriptions.values():
            each.count_outage(part)

    def _fail(self, fault: Exception) -> None:
        """A fault of the member itself is one for every gallery that it reads."""
        for each in self._subscriptions.values():
            each.fail(fault)

    def step(self) -> float:
        """Returns the seconds until the next is due."""
        try:
            # Idle handlers are looked at only in sweeps, so that a turn's cost does not grow with their number.
            if sweeps := (now := time.monotonic()) >= self._sweep_at or not self._member:
                self._sweep_at = now + min(_SWEEP_SECONDS_A_HANDLER * (len(self._subscriptions) - 1), IDLE_SECONDS)
                self._open_and_close(now)
                self._subscribe()
            if not self._member:
                return _OUTSIDE_SECONDS
            self._turn(self._member, sweeps)
        except BaseException:
            self._leave()
            raise
        return 0

    def close(self) -> None:
        """Finish the work in hand, and hand the partitions over."""
        try:
            self._drain(self._open(), _LAST_COMMIT_SECONDS)
        finally:
            self._leave()

    def _turn(self, member: GroupMember, sweeps: bool) -> None:
        polled = self._fetch(member)
        now, self._wait = time.monotonic(), IDLE_SECONDS if self._sweep_at > -inf else 0
        # Those with the fewest new records go first, and a backlog last, so that a flood delays mostly itself.
        due = sorted(polled, key=lambda each: (each in self._due_soon, sum(map(len, polled[each].values()))))
        due += self._open() if sweeps else [each for each, at in self._due_soon.items() if at <= now]
        for each in dict.fromkeys(due):
            self._due_soon.pop(each, None)
            if each.is_open:
                self._serve(each, polled.get(each))
        if (now := time.monotonic()) >= self._commit_at:
            self._commit(self._open(), patience=0, again=now >= self._recommit_at)
            self._commit_at = now + _COMMIT_SECONDS
            for each in self._open():
                each.report_stalls(now)
        self._wait = max(0, min([self._wait, *(at - now for at in self._due_soon.values())]))

    def _fetch(self, member: GroupMember) -> dict[Subscription, dict[int, list[Record]]]:
        try:
            fetched = member.poll(self._wait if member.joined else min(self._wait, _JOINING_SECONDS))
        except KafkaFailure as error:
            if not error.topics:
                raise
            self._give_up_reading(member, error)
            return {}
        polled: dict[Subscription, dict[int, list[Record]]] = {}
        for (topic, partition), records in fetched.items():
            if each := self._subscriptions.get(topic):
                polled.setdefault(each, {})[partition] = records
        return polled

    def _give_up_reading(self, member: GroupMember, error: KafkaFailure) -> None:
        """A topic's handler may have failed already, which leaves its partitions without a start."""
        member.pause(place for place in member.partitions if place.topic in error.topics)  # until they are revoked
        for each in self._open():
            if each.handler.topic in error.topics:
                each.give_up_reading(error)
                self._sweep_at = -inf

    def _serve(self, subscription: Subscription, polled: dict[int, list[Record]] | None) -> None:
        with subscription as handler:
            if polled:
                handler.submit(polled)
            wait = handler.poll(time.monotonic())
            self._wait = min(self._wait, wait)
            if wait < _SOON_SECONDS:
                self._due_soon[subscription] = time.monotonic() + wait
        if not subscription.is_open:
            self._wait, self._sweep_at = 0, -inf

    def _commit(self, subscriptions: Iterable[Subscription], patience: float, again: bool = False) -> None:
        """A crash at any step only means that some records are read again."""
        changed: dict[TopicPartition, int] = {}
        deadline = time.monotonic() + patience
        for each in subscriptions:
            with each as handler:
                # 1. Ask which records are done with, and 2. see that Kafka holds the messages that they caused.
                offsets = each.confirmed_offsets(max(0, deadline - time.monotonic()))
                if again or offsets != each.committed:
                    changed |= {TopicPartition(handler.topic, part): offset for part, offset in offsets.items()}
                    each.committed = dict(offsets)
        # 3. Store the offsets in the group.
        if changed and self._member:
            self._member.commit(changed)
        if again:
            self._recommit_at = time.monotonic() + _RECOMMIT_SECONDS

    def _drain(self, subscriptions: list[Subscription], patience: float) -> None:
        for each in subscriptions:
            with each as handler:
                handler.drain()
        self._commit([each for each in subscriptions if each.is_open], patience, again=True)

    def _open_and_close(self, now: float) -> None:
        for topic, each in self._subscriptions.items():
            if each.is_stopping:
                self._commit([each] if each.is_open else [], _HANDOVER_SECONDS)
                with self._changing:
                    self._subscriptions = {key: other for key, other in self._subscriptions.items() if key != topic}
                each.end()
            elif each.is_open and not each.handler.wants_partitions():
                self._drain([each], _HANDOVER_SECONDS)
                each.close()
            elif each.is_due(now) and self._may_open(each.handler):
                with each:
                    each.open(self._producer)

    def _may_open(self, handler: Handler) -> bool:
        """A handler starts afresh only once the group has taken back what it held before."""
        return handler.wants_partitions() and handler.topic not in self._topics | self._topics_held()

    def _subscribe(self) -> None:
        subscriptions = self._open()
        if (topics := {each.handler.topic for each in subscriptions}) == self._topics:
            return
        if not topics:
            self._leave()
            return
        if self._member:
            self._member.subscribe(sorted(topics))
        else:
            self._member = self._join(subscriptions[0].handler, sorted(topics))
        self._topics, self._wait = topics, min(self._wait, _JOINING_SECONDS)
        for each in subscriptions:
            each.attach(self._member)

    def _join(self, handler: Handler, topics: list[str]) -> GroupMember:
        join = partial(join_group, self._settings, handler.group, topics)
        options: dict[str, Any] = {
            "skip_gaps": handler.from_committed,
            "fetch_bytes": handler.fetch_bytes,
            "fetch_wait": handler.fetch_wait,
        }
        if not handler.is_elected:
            return join(self._assigned, self._revoked, partition_bytes=handler.partition_bytes, **options)
        open_reader = partial(read_partitions, self._settings, **options)
        return ElectedMember(join(lambda _: {}), open_reader, self._to_read, self._assigned, self._revoked)

    def _to_read(self, topic: str, given: list[int]) -> list[int]:
        each = self._subscriptions.get(topic)
        return each.handler.partitions_to_read(given) if each and each.is_open and topic in self._topics else []

    def _leave(self) -> None:
        member, self._member, self._topics, self._due_soon = self._member, None, set(), {}
        for each in self._open():
            each.close()
        if member:
            member.close()

    def _open(self) -> list[Subscription]:
        return [each for each in self._subscriptions.values() if each.is_open]

    def _topics_held(self) -> set[str]:
        return {place.topic for place in self._member.partitions} if self._member else set()

    def _by_subscription(self, places: list[TopicPartition]) -> dict[Subscription, list[int]]:
        found: dict[Subscription, list[int]] = {}
        for topic, partition in places:
            if (each := self._subscriptions.get(topic)) and each.is_open:
                found.setdefault(each, []).append(partition)
        return found

    def _assigned(self, added: list[TopicPartition]) -> dict[TopicPartition, int]:
        starts: dict[TopicPartition, int] = {}
        for each, partitions in self._by_subscription(added).items():
            with each as handler:
                starts |= {TopicPartition(handler.topic, part): at for part, at in handler.assign(partitions).items()}
        return starts

    def _revoked(self, removed: list[TopicPartition]) -> None:
        losing = self._by_subscription(removed)
        self._commit(losing, _HANDOVER_SECONDS)
        for each, partitions in losing.items():
            if each.is_open:
                with each as handler:
                    handler.revoke(partitions)
