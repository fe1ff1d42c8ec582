"""The workers that are alive, as each last described itself."""

from collections.abc import Iterable

import msgspec

from faceleaf.store import keys
from faceleaf.store.lua import Script
from faceleaf.store.slices import Slice
from faceleaf.store.store import Store

_SILENT_SECONDS = 6

_report = Script("report", flags="allow-oom")
_registry = Script("registry", flags="allow-oom")


class WorkerReport(msgspec.Struct):
    name: str
    role: str
    version: str
    ready: bool
    generation: int
    recall: float | None
    recall_samples: int
    doing: str | None = None  # why it is not ready
    fleet: str = ""  # as in the gallery's record
    slice: int = 1
    slices: int = 1
    takes_requests: bool = False  # it answers them, be it with `stale`

    @property
    def part(self) -> Slice:
        return Slice(self.slice, self.slices)


def report(store: Store, worker: WorkerReport) -> None:
    _report(store.redis, [keys.key(store.gallery, "workers")], worker.name, msgspec.json.encode(worker))


def sign_off(store: Store, name: str) -> None:
    _report(store.redis, [keys.key(store.gallery, "workers")], name, "")


def workers(store: Store) -> list[WorkerReport]:
    reports = _registry(store.redis, [keys.key(store.gallery, "workers")], _SILENT_SECONDS)
    return sorted((msgspec.json.decode(text, type=WorkerReport) for text in reports), key=lambda worker: worker.name)


def missing_slices(reports: Iterable[WorkerReport]) -> dict[int, list[Slice]]:
    """By the number of slices in each set that has search workers: its slices that have no ready one.

    Workers without a slice are the set of one.
    """
    searchers = [worker for worker in reports if worker.role != "ingest"]
    ready = {worker.part for worker in searchers if worker.ready}
    return {
        of: [part for number in range(1, of + 1) if (part := Slice(number, of)) not in ready]
        for of in sorted({worker.slices for worker in searchers})
    }
