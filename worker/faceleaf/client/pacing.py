"""Keeping a bulk load just ahead of the workers, so that it leaves no backlog for searches and alerts to wait on."""

import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from faceleaf.client.waiting import WORKER_IS_BEHIND, result_of, retried
from faceleaf.errors import FaceleafError

# Given a timeout, it asks a worker to answer once every write so far has taken effect.
Probe = Callable[[float], Awaitable[Future[Any]]]

_LAG_SECONDS = 0.25  # to aim for: well under the least `max_staleness` that a gallery can have
_FEWEST_ROWS, _MOST_ROWS = 256, 32_768  # sent between two waits
_FIRST_WINDOW_ROWS = 2048  # so that a small `publish` never waits
_PROBE_SECONDS = 2
_MOST_STALLED_SECONDS = 30
_UNPACED_SECONDS = 10


class Pace:
    """How many rows to send before waiting for them, so that the wait, which is the workers' lag, stays short."""

    def __init__(self, round_trip: float, rows: int = _FEWEST_ROWS) -> None:
        self.rows = rows
        self._round_trip = round_trip  # the part of a wait that is distance to the servers, and no backlog

    def waited(self, seconds: float) -> None:
        self._round_trip = min(self._round_trip, seconds)
        growth = min(2, _LAG_SECONDS / max(seconds - self._round_trip, 1e-3))
        self.rows = max(_FEWEST_ROWS, min(_MOST_ROWS, int(self.rows * growth)))


class Pacer:
    """Paces `Client.publish`: one window is sent while the workers apply the one before.

    With no worker to answer a probe, or no right to ask, the events go on unpaced and wait in Kafka.
    """

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._pace = Pace(_LAG_SECONDS, _FIRST_WINDOW_ROWS)
        self._previous: Future[Any] | None = None
        self._unpaced_until = 0.0
        self._sent = 0

    @property
    def room(self) -> int:
        return max(1, self._pace.rows - self._sent)

    async def sent(self, rows: int) -> None:
        self._sent += rows
        if self._sent < self._pace.rows:
            return
        self._sent = 0
        if time.monotonic() < self._unpaced_until:
            return
        try:
            await self._wait_for_previous()
            self._previous = await self._timed_probe()
        except FaceleafError:
            self._previous, self._unpaced_until = None, time.monotonic() + _UNPACED_SECONDS

    async def _wait_for_previous(self) -> None:
        async def probe_again() -> None:
            await result_of(await self._timed_probe())

        try:
            if self._previous:
                await result_of(self._previous)
        except WORKER_IS_BEHIND:
            await retried(probe_again, _MOST_STALLED_SECONDS)

    async def _timed_probe(self) -> Future[Any]:
        probe, started = await self._probe(_PROBE_SECONDS), time.monotonic()
        probe.add_done_callback(lambda _: self._pace.waited(time.monotonic() - started))
        return probe
