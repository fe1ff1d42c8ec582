"""Periodic jobs. Each is an asyncio task that sleeps until it is due, and then runs a blocking step on a thread."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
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
_PATIENCE_SECONDS = 0.1  # that steps in no hurry wait behind a blocked one, before they get another thread
_TICK_SECONDS = 0.25  # long sleeps end on a multiple of this, since waking costs more than most steps
_STRETCH_SECONDS = 0.05  # that a job which is due again at once keeps its thread


class Wake(Event):
    """Setting it, from any thread, makes its job due at once. If the job is running, it runs again."""

    on_set: Callable[[], object] | None = None

    def set(self) -> None:
        if not self.is_set():
            super().set()
            if on_set := self.on_set:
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


class _Threads:
    """Threads that start when they are needed, and end when they have been idle for ten seconds.

    Work must raise nothing. Work in no hurry goes one after another, so that an idle worker needs one thread for it.
    """

    def __init__(self) -> None:
        self._unlimited = CapacityLimiter(inf)  # `_Peers` has the limits
        self._tasks: set[asyncio.Task[None]] = set()
        self._unhurried = deque[Callable[[], None]]()
        self._taken = 0
        self._runner: asyncio.Task[None] | None = None

    def start(self, work: Callable[[], None]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._run(work))
        self._tasks.add(task)  # or it could be collected
        task.add_done_callback(self._tasks.discard)
        return task

    def queue(self, work: Callable[[], None]) -> None:
        self._unhurried.append(work)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run_queue())

    async def _run(self, work: Callable[[], None]) -> None:
        while True:
            try:
                return await to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._unlimited)
            except RuntimeError:  # the system allows no more threads, so the work waits for one to become idle
                await asyncio.sleep(_PATIENCE_SECONDS)

    async def _run_queue(self) -> None:
        while self._unhurried:
            thread, is_blocked = self.start(self._empty_queue), False
            while not (thread.done() or is_blocked):
                taken = self._taken
                await asyncio.wait([thread], timeout=_PATIENCE_SECONDS)
                is_blocked = self._taken == taken

    def _empty_queue(self) -> None:
        with suppress(IndexError):
            while True:
                work = self._unhurried.popleft()
                self._taken += 1
                work()


class Timetable:
    """Runs the periodic jobs of all a worker's galleries."""

    def __init__(self) -> None:
        self._peers: dict[str, _Peers] = {}
        self._threads = _Threads()
        self._is_abandoned = False

    def abandon(self) -> None:
        """From now on a cancelled job ends at once. Its step is left to itself, and it is not closed."""
        self._is_abandoned = True

    async def repeat(self, job: Periodic, count_outage: Callable[[str], object]) -> None:
        """Runs the job until it is cancelled. An outage is retried, and any other error is raised."""
        peers, outages, is_due = self._peers_of(job.name, job.every), Outages(job.part, count_outage), asyncio.Event()
        job.wake.on_set = partial(_set_from_thread, asyncio.get_running_loop(), is_due)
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
            if job.close and not self._is_abandoned:
                with closing_down(job.part):
                    await self.call(job.name, job.close)

    async def call(self, name: str, work: Callable[[], _Result], in_hurry: bool = True) -> _Result:
        """Runs `work` on a thread. A thread cannot be interrupted, so a cancellation waits for the work to end."""
        loop, context, has_ended = asyncio.get_running_loop(), copy_context(), asyncio.Event()
        results: list[_Result] = []
        errors: list[Exception] = []

        def run() -> None:
            try:
                results.append(context.run(work))
            except Exception as error:
                errors.append(error)
            finally:
                _set_from_thread(loop, has_ended)

        async with self._peers_of(name).threads:
            (self._threads.start if in_hurry else self._threads.queue)(run)
            try:
                await has_ended.wait()
            finally:
                if not self._is_abandoned:
                    await has_ended.wait()
        if errors:
            raise errors.pop()  # if it stayed in the list, a cycle would keep the gallery in memory
        return results[0]

    def _peers_of(self, name: str, every: float = inf) -> _Peers:
        if name not in self._peers:
            self._peers[name] = _Peers(every)
        return self._peers[name]


def _set_from_thread(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    with suppress(RuntimeError):  # the event loop has ended
        loop.call_soon_threadsafe(event.set)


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
    loop, timer = asyncio.get_running_loop(), None
    if seconds < inf:
        at = loop.time() + seconds
        timer = loop.call_at(at - at % _TICK_SECONDS if seconds >= 8 * _TICK_SECONDS else at, is_due.set)
    peers.sleepers[is_due] = None
    try:
        await is_due.wait()
    finally:
        del peers.sleepers[is_due]
        if timer:
            timer.cancel()
