"""The galleries that a worker serves. Under a pattern they come and go, and one's fault is no other's."""

import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from faceleaf.admin.galleries import gallery_names
from faceleaf.errors import FaceleafError
from faceleaf.store import Store, registry
from faceleaf.telemetry.logs import about_gallery, log
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.resources import Resources
from faceleaf.worker.served_gallery import ServedGallery
from faceleaf.worker.supervisor import note_progress

_STEP_SECONDS = 1.0
_OPENING_SECONDS = 5.0  # of one step; the rest wait for the next
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 16.0
_STARTING_SECONDS = 20.0  # a loaded gallery that is not ready by then no longer keeps the worker from being so


class Entry:
    """One gallery of the worker, whether it is being served or has been set aside after a fault."""

    def __init__(self, name: str, resources: Resources, on_fault: Callable[[str, Exception], None] | None) -> None:
        """Without `on_fault`, a fault sets the gallery aside until it can be opened again."""
        self.name = name
        self.metrics = Metrics()
        self.served: ServedGallery | None = None
        self.is_stopping = False  # for good
        self._resources = resources
        self._on_fault = on_fault
        self._fault: str | None = None
        self._pause, self._opens_at, self._loading_at = _FIRST_PAUSE, -inf, time.monotonic()
        self.metrics.ready.labels(resources.role).set_function(lambda: self.why_not_ready() is None)

    def open(self) -> ServedGallery:
        return ServedGallery(self._resources, self.name, self.metrics, self)

    def why_not_ready(self) -> str | None:
        served = self.served
        return "stopping" if self.is_stopping else self._fault or (served.why_not_ready() if served else "starting")

    def is_starting(self, now: float) -> bool:
        served = self.served
        if not self._fault and (served is None or served.state.is_loading):
            self._loading_at = now
        return not self._fault and now < self._loading_at + _STARTING_SECONDS and self.why_not_ready() is not None

    def count_outage(self, part: str) -> None:
        self.metrics.errors.labels(part).inc()

    def fail(self, part: str, error: Exception) -> None:
        if self._on_fault:
            self._on_fault(part, error)
            return
        cause = str(error) if isinstance(error, FaceleafError) else f"the worker failed: {error!r}"
        if cause != self._fault:
            log.error(
                "gallery set aside", part=part, cause=cause, exc_info=not isinstance(error, FaceleafError) and error
            )
        self.count_outage(part)
        self._fault, self._opens_at = cause, time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        if served := self.served:
            served.stop()

    def tend(self, may_open: bool) -> None:
        """Take the next step towards serving the gallery, or towards having stopped."""
        if self.served and (self._fault or self.is_stopping) and self.served.stop():
            self.served.state.log_tailer.close()
            self.served = None
            self.metrics.forget_replica()
        if self.served or self.is_stopping:
            return
        if may_open and time.monotonic() >= self._opens_at:
            self._start()
        if self._fault and not self.served:
            self._report_fault()

    def _start(self) -> None:
        if time.monotonic() > self._opens_at + 4 * _LONGEST_PAUSE:
            self._pause = _FIRST_PAUSE
        try:
            served = self.open()
            served.check_continuity()
            self.served, self._fault = served, None
            served.start(self.why_not_ready)
            log.info("serving a gallery")
        except Exception as error:
            self.fail("gallery", error)

    def _report_fault(self) -> None:
        with suppress(Exception):  # the fault may lie in the very record that this reads
            store = Store.open(self._resources.cluster.for_gallery(self.name).settings, self._resources.redis)
            registry.report(store, self._resources.report(self._fault))


class Galleries:
    """The worker's entries. Under a pattern the supervisor repeats `step`, which finds galleries by their topics."""

    def __init__(self, resources: Resources) -> None:
        self.entries: dict[str, Entry] = {}  # replaced, never changed
        self.has_started = False  # every gallery that was there at first is ready, or will not soon be
        self._resources = resources
        self._look_at = -inf

    def states(self) -> list[GalleryState]:
        return [served.state for entry in self.entries.values() if (served := entry.served)]

    def step(self) -> float:
        began, fleet = time.monotonic(), self._resources.fleet
        if began >= self._look_at:
            self._look()
            self._look_at = began + fleet.pace / 3
        fleet.galleries = max(1, len(self.entries))
        for entry in self.entries.values():
            about_gallery.set(entry.name)
            note_progress()
            entry.tend(may_open=time.monotonic() < began + _OPENING_SECONDS)
        self.entries = {name: entry for name, entry in self.entries.items() if entry.served or not entry.is_stopping}
        if not self.has_started:
            starting = [entry for entry in self.entries.values() if entry.is_starting(time.monotonic())]
            self.has_started = not starting
        return _STEP_SECONDS if self.has_started else _STEP_SECONDS / 4

    def _look(self) -> None:
        resources = self._resources
        names = gallery_names(resources.cluster, resources.fleet.pattern or "", self.entries)
        for name in self.entries.keys() - set(names):
            if not self.entries[name].is_stopping:
                log.info("gallery dropped", gallery=name)
                self.entries[name].is_stopping = True
        self.entries = self.entries | {name: Entry(name, resources, None) for name in names if name not in self.entries}
