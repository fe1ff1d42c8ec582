"""Cool-downs that hold across workers while Redis answers, and within this worker while it does not."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from faceleaf.errors import FaceleafError
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.vectors import FLOAT
from faceleaf.replica.range_search import distances_to
from faceleaf.store.cooldowns import MOST_COMPARED, MOST_STRANGERS, Claim, Stranger
from faceleaf.telemetry.logs import log
from faceleaf.telemetry.metrics import Metrics

Answer = TypeVar("Answer")
SharedClaims = Callable[[Sequence[Claim], int], list[Claim]]  # claims and the cool-down, to the claims that stand
SharedStrangers = Callable[[Sequence[Stranger], str, int], tuple[list[Stranger], str]]  # as `share_strangers`

_PATIENCE, _PATIENCE_IN_OUTAGE = 1.0, 0.1  # seconds that an alert waits for Redis
_MOST_CLAIMS = 50_000
_HANDOVER_MS = 60_000  # that strangers stay in Redis beyond their cool-down, for a worker that takes over


class RedisThread:
    """Asks Redis for all of a worker's galleries, so that only the first to meet an outage waits it out."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "cooldowns")
        self._asked: Future[Any] | None = None

    def submit(self, call: Callable[[], Answer]) -> Future[Answer] | None:
        """None while an earlier call is unanswered."""
        if self._asked and not self._asked.done():
            return None
        self._asked = self._thread.submit(call)
        return self._asked


class BriefRedis:
    """One gallery's calls to Redis from the alerts' thread. They run on another, so a frozen Redis holds nothing up."""

    def __init__(self, thread: RedisThread, metrics: Metrics) -> None:
        self._thread = thread
        self._metrics = metrics
        self._in_outage = False

    def ask(self, call: Callable[[], Answer]) -> Answer | None:
        """None if Redis does not answer in time."""
        if (asked := self._thread.submit(call)) is None:
            return None
        try:
            answer = asked.result(_PATIENCE_IN_OUTAGE if self._in_outage else _PATIENCE)
        except (FaceleafError, TimeoutError) as error:
            self._metrics.errors.labels("watchlist").inc()
            if not self._in_outage:
                log.warning("using this worker's own cool-downs", cause=str(error) or "Redis is slow to answer")
            self._in_outage = True
            return None
        self._in_outage = False
        return answer


class Cooldowns:
    """Decides which matches of watched people become alerts."""

    def __init__(self, shared: SharedClaims, redis: BriefRedis) -> None:
        self._shared = shared
        self._redis = redis
        self._by_subject: dict[str, list[Claim]] = {}  # each in order of time
        self._by_age: deque[Claim] = deque()

    def decide(self, claims: Sequence[Claim], cooldown_ms: int) -> list[str | None]:
        """For each, the id under which to send its alert, or None in a cool-down. A sighting keeps its first id."""
        unknown = [claim for claim in claims if self._standing(claim, cooldown_ms) is None]
        answers = self._redis.ask(lambda: self._shared(unknown, cooldown_ms)) if unknown else None
        shared = dict(zip(unknown, answers, strict=True)) if answers else {}
        ids = []
        for claim in claims:
            if (standing := self._standing(claim, cooldown_ms)) is None:
                self._remember(standing := shared.get(claim, claim))
            ids.append(standing.alert_id if standing.sighting == claim.sighting else None)
        return ids

    def _standing(self, claim: Claim, cooldown_ms: int) -> Claim | None:
        known = self._by_subject.get(claim.subject, [])
        at = bisect_left(known, (claim.subject, claim.time_ms, claim.sighting))
        if at < len(known) and known[at].sighting == claim.sighting:
            return known[at]
        first, end = (bisect_left(known, (claim.subject, claim.time_ms + ms)) for ms in (-cooldown_ms, cooldown_ms))
        near = known[first : min(end, first + MOST_COMPARED)]
        return next((other for other in near if claim.is_within(cooldown_ms, other)), None)

    def _remember(self, claim: Claim) -> None:
        insort(self._by_subject.setdefault(claim.subject, []), claim)
        self._by_age.append(claim)
        if len(self._by_age) > _MOST_CLAIMS:
            oldest = self._by_age.popleft()
            self._by_subject[oldest.subject].remove(oldest)
            if not self._by_subject[oldest.subject]:
                del self._by_subject[oldest.subject]


class StrangerCooldowns:
    """Decides which strangers' sightings become alerts: those that resemble no sighting of a visit in its cool-down.

    Workers append their strangers to one stream, and each judges all of it in order, so they come to the same verdicts.
    """

    def __init__(self, shared: SharedStrangers, redis: BriefRedis) -> None:
        self._shared = shared
        self._redis = redis
        self._position = "0-0"
        self._verdicts: dict[str, bool] = {}  # by alert id, the oldest first
        self._count = 0
        # A ring of the latest sightings, each with the time of its visit's alert by Kafka's clock and by its camera's.
        self._vectors = np.zeros((0, 0), np.float32)
        self._places = np.zeros(MOST_STRANGERS, np.uint64)
        self._alerted_at = np.full((MOST_STRANGERS, 2), -np.inf)

    def decide(self, strangers: Sequence[Stranger], gallery: GallerySettings) -> list[str | None]:
        """As `Cooldowns.decide`."""
        if new := [each for each in strangers if each.cooldown_ms and each.alert_id not in self._verdicts]:
            longest_ms = max(gallery.cooldown_ms(rule) for rule in gallery.rules if rule.unknown_to)
            position, kept_ms = self._position, longest_ms + _HANDOVER_MS
            shared, self._position = self._redis.ask(lambda: self._shared(new, position, kept_ms)) or ([], position)
            for stranger in (*shared, *new):
                if stranger.alert_id not in self._verdicts and len(stranger.vector) == gallery.dim * FLOAT.itemsize:
                    self._judge(stranger, gallery)
        ids = [each.alert_id if self._verdicts.get(each.alert_id, True) else None for each in strangers]
        for alert_id in list(self._verdicts)[:-MOST_STRANGERS]:
            del self._verdicts[alert_id]
        return ids

    def _judge(self, stranger: Stranger, gallery: GallerySettings) -> None:
        if self._vectors.shape[1] != gallery.dim:
            self._vectors = np.zeros((MOST_STRANGERS, gallery.dim), np.float32)
        vector = np.frombuffer(stranger.vector, FLOAT)
        times = stranger.time_ms, stranger.time_ms - stranger.delay_ms
        is_recent = (np.abs(self._alerted_at - times) < stranger.cooldown_ms).all(axis=1)
        recent = np.flatnonzero(is_recent & (self._places == stranger.place))
        same = recent[distances_to(vector, self._vectors[recent], gallery.metric) <= stranger.max_distance]
        self._verdicts[stranger.alert_id] = not len(same)
        at, self._count = self._count % MOST_STRANGERS, self._count + 1
        self._alerted_at[at] = self._alerted_at[same].max(axis=0) if len(same) else times
        self._vectors[at], self._places[at] = vector, stranger.place
