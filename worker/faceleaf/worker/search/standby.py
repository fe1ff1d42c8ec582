"""Whether a worker that is not recent should leave its requests to the others."""

import random
import time
from collections.abc import Mapping
from math import inf

from faceleaf.errors import NoGallery
from faceleaf.kafka import Cluster
from faceleaf.store import registry
from faceleaf.worker.gallery_state import GalleryState

_EVERY_SECONDS = 0.5
_GRACE_SECONDS = 1.0  # workers that go stale together must have had time to say so
_CUT_OFF_SECONDS = 2.0
_HOLD_SECONDS = (5.0, 15.0)  # at random, so that two cut-off workers do not keep leaving together


class Standby:
    """A stale worker stays out of the requests' group while another can answer. Otherwise it says `stale`."""

    def __init__(self, cluster: Cluster, gallery: GalleryState, worker_name: str) -> None:
        self._cluster = cluster
        self._gallery = gallery
        self._name = worker_name
        self._active = True  # a worker that is starting takes no requests
        self._ask_at = -inf
        self._missed: Mapping[int, int] | None = None  # Kafka's ends when the replica was first found stale

    @property
    def is_active(self) -> bool:
        return self._active and not self._gallery.is_recent()

    def step(self, is_member: bool) -> float:
        now = time.monotonic()
        if self._gallery.is_recent():
            self._active, self._missed, self._ask_at = False, None, inf
            return inf
        self._ask_at = now + _GRACE_SECONDS if self._ask_at == inf else self._ask_at
        if now >= self._ask_at and self._gallery.log_tailer.has_loaded:
            self._ask_at = now + 1
            self._missed = self._missed or self._gallery.ends
            self._active = self._another_can_answer(is_member, now)
        return _EVERY_SECONDS

    def _another_can_answer(self, is_member: bool, now: float) -> bool:
        try:
            store = self._gallery.metadata.current().store
            if now - self._gallery.log_tailer.heard_at < _CUT_OFF_SECONDS:
                others = [other for other in registry.workers(store) if other.name != self._name]
                missing, own = registry.missing_slices(others), self._gallery.fleet.slice
                return own not in missing.get(own.of, [own]) or not all(missing.values())
        except NoGallery:
            return False
        if self._cluster.group_members(self._gallery.fleet.requests_group(self._gallery.topics)) > is_member:
            return self._others_reach_redis()
        if self._active:
            self._ask_at = now + random.uniform(*_HOLD_SECONDS)
        return False

    def _others_reach_redis(self) -> bool:
        """Without Redis, ask Kafka: ingest commits an offset only after Redis has stored what lies below it."""
        events = self._gallery.topics.events
        stored = self._cluster.committed(self._gallery.fleet.group(events), self._cluster.topic(events))
        return self._missed is not None and all(stored.get(part, 0) >= end for part, end in self._missed.items())
