"""Admits jobs and answers them in three lanes, so that neither a waiting nor a costly request holds up the rest."""

import time
from collections.abc import Callable, Sequence
from itertools import islice

from faceleaf.errors import Overloaded, Stale
from faceleaf.protocol.replies import Answer, Failure, Reply
from faceleaf.protocol.requests import Request, Search
from faceleaf.query.answers import Sampler, answer_all
from faceleaf.query.search import reads_most_faces
from faceleaf.query.stepwise import answer_stepwise
from faceleaf.replica.replica import Replica
from faceleaf.worker.accuracy.matching import note_searches
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.search import costs
from faceleaf.worker.search.admission import Backlog
from faceleaf.worker.search.costs import QUICK_BATCH
from faceleaf.worker.search.counting import count_replies
from faceleaf.worker.search.decoding import check_vectors
from faceleaf.worker.search.jobs import NO_ROOM, Job
from faceleaf.worker.search.slow_lane import SlowBacklog
from faceleaf.worker.search.waiting import WaitingJobs, can_answer, why_stale
from faceleaf.worker.supervisor import Wake

_BATCH_SECONDS = 0.05
_SHARED_BATCH_SECONDS = 0.001  # while other galleries' requests may be waiting for the thread
_SMALLEST_BATCH = 4
_MOST_STEPWISE = 64  # exact searches that share one reading of Redis
_IDLE_SECONDS = 60.0

_NO_TIME = Failure.of(Overloaded("the request's time ran out behind others; raise `timeout_ms` or retry"))
_RELOADING = Failure.of(Stale("the worker is reloading the gallery"))

Turn = list[tuple[Job, int, Request]]


