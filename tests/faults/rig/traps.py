"""Named points in a worker or builder where a test can make it die, freeze or wait. Both sides meet in a folder."""

import os
import signal
import time
from contextlib import contextmanager, suppress

from tests.harness.waiting import wait_for


class Traps:
    def __init__(self, folder):
        self.folder = folder

    def spring(self, point, action, provoke=lambda: None):
        """Have the first process that reaches `point` `die`, `freeze` or `starve` there. Returns its id."""
        draft, sprung = self.folder / "draft", f"{point}.sprung.*"
        draft.write_text(action)
        draft.rename(self.folder / f"{point}.set")
        provoke()
        (proof,) = wait_for(lambda: list(self.folder.glob(sprung)), seconds=240, every=0.01)
        proof.unlink()
        return int(proof.suffix[1:])

    @contextmanager
    def gate(self, point):
        """Every thread that reaches `point` waits there. Yields a call that lists the processes which did."""
        gate, waiters = self.folder / f"{point}.gate", f"{point}.waits.*"
        for old in self.folder.glob(waiters):
            old.unlink()
        gate.touch()
        try:
            yield lambda: [int(path.suffix[1:]) for path in self.folder.glob(waiters)]
        finally:
            gate.unlink()

    @contextmanager
    def switched_on(self, name, value="on"):
        """The launcher has a few switches, for faults that a gate would not imitate."""
        draft = self.folder / "draft"
        draft.write_text(str(value))
        switch = draft.rename(self.folder / f"{name}.switch")
        try:
            yield
        finally:
            switch.unlink()

    def switch(self, name):
        """Its value, or None. This and `reach` are the other side, in the process under test."""
        with suppress(FileNotFoundError):
            return (self.folder / f"{name}.switch").read_text()

    def reach(self, point):
        while (self.folder / f"{point}.gate").exists():
            (self.folder / f"{point}.waits.{os.getpid()}").touch()
            time.sleep(0.05)
        action = None
        with suppress(FileNotFoundError):
            trap = self.folder / f"{point}.set"
            wanted = trap.read_text()
            trap.rename(self.folder / f"{point}.sprung.{os.getpid()}")  # only one process can
            action = wanted
        if action == "starve":
            bytearray(1 << 60)
        elif action:
            os.kill(os.getpid(), {"die": signal.SIGKILL, "freeze": signal.SIGSTOP}[action])
