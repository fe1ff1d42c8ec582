"""Runs the worker's threads, and knows whether each is making progress."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from math import inf
from operator import attrgetter
from threading import Condition, Event, Lock, Thread

from faceleaf.telemetry.logs import about_gallery
from faceleaf.worker.retries import Owner, Retries

Step = Callable[[], float | None]  # returns the seconds until it is next due, if it does not wait by itself

STUCK_SECONDS = 90.0  # several times the longest that a step can wait for Kafka or Redis
_LONGEST_WAIT = 3600.0
_TICK_SECONDS = 0.5


class Wake(Event):
    """Setting it makes its task due at once. If the task is running, it runs again."""

    on_set: Callable[[], None] | None = None

    def set(self) -> None:
        if not self.is_set():
            super().set()
            if self.on_set:
                self.on_set()


class Task:
    """A step that is repeated for one owner. `close` runs after its last step."""

    def __init__(
        self, part: str, step: Step, owner: Owner, wake: Wake | None = None, close: Callable[[], object] | None = None
    ) -> None:
        self.part = part
        self.wake = wake or Wake()
        self.has_ended = self.is_stopping = self.is_pausing = False
        self.due_at = -inf
        self.began: float | None = None  # while a step runs; see `note_progress`
        self._step, self._close, self._owner = step, close, owner
        self._retries = Retries(part, owner)

    def stop(self) -> None:
        self.is_stopping = True
        if self.wake.on_set:
            self.wake.on_set()

    def run(self) -> float:
        """Returns the seconds until it is next due."""
        about_gallery.set(self._owner.name)
        _running.set(self)
        if self.is_stopping:
            self._end()
            return inf
        self.wake.clear()
        try:
            due_in = self._step()
        except Exception as error:
            self.is_pausing = True
            return self._retries.pause_after(error)
        self.is_pausing = False
        self._retries.note_success()
        return due_in or 0

    def _end(self) -> None:
        try:
            if self._close:
                self._close()
        except Exception as error:
            self._retries.note_last(error)
        self.has_ended, self.wake.on_set = True, None


_running = ContextVar[Task | None]("running", default=None)


def note_progress() -> None:
    """For a step that visits every gallery: in an outage each visit waits anew, and their sum has no bound."""
    if task := _running.get():
        task.began = time.monotonic()


class _Lane:
    """A fixed number of threads for the like tasks of all galleries. The task that has been due longest runs next.

    Tasks that failed last time may wait out an outage again, so they leave one thread to the others.
    """

    def __init__(self, name: str, threads: int, may_take_long: bool) -> None:
        self.may_take_long = may_take_long
        self.tasks: list[Task] = []  # replaced, never changed
        self._changed, self._choosing = Condition(), Lock()
        self._is_stopping = False
        self._retrying = 0  # threads
        self.threads = [Thread(target=self._work, name=name, daemon=True) for _ in range(threads)]
        for thread in self.threads:
            thread.start()

    def add(self, task: Task) -> None:
        with self._changed:
            task.wake.on_set = lambda: self._hasten(task)
            task.is_stopping |= self._is_stopping
            self.tasks = [*self.tasks, task]
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            for task in self.tasks:
                task.stop()
            self._changed.notify()

    def _hasten(self, task: Task) -> None:
        with self._changed:
            if task.began is None and (task.is_stopping or not task.is_pausing):
                task.due_at = min(task.due_at, time.monotonic())
                self._changed.notify()

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        if (task := self._take()) is None:
            return False
        is_retry = task.is_pausing
        due_in = task.run()
        _running.set(None)  # keeps no gallery alive
        with self._changed:
            self._retrying -= is_retry
            task.began, task.due_at = None, time.monotonic() + due_in
            if len(self.tasks) > 1 and 4 * _TICK_SECONDS <= due_in < inf:
                task.due_at -= task.due_at % _TICK_SECONDS  # waking costs more than most steps, so they share one
            if task.has_ended:
                self.tasks = [other for other in self.tasks if other is not task]
            elif task.is_stopping or task.wake.is_set():
                self._hasten(task)
            self._changed.notify()
        return True

    def _eligible(self) -> list[Task]:
        if self._retrying and self._retrying >= len(self.threads) - 1:
            return [task for task in self.tasks if task.is_stopping or not task.is_pausing]
        return self.tasks

    def _take(self) -> Task | None:
        with self._choosing, self._changed:  # only one idle thread watches the clock
            while self.tasks or not self._is_stopping:
                task, now = min(self._eligible(), key=attrgetter("due_at"), default=None), time.monotonic()
                if task and task.due_at <= now:
                    task.began, task.due_at = now, inf
                    self._retrying += task.is_pausing
                    return task
                timeout, task = min(task.due_at - now if task else inf, _LONGEST_WAIT), None  # keeps no gallery alive
                self._changed.wait(timeout)
            return None


class Supervisor:
    """Repeats tasks on lanes of threads. It retries an outage; any other fault goes to the task's owner."""

    def __init__(self) -> None:
        self._lanes: dict[str, _Lane] = {}

    def start(self, lane: str, task: Task, *, threads: int = 1, may_take_long: bool = False) -> Task:
        """A lane's first task decides its options."""
        if lane not in self._lanes:
            self._lanes[lane] = _Lane(lane, threads, may_take_long)
        self._lanes[lane].add(task)
        return task

    def stop(self, seconds: float) -> None:
        lanes, deadline = list(self._lanes.values()), time.monotonic() + seconds
        for lane in lanes:
            lane.stop()
        for thread in (thread for lane in lanes for thread in lane.threads):
            thread.join(max(0, deadline - time.monotonic()))

    def why_stuck(self, now: float) -> str | None:
        """A step that fails for an outage still ends, so only a fault inside this process can count here."""
        for task in (task for lane in list(self._lanes.values()) if not lane.may_take_long for task in lane.tasks):
            if (began := task.began) is not None and now - began > STUCK_SECONDS:
                return f"the part {task.part} has made no progress for {now - began:.0f} s"
        return None
