"""Keeps the gauges, and the worker's entry in the registry, up to date."""

from collections.abc import Callable
from contextlib import suppress
from math import inf, nan

import numpy as np

from faceleaf.admin.status import Status, count_waiting_sightings, read_without_sightings
from faceleaf.errors import FaceleafError
from faceleaf.kafka import Cluster
from faceleaf.replica.replica import Replica
from faceleaf.store import registry, safety
from faceleaf.store.registry import WorkerReport
from faceleaf.telemetry.logs import log
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.cameras import show_cameras
from faceleaf.worker.fleet import take_over_if_free
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.periodic import Wake

REPORT_SECONDS = 3.0  # half the time for which the registry keeps a report
_LONGEST_BETWEEN_READINGS = 20.0  # they lapse after 30
_QUANTILES = (0.5, 0.99, 1.0)


class Reporter:
    """Reports every three seconds, and at once when the worker becomes ready or stops being so."""

    def __init__(
        self,
        cluster: Cluster,
        gallery: GalleryState,
        describe: Callable[[], WorkerReport],
        redis_memory: Callable[[], safety.Memory],
    ) -> None:
        self._redis_memory = redis_memory
        self._cluster = cluster
        self._gallery = gallery
        self._describe = describe
        self._store = gallery.metadata.current().store  # the registry outlives an epoch
        self._seen: tuple[str | None, bool] = ("starting", False)
        self.report_wanted, self.gauges_wanted = Wake(), Wake()

    def note_state(self, why_not_ready: str | None, takes_requests: bool) -> None:
        """Wakes the steps below if the state has changed. It waits for nothing."""
        before, self._seen = self._seen, (why_not_ready, takes_requests)
        if self._seen == before:
            return
        if why_not_ready is None and before[0] is not None:
            log.info("ready", gallery=self._gallery.name)
        elif why_not_ready is not None and before[0] is None:
            log.info("not ready", cause=why_not_ready, gallery=self._gallery.name)
        self.report_wanted.set()
        self.gauges_wanted.set()

    def report(self) -> float:
        report = self._describe()
        registry.report(self._gallery.metadata.current().store, report)
        if report.role != "ingest" and not self._gallery.is_ours():
            take_over_if_free(self._cluster, self._gallery)
        return REPORT_SECONDS

    def sign_off(self) -> None:
        with suppress(FaceleafError):
            registry.sign_off(self._store, self._describe().name)

    def read_retention(self) -> float:
        events = self._gallery.topics.events
        self._gallery.metrics.retention.set(int(self._cluster.configs([events])[events]["retention.ms"]) / 1000)
        return inf

    def read_waiting_sightings(self) -> float:
        waiting = count_waiting_sightings(self._cluster, self._gallery.metadata.current().store)
        self._gallery.metrics.waiting_sightings.set(nan if waiting is None else waiting)
        return _LONGEST_BETWEEN_READINGS

    def read_gauges(self) -> float:
        store, metrics = self._gallery.metadata.current().store, self._gallery.metrics
        used, limit = self._redis_memory()
        self._gallery.why_redis_is_full = safety.why_full(used, limit)
        metrics.redis_used.set(nan if used is None else used)
        metrics.redis_limit.set(nan if limit is None else limit)
        _show_gallery(metrics, read_without_sightings(self._cluster, store, self._gallery.ends, (used, limit)))
        if replica := self._gallery.replica:
            _show_index(metrics, replica)
        return _LONGEST_BETWEEN_READINGS


def _show_gallery(metrics: Metrics, status: Status) -> None:
    metrics.slice_missing.clear()
    for part in status.missing_slices:
        metrics.slice_missing.labels(part).set(1)
    _show_destinations(metrics, status)
    show_cameras(metrics, status.cameras)
    metrics.faces.set(status.faces)
    metrics.ingest_lag.set(status.lag)
    metrics.rebuild_progress.set(status.rebuild_progress)
    metrics.rebuilding.set(status.rebuilding)
    metrics.rebuild_seconds.set(status.last_rebuild_seconds or 0)
    metrics.last_export.set(status.last_export_at or 0)
    metrics.recall_target.set(status.settings.recall)
    metrics.max_staleness.set(status.settings.max_staleness)
    metrics.calibrated_faces.set(status.settings.calibrated_faces or 0)


def _show_destinations(metrics: Metrics, status: Status) -> None:
    gauges = (
        metrics.destination_up,
        metrics.destination_backlog,
        metrics.destination_failures,
        metrics.destination_set_aside,
    )
    for gauge in gauges:
        gauge.clear()
    for each in status.destinations:
        for gauge, value in zip(gauges, (each.state == "ok", each.backlog, each.failures, each.set_aside), strict=True):
            gauge.labels(each.name).set(value)


def _show_index(metrics: Metrics, replica: Replica) -> None:
    if not replica.slow.acquire(timeout=0.5):  # a long search must not make the worker fall silent
        return
    try:
        sizes, held = replica.index.leaf_sizes(), replica.index.nbytes
    finally:
        replica.slow.release()
    metrics.leaves.set(len(sizes))
    metrics.index_bytes.set(held)
    places = np.multiply(_QUANTILES, len(sizes) - 1)  # `np.quantile` is slow on so few numbers
    for quantile, size in zip(_QUANTILES, np.interp(places, np.arange(len(sizes)), np.sort(sizes)), strict=True):
        metrics.leaf_size.labels(f"{quantile:g}").set(size)
