"""Answers requests from the replica: quick ones on the caller's thread, and long scans on the worker's executor."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import islice
from threading import Lock

from faceleaf.errors import Stale
from faceleaf.protocol.replies import Answer, Failure, Reply
from faceleaf.protocol.requests import Request, Search
from faceleaf.query.answers import Sampler, answer_all
from faceleaf.query.failures import failure_of
from faceleaf.query.search import reads_most_faces
from faceleaf.query.stepwise import answer_stepwise
from faceleaf.replica.replica import Replica
from faceleaf.worker.accuracy.matching import note_searches
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.search.costs import BATCH_COST, LONG_SCAN, SCANS_A_BATCH, cost_in_batch
from faceleaf.worker.search.decoding import check_vectors
from faceleaf.worker.search.jobs import NO_ROOM, Job
from faceleaf.worker.search.queue import DeadlineQueue
from faceleaf.worker.search.waiting import refuse_stale

_RELOADING = Failure.of(Stale("the worker is reloading the gallery"))

_Batch = list[tuple[Job, int]]  # open requests, each by its job and its place there


class Answerer:
    """Puts answers into one gallery's jobs, and hands finished jobs to `send`."""

    def __init__(self, gallery: GalleryState, send: Callable[[Sequence[Job]], None], sample: Sampler) -> None:
        self._gallery = gallery
        self._send = send
        self._sample = sample

    def answer(self, jobs: list[Job]) -> None:
        """Answers quick jobs in one batch."""
        check_vectors(jobs, self._gallery.metadata.settings)
        self._answer([(job, place) for job in jobs for place in job.open], self._search_quickly)

    def answer_part(self, jobs: list[Job], has_time: Callable[[], bool]) -> None:
        """Answers one batch of long jobs' requests, from the first job on."""
        settings, replica, first = self._gallery.metadata.settings, self._gallery.replica, jobs[0]
        check_vectors([job for job in jobs if not job.has_started], settings)
        if replica and not replica.index.keeps_vectors:  # one job's scans then share one reading of Redis
            requests = islice(first.open.items(), BATCH_COST)
            if scans := [at for at, each in requests if isinstance(each, Search) and reads_most_faces(each, settings)]:
                first.has_started = True
                self._answer([(first, at) for at in scans], partial(self._search_stepwise, has_time))
                return
            jobs = [first]  # the others may hold such scans
        batch, cost = _Batch(), 0
        for job, place in ((each, at) for each in jobs for at in each.open):
            job.has_started = True
            batch.append((job, place))
            if (cost := cost + cost_in_batch(job.open[place], settings, replica)) >= BATCH_COST:
                break
        self._answer(batch, self._search_slowly)

    def reply(self, jobs: Sequence[Job]) -> None:
        """Every request of these jobs has its answer or its error."""
        if jobs:
            now = time.monotonic()
            for job in jobs:
                for answer in job.answers:
                    if isinstance(answer, Reply):
                        answer.took_ms = round((now - job.read_at) * 1000, 3)
            self._send(jobs)

    def _answer(self, batch: _Batch, search: Callable[[Replica, list[Request]], list[Answer]]) -> None:
        # Freshness is judged before the replica is taken: unless that is lost meanwhile, it can only be newer.
        gallery, freshness = self._gallery, self._gallery.freshness
        losses, is_recent = freshness.losses, gallery.is_recent()
        if not is_recent or any(job.sets_freshness for job, _ in batch):
            batch = [(job, place) for job, place in batch if not refuse_stale(gallery, job, place, is_recent)]
        if not batch:
            return
        requests = [job.open[place] for job, place in batch]
        behind = {read_at: freshness.behind_ms(read_at) or 0 for read_at in {job.read_at for job, _ in batch}}
        replica, started = gallery.replica, time.perf_counter()
        answers = search(replica, requests) if replica else []
        gallery.metrics.search_stage_seconds.labels("index").observe(time.perf_counter() - started)
        if not answers or freshness.losses != losses:
            answers = [_RELOADING] * len(batch)
        best: list[float | None] = []
        for (job, place), request, answer in zip(batch, requests, answers, strict=True):
            if not isinstance(answer, Failure):
                answer.behind_ms = behind[job.read_at]
            if isinstance(answer, Reply) and isinstance(request, Search) and request.id is None:
                best.append(answer.matches[0].distance if answer.matches else None)
            job.settle(place, answer)
        if best and not gallery.fleet.is_sliced:  # or else the merge counts them, once
            note_searches(gallery.metrics, best)

    def _search_quickly(self, replica: Replica, requests: list[Request]) -> list[Answer]:
        with replica.quick:
            return answer_all(replica, self._gallery.metadata.settings, requests, self._sample)

    def _search_slowly(self, replica: Replica, requests: list[Request]) -> list[Answer]:
        replica.let_changes_in()
        with replica.slow:
            return answer_all(replica, self._gallery.metadata.settings, requests, self._sample)

    def _search_stepwise(self, has_time: Callable[[], bool], replica: Replica, requests: list[Request]) -> list[Answer]:
        searches = [request for request in requests if isinstance(request, Search)]
        return answer_stepwise(replica, self._gallery.metadata.settings, searches, has_time)


