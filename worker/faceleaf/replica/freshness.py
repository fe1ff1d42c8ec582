"""Whether a replica is recent enough to answer from. Every decision takes the time as an argument."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from math import ceil, inf
from threading import Event, Lock


class Freshness:
    """Compares the replica's offsets with samples of Kafka's ends, on the worker's own monotonic clock."""

    def __init__(self, sample_wanted: Event | None = None) -> None:
        self.on_progress: Callable[[], None] = lambda: None  # called whenever an answer below may have changed
        self.sample_wanted = sample_wanted or Event()
        self._lock = Lock()
        self.whole_at = -inf  # every event acknowledged before this time is in the replica
        self.losses = 0  # an answer is good only if this is the same before and after it
        self._visible: Mapping[int, int] | None = None
        self._samples: deque[tuple[float, Mapping[int, int]]] = deque(maxlen=4096)
        self._sampled_at = self._forgotten_at = -inf
        self._unreached_since = inf  # when Kafka was first asked after the replica had last caught up

    def forget(self, now: float) -> None:
        """The replica can follow Redis no further. It answers no request, but `whole_at` is still true of it."""
        with self._lock:
            self._visible, self._forgotten_at = None, now
            self.losses += 1
            self._samples.clear()

    def start_again(self) -> None:
        """A successor takes over. It must first reach ends sampled since `forget`, so that it cannot be behind."""
        with self._lock:
            self.whole_at = -inf
        self.sample_wanted.set()

    def want(self, at: float) -> None:
        """Have Kafka's ends sampled soon, so that `whole_at` can pass `at`."""
        if self._sampled_at < at:
            self.sample_wanted.set()

    def note_asking(self, now: float) -> None:
        self._unreached_since = min(self._unreached_since, now)

    def note_ends(self, asked_at: float, ends: Mapping[int, int]) -> None:
        with self._lock:
            if asked_at >= self._forgotten_at:
                self._sampled_at = asked_at
                if self._samples and self._samples[-1][1] == ends:
                    self._samples.pop()
                self._samples.append((asked_at, ends))
                self._advance()

    def note_visible(self, visible: Mapping[int, int]) -> None:
        with self._lock:
            if visible != self._visible:
                self._visible = visible
                self._advance()

    @property
    def is_catching_up(self) -> bool:
        """Whether Kafka is known to hold events that the replica lacks."""
        return bool(self._samples)

    def reaches(self, ends: Iterable[tuple[int, int]]) -> bool:
        """Whether everything below these (partition, offset) pairs is in the replica."""
        visible = self._visible
        return visible is not None and all(visible.get(partition, 0) >= end for partition, end in ends)

    def is_recent(self, now: float, max_staleness: float) -> bool:
        return self._visible is not None and -inf < self.whole_at >= now - max_staleness

    def is_behind_since(self, at: float) -> bool:
        """Whether it has been trying to catch up since before that time. An idle one, seldom sampled, has not."""
        return self.whole_at > -inf and max(self.whole_at, self._unreached_since) < at

    def behind_ms(self, at: float) -> int | None:
        """The most that the replica can be behind Kafka as it was at that time. None if it has never been whole."""
        whole_at = self.whole_at
        return None if whole_at == -inf else max(0, ceil((at - whole_at) * 1000))

    def _advance(self) -> None:
        while self._samples and self.reaches(self._samples[0][1].items()):
            self.whole_at = self._samples.popleft()[0]
            if not self._samples:
                self._unreached_since = inf
        self.on_progress()
