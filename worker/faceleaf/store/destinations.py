"""How the delivery of alerts to each webhook and notification is going, as gateways last reported it."""

from typing import Literal

import msgspec

from faceleaf.store import keys
from faceleaf.store.connect import redis_errors
from faceleaf.store.store import Store

State = Literal["ok", "failing", "late", "silent"]

SILENT_SECONDS = 30
LATE_SECONDS = 30


class SetAside(msgspec.Struct):
    """An alert that its receiver refused for good."""

    alert_id: str
    at: float
    cause: str


class DestinationReport(msgspec.Struct):
    """Times are epoch seconds."""

    name: str
    reported_at: float
    done: dict[int, int]  # by partition of the alerts' topic, the first offset that is still to be delivered
    waiting_since: float | None = None  # when the oldest undelivered alert was raised
    fault: str | None = None  # why the latest attempt failed
    failures: int = 0  # attempts that ever failed
    set_aside: int = 0  # alerts that were ever set aside
    latest_set_aside: list[SetAside] = []
    watchlists: list[str] = []  # these two are what its settings choose
    rules: list[str] = []

    def state(self, now: float) -> State:
        if now - self.reported_at > SILENT_SECONDS:
            return "silent"
        if self.fault:
            return "failing"
        return "late" if self.waiting_since and self.reported_at - self.waiting_since > LATE_SECONDS else "ok"


def write(store: Store, report: DestinationReport) -> None:
    with redis_errors():
        store.redis.hset(_key(store), report.name, msgspec.json.encode(report))


def read(store: Store) -> dict[str, DestinationReport]:
    """By name, in order."""
    with redis_errors():
        found = [msgspec.json.decode(text, type=DestinationReport) for text in store.redis.hvals(_key(store))]
    return {report.name: report for report in sorted(found, key=lambda report: report.name)}


def forget(store: Store, name: str) -> bool:
    """Returns whether it had reported."""
    with redis_errors():
        return bool(store.redis.hdel(_key(store), name))


def _key(store: Store) -> str:
    return keys.key(store.gallery, "destinations")
