"""How often and how much work may run: rates, counts, pools of threads, and processes of low priority.

The classes are for the event loop's thread alone.
"""

import asyncio
import multiprocessing
import os
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Thread
from typing import TypeVar

from cachetools import LRUCache

from faceleaf.gateway.errors import RateLimited

Result = TypeVar("Result")

SPAWN = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive a fork
_REMEMBERED = 100_000


class TokenBuckets:
    """Allows each name `burst` uses at once, and `rate` a second in the long run."""

    def __init__(self, burst: float, rate: float) -> None:
        self._burst, self._rate = burst, rate
        self._buckets: LRUCache[str, tuple[float, float]] = LRUCache(_REMEMBERED)  # tokens, and when

    def has_token(self, name: str, now: float) -> bool:
        return self._tokens(name, now) >= 1

    def take(self, name: str, now: float) -> bool:
        if (tokens := self._tokens(name, now)) < 1:
            return False
        self._buckets[name] = tokens - 1, now
        return True

    def _tokens(self, name: str, now: float) -> float:
        tokens, at = self._buckets.get(name, (self._burst, now))
        return min(self._burst, tokens + (now - at) * self._rate)


class Slots:
    """Bounds work in progress, and leaves no single key the whole of it."""

    def __init__(self, what: str, in_all: int, of_one: int) -> None:
        self._what, self._free, self._of_one = what, in_all, of_one
        self._held = Counter[str]()

    @contextmanager
    def held_by(self, name: str) -> Iterator[None]:
        if not self._free or self._held[name] >= self._of_one:
            raise RateLimited(f"too many {self._what} at once; try again shortly")
        self._free -= 1
        self._held[name] += 1
        try:
            yield
        finally:
            self._free += 1
            self._held[name] -= 1


class Threads:
    """Runs one kind of blocking call, so that slow calls of one kind hold up no other."""

    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, f"faceleaf-{name}")

    async def __call__(self, call: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._pool.submit(call))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def become_background() -> None:
    """The first call in a process for heavy work, which then yields the processor to requests."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the gateway chooses when it ends
    if hasattr(os, "nice"):
        os.nice(10)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
