"""A circuit breaker for the reads from Redis that searches wait for."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from faceleaf.errors import Unavailable

_SLOW_SECONDS = 1.0  # a quicker failure holds nobody up


class Breaker:
    """Once a read has waited out a frozen Redis, later ones fail at once, until the log tailer hears from Redis.

    A gallery's breaker also trips the worker's, or each gallery would wait in turn on the thread that they share. Any
    gallery resets the worker's: on a Redis Cluster, only some may be on the frozen node.
    """

    def __init__(self, shared: "Breaker | None" = None, on_trip: Callable[[], None] = lambda: None) -> None:
        self._cause: str | None = None
        self._shared = shared or self
        self._on_trip = on_trip

    @contextmanager
    def guard(self) -> Iterator[None]:
        if cause := self._cause or self._shared._cause:
            raise Unavailable(cause)
        began = time.monotonic()
        try:
            yield
        except Unavailable as error:
            if time.monotonic() - began >= _SLOW_SECONDS:
                self._cause = self._shared._cause = str(error)
                self._on_trip()
            raise

    def reset(self) -> None:
        self._cause = self._shared._cause = None
