"""What running Kafka and running Redis have in common: a private folder, a port, a process and its log."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock, Timeout

from faceleaf.errors import SetupError, Unavailable
from faceleaf.local.child import Child
from faceleaf.local.ports import free_port, require_free

_START_SECONDS = 180


class Server(ABC):
    """Starts, watches and stops one private server process."""

    name: ClassVar[str]
    # Readiness is read from the log, since TLS or a password may keep us from asking the server.
    _ready_line: ClassVar[str]
    _failure_line: ClassVar[str]
    _locale: ClassVar[str]

    def __init__(self, directory: str | Path, port: int | None = None) -> None:
        self.directory = Path(directory).absolute()
        self.port = port or free_port()
        self.log = self.directory / "server.log"
        self._lock = FileLock(self.directory / "lock", timeout=0, mode=0o600, thread_local=False)
        self._child: Child | None = None
        self._log_start = 0

    @property
    def pid(self) -> int:
        if self._child is None:
            raise Unavailable(f"{self.name} has not been started")
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> Self:
        """Return once the server takes requests. A server that has ended starts again on the same port and data."""
        start_together([self])
        return self

    def stop(self) -> None:
        if self._child:
            self._child.stop()
        self._lock.release(force=True)

    def kill(self) -> None:
        if self._child:
            self._child.kill()
        self._lock.release(force=True)

    def check(self) -> None:
        """Raise if the server has ended."""
        if self._child and (status := self._child.poll()) is not None:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            failures = re.findall(self._failure_line, self._output(), re.MULTILINE) if status > 0 else []
            cause = f": {' '.join(failures[-1].split())}" if failures else ""
            raise Unavailable(f"{self.name} {how}{cause} (see {self.log})")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    @abstractmethod
    def _prepare(self) -> Sequence[str | Path]:
        """Write the server's files, and return the command that runs it from its folder."""

    def _claim(self) -> None:
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        self.directory.chmod(0o700)
        try:
            self._lock.acquire()
        except Timeout:
            raise SetupError(
                f"another {self.name} is running in {self.directory}; stop it or choose another folder"
            ) from None
        require_free(self.port, self.name)

    def _write(self, name: str, text: str) -> None:
        write_private(self.directory / name, text)

    def _spawn(self, command: Sequence[str | Path]) -> Child:
        with open(self.log, "ab", opener=_open_private) as log:
            self._log_start = log.tell()
            environment = os.environ | {"LC_ALL": self._locale}
            self._child = Child(command, cwd=self.directory, env=environment, stdout=log, stderr=log, umask=0o077)
        return self._child

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not re.search(self._ready_line, self._output()):
            self.check()
            if time.monotonic() > deadline:
                raise Unavailable(f"{self.name} was not ready after {_START_SECONDS} s (see {self.log})")
            time.sleep(0.05)

    def _output(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")


def start_together(servers: Sequence[Server]) -> None:
    """Start side by side those that are not running: all of them, or none."""
    idle = [server for server in servers if not server.running]
    try:
        for server in idle:
            server.kill()  # clears up after a process that something else ended
            server._claim()
        for server in idle:
            server._spawn(server._prepare())
        for server in idle:
            server._wait_until_ready()
    except BaseException:
        for server in idle:
            server.kill()
        raise


def _open_private(path: str, flags: int) -> int:
    """An `opener` for `open`, so that only the owner may read the file."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, text: str) -> None:
    with open(path, "w", encoding="utf-8", opener=_open_private) as file:
        os.fchmod(file.fileno(), 0o600)  # it may have been there before
        file.write(text)
