"""Decides when a rebuild is due, and runs the builder in another process."""

import subprocess
import sys
import time
from threading import Event

from faceleaf.local.child import Child
from faceleaf.service import metrics
from faceleaf.service.logs import log
from faceleaf.service.watch import GalleryWatch
from faceleaf.settings import Settings
from faceleaf.store.store import Head

_FEWEST_CHANGES = 64  # so that a tiny gallery does not start a process for every face
_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 600.0


def progress(head: Head, changes: int) -> float:
    """How near the next rebuild is. It is due at 1."""
    settings, built = head.settings, head.built
    share = (changes - built.changes) / max(settings.rebuild_fraction * built.faces, _FEWEST_CHANGES)
    outdated = head.generation and (built.tree, built.memory_budget) != (settings.tree, settings.memory_budget)
    return max(share, 1.0 if head.damaged or outdated else 0.0)


class Rebuilds:
    def __init__(self, settings: Settings, watch: GalleryWatch, stop: Event) -> None:
        self._settings = settings
        self._watch = watch
        self._stop = stop
        self._pause = _FIRST_PAUSE

    def step(self) -> None:
        store = self._watch.current().store
        head = store.head()
        if progress(head, sum(state.changes for state in store.states())) < 1 or store.generations.is_leased():
            return
        started = time.monotonic()
        status, cause = self._run_builder()
        if self._stop.is_set():
            return
        if status:
            metrics.rebuilds.labels("failed").inc()
            log.error("the rebuild failed; the old generation serves on", status=status, cause=cause)
            self._stop.wait(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        elif cause:
            metrics.rebuilds.labels("ok").inc()
            log.info("rebuilt", generation=int(cause), seconds=round(time.monotonic() - started, 2))
            self._pause = _FIRST_PAUSE

    def _run_builder(self) -> tuple[int, str]:
        """The exit status, and the builder's last word. The URL goes through a pipe, where `ps` cannot see it."""
        command = [sys.executable, "-P", "-m", "faceleaf.service.builder_process", self._settings.gallery]
        with Child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as builder:
            url: str | None = self._settings.redis.get_secret_value()
            while not self._stop.is_set():
                try:
                    output, _ = builder.communicate(url, timeout=0.25)
                    return builder.returncode, output.strip()
                except subprocess.TimeoutExpired:
                    url = None
        return 0, ""
