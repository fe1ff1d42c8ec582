"""A child process that cannot outlive the process that started it."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

# Nothing is ever written to this pipe, so a read of it ends only when this process does, however that happens.
# Linux's parent-death signal would not do: it fires when the starting thread ends, and misses grandchildren.
_lifeline = os.pipe()
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]


def _renew_lifeline() -> None:
    """A fork must not keep its parent's children alive."""
    global _lifeline
    for end in _lifeline:
        os.close(end)
    _lifeline = os.pipe()


os.register_at_fork(after_in_child=_renew_lifeline)


class Child(subprocess.Popen[Any]):
    """A `Popen` in a process group of its own, which a guard kills when this process ends.

    Ctrl-C does not reach the group, so the parent chooses the order of a shutdown. Leaving a `with` block stops it.
    """

    def __init__(self, command: Sequence[str | Path], **options: Any) -> None:
        quiet = subprocess.DEVNULL
        self._guard = subprocess.Popen(_GUARD, stdin=_lifeline[0], stdout=quiet, stderr=quiet, process_group=0)
        try:
            super().__init__(command, process_group=self._guard.pid, **{"stdin": quiet, **options})
        except BaseException:
            self._kill_group()
            raise

    def stop(self, timeout: float = 30) -> None:
        """Send SIGTERM, and kill whatever is left of the group once the child ends or the time is up."""
        try:
            self.terminate()
            self.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill the child and its descendants, and wait for the child's end."""
        self._kill_group()
        super().kill()
        self.wait()

    def __exit__(self, *error: Any) -> None:
        self.stop()
        super().__exit__(*error)

    def _kill_group(self) -> None:
        # Until the guard is reaped, no other process can be given the group's id.
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.wait()