class Scheduler:
    """Takes one gallery's jobs from `admit` to their replies.

    The consumer's own thread serves the quick lane. `serve_waiting` and `serve_slow` run on other threads.
    """

    def __init__(self, gallery: GalleryState, reply: Callable[[Sequence[Job]], None], sample: Sampler) -> None:
        self.quick = Backlog(gallery.fleet.request_memory)
        self.slow_work_came = Wake()
        self._gallery = gallery
        self._stage = gallery.metrics.search_stage_seconds.labels
        self._reply = reply
        self._sample = sample
        self.waiting = WaitingJobs(gallery)
        self._batch_weight = _SMALLEST_BATCH
        self._slow = SlowBacklog(gallery.fleet.request_memory)
        self._unanswered: set[Job] = set()

    @property
    def faces(self) -> int:
        replica = self._gallery.replica
        return replica.catalog.faces if replica else 0

    def unanswered(self) -> set[Job]:
        return self._unanswered.copy()

    def admit(self, jobs: Sequence[Job], now: float) -> None:
        self._unanswered.update(jobs)
        faces, is_recent = self.faces, self._gallery.is_recent()
        keeps_vectors = self._keeps_vectors()
        ready: list[Job] = []
        early: list[Job] = []
        for job in jobs:
            costs.estimate(job, faces, keeps_vectors)
            (ready if can_answer(self._gallery, job, is_recent) else early).append(job)
        self._queue(ready, now)
        if early:
            check_vectors(early, self._gallery.metadata.settings)
            self.finish([job for job in early if not job.open])
            self._fail(self.waiting.admit(job for job in early if job.open), NO_ROOM)

    def serve_quick(self) -> None:
        """Answers one batch."""
        started = time.monotonic()
        jobs, late = self.quick.take(self._batch_weight, started)
        self._fail(late, _NO_TIME)
        if jobs:
            check_vectors(jobs, self._gallery.metadata.settings)
            self._answer([(job, place, request) for job in jobs for place, request in job.open.items()], self._quickly)
            self.finish(jobs)
            # Nothing is read or refused during a batch, so it must stay short however slow the searches are.
            seconds = _BATCH_SECONDS if self._gallery.fleet.galleries == 1 else _SHARED_BATCH_SECONDS
            fitting = sum(job.weight for job in jobs) * seconds / max(time.monotonic() - started, 1e-6)
            self._batch_weight = max(_SMALLEST_BATCH, int(min(fitting, QUICK_BATCH)))

    def serve_waiting(self) -> float:
        """Lets jobs go on once the replica has caught up, or their time is up. Returns the seconds until it is due."""
        due, now = self.waiting.take_due(), time.monotonic()
        for job in due:
            self._stage("wait").observe(now - job.read_at)
            if now >= job.answer_by:
                self._refuse_stale([(job, *entry) for entry in job.open.items()])
                job.answer_by = job.abandoned_at  # for the rest of an array
        self._queue(due, now)
        for _ in due:
            if self.quick:
                self.serve_quick()
        return self.waiting.next_look()

    def serve_slow(self) -> float:
        """Answers a little of one costly job. Returns the seconds until it is next due."""
        job, late = self._slow.next_turn(time.monotonic())
        self._fail(late, _NO_TIME)
        if job is None:
            return _IDLE_SECONDS
        unanswered = len(job.open)
        if not job.has_started:
            check_vectors([job], self._gallery.metadata.settings)
        if job.open:
            self._take_turn(job)
        self._slow.note_turn(job, share_left=len(job.open) / unanswered)
        if not job.open:
            self.finish([job])
        return 0

    def finish(self, jobs: Sequence[Job]) -> None:
        """Replies to jobs that have all their answers."""
        if not jobs:
            return
        started = time.monotonic()
        for job in jobs:
            for answer in job.answers:
                if isinstance(answer, Reply):
                    answer.took_ms = round((started - job.read_at) * 1000, 3)
        self._reply(jobs)
        self._unanswered.difference_update(jobs)
        if not self._gallery.fleet.is_sliced:  # or else the merge counts them, once
            count_replies(self._gallery.metrics, jobs, started, time.monotonic())

    def _queue(self, jobs: Sequence[Job], now: float) -> None:
        self.finish([job for job in jobs if not job.open])
        self._fail(self.quick.admit([job for job in jobs if job.open and job.weight <= QUICK_BATCH], now), NO_ROOM)
        if costly := [job for job in jobs if job.open and job.weight > QUICK_BATCH]:
            self._fail(self._slow.admit(costly, now), NO_ROOM)
            self.slow_work_came.set()

    def _take_turn(self, job: Job) -> None:
        faces, keeps_vectors = self.faces, self._keeps_vectors()
        turn: Turn = [(job, place, request) for place, request in islice(job.open.items(), _MOST_STEPWISE)]
        scans = [entry for entry in turn if isinstance(entry[2], Search) and reads_most_faces(entry[2])]
        if scans and not keeps_vectors:
            self._answer(scans, self._stepwise)
        else:
            count = QUICK_BATCH // 4 // max(costs.weight(request, faces, keeps_vectors) for _, _, request in turn)
            self._answer(turn[: max(1, count)], self._slowly)

    def _answer(self, turn: Turn, search: Callable[[Replica, Turn], list[Answer]]) -> None:
        # Freshness is judged before the replica is taken: unless that is lost meanwhile, it can only be newer.
        freshness = self._gallery.freshness
        losses = freshness.losses
        if not (turn := self._refuse_stale(turn)):
            return
        behind = {read_at: freshness.behind_ms(read_at) or 0 for read_at in {job.read_at for job, _, _ in turn}}
        replica, started = self._gallery.replica, time.perf_counter()
        answers = search(replica, turn) if replica else []
        self._stage("index").observe(time.perf_counter() - started)
        if not answers or freshness.losses != losses:
            answers = [_RELOADING] * len(turn)
        best: list[float | None] = []
        for (job, place, request), answer in zip(turn, answers, strict=True):
            if not isinstance(answer, Failure):
                answer.behind_ms = behind[job.read_at]
            if isinstance(answer, Reply) and isinstance(request, Search) and request.id is None:
                best.append(answer.matches[0].distance if answer.matches else None)
            job.settle(place, answer)
        if best and not self._gallery.fleet.is_sliced:
            note_searches(self._gallery.metrics, best)

    def _quickly(self, replica: Replica, turn: Turn) -> list[Answer]:
        with replica.quick:
            return answer_all(replica, self._gallery.metadata.settings, [entry[2] for entry in turn], self._sample)

    def _slowly(self, replica: Replica, turn: Turn) -> list[Answer]:
        replica.let_changes_in()
        with replica.slow:
            return answer_all(replica, self._gallery.metadata.settings, [entry[2] for entry in turn], self._sample)

    def _stepwise(self, replica: Replica, turn: Turn) -> list[Answer]:
        searches = [request for _, _, request in turn if isinstance(request, Search)]
        return answer_stepwise(replica, self._gallery.metadata.settings, searches, turn[0][0].answer_by)

    def _keeps_vectors(self) -> bool:
        replica = self._gallery.replica
        return replica is None or replica.index.keeps_vectors

    def _refuse_stale(self, turn: Turn) -> Turn:
        """Settles the requests that the replica is too old for, and returns the others."""
        is_recent, kept = self._gallery.is_recent(), []
        for entry in turn:
            job, place, request = entry
            if cause := why_stale(self._gallery, request, job.read_at, is_recent):
                job.settle(place, Failure.of(Stale(cause)))
            else:
                kept.append(entry)
        return kept

    def _fail(self, jobs: Sequence[Job], failure: Failure) -> None:
        for job in jobs:
            job.fail(failure)
        self.finish(jobs)