def scan_executor() -> Executor:
    """All of a worker's galleries share it. With two threads, one gallery's scan of Redis holds up no other."""
    return ThreadPoolExecutor(2, "scans")


class LongScans:
    """One gallery's long jobs. It gives the executor one batch at a time, so galleries take turns there."""

    def __init__(self, gallery: GalleryState, answerer: Answerer, executor: Executor) -> None:
        self._answerer = answerer
        self._executor = executor
        self._lock = Lock()
        self._queue = DeadlineQueue(gallery.fleet.request_memory)
        self._in_hand: list[Job] = []  # taken from the queue, and not yet put back or replied to
        self._has_turn = False

    def unanswered(self) -> list[Job]:
        with self._lock:
            return [*self._in_hand, *self._queue]

    def add(self, jobs: list[Job], now: float) -> None:
        """Refuses those that it has no room for, since pausing the consumer would hold up quick jobs too."""
        with self._lock:
            for job in jobs:
                if self._queue.memory.room <= 0:
                    job.fail(NO_ROOM)
                else:
                    self._queue.add([job], now)
            finished = [job for job in jobs if not job.open]
            self._ask_for_turn()
        self._answerer.reply(finished)

    def clear(self) -> None:
        """A scan that is under way ends soon, and sends no reply."""
        with self._lock:
            self._queue.clear()
            self._in_hand = []

    def _ask_for_turn(self) -> None:
        if self._queue and not self._has_turn:
            self._has_turn = True
            with suppress(RuntimeError):  # the worker is stopping, and has shut the executor down
                self._executor.submit(copy_context().run, self._take_turn)  # the context names the gallery in logs

    def _take_turn(self) -> None:
        with self._lock:
            taken, late = self._queue.take(SCANS_A_BATCH * LONG_SCAN, time.monotonic())
            self._in_hand = in_hand = taken + late
        try:
            self._answerer.reply(late)
            if taken:
                self._work_on(taken, is_wanted=lambda: self._in_hand is in_hand)
        finally:
            with self._lock:
                for job in reversed(self._in_hand):
                    if job.open:
                        self._queue.put_back(job)
                self._in_hand, self._has_turn = [], False
                self._ask_for_turn()

    def _work_on(self, jobs: list[Job], is_wanted: Callable[[], bool]) -> None:
        try:
            self._answerer.answer_part(jobs, lambda: is_wanted() and time.monotonic() < jobs[0].answer_by)
        except Exception as error:  # nobody waits for the executor's result, so the caller must hear of it
            jobs[0].fail(failure_of(error))
        if is_wanted():
            self._answerer.reply([job for job in jobs if not job.open])
