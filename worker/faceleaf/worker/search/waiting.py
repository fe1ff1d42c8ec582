"""Jobs that wait for the replica to catch up, and the rule for when one must."""

import time
from collections.abc import Iterator
from math import inf

from faceleaf.errors import Stale
from faceleaf.protocol.replies import Failure
from faceleaf.protocol.requests import Request
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.request_memory import Allowance
from faceleaf.worker.search.decoding import check_vectors
from faceleaf.worker.search.jobs import NO_ROOM, Job

# Nothing can wake a thread that waits for Kafka, so it looks at the list. It looks less often the longer the newest job
# has waited, which adds at most a twentieth to a long wait.
_SHORTEST_LOOK, _LONGEST_LOOK, _LOOKS_A_WAIT = 0.001, 0.05, 20


def why_stale(gallery: GalleryState, request: Request, read_at: float, is_recent: bool) -> str | None:
    """`is_recent` is by the gallery's own setting. A request's limit counts from when it was read, so 0 can be met."""
    freshness = gallery.freshness
    if request.max_staleness_ms is None:
        if not is_recent:
            return f"the worker's gallery is not known to be recent: {gallery.why_behind()}"
    elif not freshness.is_recent(read_at, request.max_staleness_ms / 1000):
        return f"the worker's gallery is not known to be within `max_staleness_ms`: {gallery.why_behind()}"
    if request.after and not freshness.reaches((partition, offset + 1) for partition, offset in request.after):
        cause = f": {gallery.why_redis_is_full}" if gallery.why_redis_is_full else ""
        return f"the events named in `after` have not been applied yet{cause}"
    return None


def refuse_stale(gallery: GalleryState, job: Job, place: int, is_recent: bool) -> bool:
    """Settles one open request if the replica is too old for it, and says whether it did."""
    if cause := why_stale(gallery, job.open[place], job.read_at, is_recent):
        job.settle(place, Failure.of(Stale(cause)))
    return cause is not None


class WaitingList:
    """Holds jobs until the replica is recent enough for them or their time is up. Only one thread uses it."""

    def __init__(self, gallery: GalleryState) -> None:
        self._gallery = gallery
        self._memory = Allowance(gallery.fleet.request_memory)
        self._jobs: list[Job] = []
        self._has_news = False
        self._first_deadline, self._rest_until = inf, -inf
        gallery.freshness.on_progress = self._note_progress

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def hold_back(self, jobs: list[Job]) -> list[Job]:
        """Keeps the jobs that must wait, and returns the others. Those that it has no room for are refused."""
        is_recent, others, early = self._gallery.is_recent(), list[Job](), list[Job]()
        for job in jobs:
            (early if self._must_wait(job, is_recent) else others).append(job)
        if not early:
            return others
        check_vectors(early, self._gallery.metadata.settings)  # so that a bad request gets its error at once
        for job in early:
            if self._memory.room <= 0:
                job.fail(NO_ROOM)
            if not job.open:
                others.append(job)
                continue
            self._jobs.append(job)
            self._memory.add(job.held_bytes)
            self._first_deadline = min(self._first_deadline, job.answer_by)
            if any(request.max_staleness_ms is not None for request in job.open.values()):
                self._gallery.freshness.want(job.read_at)
        self._has_news = True  # the replica may have caught up meanwhile
        self._gallery.await_changes()
        return others

    def release(self, now: float) -> list[Job]:
        """Returns the jobs that need wait no longer. If a job's time is up, its stale requests are refused."""
        if not self._jobs or now < self._rest_until or not (self._has_news or now >= self._first_deadline):
            return []
        self._has_news, began = False, time.monotonic()
        is_recent, released, kept = self._gallery.is_recent(), list[Job](), list[Job]()
        for job in self._jobs:
            if now >= job.answer_by:
                for place in list(job.open):
                    refuse_stale(self._gallery, job, place, is_recent)
                job.answer_by = job.abandoned_at  # for the rest of an array
            elif self._must_wait(job, is_recent):
                kept.append(job)
                continue
            released.append(job)
            self._gallery.metrics.search_stage_seconds.labels("wait").observe(now - job.read_at)
        self._jobs, self._first_deadline = kept, min((job.answer_by for job in kept), default=inf)
        self._memory.add(-sum(job.held_bytes for job in released))
        self._rest_until = began + 5 * (time.monotonic() - began)  # a long list takes at most a fifth of the thread
        return released

    def next_look(self, now: float) -> float:
        """Returns the seconds until `release` is due."""
        if not self._jobs:
            return inf
        return max(_SHORTEST_LOOK, min((now - self._jobs[-1].read_at) / _LOOKS_A_WAIT, _LONGEST_LOOK))

    def clear(self) -> None:
        self._jobs, self._first_deadline = [], inf
        self._memory.clear()

    def _must_wait(self, job: Job, is_recent: bool) -> bool:
        if is_recent and not job.sets_freshness:
            return False
        return any(why_stale(self._gallery, request, job.read_at, is_recent) for request in job.open.values())

    def _note_progress(self) -> None:
        self._has_news = True
