"""Runs the builder in another process when a rebuild is due."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from math import inf
from typing import NamedTuple

from faceleaf.local.child import Child
from faceleaf.replica.metadata import MetadataCache
from faceleaf.settings import Settings
from faceleaf.store import Store, rebuild_trigger
from faceleaf.telemetry.logs import log
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.health import Backoff
from faceleaf.worker.rebuild import lease
from faceleaf.worker.rebuild.builder import REST
from faceleaf.worker.rebuild.builder_process import OUTAGE_STATUS, BuildOrder
from faceleaf.worker.turns import Turns

_BUSY_POLL = 0.25
# Each further thread would reserve buffers, which count against the builder's cap on memory.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class _Running(NamedTuple):
    process: Child
    store: Store
    order: BuildOrder


class Rebuilds:
    """An ingest worker's share in keeping the index fit. It owns no thread: the worker polls it, and closes it."""

    def __init__(self, settings: Settings, metadata: MetadataCache, metrics: Metrics, turns: Turns) -> None:
        """`turns` is shared by the worker's galleries, so that it runs one builder at a time."""
        self._metrics = metrics
        self._turns = turns
        self._settings = settings
        self._metadata = metadata
        self._running: _Running | None = None
        self._backoff, self._paused_until = Backoff(2, 600), 0.0

    def poll(self) -> float:
        """Start a builder, or report on one that has ended. Returns the seconds until the next call is of use."""
        if self._turns.is_waiting(self):
            return _BUSY_POLL
        try:
            if self._running and self._running.process.poll() is not None:
                ended, self._running = self._running, None
                self._report(ended)
            elif not self._running and time.monotonic() >= self._paused_until:
                self._start_if_due()
        finally:
            if not (is_busy := self._running or self._turns.is_waiting(self)):
                self._turns.leave(self)
        return _BUSY_POLL if is_busy else inf

    def close(self) -> None:
        self._turns.leave(self)
        if running := self._running:
            self._running = None
            with running.process:
                running.process.kill()
            lease.release(running.store.generations, running.order.token)

    def _start_if_due(self) -> None:
        current = self._metadata.current()
        store = current.store
        # The lease comes first, so that of all the workers that see the need only one starts a process.
        if not rebuild_trigger.is_due(store, current.head) or not self._turns.take(self):
            return
        if (token := store.generations.take_lease(lease.LEASE_SECONDS)) is None:
            return
        if not rebuild_trigger.is_due(store, store.head()):  # the cached head was older than the last build
            lease.release(store.generations, token)
            return
        order = BuildOrder(self._settings, token, time.monotonic())
        command = [sys.executable, "-P", "-m", "faceleaf.worker.rebuild.builder_process", self._settings.gallery]
        try:
            process = Child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ONE_THREAD)
        except OSError as error:
            self._failed(None, f"its process could not be started: {error}")
            return
        self._running = _Running(process, store, order)
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:  # its exit status will tell why
            pickle.dump(order, process.stdin)

    def _report(self, ended: _Running) -> None:
        with ended.process as process:
            assert process.stdout
            said = process.stdout.read().decode(errors="replace").strip()
        seconds = time.monotonic() - ended.order.started
        if process.returncode:
            # One that ran out of memory will do so again, and must not take more of the time than one that succeeds.
            rest = 0 if process.returncode == OUTAGE_STATUS else REST * seconds
            self._failed(process.returncode, said or "it crashed or was killed, as when out of memory", rest)
        elif said:
            self._metrics.rebuilds.labels("ok").inc()
            log.info("rebuilt", generation=int(said), seconds=round(seconds, 2))
            self._backoff.reset()

    def _failed(self, status: int | None, cause: str, rest: float = 0) -> None:
        self._metrics.rebuilds.labels("failed").inc()
        log.error("the rebuild failed; the old generation serves on", status=status, cause=cause)
        self._paused_until = time.monotonic() + max(self._backoff.next_pause(), rest)
