"""The consumer loop's handler for sightings."""

import time
from collections import deque
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from faceleaf.errors import Stale
from faceleaf.kafka import Cluster, Record, in_batches
from faceleaf.replica.replica import Replica
from faceleaf.worker.alerts.alerter import Alerter
from faceleaf.worker.alerts.cooldowns import RedisThread
from faceleaf.worker.alerts.learning import Learning
from faceleaf.worker.alerts.pictures import AlertPictures
from faceleaf.worker.alerts.rechecks import Rechecks, Rereader, Span
from faceleaf.worker.fleet import earlier_offsets
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import IDLE_SECONDS, Handler
from faceleaf.worker.turns import Turns

GRACE_SECONDS = 0.4  # that a sighting waits for the events before it, so that one just taken off a list raises nothing
_RULES_SECONDS = 0.5  # likewise, if the rules were last read this long before it, as in a worker of many galleries
_FAR_BEHIND_SECONDS = 3.0  # so far that the wait would be in vain
_MOST_HELD_BYTES = 2**21
_BATCH_BYTES = 2**18
_SHORT_POLL, _POLL_WHILE_BEHIND = 0.005, 0.05


class _Held(NamedTuple):
    records: list[Record]  # of one partition
    read_at: float
    size: int


@dataclass
class AlertHelpers:
    """What the handlers of all galleries share. A thread starts when it is first needed."""

    redis: RedisThread = field(default_factory=RedisThread)
    pictures: Executor = field(default_factory=lambda: ThreadPoolExecutor(1, "pictures"))
    rereading: Turns = field(default_factory=Turns)


