"""Jobs that wait for the replica to catch up, and the rule for when one must."""

import time
from collections.abc import Iterable
from threading import Lock

from faceleaf.protocol.requests import Request
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.search.admission import MOST_HELD_BYTES
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.supervisor import Wake

_LOOK_SECONDS, _IDLE_SECONDS = 1.0, 60.0


def why_stale(gallery: GalleryState, request: Request, read_at: float, is_recent: bool) -> str | None:
    """`is_recent` is by the gallery's own setting. A request's limit counts from when it was read, so 0 can be met."""
    freshness = gallery.freshness
    if request.max_staleness_ms is None:
        if not is_recent:
            return f"the worker's gallery is not known to be recent: {gallery.why_behind()}"
    elif not freshness.is_recent(read_at, request.max_staleness_ms / 1000):
        return f"the worker's gallery is not known to be within `max_staleness_ms`: {gallery.why_behind()}"
    if request.after and not freshness.reaches((partition, offset + 1) for partition, offset in request.after):
        return "the events named in `after` have not been applied yet" + _cause(gallery)
    return None


def _cause(gallery: GalleryState) -> str:
    return f": {gallery.why_redis_is_full}" if gallery.why_redis_is_full else ""


def can_answer(gallery: GalleryState, job: Job, is_recent: bool) -> bool:
    return not any(why_stale(gallery, request, job.read_at, is_recent) for request in job.open.values())


class WaitingJobs:
    """Holds jobs, up to a size, until the replica is recent enough for them or their time is up."""

    def __init__(self, gallery: GalleryState) -> None:
        self._gallery = gallery
        self.look_wanted = Wake()
        self._lock = Lock()
        self._jobs: list[Job] = []
        self.held_bytes = 0
        gallery.freshness.on_progress = self._note_progress

    def admit(self, jobs: Iterable[Job]) -> list[Job]:
        """Returns those that it refuses."""
        refused = []
        with self._lock:
            most_bytes = self._gallery.fleet.request_memory.limit(self, MOST_HELD_BYTES)
            for job in jobs:
                if self.held_bytes >= most_bytes:
                    refused.append(job)
                    continue
                self._jobs.append(job)
                self.held_bytes += job.held_bytes
                if any(request.max_staleness_ms is not None for request in job.open.values()):
                    self._gallery.freshness.want(job.read_at)
        self.look_wanted.set()
        self._gallery.await_changes()
        return refused

    def take_due(self) -> list[Job]:
        with self._lock:
            now, is_recent = time.monotonic(), self._gallery.is_recent()
            due: list[Job] = []
            kept: list[Job] = []
            for job in self._jobs:
                (due if now >= job.answer_by or can_answer(self._gallery, job, is_recent) else kept).append(job)
            self._jobs = kept
            self.held_bytes -= sum(job.held_bytes for job in due)
        return due

    def next_look(self) -> float:
        """Seconds until a job may be due, unless `look_wanted` is set."""
        now = time.monotonic()
        return min((min(job.answer_by - now, _LOOK_SECONDS) for job in self._jobs), default=_IDLE_SECONDS)

    def _note_progress(self) -> None:
        if self._jobs:
            self.look_wanted.set()
