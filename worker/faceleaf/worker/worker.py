"""The worker: serves its galleries until it is told to stop."""

import gc
import sys
import time
from contextlib import closing
from threading import Event

from threadpoolctl import threadpool_limits

from faceleaf.errors import FaceleafError, SetupError
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.telemetry.logs import log
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.following import LogWatcher
from faceleaf.worker.galleries import Entry, Galleries
from faceleaf.worker.resources import Resources, Role
from faceleaf.worker.supervisor import Task

_DISCOVERY_SECONDS = 6  # the longest that one of its steps opens galleries


class Worker:
    """What `faceleaf serve` runs: the gallery that the settings name, or all that match the fleet's pattern."""

    name = None  # as the owner of the parts that all galleries share

    def __init__(self, settings: Settings, role: Role = "all", fleet: Fleet | None = None) -> None:
        self.stop = Event()
        self._fault: Exception | None = None
        self._fleet = fleet or Fleet()
        self._resources = resources = Resources(settings, role, self._fleet, self)
        self._galleries = Galleries(resources)
        if self._fleet.pattern is None:
            entry = self._galleries.entries[settings.gallery] = Entry(settings.gallery, resources, self.fail)
            entry.served = entry.open()
        elif problems := safety.problems(resources.redis):
            raise SetupError("; ".join(problems))
        else:
            resources.cluster.id()  # a wrong address or password shows here

    def metrics(self) -> list[tuple[str, Metrics]]:
        return [(name, entry.metrics) for name, entry in self._galleries.entries.items()]

    def why_not_healthy(self) -> str | None:
        now = time.monotonic()
        supervisors = self._resources.consumers, self._resources.background, self._resources.discovery
        return next(filter(None, (supervisor.why_stuck(now) for supervisor in supervisors)), None)

    def why_not_ready(self, gallery: str | None = None) -> str | None:
        """Once a worker for a pattern has started, it is ready while any of its galleries is."""
        entries = self._galleries.entries
        if self.stop.is_set():
            return "stopping"
        if self._fleet.pattern is None:
            gallery = gallery or self._resources.settings.gallery
        if gallery is not None:
            return entries[gallery].why_not_ready() if gallery in entries else "this worker has no such gallery"
        reasons = [f"{name}: {reason}" for name, entry in entries.items() if (reason := entry.why_not_ready())]
        if not self._galleries.has_started or len(reasons) == len(entries):
            return "\n".join(reasons) or (None if self._galleries.has_started else "starting")
        return None

    def count_outage(self, part: str) -> None:
        for entry in self._galleries.entries.values():
            entry.count_outage(part)

    def fail(self, part: str, error: Exception) -> None:
        log.error("stopping", part=part, cause=str(error), exc_info=not isinstance(error, FaceleafError) and error)
        self._fault = self._fault or error
        self.stop.set()

    def run(self) -> None:
        # The threads share one interpreter: a search must not wait the default 5 ms for its turn.
        sys.setswitchinterval(0.0005)
        # By default, the objects of one large batch set off a full collection, which stops every thread for 0.1 s.
        gc.set_threshold(25_000)
        with threadpool_limits(1), closing(self._resources):
            self._start()
            while not self.stop.wait(1):  # a signal that another thread takes is handled only when this one wakes
                pass
            self._resources.discovery.stop(_DISCOVERY_SECONDS)  # first, so that it starts and stops no gallery
            for entry in self._galleries.entries.values():
                entry.is_stopping = True
        if fault := self._fault:
            raise fault if isinstance(fault, FaceleafError) else FaceleafError(f"the worker failed: {fault!r}")
        log.info("stopped")

    def _start(self) -> None:
        resources, galleries = self._resources, self._galleries
        if self._fleet.pattern is None:
            for entry in galleries.entries.values():
                assert entry.served
                entry.served.start(entry.why_not_ready)
            log.info("started", gallery=resources.settings.gallery, role=resources.role)
            return
        resources.discovery.start("galleries", Task("gallery", galleries.step, self))
        if resources.role != "ingest":
            watcher = LogWatcher(resources.redis, self._fleet, galleries.states)
            resources.background.start("logs", Task("mirror", watcher.step, self))
        log.info("started", galleries=self._fleet.pattern, role=resources.role)
