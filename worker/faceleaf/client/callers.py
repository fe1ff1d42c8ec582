"""Whose write it was. Threads and asyncio tasks may share a client, and each must learn of its own failures."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

from faceleaf.client.waiting import is_blocking

Item = TypeVar("Item")

_numbers = count()
_by_number: WeakValueDictionary[int, "Caller"] = WeakValueDictionary()
_of_block: ContextVar["Caller | None"] = ContextVar("faceleaf_caller", default=None)
_of_task: WeakKeyDictionary[asyncio.Task[Any], "Caller"] = WeakKeyDictionary()
_of_thread = threading.local()


class Caller:
    """A thread, a task, or a block of code. One that `is_separate` hears of no writes but its own."""

    def __init__(self, is_running: Callable[[], bool], is_separate: bool = False) -> None:
        self.number = next(_numbers)
        self.is_running = is_running
        self.is_separate = is_separate
        _by_number[self.number] = self


def current_caller() -> Caller:
    if caller := _of_block.get():
        return caller
    if not is_blocking.get() and (task := asyncio.current_task()):
        if task not in _of_task:
            alive = ref(task)
            _of_task[task] = Caller(lambda: (running := alive()) is not None and not running.done())
        return _of_task[task]
    if (caller := getattr(_of_thread, "caller", None)) is None:
        caller = _of_thread.caller = Caller(threading.current_thread().is_alive)
    return caller


@contextmanager
def separate_caller() -> Iterator[None]:
    ended = threading.Event()
    token = _of_block.set(Caller(lambda: not ended.is_set(), is_separate=True))
    try:
        yield
    finally:
        _of_block.reset(token)
        ended.set()


@dataclass
class _Held(Generic[Item]):
    item: Item
    told: set[int] = field(default_factory=set)  # other callers


class Unreported(Generic[Item]):
    """Failures or refusals, each held until the caller whose write it was has been told."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[int, list[_Held[Item]]] = {}  # by caller
        self._writers: WeakSet[Caller] = WeakSet()  # since they last asked

    def note_writer(self, caller: Caller) -> None:
        self._writers.add(caller)

    def add(self, caller_number: int, item: Item) -> None:
        with self._lock:
            self._held.setdefault(caller_number, []).append(_Held(item))

    def take_own(self, caller: Caller) -> list[Item]:
        if not self._held:
            return []
        with self._lock:
            return [held.item for held in self._held.pop(caller.number, ())]

    def take(self, caller: Caller) -> list[Item]:
        """The caller's own, and those of callers that have ended. One that wrote nothing is asking about all."""
        items = self.take_own(caller)
        asks_about_all = caller not in self._writers
        self._writers.discard(caller)
        if caller.is_separate:
            return items
        with self._lock:
            for number, its_own in list(self._held.items()):
                owner = _by_number.get(number)
                if owner is None or not owner.is_running():
                    del self._held[number]
                elif owner.is_separate or not asks_about_all:
                    continue
                for held in its_own:
                    if caller.number not in held.told:
                        held.told.add(caller.number)
                        items.append(held.item)
        return items

    def take_untold(self) -> list[Item]:
        """All that nobody has heard of."""
        with self._lock:
            left, self._held = self._held, {}
        return [held.item for its_own in left.values() for held in its_own if not held.told]
