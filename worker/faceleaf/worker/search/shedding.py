"""Load shedding for the requests that still wait in Kafka, which a worker can only judge by those that it has read."""

from math import inf

from faceleaf.worker.search.admission import Backlog

_HELD_PER_UNREAD_BYTE = 2  # at least, once it is decoded
_WORK_IN_HAND_SECONDS = 0.5  # before any is shed, or the worker would sit idle between refusals
_LAG_SHARE_OF_TIMEOUT = 0.25
_LEAST_LAG_SECONDS = 0.5


class Shedding:
    """Says how much of the unread could not be answered in time, and whether refusing it falls behind."""

    def __init__(self) -> None:
        self._timeout, self._timeout_holds_until = 0.0, -inf  # the longest of the jobs in hand
        self._least_age: dict[int, float] = {}  # by partition, since the worker last had time to spare

    def note_admitted(self, timeout: float, now: float, wait: float) -> None:
        if timeout >= self._timeout or now > self._timeout_holds_until:
            self._timeout, self._timeout_holds_until = timeout, now + wait + _WORK_IN_HAND_SECONDS

    def last_wait(self, backlog: Backlog, unread_bytes: float, now: float, age: float = 0) -> float:
        """How long the newest unread request would wait, if that is too long for the most patient caller. Or else 0."""
        wait, held = backlog.expected_wait(now), max(1, backlog.held_bytes)
        last_wait = wait * (1 + _HELD_PER_UNREAD_BYTE * unread_bytes / held)
        has_work = wait >= _WORK_IN_HAND_SECONDS or held >= backlog.most_bytes / 3 or self._is_late(age)
        return last_wait if has_work and last_wait > self._timeout else 0

    def note_time_to_spare(self) -> None:
        self._least_age.clear()

    def share_to_skip(self, partition: int, age: float, wait: float, last_wait: float) -> float:
        """Of the unread, after refusals. It leaves as many as could be answered if they were all new."""
        least = self._least_age[partition] = min(age, self._least_age.get(partition, inf))
        has_grown = age - least >= max(_LEAST_LAG_SECONDS, _LAG_SHARE_OF_TIMEOUT * self._timeout)
        if not (has_grown or self._is_late(age)) or last_wait <= wait:
            return 0
        return min(1, max(0, (last_wait - self._timeout) / (last_wait - wait)))

    def _is_late(self, age: float) -> bool:
        """Few requests this old can be admitted, so the queue stays short and the lag stays as it is."""
        return age > max(_LEAST_LAG_SECONDS, self._timeout / 2)
