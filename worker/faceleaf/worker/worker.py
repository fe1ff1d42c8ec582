"""The worker: serves its galleries until it is told to stop."""

import asyncio
import gc
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from threading import Event
from typing import Any

from threadpoolctl import threadpool_limits

from faceleaf.admin.galleries import gallery_names
from faceleaf.errors import FaceleafError, SetupError
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.telemetry.logs import log
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker import health
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.following import LogWatcher
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.periodic import Periodic
from faceleaf.worker.resources import Resources, Role
from faceleaf.worker.served_gallery import ServedGallery

DRAIN_SECONDS = 15
_CLOSING_SECONDS = 5
_LOOK_SECONDS = 0.25
_LISTING_SECONDS = (1.0, 4.5)  # between two listings of the topics, at least and at most
_LISTING_SHARE = 0.005  # of the time, within those limits, since a long listing is costly


class Worker:
    """What `faceleaf serve` runs: the gallery that the settings name, or all that match the fleet's pattern."""

    def __init__(self, settings: Settings, role: Role = "all", fleet: Fleet | None = None) -> None:
        self.stop = Event()
        self._fleet = fleet or Fleet()
        self._resources = resources = Resources(settings, role, self._fleet)
        self._galleries: dict[str, ServedGallery] = {}  # replaced, never changed, since other threads read it
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by gallery
        self._has_started = False  # every gallery that was there at first is ready, or will not soon be
        self._jobs: list[Periodic] = []  # those that belong to no one gallery
        self._wanted: list[str] | None = None  # the names of the galleries to serve, once they are known
        if self._fleet.pattern is None:
            self._wanted = [settings.gallery]
            self._galleries = {settings.gallery: ServedGallery(settings.gallery, resources, is_required=True)}
        elif problems := safety.problems(resources.redis):
            raise SetupError("; ".join(problems))
        else:
            resources.cluster.id()  # a wrong address or password shows here
            self._jobs.append(Periodic("gallery/list", self._list_galleries))
        for unknown in safety.unknowns(resources.redis):
            log.warning("Redis may be unfit", cause=unknown)
        if role != "ingest":
            self._jobs.append(Periodic("mirror/watch", LogWatcher(resources.redis, self._states).step))

    def run(self) -> None:
        # The threads share one interpreter: a search must not wait the default 5 ms for its turn.
        sys.setswitchinterval(0.0005)
        # By default, the objects of one large batch set off a full collection, which stops every thread for 0.1 s.
        gc.set_threshold(25_000)
        with threadpool_limits(1), closing(self._resources):
            asyncio.run(self._serve())
        log.info("stopped")

    async def _serve(self) -> None:
        resources, pattern = self._resources, self._fleet.pattern
        # 1. Start the jobs that all galleries share.
        shared = [asyncio.create_task(resources.timetable.repeat(job, self._count_outage)) for job in self._jobs]
        served = {"gallery": resources.settings.gallery} if pattern is None else {"galleries": pattern}
        log.info("started", **served, role=resources.role)
        try:
            # 2. Keep one task running for each gallery, until a signal or a fault.
            while not self.stop.is_set():
                self._raise_faults(shared)
                self._start_and_stop_galleries()
                self._note_readiness()
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self.stop.set()
            for gallery in self._galleries.values():
                gallery.is_stopping = True
            self._note_readiness()
            # 3. Let the consumers finish the work in hand. The periodic jobs go on, since that work may need them.
            for task in shared:
                task.cancel()
            await _wait((asyncio.wrap_future(loop.finish()) for loop in resources.loops.values()), DRAIN_SECONDS)
            # 4. End the periodic jobs.
            for task in self._tasks.values():
                task.cancel()
            await _wait(self._tasks.values(), _CLOSING_SECONDS)
            resources.timetable.abandon()
        self._raise_faults([])

    def _raise_faults(self, shared: list[asyncio.Task[None]]) -> None:
        for gallery in self._galleries.values():
            if gallery.is_required and gallery.fault:
                raise gallery.fault
        for task in shared:
            if task.done() and (error := task.exception()):
                is_known = isinstance(error, FaceleafError)
                log.error("stopping", cause=str(error), exc_info=not is_known and error)
                raise error if is_known else FaceleafError(f"the worker failed: {error!r}")

    def _start_and_stop_galleries(self) -> None:
        if (wanted := self._wanted) is None:
            return
        for name in self._tasks.keys() - wanted:
            if not self._galleries[name].is_stopping:
                log.info("gallery dropped", gallery=name)
                self._galleries[name].is_stopping = True
                self._tasks[name].cancel()
        galleries = dict(self._galleries)
        for name in [name for name, task in self._tasks.items() if task.done() and galleries[name].is_stopping]:
            del galleries[name], self._tasks[name]
        for name in wanted:
            if name not in self._tasks:
                galleries[name] = galleries.get(name) or ServedGallery(name, self._resources)
                self._tasks[name] = asyncio.create_task(galleries[name].serve())
        self._galleries = galleries
        if not self._has_started:
            self._has_started = not [gallery for gallery in galleries.values() if gallery.is_starting()]

    def _note_readiness(self) -> None:
        for gallery in self._galleries.values():
            if parts := gallery.parts:
                parts.note_state(gallery.why_not_ready())

    def _list_galleries(self) -> float:
        began, (soonest, latest) = time.monotonic(), _LISTING_SECONDS
        self._wanted = gallery_names(self._resources.cluster, self._fleet.pattern or "", self._galleries)
        return min(max(soonest, (time.monotonic() - began) / _LISTING_SHARE), latest)

    def _states(self) -> list[GalleryState]:
        return [parts.state for gallery in self._galleries.values() if (parts := gallery.parts)]

    def _count_outage(self, part: str) -> None:
        for gallery in self._galleries.values():
            gallery.count_outage(part)

    # What the HTTP pages show

    def metrics(self) -> list[tuple[str, Metrics]]:
        return [(name, gallery.metrics) for name, gallery in self._galleries.items()]

    def why_not_healthy(self) -> str | None:
        return health.why_stuck(time.monotonic())

    def why_not_ready(self, gallery: str | None = None) -> str | None:
        """Once the worker has started, it is ready while any of its galleries is."""
        galleries = self._galleries
        if self.stop.is_set():
            return "stopping"
        if self._fleet.pattern is None:
            gallery = gallery or self._resources.settings.gallery
        if gallery is not None:
            return galleries[gallery].why_not_ready() if gallery in galleries else "this worker has no such gallery"
        reasons = [f"{name}: {reason}" for name, each in galleries.items() if (reason := each.why_not_ready())]
        if not self._has_started or len(reasons) == len(galleries):
            return "\n".join(reasons) or (None if self._has_started else "starting")
        return None


async def _wait(futures: Iterable[asyncio.Future[Any]], seconds: float) -> None:
    if waited := list(futures):
        await asyncio.wait(waited, timeout=seconds)
