"""All that a worker knows of one gallery."""

import time
from math import inf

from faceleaf.protocol.gallery import Topics
from faceleaf.replica.breaker import Breaker
from faceleaf.replica.freshness import Freshness
from faceleaf.replica.log_tailer import LogTailer
from faceleaf.replica.metadata import MetadataCache
from faceleaf.replica.replica import Replica
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.cameras import Heartbeats
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.periodic import Wake


class GalleryState:
    """Shared by the gallery's handlers. It owns no thread or connection: the worker's threads keep it current."""

    def __init__(
        self,
        name: str,
        metadata: MetadataCache,
        fleet: Fleet | None = None,
        metrics: Metrics | None = None,
        breaker: Breaker | None = None,
    ) -> None:
        self.name = name
        self.topics = Topics(name)
        self.metadata = metadata
        self.fleet = fleet or Fleet()
        self.metrics = metrics or Metrics()
        self.heartbeats = Heartbeats(metadata)
        self.sample_wanted, self.settings_wanted, self.log_grew = Wake(), Wake(), Wake()
        self.freshness = Freshness(self.sample_wanted)
        own_breaker = Breaker(breaker, on_trip=self.log_grew.set)
        self.log_tailer = LogTailer(metadata, self.freshness, self._note_load, self.fleet.slice, own_breaker)
        self.awaited_at = -inf  # when something last began to wait for the replica
        self.ends: dict[int, int] | None = None  # of the events topic, as last sampled
        self.why_redis_is_full: str | None = None

    @property
    def replica(self) -> Replica | None:
        return self.log_tailer.replica

    @property
    def is_loading(self) -> bool:
        return self.log_tailer.loaded_share is not None or (self.replica is None and self.metadata.awaits_kernels)

    def is_recent(self) -> bool:
        return self.freshness.is_recent(time.monotonic(), self.metadata.settings.max_staleness)

    def await_changes(self) -> None:
        """Have the change log read soon, and often for a while."""
        self.awaited_at = time.monotonic()
        self.log_grew.set()

    def _note_load(self) -> None:
        self.metrics.mirror_loads.inc()
        self.await_changes()  # until the log watcher has the new reader

    def is_ours(self) -> bool:
        """Whether this worker's fleet is the one that answers and alerts."""
        return self.metadata.fleets[0] == self.fleet.name

    def why_behind(self) -> str:
        """The likeliest reason that the replica is not recent."""
        if (share := self.log_tailer.loaded_share) is not None:
            return f"loading the gallery ({share:.0%})"
        if self.replica is None and self.metadata.awaits_kernels:
            return "compiling the search kernels"
        if cause := self.why_redis_is_full or self.log_tailer.failure:
            return cause
        if self.replica is None:
            return "loading the gallery"
        if self.freshness.is_catching_up:
            return "waiting for ingest to store what Kafka holds"
        return "waiting to hear from Kafka"
