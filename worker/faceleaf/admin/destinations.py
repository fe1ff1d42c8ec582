"""Each destination of alerts as `status`, `doctor` and the metrics show it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from faceleaf.client import Client
from faceleaf.errors import FaceleafError
from faceleaf.kafka.cluster import Cluster
from faceleaf.protocol.gallery import Topics
from faceleaf.store import Store, destinations
from faceleaf.store.destinations import SetAside, State

_WARNED_SECONDS = 86_400  # after an alert was set aside
_LISTS_SECONDS = 3


@dataclass(frozen=True)
class DestinationStatus:
    name: str
    state: State
    backlog: int  # alerts that it has yet to deliver or pass over
    fault: str | None
    failures: int
    set_aside: int
    latest_set_aside: list[SetAside]
    reported_at: float


def read_destinations(cluster: Cluster, store: Store) -> list[DestinationStatus]:
    """The backlog is counted from Kafka's ends, so it goes on growing while no gateway reports."""
    if not (reports := destinations.read(store)):
        return []
    ends, now = cluster.ends(cluster.topic(Topics(store.gallery).alerts)), time.time()
    return [
        DestinationStatus(
            name=report.name,
            state=report.state(now),
            backlog=sum(max(0, end - report.done.get(partition, end)) for partition, end in ends.items()),
            fault=report.fault,
            failures=report.failures,
            set_aside=report.set_aside,
            latest_set_aside=report.latest_set_aside,
            reported_at=report.reported_at,
        )
        for report in reports.values()
    ]


def unknown_choices(cluster: Cluster, store: Store) -> Iterator[str]:
    """The rules and lists that destinations choose, but that do not exist. A misspelt one loses all its alerts."""
    reports, gallery = destinations.read(store).values(), store.head().settings
    for report in reports:
        for rule in (name for name in report.rules if gallery.rule(name) is None):
            yield f"{report.name} chooses the rule {rule!r}, but there is none of that name: see `faceleaf rule list`"
    if not any(report.watchlists for report in reports):
        return
    # If no worker answers, another check says so.
    with suppress(FaceleafError), Client(settings=cluster.settings, timeout=_LISTS_SECONDS) as client:
        known = {each.name for each in client.lists()}
        for report in reports:
            for name in (name for name in report.watchlists if name not in known):
                yield f"{report.name} chooses the list {name!r}, but nobody is on it: see `faceleaf watchlist lists`"


def problems(found: list[DestinationStatus]) -> Iterator[tuple[Literal["warn", "fail"], str]]:
    for each in found:
        waiting = f"{each.backlog:,} {'alert waits' if each.backlog == 1 else 'alerts wait'}"
        if each.state == "silent":
            fix = f"start its gateway, or if it was removed, run `faceleaf destinations forget {each.name}`"
            yield "fail", f"no gateway is delivering to {each.name}, and {waiting}: {fix}"
        elif each.state == "failing":
            yield "fail", f"{each.name} gets no alerts, and {waiting}: {each.fault}"
        elif each.state == "late":
            yield "warn", f"{each.name} takes alerts more slowly than they come, and {waiting}"
        if each.latest_set_aside and time.time() - (last := each.latest_set_aside[-1]).at < _WARNED_SECONDS:
            named = "`faceleaf destinations list` names the latest"
            yield "warn", f"{each.name} refused an alert with {last.cause}, and has lost {each.set_aside:,}: {named}"
