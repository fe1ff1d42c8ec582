"""Private servers, a gallery and a worker, for as long as the demo runs."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from faceleaf.admin import lifecycle
from faceleaf.admin.status import Status, read_without_sightings
from faceleaf.errors import Unavailable
from faceleaf.kafka import Cluster
from faceleaf.local import Child, LocalServers, free_port
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.settings import Settings
from faceleaf.store import Store
from faceleaf.store.connect import connect

LONGEST_WAIT_SECONDS = 900


@dataclass(frozen=True)
class Stage:
    """What the demo's steps need of the running servers and worker."""

    folder: Path
    servers: LocalServers
    settings: Settings
    metrics_port: int
    status: Callable[[], Status]  # raises if a server or the worker has ended

    def beside(self, name: str, gallery: GallerySettings) -> AbstractContextManager["Stage"]:
        """Another gallery on the same servers, with a worker of its own."""
        return _served(self.folder, self.servers, self.servers.settings(name), gallery)

    def wait_for_worker(self) -> None:
        self.wait_until(lambda status: any(worker.ready for worker in status.workers), "the worker")

    def wait_until(self, reached: Callable[[Status], bool], what: str) -> Status:
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while not reached(status := self.status()):
            if time.monotonic() > deadline:
                raise Unavailable(f"gave up waiting for {what} after {LONGEST_WAIT_SECONDS} s")
            time.sleep(0.2)
        return status


def variables(settings: Settings) -> dict[str, str]:
    servers = {"FACELEAF_KAFKA": settings.kafka, "FACELEAF_REDIS": settings.redis.get_secret_value()}
    return servers | ({"FACELEAF_KAFKA_CLIENT": settings.kafka_client} if settings.kafka_client else {})


def started(arguments: list[str], settings: Settings, log: Path) -> Child:
    """A `faceleaf` command. None of the user's own settings reaches it, besides where the face models are."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("FACELEAF_") or name == "FACELEAF_MODELS"
    }
    with log.open("wb") as output:
        command = [sys.executable, "-P", "-m", "faceleaf", *arguments]
        return Child(command, env=inherited | variables(settings), stderr=output)


@contextmanager
def staged(gallery: GallerySettings) -> Iterator[Stage]:
    """Everything, the faces included, is gone afterwards."""
    with (
        TemporaryDirectory(prefix="faceleaf-demo-") as folder,
        LocalServers(folder) as servers,
        _served(Path(folder), servers, servers.settings(), gallery) as stage,
    ):
        yield stage


@contextmanager
def _served(folder: Path, servers: LocalServers, settings: Settings, gallery: GallerySettings) -> Iterator[Stage]:
    with Cluster(settings) as cluster, closing(connect(settings)) as redis:
        lifecycle.create(cluster, redis, gallery)
        store, port, log = Store.open(settings, redis), free_port(), folder / f"{settings.gallery}-worker.log"
        with started(["serve", "--gallery", settings.gallery, "--metrics-port", str(port)], settings, log) as worker:

            def status() -> Status:
                servers.check()
                if worker.poll() is not None:
                    raise Unavailable(f"the worker ended: {log.read_text(errors='replace')[-1000:]}")
                return read_without_sightings(cluster, store)

            yield Stage(folder, servers, settings, port, status)
