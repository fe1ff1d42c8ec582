"""Cameras' heartbeats, on their way from the sightings' topic to Redis and to the metrics."""

from collections.abc import Sequence
from math import inf
from threading import Lock

from faceleaf import limits
from faceleaf.kafka import Record
from faceleaf.protocol.cameras import CameraHealth, Heartbeat, heartbeats_in
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store import cameras
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.periodic import Wake

MOST_LABELS = 200  # cameras of a gallery that have series of their own


class Heartbeats:
    """Holds each camera's last heartbeat until `store` has run, so that alerting never waits for Redis."""

    def __init__(self, metadata: MetadataCache) -> None:
        self.wanted = Wake()
        self._metadata = metadata
        self._heard: dict[str, tuple[int, Heartbeat]] = {}
        self._lock = Lock()

    def note(self, records: Sequence[Record]) -> None:
        for record in records:
            for _, beat in heartbeats_in(record.value):
                with self._lock:
                    last = self._heard.get(name := str(beat.camera))
                    if (last[0] <= record.timestamp) if last else (len(self._heard) < 2 * limits.MAX_CAMERAS):
                        self._heard[name] = record.timestamp, beat
                self.wanted.set()

    def store(self) -> float:
        with self._lock:
            heard = dict(self._heard)
        if heard:
            cameras.record(self._metadata.current().store, heard)
        with self._lock:
            self._heard = {name: last for name, last in self._heard.items() if last is not heard.get(name)}
        return inf


def show_cameras(metrics: Metrics, health: Sequence[CameraHealth]) -> None:
    """A stopped camera has no series, so it raises nothing. Where there are too many, those in trouble come first."""
    metrics.camera_up.clear()
    metrics.camera_lag.clear()
    running = [each for each in health if each.state != "stopped"]
    for each in sorted(running, key=lambda each: each.problem is None)[:MOST_LABELS]:
        metrics.camera_up.labels(each.camera).set(each.state == "up")
        if each.state == "up" and each.lag_ms is not None:
            metrics.camera_lag.labels(each.camera).set(each.lag_ms / 1000)
