"""One handler's place on a consumer loop."""

import time
from collections.abc import Iterable
from concurrent.futures import Future
from math import inf
from typing import NamedTuple

from faceleaf.kafka import GroupMember, KafkaFailure, SharedProducer, Stalls, TopicPartition
from faceleaf.telemetry.logs import about_gallery, log
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Handler
from faceleaf.worker.health import OUTAGES, Outages, note_progress
from faceleaf.worker.outbox import Outbox

STALL_SECONDS = 30.0
_STALL_CAUSES = "its broker is down, or a transaction is open on it"
_UNREADABLE_PAUSE = 10.0  # between tries of a topic that keeps failing, since each makes the whole group rebalance
_TRIAL_SECONDS = 5.0  # in which such a topic would have failed again


class _Checkpoint(NamedTuple):
    """Offsets that may be committed once Kafka holds the outbox's first `sent` messages."""

    offsets: dict[int, int]
    sent: int


class _Partitions:
    """One topic's part of a group member, as its handler sees it."""

    def __init__(self, member: GroupMember, topic: str) -> None:
        self._member = member
        self._topic = topic
        self._held: list[TopicPartition] = []  # the member's, of every topic
        self._owned: list[int] = []

    @property
    def owned(self) -> list[int]:
        if (held := self._member.partitions) is not self._held:
            self._held, self._owned = held, [partition for topic, partition in held if topic == self._topic]
        return self._owned

    def position(self, partition: int) -> int | None:
        return self._member.position(TopicPartition(self._topic, partition))

    def end(self, partition: int) -> int | None:
        return self._member.end(TopicPartition(self._topic, partition))

    def behind(self) -> dict[int, int]:
        """The positions of those that have more to read, and are not paused."""
        paused = self._member.paused()
        running = [partition for partition in self.owned if (self._topic, partition) not in paused]
        positions = {partition: self.position(partition) for partition in running}
        return {part: at for part, at in positions.items() if at is not None and at < (self.end(part) or 0)}

    def seek(self, partition: int, offset: int) -> None:
        self._member.seek(TopicPartition(self._topic, partition), offset)

    def pause(self, partitions: Iterable[int]) -> None:
        self._member.pause(TopicPartition(self._topic, partition) for partition in partitions)

    def resume(self, partitions: Iterable[int]) -> None:
        self._member.resume(TopicPartition(self._topic, partition) for partition in partitions)


class Subscription:
    """A handler's calls run in `with` on this. An outage there closes that handler alone, until its pause is over.

    Any other error ends the subscription.
    """

    def __init__(self, part: str, handler: Handler, gallery: GalleryState) -> None:
        self.part, self.handler = part, handler
        self.ended = Future[None]()  # holds the fault, if there was one
        self.member: GroupMember | None = None  # once the open handler's topic is subscribed to
        self.is_open = self.is_stopping = False
        self.committed: dict[int, int] = {}
        self._opens_at = self._unreadable_at = self._trial_ends_at = -inf
        self._why_unreadable: str | None = None
        self._outbox: Outbox | None = None
        self._unconfirmed: _Checkpoint | None = None
        self._gallery = gallery
        self._outages = Outages(part, self.count_outage)
        self._fault: Exception | None = None
        self._stalls: Stalls[int] | None = None

    @property
    def joined(self) -> bool:
        member = self.member
        return member is not None and member.joined

    @property
    def why_unreadable(self) -> str | None:
        return self._why_unreadable if time.monotonic() < self._trial_ends_at else None

    def is_due(self, now: float) -> bool:
        """To be opened. What it sent before must have its outcome first, or each try would add to that."""
        is_sending = self._outbox and self._outbox.under_way
        return not (self.is_open or self.is_stopping or is_sending) and now >= self._opens_at

    def stop(self) -> None:
        """For any thread. The work in hand is left to the partitions' next owner."""
        self.is_stopping = True

    def fail(self, fault: Exception) -> None:
        self._fault, self.is_stopping = self._fault or fault, True

    def end(self) -> None:
        """The loop calls this last."""
        with self:
            self.close()
        if fault := self._fault:
            self.ended.set_exception(fault)
        else:
            self.ended.set_result(None)

    def count_outage(self, part: str) -> None:
        self._gallery.metrics.errors.labels(part).inc()

    def open(self, producer: SharedProducer) -> None:
        self.handler.outbox = self._outbox = Outbox(producer, self._gallery)
        self.committed, self._unconfirmed, self.is_open = {}, None, True
        self.handler.open()

    def attach(self, member: GroupMember) -> None:
        partitions = _Partitions(member, self.handler.topic)
        self.member, self.handler.partitions = member, partitions
        self._stalls = Stalls(partitions.behind, STALL_SECONDS)

    def report_stalls(self, now: float) -> None:
        with self as handler:
            for partition, offset in self._stalls.look(now).items() if self._stalls else ():
                self.count_outage(self.part)
                place = f"partition {partition} of {handler.topic} does not get past offset {offset}"
                log.error("a partition is stuck", part=self.part, cause=f"{place}: {_STALL_CAUSES}")

    def confirmed_offsets(self, patience: float) -> dict[int, int]:
        """The latest that the handler was done with, and whose messages Kafka holds."""
        outbox = self.handler.outbox
        latest = _Checkpoint(self.handler.committable(), outbox.sent)
        earlier, self._unconfirmed = self._unconfirmed, None
        if outbox.has_confirmed(latest.sent, patience):
            return latest.offsets
        if earlier and outbox.has_confirmed(earlier.sent, 0):  # a busy outbox may never be empty
            self._unconfirmed = latest
            return earlier.offsets
        self._unconfirmed = earlier or latest
        return self.committed

    def give_up_reading(self, error: KafkaFailure) -> None:
        """The consumer cannot read this handler's topic."""
        with self:
            raise error
        now = time.monotonic()
        if now < self._unreadable_at + 3 * _UNREADABLE_PAUSE:
            self._opens_at = now + _UNREADABLE_PAUSE
            self._why_unreadable, self._trial_ends_at = str(error), self._opens_at + _TRIAL_SECONDS
        self._unreadable_at = now

    def close(self) -> None:
        was_open, self.is_open, self.member = self.is_open, False, None
        if was_open:
            self.handler.close()

    def __enter__(self) -> Handler:
        about_gallery.set(self._gallery.name)
        note_progress()
        return self.handler

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if isinstance(error, OUTAGES):
            self._opens_at = time.monotonic() + self._outages.note(error)
        elif isinstance(error, Exception):
            self.fail(error)
        if isinstance(error, Exception):
            self.close()
        about_gallery.set(None)
        return isinstance(error, Exception)
