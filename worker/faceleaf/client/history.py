"""The history in Redis beside the alerts topic: how far it is behind, waiting for it, and whom it knows as erased."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from faceleaf.errors import FaceleafError, Stale
from faceleaf.kafka import Cluster
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.gallery import Topics
from faceleaf.store import Store
from faceleaf.store.history import History, filing
from faceleaf.store.shard import Position

_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 15


class Lag(NamedTuple):
    offsets: dict[int, int]  # by partition, the first that the history lacks
    records: int
    is_started: bool


def lag_of(cluster: Cluster, store: Store, wait: float = 0) -> Lag:
    """Waits up to so many seconds for the alerts that Kafka holds now."""
    topic, deadline = cluster.topic(Topics(store.gallery).alerts), time.monotonic() + wait
    ends, starts = cluster.ends(topic), None
    while True:
        progress = filing.progress(store)
        stored = progress.offsets if progress.topic_id == topic.id else {}
        offsets = {partition: min(stored.get(partition, 0), end) for partition, end in ends.items()}
        if offsets != ends:  # what has expired from Kafka will never come
            starts = starts or cluster.starts(topic)
            offsets = {partition: max(offset, starts[partition]) for partition, offset in offsets.items()}
        records = sum(max(0, end - offsets[partition]) for partition, end in ends.items())
        if not records or time.monotonic() >= deadline:
            return Lag(offsets, records, progress.topic_id is not None)
        time.sleep(_POLL_SECONDS)


def whole_history(cluster: Cluster, store: Store, after: Mapping[int, int]) -> History:
    """Returns once Redis has the events at these offsets, and every alert that Kafka holds now."""
    deadline, earlier = time.monotonic() + _PATIENCE_SECONDS, None
    while any(store.positions().get(partition, Position()).offset <= offset for partition, offset in after.items()):
        if time.monotonic() > deadline:
            raise Stale("this client's writes have not taken effect; `faceleaf status` shows how far ingest is behind")
        time.sleep(_POLL_SECONDS)
    while (lag := lag_of(cluster, store, _PATIENCE_SECONDS)).records:
        if lag.offsets == earlier or not lag.is_started:  # otherwise it is catching up
            raise Stale(
                f"the history lacks {lag.records:,} alerts; it needs a running ingest worker that may read "
                f"{Topics(store.gallery).alerts}, and room in Redis"
            )
        earlier = lag.offsets
    return History(store)


class WithoutTheErased:
    """Screens the alerts that were raised before it was made. Later ones never wait for Redis.

    Following alerts needs only Kafka, so a client that cannot read Redis gets them as the topic has them.
    """

    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._open_store = open_store
        self._made_at = time.time() * 1000
        self._has_redis = True

    def __call__(self, alerts: list[Alert]) -> list[Alert]:
        past = [alert for alert in alerts if (alert.at or 0) <= self._made_at]
        if not (past and self._has_redis):
            return alerts
        try:
            found = History(self._open_store()).as_of_today(past)
        except FaceleafError:
            self._has_redis = False
            return alerts
        today = {alert.alert_id: its for alert, its in zip(past, found, strict=True)}
        kept = ((alert, today.get(alert.alert_id, alert)) for alert in alerts)
        return [replace(alert, nearer=its.nearer and alert.nearer) for alert, its in kept if its]
