"""The threads and connections of a worker. All its galleries share them, so their number is bounded."""

import os
import socket
import time
from functools import cached_property
from importlib.metadata import version
from math import inf
from typing import Literal

from faceleaf.kafka import Cluster, SharedProducer
from faceleaf.replica.breaker import Breaker
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.store.connect import connect
from faceleaf.store.registry import WorkerReport
from faceleaf.worker.accuracy.audit import AuditBudget
from faceleaf.worker.alerts.sightings import AlertHelpers
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.loop import ConsumerLoop
from faceleaf.worker.periodic import Timetable
from faceleaf.worker.rebuild.kernels import KernelLoader
from faceleaf.worker.search.answering import scan_executor
from faceleaf.worker.turns import Turns

Role = Literal["all", "ingest", "search"]

_READING_SECONDS = 1.0


class Resources:
    """Made once by the worker. A thread or the producer starts when the first gallery needs it."""

    def __init__(self, settings: Settings, role: Role, fleet: Fleet) -> None:
        self.settings, self.role, self.fleet = settings, role, fleet
        self.name, self.version = f"{socket.gethostname()}:{os.getpid()}", version("faceleaf")
        self.redis = connect(settings)
        self.producer = SharedProducer(settings)
        self.timetable = Timetable()
        self.loops: dict[str, ConsumerLoop] = {}  # by consumer group
        self.breaker = Breaker()
        self.kernels = KernelLoader()
        self.audit_budget = AuditBudget()
        self.builders = Turns()
        self.scans = scan_executor()
        self.alert_helpers = AlertHelpers()
        self._redis_memory: safety.Memory = None, None
        self._redis_memory_until = -inf

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.settings)

    def redis_memory(self) -> safety.Memory:
        """`safety.fullest`. It is the same for every gallery, so they share a reading."""
        if (now := time.monotonic()) >= self._redis_memory_until:
            self._redis_memory, self._redis_memory_until = safety.fullest(self.redis), now + _READING_SECONDS
        return self._redis_memory

    def loop(self, part: str, group: str) -> ConsumerLoop:
        if group not in self.loops:
            self.loops[group] = ConsumerLoop(part, self.settings, self.producer)
            self.loops[group].start()
        return self.loops[group]

    def report(self, doing: str | None) -> WorkerReport:
        """As far as it is the same for every gallery."""
        return WorkerReport(
            self.name, self.role, self.version, not doing, 0, None, 0, doing, self.fleet.name, *self.fleet.slice
        )

    def close(self) -> None:
        self.scans.shutdown(wait=False, cancel_futures=True)
        self.producer.close()
        if "cluster" in vars(self):
            self.cluster.close()
