"""The order in which costly jobs are worked on."""

from itertools import islice
from math import ceil

from faceleaf.worker.search.admission import Backlog
from faceleaf.worker.search.jobs import Job

_MOST_STARTED = 16  # at a time, since each gathers up to a whole reply


class SlowBacklog(Backlog):
    """Holds each job until it is done. Of the first few, the one with the least work left has the next turn.

    So a short job never waits for a long one. Equal turns would do that too, but under overload they finish no job.
    """

    def next_turn(self, now: float) -> tuple[Job | None, list[Job]]:
        """The job to work on, if any; and others for which there has turned out to be no time."""
        with self._lock:
            late, pace = self._measure(now), self._pace_at(now)
            while overdue := [job for job in self._first() if _ends_at(job, now, pace) >= job.answer_by]:
                for job in overdue:
                    self._remove(job)
                late += overdue
            return min(self._first(), key=lambda job: job.weight, default=None), late

    def note_turn(self, job: Job, share_left: float) -> None:
        with self._lock:
            done = job.weight - ceil(job.weight * share_left)
            job.weight, job.has_started = job.weight - done, True
            self._weight -= done
            self._window_weight += done
            if not share_left:
                self._remove(job)

    def _weight_ahead_of(self, job: Job) -> int:
        rivals = islice(reversed(self._jobs), _MOST_STARTED - 1)
        return self._weight - sum(rival.weight for rival in rivals if rival.weight > job.weight)

    def _first(self) -> list[Job]:
        return list(islice(self._jobs, _MOST_STARTED))

    def _remove(self, job: Job) -> None:
        self._jobs.remove(job)
        self._weight -= job.weight
        self.held_bytes -= job.held_bytes
        if not self._jobs:
            self._window_start = self._last_window_pace = None


def _ends_at(job: Job, now: float, pace: float) -> float:
    """A job that has started is given up only at its deadline, since the pace is a guess."""
    return now if job.has_started else now + pace * job.weight
