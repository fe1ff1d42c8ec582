"""Gets the index's compiled kernels into a worker without holding up its searches."""

import subprocess
import sys
import time
from threading import Event, Lock, Thread

from tenacity import RetryCallState, Retrying, wait_exponential

from faceleaf.errors import SetupError
from faceleaf.late_imports import import_lock
from faceleaf.local.child import Child
from faceleaf.telemetry.logs import log

_COMPILE = [sys.executable, "-P", "-m", "faceleaf.index.warming"]
_TRIES = 3  # before a gallery that cannot do without the kernels is given up


class KernelLoader:
    """Tells the metadata cache when a trained index can be used. Until then a replica stays untrained, and exact.

    Nothing happens before the first `ready`. Kernels that are not in the disk cache are compiled into it by a child
    process, since compiling here would hold the interpreter's lock for many seconds.
    """

    def __init__(self) -> None:
        self.compiling = False
        self._failure: str | None = None
        self._started = Lock()
        self._tried_cache, self._loaded = Event(), Event()

    def ready(self, *, wait_for_cache: bool = False) -> bool:
        """`wait_for_cache` waits the second or so that loading takes, but never for the compiler."""
        if self._started.acquire(blocking=False):
            retrying = Retrying(wait=wait_exponential(max=600), before_sleep=self._note_failure)
            Thread(target=retrying, args=[self._load], name="kernels", daemon=True).start()
        if wait_for_cache:
            self._tried_cache.wait()
        return self._loaded.is_set()

    def wait(self, seconds: float) -> bool:
        return self.ready() or self._loaded.wait(seconds)

    def check(self) -> None:
        """Raises once loading has failed several times."""
        if self._failure and not self._loaded.is_set():
            raise SetupError(
                f"the search kernels cannot be loaded, and this gallery cannot be searched without them: "
                f"{self._failure}. Check numba's installation, and that its cache folder (NUMBA_CACHE_DIR) is writable"
            )

    def _note_failure(self, state: RetryCallState) -> None:
        assert state.outcome
        cause = repr(state.outcome.exception())
        log.error("the search kernels cannot be loaded, so searches stay exact and slow", cause=cause)
        if state.attempt_number >= _TRIES:
            self._failure = cause

    def _load(self) -> None:
        try:
            with import_lock:
                from faceleaf.index.warming import warm_up, warm_up_from_cache

            if not warm_up_from_cache():
                self._compile()
                warm_up()  # compiles whatever the child could not save
            self._loaded.set()
        finally:
            self.compiling = False
            self._tried_cache.set()

    def _compile(self) -> None:
        self.compiling, started = True, time.monotonic()
        self._tried_cache.set()
        log.info("compiling the search kernels")
        with Child(_COMPILE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as compiler:
            status = compiler.wait()
        if status:
            log.warning("the compiler's process failed, so the worker compiles the search kernels", status=status)
        else:
            log.info("compiled the search kernels", seconds=round(time.monotonic() - started, 1))
