"""Workers forked from a process that has imported Faceleaf and loaded its kernels, which saves seconds on each."""

import multiprocessing
import os
from pathlib import Path
from threading import Thread
from unittest.mock import patch

from tests.faults.rig import launcher
from tests.harness import WorkerProcess

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.faults.rig.preload"])
_PATH = os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])])


class ForkedWorker(WorkerProcess):
    def __init__(self, env, log, role, traps, ports):
        self.log = log
        log.touch()
        self._process = _forks.Process(target=_serve, args=(env, log, role, traps, ports), daemon=True)
        with patch.dict(os.environ, PYTHONPATH=_PATH):
            self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.returncode

    def terminate(self):
        self._process.terminate()

    def stop(self):
        self.terminate()
        assert self.wait(60) == 0, self.output()

    def kill(self):
        self._process.kill()
        self.wait()


def _serve(env, log, role, traps, ports):
    Thread(target=_end_with_parent, daemon=True).start()
    os.environ.update(env)
    with log.open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    launcher.run_worker(traps, ports, ["serve", "--role", role, "--metrics-port", "0", "--log-format", "json"])


def _end_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)
