"""Periodic jobs. Each is an asyncio task that sleeps until it is due, and then runs a blocking step on a thread."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from threading import Event
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from faceleaf.worker.health import OUTAGES, Outages, closing_down, watched

_Result = TypeVar("_Result")

_THREADS_A_NAME = 3  # so that a gallery whose steps are slow holds up no other
_CALLS_A_ROUND = 5  # so that the cost of routine calls does not grow with the number of galleries
_MOST_ROUNDS = 15  # that a job waits for its routine call
_PRECISE_SECONDS = 0.1  # a job that asks for a shorter sleep is in a hurry, as one that was woken is
_PATIENCE_SECONDS = 0.025  # that a step in no hurry waits for another to end, before it takes one more thread
_STRETCH_SECONDS = 0.05  # that a job which is due again at once keeps its thread


class Wake(Event):
    """Setting it, from any thread, makes its job due at once. If the job is running, it runs again."""

    on_set: Callable[[], object] | None = None

    def set(self) -> None:
        if not self.is_set():
            super().set()
            if on_set := self.on_set:
                with suppress(RuntimeError):  # the event loop has just ended
                    on_set()


@dataclass
class Periodic:
    """A blocking step that is repeated. It returns the seconds until it must run again, or `inf` if it cannot tell.

    With `every`, it also gets routine calls. The jobs of one name take turns at those, a few every so many seconds.
    """

    name: str  # logs and metrics know the part by what comes before a slash
    step: Callable[[], float]
    every: float = inf
    wake: Wake = field(default_factory=Wake)
    close: Callable[[], object] | None = None  # runs after the last step
    may_take_long: bool = False  # so /healthz does not watch it

    @property
    def part(self) -> str:
        return self.name.partition("/")[0]


class _Peers:
    """What the jobs of one name share, whichever gallery each belongs to."""

    def __init__(self, every: float) -> None:
        self.threads = asyncio.Semaphore(_THREADS_A_NAME)
        # A retry may wait out an outage again, so retries leave one thread to the others.
        self.retries = asyncio.Semaphore(_THREADS_A_NAME - 1)
        self.sleepers: dict[asyncio.Event, None] = {}  # in the order in which they fell asleep
        self._every = every
        if every < inf:
            self._make_round()

    def _make_round(self) -> None:
        for is_due in islice(self.sleepers, _CALLS_A_ROUND):
            is_due.set()
        asyncio.get_running_loop().call_later(self._every, self._make_round)


class Timetable:
    """Runs the periodic jobs of all a worker's galleries. Its threads start when needed, and end when long idle."""

    def __init__(self) -> None:
        self._peers: dict[str, _Peers] = {}
        self._unhurried = asyncio.Lock()
        self._unlimited = CapacityLimiter(inf)  # each name has its own limit

    async def repeat(self, job: Periodic, count_outage: Callable[[str], object]) -> None:
        """Runs the job until it is cancelled. An outage is retried, and any other error is raised."""
        peers, outages, is_due = self._peers_of(job.name, job.every), Outages(job.part, count_outage), asyncio.Event()
        loop = asyncio.get_running_loop()
        job.wake.on_set = lambda: loop.call_soon_threadsafe(is_due.set)
        is_retry = in_hurry = False
        try:
            while True:
                try:
                    async with peers.retries if is_retry else nullcontext():
                        is_due.clear()
                        due_in = await self.call(job.name, lambda: _take_steps(job), in_hurry)
                except OUTAGES as error:
                    due_in, is_retry = outages.note(error), True
                else:
                    is_retry = False
                if is_retry:
                    await asyncio.sleep(due_in)
                elif due_in > 0:
                    await _sleep(min(due_in, _MOST_ROUNDS * job.every), is_due, peers)
                in_hurry = is_retry or due_in < _PRECISE_SECONDS or job.wake.is_set()
        finally:
            job.wake.on_set = None
            if job.close:
                with closing_down(job.part):
                    await self.call(job.name, job.close)

    async def call(self, name: str, work: Callable[[], _Result], in_hurry: bool = True) -> _Result:
        """Runs `work` on a thread. If the caller is cancelled, it still waits for the work to end."""
        async with self._peers_of(name).threads:
            running = None
            try:
                # Work in no hurry goes one at a time, so that an idle worker needs only one thread for it.
                async with nullcontext() if in_hurry else self._unhurried:
                    running = asyncio.create_task(
                        to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._unlimited)
                    )
                    if not in_hurry:
                        await asyncio.wait([running], timeout=_PATIENCE_SECONDS)
                return running.result() if running.done() else await asyncio.shield(running)
            except asyncio.CancelledError:
                if running:
                    await asyncio.gather(running, return_exceptions=True)
                raise
            finally:
                del running  # or an error's traceback would keep the gallery in memory, through a cycle

    def _peers_of(self, name: str, every: float = inf) -> _Peers:
        if name not in self._peers:
            self._peers[name] = _Peers(every)
        return self._peers[name]


def _take_steps(job: Periodic) -> float:
    """Returns the seconds until the job is next due."""
    until = time.monotonic() + _STRETCH_SECONDS
    with nullcontext() if job.may_take_long else watched(job.part):
        while True:
            job.wake.clear()
            if (due_in := job.step()) > 0 or time.monotonic() >= until:
                return due_in


async def _sleep(seconds: float, is_due: asyncio.Event, peers: _Peers) -> None:
    """Until the time is up, the job is woken, or it has its turn in a round."""
    timer = asyncio.get_running_loop().call_later(seconds, is_due.set) if seconds < inf else None
    peers.sleepers[is_due] = None
    try:
        await is_due.wait()
    finally:
        del peers.sleepers[is_due]
        if timer:
            timer.cancel()