class SightingHandler(Handler):
    """Decides when a sighting is checked, and when it is committed.

    A check is final if the replica holds every event that Kafka had when the sighting was read. A sighting waits
    briefly for that, and is then checked against what is known. Once the replica has caught up, it is read and checked
    again if the watched faces changed meanwhile, and only then committed.

    A replica can hold half of a rename: the watches under the new name, and the faces still under the old. So once a
    face has left a list, no check is final until the replica also holds every event that Kafka had by then.
    """

    fetch_bytes = _MOST_HELD_BYTES // 2

    def __init__(self, cluster: Cluster, gallery: GalleryState, helpers: AlertHelpers) -> None:
        self.topic = gallery.topics.sightings
        self.group = gallery.fleet.group(self.topic)
        self._cluster = cluster
        self._gallery = gallery
        self.learning = Learning(gallery)
        pictures = AlertPictures(gallery, helpers.pictures)
        self._alerter = Alerter(gallery, self.learning, pictures, helpers.redis)
        self._rereader = Rereader(cluster.settings, self.topic, helpers.rereading)
        self._replica: Replica | None = None
        self._held: deque[_Held] = deque()
        self._checked_to: dict[int, int] = {}
        self._rechecks = Rechecks()

    def wants_partitions(self) -> bool:
        return self._gallery.replica is not None and self.learning.has_started and self._gallery.is_ours()

    def open(self) -> None:
        self.outbox.connect()  # now, so that the first alert does not wait for it
        self._alerter.open(self.outbox)
        self._held, self._checked_to, self._rechecks = deque(), {}, Rechecks()
        self._rereader.start({})

    def close(self) -> None:
        self._rereader.close()

    def assign(self, partitions: list[int]) -> dict[int, int]:
        """After a takeover, what the earlier fleet has checked must raise no alert again."""
        if self._gallery.metadata.fleets[1] == self._gallery.fleet.name:
            return {}
        return earlier_offsets(self._cluster, self._gallery, self._cluster.topic(self.topic), self.group)

    def revoke(self, partitions: list[int]) -> None:
        self._held = deque(held for held in self._held if held.records[0].partition not in partitions)
        self._checked_to = {
            partition: end for partition, end in self._checked_to.items() if partition not in partitions
        }
        self._rechecks.forget(partitions)
        self._rereader.start({key: span for key, span in self._rereader.spans.items() if key not in partitions})

    def submit(self, polled: dict[int, list[Record]]) -> None:
        now = time.monotonic()
        for records in filter(None, polled.values()):
            self._gallery.heartbeats.note(records)
            self._held.append(_Held(records, now, sum(len(record.value or b"") + 100 for record in records)))
        self._gallery.freshness.want(now)
        if now > self._gallery.metadata.read_at + _RULES_SECONDS:
            self._gallery.settings_wanted.set()

    def poll(self, now: float) -> float:
        if not (self._held or self._rechecks or self._rereader.spans):
            self._replica = None  # or it would keep a replaced replica's vectors in memory
            return IDLE_SECONDS
        replica, whole_at = self._view()
        self._check_held(replica, whole_at, now)
        self._check_again(replica, whole_at)
        return _SHORT_POLL if self._held or self._rereader.spans else _POLL_WHILE_BEHIND

    def committable(self) -> dict[int, int]:
        offsets = self._checked_to | self._rechecks.starts()
        rereading = self._rereader.spans.items()
        return offsets | {key: min(span.start, offsets.get(key, span.start)) for key, span in rereading}

    def drain(self) -> None:
        """What is not final by then stays uncommitted, for the partitions' next owner."""
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        while self._held and self.wants_partitions() and (now := time.monotonic()) < deadline:
            time.sleep(self.poll(now))

    def _view(self) -> tuple[Replica, float]:
        """The replica, and the time before which it reflects every event."""
        if (replica := self._gallery.replica) is None:
            raise Stale("the gallery is not in memory, so sightings wait in Kafka")
        whole_at = self._gallery.freshness.whole_at
        if replica is not self._replica:
            self._replica = replica
            self._rechecks.distrust()
            self._rereader.distrust()
        return replica, whole_at if replica is self._gallery.replica else -inf

    def _check_held(self, replica: Replica, whole_at: float, now: float) -> None:
        watched = replica.watched
        due: list[_Held] = []
        excess = sum(held.size for held in self._held) - _MOST_HELD_BYTES
        grace = 0 if self._gallery.freshness.is_behind_since(now - _FAR_BEHIND_SECONDS) else GRACE_SECONDS
        # Half a rename would make a stranger of its person, so a sighting waits briefly for the other half too.
        if is_half_done := watched.narrowed_at > whole_at:
            self._gallery.freshness.want(watched.narrowed_at)
        known_until = min(whole_at, self._gallery.metadata.read_at + _RULES_SECONDS)
        due_until = now - grace if is_half_done else max(known_until, now - grace)
        while self._held and (self._held[0].read_at <= due_until or excess > 0):
            due.append(self._held.popleft())
            excess -= due[-1].size
        final = [record for held in due if held.read_at <= whole_at for record in held.records]
        early = [record for held in due if held.read_at > whole_at for record in held.records]
        checked_at = time.monotonic()
        for batch in in_batches(final, _BATCH_BYTES):
            self._alerter.check(batch, replica, self._behind_ms(whole_at))
        for batch in in_batches(early, _BATCH_BYTES):
            self._gallery.metrics.sightings_behind.inc(self._alerter.check(batch, replica, self._behind_ms(whole_at)))
        for records, read_at, _ in due:
            partition, end = records[0].partition, records[-1].offset + 1
            if (final_at := max(read_at, watched.narrowed_at)) > whole_at:
                self._rechecks.add(partition, Span(records[0].offset, end, final_at, checked_at))
                self._gallery.freshness.want(final_at)
            self._checked_to[partition] = end

    def _check_again(self, replica: Replica, whole_at: float) -> None:
        """A part at a time, so that new sightings come first."""
        watched = replica.watched
        if not self._rereader.spans and (due := self._rechecks.take_due(whole_at, watched.changed_at)):
            self._rereader.start(due)
        if not self._rereader.spans or self._rereader.read_at > whole_at:
            self._rereader.close()
        elif self._rereader.has_turn():
            spans, checked_at = dict(self._rereader.spans), time.monotonic()
            with self._rereader.next_records() as (records, since):
                for batch in in_batches(records, _BATCH_BYTES):
                    self._alerter.check(batch, replica, self._behind_ms(whole_at), since)
            if (final_at := watched.narrowed_at) > whole_at:
                for partition, end in {record.partition: record.offset + 1 for record in records}.items():
                    self._rechecks.put_back(partition, Span(spans[partition].start, end, final_at, checked_at))

    def _behind_ms(self, whole_at: float) -> int:
        if whole_at > -inf:
            return max(0, round((time.monotonic() - whole_at) * 1000))
        # A replica that has never been whole may lack anything since the gallery was created.
        return max(0, round(time.time() * 1000) - self._gallery.metadata.current().head.history.changes[0].time_ms)
