"""Whether the worker's parts are getting on: outages, which are retried, and steps that never return."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from threading import get_ident

from faceleaf.errors import NoGallery, Stale, Unavailable
from faceleaf.telemetry.logs import REPEAT_AFTER_SECONDS, log

OUTAGES = (Unavailable, NoGallery, Stale)  # any other error is a fault, which no retry would mend
STUCK_SECONDS = 90.0  # several times the longest that a step can wait for Kafka or Redis

_steps: dict[int, tuple[str, float]] = {}  # by thread: the part that it runs, and when that last made progress


class Backoff:
    """Pauses that double while failures repeat. It serves callers that schedule the next try themselves."""

    def __init__(self, first: float, longest: float, forget_after: float = inf) -> None:
        self._first, self._longest, self._forget_after = first, longest, forget_after
        self._pause, self._failed_at = 0.0, -inf

    def next_pause(self) -> float:
        now = time.monotonic()
        if now - self._failed_at > self._forget_after:
            self.reset()
        self._pause, self._failed_at = min(2 * self._pause or self._first, self._longest), now
        return self._pause

    def reset(self) -> None:
        self._pause = 0.0


class Outages:
    """Counts one part's outages, and logs each cause now and then."""

    def __init__(self, part: str, count: Callable[[str], object]) -> None:
        self._part = part
        self._count = count
        self._backoff = Backoff(0.1, 2.0, forget_after=10)
        self._logged: dict[str, float] = {}  # by cause, since one outage takes turns among several

    def note(self, error: Exception) -> float:
        """Returns the seconds until the next try."""
        now = time.monotonic()
        self._count(self._part)
        self._logged = {cause: at for cause, at in self._logged.items() if now - at < REPEAT_AFTER_SECONDS}
        if str(error) not in self._logged:
            log.warning("retrying", part=self._part, cause=str(error))
            self._logged[str(error)] = now
        return self._backoff.next_pause()


@contextmanager
def closing_down(part: str) -> Iterator[None]:
    """A part that is closing cannot retry, so an outage is only logged."""
    try:
        yield
    except OUTAGES as error:
        log.warning("could not finish cleanly", part=part, cause=str(error))


@contextmanager
def watched(part: str) -> Iterator[None]:
    """`why_stuck` reports this thread if it stays in here too long."""
    _steps[get_ident()] = part, time.monotonic()
    try:
        yield
    finally:
        del _steps[get_ident()]


def note_progress() -> None:
    """For a step that visits every gallery: in an outage each visit waits anew, and their sum has no bound."""
    if step := _steps.get(thread := get_ident()):
        _steps[thread] = step[0], time.monotonic()


def why_stuck(now: float) -> str | None:
    """A step that fails for an outage still ends, so only a fault inside this process can count here."""
    for part, since in list(_steps.values()):
        if now - since > STUCK_SECONDS:
            return f"the part {part} has made no progress for {now - since:.0f} s"
    return None
