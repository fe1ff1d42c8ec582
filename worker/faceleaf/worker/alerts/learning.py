"""Keeps a learner for each rule with a false-alert rate, saves what they learn, and shows every rule in the metrics."""

import time
from collections.abc import Mapping
from math import inf
from secrets import token_hex
from threading import Lock

from msgspec.structs import replace
from prometheus_client import Gauge
from xxhash import xxh3_64_hexdigest

from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.rules import Rule
from faceleaf.store import Store, learning
from faceleaf.store.learning import WINDOW, Learnt
from faceleaf.worker.alerts.rates import Learner
from faceleaf.worker.gallery_state import GalleryState

_KEPT_MS = 86_400_000  # a record that nobody needs stays so long, since its worker may still be adding to it


class Learning:
    """`learners` is for the alerts' thread, and never waits. `step` is for a periodic task, and uses Redis."""

    def __init__(self, gallery: GalleryState) -> None:
        self.has_started = False  # it has tried once to read what earlier runs learnt
        self._gallery = gallery
        self._run = token_hex(8)
        self._lock = Lock()
        self._learners: dict[str, Learner] = {}
        self._has_records = False

    def learners(self, settings: GallerySettings) -> dict[str, Learner]:
        """By the name of their rule. A rule that is replaced keeps its learner."""
        with self._lock:
            rated = [rule.name for rule in settings.rules if rule.false_alert_rate]
            self._learners = {name: self._learners.get(name) or Learner(settings.dim) for name in rated}
            return self._learners

    def step(self) -> float:
        settings = self._gallery.metadata.settings
        try:
            if (learners := self.learners(settings)) or self._has_records:
                self._exchange(self._gallery.metadata.current().store, settings, learners)
        finally:
            self.has_started = True
        self._show(settings, learners)
        return inf

    def show_verdicts(self) -> float:
        """Another periodic step."""
        metadata = self._gallery.metadata
        rules = [rule.name for rule in metadata.settings.rules if not rule.silent]
        shares = {name: learning.marked_wrong(metadata.current().store, name)[1] or 0 for name in rules}
        _show_by_rule(self._gallery.metrics.rule_wrong, shares)
        return inf

    def _exchange(self, store: Store, settings: GallerySettings, learners: dict[str, Learner]) -> None:
        """Give each learner the others' records, and save its own if that has changed."""
        records, now_ms = learning.read(store), round(time.time() * 1000)
        changed: dict[str, Learnt] = {}
        outdated = [name for name, record in records.items() if record.rule not in learners]
        for rule in settings.rules:
            if (learner := learners.get(rule.name)) is None:
                continue
            own = f"{xxh3_64_hexdigest(rule.name.encode())}:{self._run}"
            others = {name: each for name, each in records.items() if each.rule == rule.name and name != own}
            needed = _needed(others)
            outdated += [name for name, each in others.items() if name not in needed and each.at < now_ms - _KEPT_MS]
            learner.saved = [others[name].totals for name in needed]
            if replica := self._gallery.replica:
                learner.refit(replica.watched, rule.watchlist or "")
                threshold, totals = self._threshold(rule, learner), learning.pack(learner.own)
                record = Learnt(rule.name, now_ms, learner.learnt_at, learner.faces, threshold, totals)
                if own not in records or replace(records[own], at=now_ms) != record:
                    changed[own] = record
        if changed or outdated:
            learning.write(store, changed, outdated)
        self._has_records = bool(learners)

    def _threshold(self, rule: Rule, learner: Learner) -> float | None:
        if (replica := self._gallery.replica) is None or rule.false_alert_rate is None:
            return None
        return learner.threshold(replica.watched, rule.watchlist or "", rule.false_alert_rate)

    def _show(self, settings: GallerySettings, learners: dict[str, Learner]) -> None:
        rated = {
            rule.name: self._threshold(rule, learners[rule.name]) for rule in settings.rules if rule.name in learners
        }
        known = {name: threshold for name, threshold in rated.items() if threshold is not None}
        is_learning = {rule.name: rule.name in rated and rule.name not in known for rule in settings.rules}
        _show_by_rule(self._gallery.metrics.rule_threshold, known)
        _show_by_rule(self._gallery.metrics.rule_learning, is_learning)


def _show_by_rule(gauge: Gauge, values: Mapping[str, float]) -> None:
    """Clearing the gauge first would let a scrape find it empty."""
    for name in {sample.labels["rule"] for family in gauge.collect() for sample in family.samples} - values.keys():
        gauge.remove(name)
    for name, value in values.items():
        gauge.labels(name).set(value)


def _needed(records: dict[str, Learnt]) -> list[str]:
    """The names of the records with the latest sightings, as many as fill a window."""
    names, faces = [], 0.0
    for name, record in sorted(records.items(), key=lambda entry: (-entry[1].learnt_at, entry[0])):
        if record.totals and faces < WINDOW:
            names.append(name)
            faces += learning.unpack(record.totals).faces
    return names
