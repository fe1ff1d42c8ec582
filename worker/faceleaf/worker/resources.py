"""The threads and connections of a worker. All its galleries share them, so their number is fixed."""

import os
import socket
import time
from functools import cached_property
from importlib.metadata import version
from math import inf
from typing import Literal

from faceleaf.kafka import Cluster, Producer, SharedProducer
from faceleaf.replica.breaker import Breaker
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.store.connect import connect
from faceleaf.store.registry import WorkerReport
from faceleaf.worker.alerts.sightings import AlertHelpers
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.loop import ConsumerLoop
from faceleaf.worker.rebuild.kernels import KernelLoader
from faceleaf.worker.retries import Owner
from faceleaf.worker.search.answering import scan_executor
from faceleaf.worker.search.replier import open_reply_producer
from faceleaf.worker.supervisor import Supervisor, Task
from faceleaf.worker.turns import Turns

Role = Literal["all", "ingest", "search"]

DRAIN_SECONDS = 15
_THREADS_FOR_MANY = 3  # on each lane, so that a gallery whose steps are slow holds up no other


class Resources:
    """Made once by the worker. A thread or a producer starts when the first gallery needs it."""

    def __init__(self, settings: Settings, role: Role, fleet: Fleet, owner: Owner) -> None:
        self.settings, self.role, self.fleet = settings, role, fleet
        self.name, self.version = f"{socket.gethostname()}:{os.getpid()}", version("faceleaf")
        self.redis = connect(settings)
        self.breaker = Breaker()
        self.kernels = KernelLoader()
        # They stop in this order, so that requests in hand can still be answered while the consumers drain.
        self.discovery, self.consumers, self.background = Supervisor(), Supervisor(), Supervisor()
        self.threads_a_lane = 1 if fleet.pattern is None else _THREADS_FOR_MANY
        self.barrier_producer = SharedProducer(settings)
        self.builders = Turns()
        self.scans = scan_executor()
        self.alert_helpers = AlertHelpers()
        self._owner = owner
        self._redis_memory, self._redis_memory_until = (0, 0), -inf
        self._loops: dict[str, ConsumerLoop] = {}

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.settings)

    @cached_property
    def reply_producer(self) -> Producer:
        return open_reply_producer(self.settings)

    def redis_memory(self) -> tuple[int, int]:
        """`safety.fullest`. It is the same for every gallery, so they share a reading."""
        if (now := time.monotonic()) >= self._redis_memory_until:
            self._redis_memory, self._redis_memory_until = safety.fullest(self.redis), now + self.fleet.pace / 3
        return self._redis_memory

    def loop(self, part: str, group: str) -> ConsumerLoop:
        if group not in self._loops:
            loop = self._loops[group] = ConsumerLoop(self.settings)
            self.consumers.start(group, Task(part, loop.step, self._owner, close=loop.close))
        return self._loops[group]

    def report(self, doing: str | None) -> WorkerReport:
        """As far as it is the same for every gallery."""
        return WorkerReport(
            self.name, self.role, self.version, not doing, 0, None, 0, doing, self.fleet.name, *self.fleet.part
        )

    def close(self) -> None:
        self.consumers.stop(DRAIN_SECONDS)
        self.scans.shutdown(wait=False, cancel_futures=True)
        self.background.stop(2)
        self.barrier_producer.close()
        for connection in filter(None, map(vars(self).get, ("reply_producer", "cluster"))):
            connection.close()
