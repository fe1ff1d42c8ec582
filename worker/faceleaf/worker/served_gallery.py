"""The life of one gallery in a worker: it is opened, served in one task group, and opened again after a fault."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from faceleaf.errors import FaceleafError
from faceleaf.store import Store, registry
from faceleaf.telemetry.logs import about_gallery, log
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.health import Backoff, watched
from faceleaf.worker.parts import Parts
from faceleaf.worker.reporter import REPORT_SECONDS
from faceleaf.worker.resources import Resources
from faceleaf.worker.subscription import Subscription

_STARTING_SECONDS = 20.0  # a loaded gallery that is not ready by then no longer keeps the worker from being so


class ServedGallery:
    """One gallery of the worker, whether its parts are running or it has been set aside after a fault."""

    def __init__(self, name: str, resources: Resources, is_required: bool = False) -> None:
        """One that `is_required` is opened here, and its first fault is the worker's."""
        self.name, self.is_required = name, is_required
        self.metrics = Metrics()
        self.parts: Parts | None = None
        self.fault: FaceleafError | None = None
        self.is_stopping = False
        self._resources = resources
        self._loading_at = time.monotonic()
        self.metrics.ready.labels(resources.role).set_function(lambda: self.why_not_ready() is None)
        if is_required:
            self._open()

    async def serve(self) -> None:
        """Runs until it is cancelled, or a required gallery has a fault."""
        about_gallery.set(self.name)
        backoff = Backoff(1, 16, forget_after=80)
        while True:
            with suppress(ExceptionGroup):  # `_run` has noted the cause
                await self._serve_until_fault()
            if self.is_required or self.is_stopping:
                return
            await self._stay_aside(backoff.next_pause())

    async def _serve_until_fault(self) -> None:
        timetable = self._resources.timetable
        try:
            async with asyncio.TaskGroup() as tasks:
                # 1. Check the gallery, and make its parts.
                if self.parts is None:
                    await self._run("gallery", partial(timetable.call, "gallery/open", self._open))
                    log.info("serving a gallery")
                assert self.parts
                # 2. Run them. Each rides out outages, and the first fault cancels all the others.
                for job in self.parts.jobs:
                    tasks.create_task(self._run(job.part, partial(timetable.repeat, job, self.count_outage)))
                for each in self.parts.subscriptions:
                    tasks.create_task(self._run(each.part, partial(self._consume, each)))
        finally:
            # 3. Free the faces.
            if parts := self.parts:
                parts.state.log_tailer.close()
            self.parts = None
            self.metrics.forget_replica()

    def _open(self) -> None:
        with watched("gallery"):
            self.parts, self.fault = Parts(self._resources, self.name, self.metrics, self.why_not_ready), None

    async def _consume(self, subscription: Subscription) -> None:
        self._resources.loop(subscription.part, subscription.handler.group).add(subscription)
        ended = asyncio.wrap_future(subscription.ended)
        try:
            await asyncio.shield(ended)
        finally:
            subscription.stop()
            await asyncio.wait([ended])  # the topic cannot be subscribed to again before that

    async def _run(self, part: str, work: Callable[[], Awaitable[None]]) -> None:
        """Notes a fault at once, since the other parts may take a while to end."""
        try:
            await work()
        except Exception as error:
            is_known = isinstance(error, FaceleafError)
            cause = str(error) if is_known else f"the worker failed: {error!r}"
            details = {"part": part, "cause": cause, "exc_info": not is_known and error}
            if self.is_required:
                log.error("stopping", **details)
            elif cause != str(self.fault):
                log.error("gallery set aside", **details)
            self.count_outage(part)
            self.fault = FaceleafError(cause)  # the error's own traceback would keep the gallery in memory
            raise

    async def _stay_aside(self, seconds: float) -> None:
        """Meanwhile `status` and `doctor` show the cause."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            with suppress(Exception):  # the fault may lie in the very record that this reads
                await self._resources.timetable.call("report/fault", self._report_fault)
            await asyncio.sleep(min(REPORT_SECONDS, until - time.monotonic()))

    def _report_fault(self) -> None:
        resources = self._resources
        store = Store.open(resources.cluster.for_gallery(self.name).settings, resources.redis)
        registry.report(store, resources.report(self.why_not_ready()))

    def count_outage(self, part: str) -> None:
        self.metrics.errors.labels(part).inc()

    def why_not_ready(self) -> str | None:
        if self.is_stopping:
            return "stopping"
        if fault := self.fault:
            return str(fault)
        return parts.why_not_ready() if (parts := self.parts) else "starting"

    def is_starting(self) -> bool:
        parts, now = self.parts, time.monotonic()
        if not self.fault and (parts is None or parts.state.is_loading):
            self._loading_at = now
        return not self.fault and now < self._loading_at + _STARTING_SECONDS and self.why_not_ready() is not None
