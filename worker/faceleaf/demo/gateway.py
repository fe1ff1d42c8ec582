"""A gateway for the demo's galleries."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from faceleaf.demo.stage import LONGEST_WAIT_SECONDS, Stage, started
from faceleaf.errors import Unavailable
from faceleaf.local import free_port


@contextmanager
def serving(stage: Stage) -> Iterator[str]:
    """Its address, once it listens."""
    port, log = free_port(), stage.folder / "gateway.log"
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    with started(["gateway", "--port", str(port)], stage.settings, log) as gateway:
        while not _is_listening(port):
            if gateway.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"the gateway did not start: {log.read_text(errors='replace')[-1000:]}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/"


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False
