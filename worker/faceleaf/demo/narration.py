"""What the demo prints while it works."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

LONGEST_SILENCE_SECONDS = 10.0


class Narrator:
    """Prints each step, and then what the step is waiting for, so that no wait is silent."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.waiting_for = ""  # a step may change it as it goes

    @contextmanager
    def step(self, title: str, waiting_for: str) -> Iterator[None]:
        self._say(title)
        self.waiting_for, ended, started = waiting_for, Event(), time.monotonic()

        def remind() -> None:
            while not ended.wait(LONGEST_SILENCE_SECONDS):
                self._say(f"  {time.monotonic() - started:.0f} s: waiting for {self.waiting_for}")

        (reminder := Thread(target=remind, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            reminder.join()
