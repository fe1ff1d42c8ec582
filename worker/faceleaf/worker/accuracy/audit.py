"""Live accuracy: re-checks a sample of searches exactly, and runs trial searches, within a small share of one core."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from faceleaf.errors import FaceleafError
from faceleaf.index import Auditor
from faceleaf.protocol.requests import Filter, Search
from faceleaf.query.search import Floats, Plan
from faceleaf.query.selection import Selection
from faceleaf.replica.catalog import Catalog
from faceleaf.replica.replica import Replica
from faceleaf.telemetry.logs import log_fault
from faceleaf.worker.accuracy.identification import run_trial
from faceleaf.worker.gallery_state import GalleryState

_CPU_SHARE = 0.05
_TRIALS_CPU_SHARE = 0.004  # less, since trials also run in an idle worker
_LEAST_PAUSE = 0.1
_TRIALS_A_SECOND = 4
_MOST_QUERIES = 32
_NUMBERS_AT_ONCE = 10**8  # vector entries compared while changes to the replica wait


@dataclass
class AuditBudget:
    """When a worker's galleries may next use the processor for checks and for trials. Each use moves that time on."""

    checks_at: float = -inf
    trials_at: float = -inf


class Audit:
    """Measures recall and identification accuracy in the background. The search path hands it samples."""

    def __init__(self, gallery: GalleryState, budget: AuditBudget) -> None:
        self._budget = budget
        self.auditor = Auditor()
        self._gallery = gallery
        self._metrics = gallery.metrics
        self._recent: deque[tuple[Floats, Plan, Search | None]] = deque(maxlen=_MOST_QUERIES)
        self._rng = np.random.default_rng()
        self._trials_due = -inf

    def sample(self, queries: Floats, plan: Plan, narrowing: Search | None) -> None:
        self._recent.append((queries, plan, narrowing))

    def step(self) -> float:
        started, budget, replica = time.monotonic(), self._budget, self._gallery.replica
        if replica is None or started < budget.checks_at:
            return inf
        recent = [self._recent.pop() for _ in range(len(self._recent))]
        try:
            with suppress(FaceleafError):  # the gallery was replaced, or its vectors are out of reach
                if recent:
                    self._check_recall(replica, recent)
                # A trial needs all of a person's faces, which a slice does not hold.
                if started >= max(self._trials_due, budget.trials_at) and not replica.others:
                    self._run_trials(replica)
        except Exception as error:  # it repeats callers' searches, and no request may end the worker
            log_fault("an accuracy check failed", error)
        if not recent:
            return inf
        pause = (time.monotonic() - started) / _CPU_SHARE
        budget.checks_at = started + pause
        return max(_LEAST_PAUSE, pause)

    def _check_recall(self, replica: Replica, recent: list[tuple[Floats, Plan, Search | None]]) -> None:
        _, plan, narrowing = recent[0]
        queries = np.concatenate([entry[0] for entry in recent if entry[1] == plan and entry[2] is narrowing])
        count = min(_MOST_QUERIES, 1 + _NUMBERS_AT_ONCE // (1 + replica.catalog.faces * queries.shape[1]))
        queries = self._rng.permutation(queries)[:count]
        with replica.slow:
            mask = _mask(replica.catalog, narrowing) if narrowing else None
            found, expected = self.auditor.check(replica.index, queries, plan.k, plan.max_distance, plan.recall, mask)
        self._metrics.recall_checks.inc(len(queries))
        self._metrics.recall_found.inc(found)
        self._metrics.recall_expected.inc(expected)
        self._metrics.recall.set(np.nan if self.auditor.recall is None else self.auditor.recall)

    def _run_trials(self, replica: Replica) -> None:
        started, used = time.monotonic(), time.thread_time()
        for _ in range(_TRIALS_A_SECOND):
            with replica.slow:
                trial = run_trial(replica, self._gallery.metadata.settings.max_distance, self._rng)
            if trial is None:
                break
            if trial.found is not None:
                self._metrics.identification_trials.labels("found" if trial.found else "missed").inc()
            if trial.false_match is not None:
                self._metrics.stranger_trials.labels("false_match" if trial.false_match else "no_match").inc()
        self._budget.trials_at = started + (time.thread_time() - used) / _TRIALS_CPU_SHARE
        self._trials_due = started + 0.9  # so at each routine call, but not at each check


def _mask(catalog: Catalog, request: Search) -> NDArray[np.bool_]:
    """A search by person is checked as one over the named faces."""
    return Selection(catalog, request.filter or Filter(), request.by == "person").mask()
