"""Keeps the gauges, and the worker's entry in the registry, up to date."""

import time
from collections.abc import Callable
from math import inf

import numpy as np

from faceleaf.admin.status import Status, read_status
from faceleaf.kafka import Cluster
from faceleaf.replica.replica import Replica
from faceleaf.store import registry, safety
from faceleaf.store.registry import WorkerReport
from faceleaf.telemetry.logs import log
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.takeover import take_over_if_free

_LOOK_SECONDS = 0.25
_REPORT_SECONDS = 2.0
_LONGEST_LOOK_SECONDS = 3.0
_MOST_EXTRA_SECONDS = 4  # between the reports of a worker with many galleries
_LONGEST_BETWEEN_READINGS = 20.0  # they lapse after 30
_RETENTION_SECONDS = 60.0
_QUANTILES = (0.5, 0.99, 1.0)


class Reporter:
    """Reports every two to six seconds, and at once when the worker becomes ready or stops being so."""

    def __init__(
        self,
        cluster: Cluster,
        gallery: GalleryState,
        describe: Callable[[], WorkerReport],
        redis_memory: Callable[[], tuple[int, int]],
    ) -> None:
        self._redis_memory = redis_memory
        self._cluster = cluster
        self._gallery = gallery
        self._describe = describe
        self._reported: WorkerReport | None = None
        self._was_ready = False
        self._report_at = self._read_at = self._retention_at = -inf

    def step(self) -> float:
        now, report = time.monotonic(), self._describe()
        if report.ready != self._was_ready:
            self._was_ready = report.ready
            if report.ready:
                log.info("ready")
            else:
                log.info("not ready", cause=report.doing)
        pace, has_changed = self._gallery.fleet.pace, self._reported is None or _differs(report, self._reported)
        look_in = min(_LOOK_SECONDS * (pace if report.ready else 1), _LONGEST_LOOK_SECONDS)
        if now + look_in / 2 >= self._report_at or has_changed:
            self._report(report, extra := min(int(pace) - 1, _MOST_EXTRA_SECONDS))
            self._report_at = now + _REPORT_SECONDS + extra
        if now >= self._read_at or has_changed:
            self._read_gauges()
            self._read_at = now + min(_REPORT_SECONDS * pace, _LONGEST_BETWEEN_READINGS)
        if now >= self._retention_at:
            self._retention_at = now + _RETENTION_SECONDS * pace
            events = self._gallery.topics.events
            self._gallery.metrics.retention.set(int(self._cluster.configs([events])[events]["retention.ms"]) / 1000)
        return look_in

    def _report(self, report: WorkerReport, extra_seconds: int) -> None:
        registry.report(self._gallery.metadata.current().store, report, extra_seconds)
        self._reported = report
        if report.role != "ingest" and not self._gallery.is_ours():
            take_over_if_free(self._cluster, self._gallery)

    def _read_gauges(self) -> None:
        store, metrics = self._gallery.metadata.current().store, self._gallery.metrics
        used, limit = self._redis_memory()
        self._gallery.why_redis_is_full = safety.why_full(used, limit)
        metrics.redis_used.set(used)
        metrics.redis_limit.set(limit)
        _show_gallery(metrics, read_status(self._cluster, store, self._gallery.ends, (used, limit)))
        if replica := self._gallery.replica:
            _show_index(metrics, replica)


def _differs(report: WorkerReport, other: WorkerReport) -> bool:
    return (report.doing, report.takes_requests) != (other.doing, other.takes_requests)


def _show_gallery(metrics: Metrics, status: Status) -> None:
    metrics.slice_missing.clear()
    for part in status.missing_slices:
        metrics.slice_missing.labels(part).set(1)
    metrics.faces.set(status.faces)
    metrics.ingest_lag.set(status.lag)
    metrics.rebuild_progress.set(status.rebuild_progress)
    metrics.rebuilding.set(status.rebuilding)
    metrics.rebuild_seconds.set(status.last_rebuild_seconds or 0)
    metrics.last_export.set(status.last_export_at or 0)
    metrics.recall_target.set(status.settings.recall)
    metrics.max_staleness.set(status.settings.max_staleness)
    metrics.calibrated_faces.set(status.settings.calibrated_faces or 0)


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
