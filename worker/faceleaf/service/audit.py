"""Live recall: re-checks a sample of searches exactly, within a small share of one core."""

import time
from collections import deque
from threading import Event

import numpy as np

from faceleaf.errors import FaceleafError
from faceleaf.index import Auditor
from faceleaf.mirror.search import Floats, Plan
from faceleaf.service import metrics
from faceleaf.service.follower import Follower

_CPU_SHARE = 0.05
_IDLE_SECONDS = 0.1
_MOST_QUERIES = 32
_NUMBERS_AT_ONCE = 10**8  # vector entries compared while changes to the mirror wait


class Audit:
    def __init__(self, follower: Follower, stop: Event) -> None:
        self.auditor = Auditor()
        self._follower = follower
        self._stop = stop
        self._recent: deque[tuple[Floats, Plan]] = deque(maxlen=_MOST_QUERIES)

    def sample(self, queries: Floats, plan: Plan) -> None:
        self._recent.append((queries, plan))

    def step(self) -> None:
        started = time.monotonic()
        recent = [self._recent.pop() for _ in range(len(self._recent))]
        if recent and (mirror := self._follower.mirror):
            plan = recent[0][1]
            queries = np.concatenate([queries for queries, its_plan in recent if its_plan == plan])
            count = min(_MOST_QUERIES, 1 + _NUMBERS_AT_ONCE // (1 + mirror.catalog.faces * queries.shape[1]))
            queries = np.random.default_rng().permutation(queries)[:count]
            try:
                with mirror.slow:
                    found, expected = self.auditor.check(mirror.index, queries, plan.k, plan.max_distance, plan.recall)
            except FaceleafError:  # the gallery was replaced, or its vectors are out of reach
                return
            metrics.recall_checks.inc(len(queries))
            metrics.recall_found.inc(found)
            metrics.recall_expected.inc(expected)
            metrics.recall.set(np.nan if self.auditor.recall is None else self.auditor.recall)
        self._stop.wait(max(_IDLE_SECONDS, (time.monotonic() - started) / _CPU_SHARE))
