"""Storing many faces no faster than the workers apply them, and accounting for each."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from faceleaf.client import Client
from faceleaf.client.pacing import Pace
from faceleaf.client.waiting import retried, run_blocking
from faceleaf.errors import BadInput, Erased, FaceleafError, Overloaded, Stale, Timeout
from faceleaf.protocol.fields import face_id
from faceleaf.protocol.replies import Fault

Source = TypeVar("Source")
Result = TypeVar("Result")

_TRY_SECONDS = 5


@dataclass
class Counts:
    new: int = 0
    changed: int = 0
    unchanged: int = 0
    erased: int = 0  # refused, since they were erased earlier

    @property
    def stored(self) -> int:
        return self.new + self.changed + self.unchanged

    def __str__(self) -> str:
        erased = f"; erased earlier, and left out: {self.erased:,}" if self.erased else ""
        return f"new: {self.new:,}; changed: {self.changed:,}; unchanged: {self.unchanged:,}{erased}"


class Upserter(Generic[Source]):
    """Sends upserts a window at a time, for `import` and `enroll`.

    It compares each face before and after, so `counts` says what really changed. `on_refused` is given the `source`
    of each upsert that is refused for a cause other than an erasure. A worker that does not answer is awaited for
    `patience` seconds, and `on_wait` is told why.
    """

    def __init__(
        self,
        client: Client,
        on_refused: Callable[[Source, FaceleafError], None],
        *,
        readmit: bool = False,
        replace: bool = False,
        patience: float = 60,
        on_wait: Callable[[str], None] | None = None,
    ) -> None:
        self.counts = Counts()
        self.erased_sources: list[Source] = []
        self._client = client
        self._on_refused = on_refused
        self._flags = {name: True for name, is_set in (("readmit", readmit), ("replace", replace)) if is_set}
        self._patience = patience
        self._on_wait = on_wait
        self._window: dict[str, tuple[Source, Mapping[str, Any]]] = {}  # by id
        client.catch_up()
        self.gallery = self._patiently(client.describe)
        started = time.monotonic()
        self._patiently(client.describe)  # the first also had to connect
        self._pace = Pace(time.monotonic() - started)

    def add(self, source: Source, upsert: Mapping[str, Any]) -> None:
        if (its_id := face_id(upsert["id"])) in self._window:
            self.finish()
        self._window[its_id] = source, {**upsert, **self._flags} if self._flags else upsert
        if len(self._window) >= self._pace.rows:
            self.finish()

    def finish(self) -> None:
        """Waits until searches see every face added so far."""
        window, self._window = self._window, {}
        if not window:
            return
        before = self._patiently(lambda timeout: self._client.stored(window, timeout=timeout))
        for its_id, error in self._send(window).items():
            source, _ = window.pop(its_id)
            if isinstance(error, Erased):
                self.counts.erased += 1
                self.erased_sources.append(source)
            else:
                self._on_refused(source, error)
        known = window.keys() & before.keys()
        after = self._patiently(lambda timeout: self._client.stored(known, timeout=timeout))
        unchanged = sum(before[its_id] == after.get(its_id) for its_id in known)
        self.counts.new += len(window) - len(known)
        self.counts.changed += len(known) - unchanged
        self.counts.unchanged += unchanged

    def _send(self, window: dict[str, tuple[Source, Mapping[str, Any]]]) -> dict[str, FaceleafError]:
        """Returns why upserts were refused, by id."""
        refused: dict[str, FaceleafError] = {}

        def note(upsert: Mapping[str, Any], error: BadInput) -> None:
            refused[face_id(upsert["id"])] = error

        with self._client.separately():
            self._client.publish((upsert for _, upsert in window.values()), paced=False, on_refused=note)
            started = time.monotonic()
            rejections = self._patiently(self._client.sync)
        self._pace.waited(time.monotonic() - started)
        for rejection in rejections:
            error = Fault(rejection.code, rejection.message).exception()
            if rejection.id not in window:
                raise error
            refused[rejection.id] = error
        return refused

    def _patiently(self, ask: Callable[[float], Result]) -> Result:
        """A worker may be starting or restarting."""

        async def attempt() -> Result:
            return ask(min(_TRY_SECONDS, self._patience))

        def announce(error: BaseException) -> None:
            if self._on_wait:
                self._on_wait(f"waiting for a worker: {error}")

        return run_blocking(retried(attempt, self._patience, (Timeout, Stale, Overloaded), announce))
