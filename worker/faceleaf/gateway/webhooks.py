"""Delivering alerts to HTTP receivers: signed as Standard Webhooks specifies, in order, and at least once."""

import base64
import hmac
import random
import ssl
import time
from collections import deque
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from threading import Event
from urllib.parse import quote, urlsplit

import msgspec

from faceleaf.client.feeds import read_entry
from faceleaf.errors import FaceleafError
from faceleaf.gateway.erased_alerts import LIVE_MS, ErasedAlerts
from faceleaf.gateway.galleries import SharedRedis
from faceleaf.gateway.keys import now_ms
from faceleaf.kafka import Cluster, GroupMember, Record, TopicPartition, join_group
from faceleaf.protocol import fields
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings, Webhook
from faceleaf.telemetry.logs import log, log_fault

_ANSWER_SECONDS = 10
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30
_POLL_SECONDS = 0.25
_REJOIN_SECONDS = 5
_MOST_PENDING = 1000


def signature(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


def pause_after(failures: int) -> float:
    """Seconds."""
    return float(min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 16))) * random.uniform(
        0.8, 1
    )


class Deliverer:
    """One webhook, on a thread of its own. Its consumer group keeps its place, and lets one gateway deliver."""

    def __init__(self, name: str, webhook: Webhook, settings: Settings, cluster: Cluster, redis: SharedRedis) -> None:
        self._name, self._webhook, self._cluster = name, webhook, cluster
        self._settings = settings.model_copy(update={"gallery": webhook.gallery or settings.gallery})
        self._erased = ErasedAlerts(lambda: redis.store(self._settings))
        topics = Topics(self._settings.gallery)
        self._topic, self._group = topics.alerts, topics.webhook_group(name)
        self._watchlists = set(map(fields.nfc, webhook.watchlists))  # as alerts name them
        self._url = urlsplit(webhook.url.get_secret_value())
        self._tls = ssl.create_default_context(cafile=webhook.ca_file) if self._url.scheme == "https" else None
        self._started_ms = now_ms()
        self._pending = deque[Record]()
        self._first_places: dict[TopicPartition, int] = {}

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                self._cluster.topic(self._topic)  # the gallery may not exist yet
                self._pending.clear()
                with join_group(self._settings, self._group, [self._topic], self._assigned, self._revoked) as member:
                    self._deliver_all(member, stop)
            except FaceleafError as error:
                log.warning("webhook cannot read alerts", webhook=self._name, cause=str(error))
            except Exception as error:
                log_fault("webhook cannot read alerts", error)
            stop.wait(_REJOIN_SECONDS)

    def _assigned(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """A new webhook begins where this gateway did, and not with a week of old alerts."""
        topic = self._cluster.topic(self._topic)
        committed, starts = (
            self._cluster.committed(self._group, topic),
            self._cluster.first_since(topic, self._started_ms),
        )
        new = {place: starts[place.partition] for place in partitions if place.partition not in committed}
        self._first_places = new
        return new

    def _revoked(self, partitions: list[TopicPartition]) -> None:
        gone = {place.partition for place in partitions}
        self._pending = deque(record for record in self._pending if record.partition not in gone)

    def _deliver_all(self, member: GroupMember, stop: Event) -> None:
        failures, retry_at, is_paused = 0, 0.0, False
        while not stop.is_set():
            # Polling goes on during a back-off, or the group would take this member for dead.
            if len(self._pending) > _MOST_PENDING:
                member.pause(member.partitions)
                is_paused = True
            elif is_paused and not self._pending:
                member.resume(member.partitions)
                is_paused = False
            is_due = self._pending and time.monotonic() >= retry_at
            for records in member.poll(0 if is_due else _POLL_SECONDS).values():
                self._pending.extend(records)
            if self._first_places:
                member.commit(self._first_places)
                self._first_places = {}
            if not self._pending or time.monotonic() < retry_at:
                continue
            record = self._pending[0]
            if (fault := self._deliver(record)) is None:
                failures = 0
                self._pending.popleft()
                member.commit({TopicPartition(record.topic, record.partition): record.offset + 1})
            else:
                failures += 1
                retry_at = time.monotonic() + pause_after(failures)
                log.warning("webhook failed", webhook=self._name, cause=fault, failures=failures)

    def _deliver(self, record: Record) -> str | None:
        """Returns why it failed."""
        alert, wanted = read_entry(record.value, Alert), self._watchlists
        if alert is None or (wanted and alert.watchlist not in wanted):
            return None
        if record.timestamp < now_ms() - LIVE_MS and self._erased.among([alert]):
            return None
        try:
            status = self._post(quote(alert.alert_id, safe=":"), msgspec.json.encode(alert))
        except (OSError, HTTPException) as error:  # not its text, which may quote a token in the address
            return getattr(error, "strerror", None) or type(error).__name__
        return None if 200 <= status < 300 else f"HTTP {status}"

    def _post(self, message_id: str, body: bytes) -> int:
        """Follows no redirect, so an alert goes only where the configuration says."""
        url, timestamp = self._url, int(time.time())
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "faceleaf",
            "Faceleaf-Gallery": self._settings.gallery,
            "Webhook-Id": message_id,
            "Webhook-Timestamp": str(timestamp),
            "Webhook-Signature": signature(self._webhook.signing_key, message_id, timestamp, body),
        }
        connection = (
            HTTPSConnection(url.netloc, timeout=_ANSWER_SECONDS, context=self._tls)
            if self._tls
            else HTTPConnection(url.netloc, timeout=_ANSWER_SECONDS)
        )
        with closing(connection):
            connection.request("POST", url._replace(scheme="", netloc="", fragment="").geturl() or "/", body, headers)
            with connection.getresponse() as response:
                return response.status
