"""Grouping a gallery's unnamed faces in the background. Its state is in Redis, so that any gateway can show it."""

import os
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess
from threading import Event, Thread
from typing import Literal

import msgspec

from faceleaf.errors import FaceleafError
from faceleaf.gateway import limits
from faceleaf.gateway.errors import RateLimited
from faceleaf.gateway.keys import now_ms
from faceleaf.gateway.throttles import SPAWN, become_background
from faceleaf.jobs.freshness import current_store
from faceleaf.jobs.thresholds import threshold
from faceleaf.late_imports import import_lock
from faceleaf.protocol.replies import brief
from faceleaf.settings import Settings
from faceleaf.store import Store, keys
from faceleaf.store.connect import redis_errors

_STARTING_SECONDS = 60
_SILENT_SECONDS = 20  # after which a running job counts as lost
_KEPT_SECONDS = 1800


class Grouping(msgspec.Struct):
    state: Literal["idle", "running", "done", "failed"] = "idle"
    progress: float = 0
    error: str | None = None
    finished_at: int | None = None
    faces: int = 0  # that were grouped
    left_out: int = 0  # older ones, beyond the bound


class Result(msgspec.Struct):
    grouping: Grouping
    groups: list[list[str]] = []  # only ids, so that nothing of an erased or renamed face is shown from here


def read(store: Store) -> Result:
    with redis_errors():
        running, ended = (store.redis.get(key) for key in _keys(store))
    if running is not None:
        return Result(Grouping("running", float(running)))
    return msgspec.msgpack.decode(ended, type=Result) if ended else Result(Grouping())


class Grouper:
    """Runs one job at a time, in a process of its own. For one thread at a time."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()

    def start(self, settings: Settings, store: Store) -> None:
        """Does nothing if any gateway is grouping this gallery."""
        threshold(store.settings)
        running, _ = _keys(store)
        if read(store).grouping.state == "running":
            return
        if self._process:
            self._process.join(2)  # it may have just finished
            if self._process.is_alive():
                raise RateLimited("the gateway is grouping another gallery; try again shortly")
        with redis_errors():
            if not store.redis.set(running, 0, nx=True, ex=_STARTING_SECONDS):
                return
        _note(store, Result(Grouping("failed", error="the job was interrupted; start it again")))  # unless it ends well
        self._process = SPAWN.Process(target=_run, args=[settings], daemon=True)
        self._process.start()


def _run(settings: Settings) -> None:
    become_background()
    store, job, ended = Store.open(settings), Grouping("running"), Event()
    results: list[Result] = []

    def group() -> None:
        try:
            results.append(_group(settings, job))
        except FaceleafError as error:
            results.append(Result(Grouping("failed", error=brief(error))))
        finally:
            ended.set()

    Thread(target=group, daemon=True).start()
    running, deadline = _keys(store)[0], time.monotonic() + limits.GROUPING_SECONDS
    with suppress(FaceleafError), redis_errors():
        while not ended.wait(0.5) and time.monotonic() < deadline:
            store.redis.set(running, job.progress, xx=True, ex=_SILENT_SECONDS)
        if not ended.is_set():
            results.append(Result(Grouping("failed", error="it took too long; `faceleaf group` has no time limit")))
        if results:
            _note(store, results[0])
        store.redis.delete(running)
    os._exit(0)  # without waiting for a job that ran out of time


def _group(settings: Settings, job: Grouping) -> Result:
    with import_lock:
        from faceleaf.jobs.grouping import find_recent_groups  # loads the index's kernels

    def advance(share: float, _: str) -> None:
        job.progress = min(share, 1)

    store = current_store(settings)
    groups, left_out = find_recent_groups(store, threshold(store.settings), advance, limits.GROUPED_FACES)
    done = Grouping("done", 1, None, now_ms(), sum(map(len, groups)), left_out)
    return Result(done, [[face.id for face in faces] for faces in groups])


def _note(store: Store, result: Result) -> None:
    with redis_errors():
        store.redis.set(_keys(store)[1], msgspec.msgpack.encode(result), ex=_KEPT_SECONDS)


def _keys(store: Store) -> tuple[str, str]:
    return keys.key(store.gallery, "grouping"), keys.key(store.gallery, "groups")
