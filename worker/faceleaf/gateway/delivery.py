"""Delivering a gallery's alerts to a destination, in order and at least once, and reporting how that goes."""

import time
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from threading import Event

from tenacity import Retrying, retry_if_exception_type, wait_exponential

from faceleaf.client.feeds import read_entry
from faceleaf.errors import FaceleafError
from faceleaf.gateway.galleries import SharedRedis
from faceleaf.gateway.keys import now_ms
from faceleaf.gateway.senders import FinalRefusal, Message, NotDelivered, sender_for
from faceleaf.kafka import Cluster, GroupMember, Record, TopicPartition, join_group
from faceleaf.protocol import fields
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Destination, Notification, Settings
from faceleaf.store import destinations
from faceleaf.store.destinations import DestinationReport, SetAside
from faceleaf.store.history import History
from faceleaf.telemetry.logs import log, log_fault

_PAUSES = wait_exponential(multiplier=0.5, max=30)
_POLL_SECONDS = 0.25
_REJOIN_SECONDS = 5
_REPORT_SECONDS = 2
_MOST_PENDING = 1000
_PICTURE_SECONDS = 1.5  # that a message may wait for its picture
_CLOCK_MARGIN_MS = 5000  # by which a worker's clock may be ahead of Kafka's
_SET_ASIDE_NAMED = 20


def is_wanted(destination: Destination, alert: Alert) -> bool:
    """An alert must be of one of its lists or rules, and from one of its cameras. Choosing none means all."""
    watchlists, rules = ({fields.nfc(name) for name in names} for names in (destination.watchlists, destination.rules))
    if (watchlists or rules) and alert.watchlist not in watchlists and alert.rule not in rules:
        return False
    camera = alert.sighting.camera or ""
    return not destination.cameras or any(fnmatchcase(camera, fields.nfc(each)) for each in destination.cameras)


