"""The end of a program that still has open clients: their writes are sent, or it says why not and fails."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
from typing import Protocol

from faceleaf.client.waiting import run_blocking
from faceleaf.errors import FaceleafError

_SIGTERM_SECONDS = 8  # Docker kills a process ten seconds after it asked it to end
_PAUSE_SECONDS = 0.5


class Pending(Protocol):
    def unsent_after(self, seconds: float) -> FaceleafError | None: ...

    async def close(self) -> None: ...


_with_writes = set[Pending]()  # held strongly, since a client that is dropped unclosed may still fail
_terminating = threading.Event()


def catch_sigterm() -> None:
    """Unless the program handles it. Only the main thread can."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def track(writes: Pending) -> None:
    """Called after each write. One that SIGTERM's last flush may have missed must not return as if it were safe."""
    if writes not in _with_writes:
        _with_writes.add(writes)
        atexit.unregister(_close_all)
        atexit.register(_close_all)  # after the Kafka library registered its own, so that this runs first
    if _terminating.is_set():
        threading.Event().wait()


def forget(writes: Pending) -> None:
    _with_writes.discard(writes)


def _release_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _on_sigterm(*_: object) -> None:
    if signal.getsignal(signal.SIGTERM) is not _on_sigterm:  # the program's own handler calls the one it replaced
        return
    _release_sigterm()
    _terminating.set()
    # On another thread, since the interrupted code may hold a lock that the flush needs, and must then go on.
    flusher = threading.Thread(target=_flush_and_terminate, name="faceleaf-sigterm")
    flusher.start()
    flusher.join(_PAUSE_SECONDS)


def _flush_and_terminate() -> None:
    try:
        deadline = time.monotonic() + _SIGTERM_SECONDS
        for writes in list(_with_writes):
            if error := writes.unsent_after(deadline - time.monotonic()):
                _report(error)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
        os._exit(128 + signal.SIGTERM)  # the first process of a container outlives that signal


def _close_all() -> None:
    for writes in list(_with_writes):
        try:
            run_blocking(writes.close())
        except FaceleafError as error:
            _report(error)
            if "faceleaf_status" not in vars(sys):
                vars(sys)["faceleaf_status"] = _FailingStatus()


def _report(error: FaceleafError) -> None:
    print(f"faceleaf: {error}", file=sys.stderr, flush=True)


class _FailingStatus:
    """Ends the process with status 1 when it is freed, since an exit handler has no other way to set the status.

    It is kept in `sys`, which Python clears only after every exit handler has run and every other module is gone. By
    then the program's files have been flushed and closed as usual.
    """

    def __init__(self) -> None:
        self._collect, self._exit = gc.collect, os._exit  # this module's names will be gone too

    def __del__(self) -> None:
        self._collect()
        self._exit(1)


def _after_fork() -> None:
    _with_writes.clear()
    _release_sigterm()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_after_fork)
