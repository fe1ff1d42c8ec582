"""Notices when requests come faster than a worker can even refuse them."""

from collections.abc import Sequence
from math import inf

from faceleaf.worker.search.jobs import Job

_SHARE_OF_TIMEOUT = 0.25
_LEAST_GROWTH_SECONDS = 0.5


class Lag:
    """How far one partition's reading has fallen behind, since the worker last had time to spare.

    Age alone says nothing: after an outage the oldest requests are turned away, and the later ones are answered.
    """

    def __init__(self) -> None:
        self._least_age = inf
        self._last_deadline = -inf  # of those admitted

    def is_hopeless(self, age: float, admitted: Sequence[Job], turned_away: Sequence[Job]) -> bool:
        """For each batch. Never while more patient requests are among them, since those can wait in Kafka."""
        self._last_deadline = max([self._last_deadline, *(job.abandoned_at for job in admitted)])
        if not turned_away:
            return False
        self._least_age, last = min(self._least_age, age), turned_away[-1]
        timeout = age + last.abandoned_at - last.read_at
        has_grown = age - self._least_age > max(_LEAST_GROWTH_SECONDS, _SHARE_OF_TIMEOUT * timeout)
        return has_grown and last.abandoned_at + _LEAST_GROWTH_SECONDS >= self._last_deadline
