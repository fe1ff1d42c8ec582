"""Admission control: a queue that refuses at once the work that it could not finish in time."""

from collections import deque
from collections.abc import Iterable
from math import inf
from threading import Lock

from faceleaf.worker.request_memory import RequestMemory
from faceleaf.worker.search.jobs import Job

MOST_HELD_BYTES = 32 * 2**20
_WINDOW_SECONDS = 0.1
_PACE_HOLDS_SECONDS = 1.0
_SHARE_OF_TIMEOUT = 0.7  # that a job may be expected to take; the rest allows for a wrong estimate


class Backlog:
    """One lane's jobs, first in, first out. Safe to share between threads.

    The lane's pace is measured only while it has no rest, so a short burst is never refused.
    """

    def __init__(self, memory: RequestMemory | None = None) -> None:
        self._memory = memory or RequestMemory()
        self.held_bytes = 0
        self._jobs: deque[Job] = deque()
        self._weight = 0
        self._lock = Lock()
        self._window_start: float | None = None
        self._window_weight = 0
        self._last_window_pace: float | None = None
        self._pace, self._paced_at = 0.0, -inf  # seconds for each unit of weight

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def most_bytes(self) -> int:
        return self._memory.limit(self, MOST_HELD_BYTES)

    def expected_wait(self, now: float) -> float:
        """Seconds, with the margin that `admit` allows. 0 until the pace is known."""
        return self._weight * self._pace_at(now) / _SHARE_OF_TIMEOUT

    def admit(self, jobs: Iterable[Job], now: float) -> list[Job]:
        """Returns those that it refuses."""
        with self._lock:
            return self._admit(jobs, now)

    def take(self, weight: int, now: float) -> tuple[list[Job], list[Job]]:
        """The next jobs, of about this weight in all; and others for which there has turned out to be no time."""
        with self._lock:
            taken: list[Job] = []
            late, pace, batch = self._measure(now), self._pace_at(now), min(weight, self._weight)
            while self._jobs and weight > 0:
                job = self._jobs.popleft()
                self._weight -= job.weight
                self.held_bytes -= job.held_bytes
                if now + pace * max(batch, job.weight) >= job.answer_by:
                    late.append(job)
                else:
                    taken.append(job)
                    weight -= job.weight
                    self._window_weight += job.weight
            if not self._jobs:
                self._window_start = self._last_window_pace = None
            return taken, late

    def _admit(self, jobs: Iterable[Job], now: float) -> list[Job]:
        pace, most_bytes, refused = self._pace_at(now) / _SHARE_OF_TIMEOUT, self.most_bytes, []
        for job in jobs:
            too_late = now + (self._weight_ahead_of(job) + job.weight) * pace > job.answer_by
            if self._jobs and (too_late or self.held_bytes >= most_bytes):
                refused.append(job)
            else:
                self._jobs.append(job)
                self._weight += job.weight
                self.held_bytes += job.held_bytes
        return refused

    def _weight_ahead_of(self, job: Job) -> int:
        return self._weight

    def _pace_at(self, now: float) -> float:
        return self._pace if self._last_window_pace or now - self._paced_at < _PACE_HOLDS_SECONDS else 0.0

    def _measure(self, now: float) -> list[Job]:
        """Once the pace is first known, the jobs that were admitted without it are judged again."""
        if self._window_start is None:
            self._window_start, self._window_weight = now, 0
        if now - self._window_start < _WINDOW_SECONDS or not self._window_weight:
            return []
        was_known, before = self._pace_at(now) > 0, self._last_window_pace
        pace = self._last_window_pace = (now - self._window_start) / self._window_weight
        self._window_start, self._window_weight = now, 0
        if before is None:
            self._pace = self._pace if was_known else 0.0
            return []
        self._pace, self._paced_at = min(before, pace), now  # the better of two, so that one stall refuses nothing
        if was_known:
            return []
        jobs, self._jobs, self._weight, self.held_bytes = self._jobs, deque(), 0, 0
        return self._admit(jobs, now)