class Deliverer:
    """Serves one destination. Its consumer group keeps its place, and lets only one gateway deliver."""

    def __init__(
        self, name: str, destination: Destination, settings: Settings, cluster: Cluster, redis: SharedRedis
    ) -> None:
        self._name, self._destination, self._cluster = name, destination, cluster
        self._sender = sender_for(name, destination)
        self._settings = settings.model_copy(update={"gallery": destination.gallery or settings.gallery})
        self._topics = Topics(self._settings.gallery)
        self._open_store = partial(redis.store, self._settings)
        self._started_ms = now_ms()
        self._pending = deque[Record]()
        self._uncommitted_starts: dict[TopicPartition, int] = {}
        self._picture_reader = ThreadPoolExecutor(1, "faceleaf-pictures")
        self._picture_reading: Future[bytes | None] | None = None
        # The reporting thread reads the rest.
        self._done: dict[int, int] = {}  # by partition that this gateway has now
        self._waiting_since: float | None = None
        self._fault: str | None = None
        self._latest_set_aside = deque[SetAside](maxlen=_SET_ASIDE_NAMED)
        self._counts, self._reported_counts = Counter(failures=0, set_aside=0), Counter[str]()

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                self._cluster.topic(self._topics.alerts)  # the gallery may not exist yet
                group, topics = self._topics.webhook_group(self._name), [self._topics.alerts]
                with join_group(self._settings, group, topics, self._assigned, self._revoked) as member:
                    self._fault = None
                    while not stop.is_set():
                        self._poll(member, 0 if self._pending else _POLL_SECONDS)
                        if self._pending:
                            self._deliver_first(member, stop)
            except FaceleafError as error:
                self._note_failure(f"the gateway cannot read the alerts: {error}")
            except Exception as error:
                self._fault = "the gateway failed; its log has the cause"
                log_fault("delivery failed", error)
            self._pending.clear()
            self._done = {}
            stop.wait(_REJOIN_SECONDS)

    def deliver(self, alert: Alert) -> None:
        """Makes one attempt, unless the alert's person has been erased. Raises NotDelivered."""
        if (allowed := self._without_the_erased(alert)) is not None:
            has_pictures = isinstance(self._destination, Notification) and self._destination.pictures
            picture = self._picture_of(alert) if has_pictures else None
            self._sender.send(Message(self._topics.gallery, allowed, picture, self._settings.console_url))

    def keep_reporting(self, stop: Event) -> None:
        """Runs on a thread of its own, so that no alert waits for Redis."""
        while not stop.wait(_REPORT_SECONDS):
            if self._done or self._fault:  # otherwise another gateway delivers, and reports
                with suppress(FaceleafError):  # whoever reads the reports cannot reach Redis either
                    self._report()

    def _deliver_first(self, member: GroupMember, stop: Event) -> None:
        record = self._pending[0]
        alert = read_entry(record.value, Alert)

        def is_still_due() -> bool:
            return bool(self._pending) and self._pending[0] is record and not stop.is_set()

        def pause(seconds: float) -> None:
            """Polling goes on, or the group would take this member for dead."""
            until = time.monotonic() + seconds
            while is_still_due() and (left := until - time.monotonic()) > 0:
                self._poll(member, min(left, _POLL_SECONDS))

        if alert and is_wanted(self._destination, alert):
            self._waiting_since = record.timestamp / 1000
            for attempt in Retrying(sleep=pause, wait=_PAUSES, retry=retry_if_exception_type(NotDelivered)):
                with attempt:
                    if not is_still_due():
                        return
                    self._attempt(alert)
        self._pending.popleft()
        self._waiting_since, self._done[record.partition] = None, record.offset + 1
        member.commit({TopicPartition(record.topic, record.partition): record.offset + 1})

    def _attempt(self, alert: Alert) -> None:
        try:
            self.deliver(alert)
        except FinalRefusal as refusal:
            self._latest_set_aside.append(SetAside(alert.alert_id, time.time(), str(refusal)))
            self._counts["set_aside"] += 1
            log.error("alert set aside", destination=self._name, alert_id=alert.alert_id, cause=str(refusal))
        except NotDelivered as failure:
            self._note_failure(str(failure))
            raise
        self._fault = None

    def _note_failure(self, cause: str) -> None:
        self._fault = cause
        self._counts["failures"] += 1
        log.warning("delivery failed", destination=self._name, cause=cause)

    def _without_the_erased(self, alert: Alert) -> Alert | None:
        """Redis is asked only if Kafka shows an erasure since the alert, so that new alerts outlast its outage."""
        try:
            erasures = self._cluster.topic(self._topics.erasures)
            firsts = self._cluster.first_since(erasures, alert.known_at - _CLOCK_MARGIN_MS)
            if firsts == self._cluster.ends(erasures):
                return alert
            return History(self._open_store()).as_of_today([alert])[0]
        except FaceleafError as error:
            raise NotDelivered(f"the gateway cannot tell whether the alert's person was erased: {error}") from None

    def _picture_of(self, alert: Alert) -> bytes | None:
        """A message goes without its picture, rather than wait long for Redis."""
        if self._picture_reading and not self._picture_reading.done():
            return None
        self._picture_reading = reading = self._picture_reader.submit(self._read_picture, alert)
        wait([reading], _PICTURE_SECONDS)
        return reading.result() if reading.done() and not reading.exception() else None

    def _read_picture(self, alert: Alert) -> bytes | None:
        """In a burst, a worker stores an alert's picture a moment after it raises the alert."""
        store = self._open_store()
        stored_by = min((alert.at or 0) / 1000, time.time()) + 1 if store.head().settings.thumbnails else 0
        while not (picture := History(store).thumbnails([alert.alert_id])[0]) and time.time() < stored_by:
            time.sleep(0.1)
        return picture

    def _poll(self, member: GroupMember, seconds: float) -> None:
        (member.pause if len(self._pending) > _MOST_PENDING else member.resume)(member.partitions)
        for records in member.poll(seconds).values():
            self._pending.extend(records)
        if self._uncommitted_starts:
            member.commit(self._uncommitted_starts)
            self._uncommitted_starts = {}

    def _assigned(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """A new destination begins where this gateway did, and not with a week of old alerts."""
        topic = self._cluster.topic(self._topics.alerts)
        committed = self._cluster.committed(self._topics.webhook_group(self._name), topic)
        starts = self._cluster.first_since(topic, self._started_ms) | committed
        self._done = self._done | {place.partition: starts[place.partition] for place in partitions}
        new = {place: starts[place.partition] for place in partitions if place.partition not in committed}
        self._uncommitted_starts = new
        return new

    def _revoked(self, partitions: list[TopicPartition]) -> None:
        gone = {place.partition for place in partitions}
        self._pending = deque(record for record in self._pending if record.partition not in gone)
        self._done = {partition: offset for partition, offset in self._done.items() if partition not in gone}
        self._fault = self._waiting_since = None

    def _report(self) -> None:
        """Adds to the last report, which may be another gateway's."""
        store = self._open_store()
        last = destinations.read(store).get(self._name, DestinationReport(self._name, 0, {}))
        counts = self._counts.copy()
        new = counts - self._reported_counts
        newly_named = list(self._latest_set_aside)[-new["set_aside"] :] if new["set_aside"] else []
        report = DestinationReport(
            name=self._name,
            reported_at=time.time(),
            done=last.done | self._done,
            waiting_since=self._waiting_since,
            fault=self._fault,
            failures=last.failures + new["failures"],
            set_aside=last.set_aside + new["set_aside"],
            latest_set_aside=[*last.latest_set_aside, *newly_named][-_SET_ASIDE_NAMED:],
            watchlists=list(map(fields.nfc, self._destination.watchlists)),
            rules=list(map(fields.nfc, self._destination.rules)),
        )
        destinations.write(store, report)
        self._reported_counts = counts
