"""What runs for one gallery: its handlers and its periodic jobs, and how they are connected."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf

import msgspec

from faceleaf.admin import continuity, lifecycle
from faceleaf.errors import FaceleafError
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store import registry
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker import following
from faceleaf.worker.accuracy.audit import Audit
from faceleaf.worker.alerts.sightings import SightingHandler
from faceleaf.worker.fleet import ANOTHER_FLEET
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Handler
from faceleaf.worker.health import OUTAGES
from faceleaf.worker.history import HistoryHandler, HistoryUpkeep
from faceleaf.worker.ingest import EventHandler
from faceleaf.worker.periodic import Periodic, Wake
from faceleaf.worker.rebuild.rebuilds import Rebuilds
from faceleaf.worker.reporter import Reporter
from faceleaf.worker.resources import Resources
from faceleaf.worker.search.answering import Answerer
from faceleaf.worker.search.replier import Replier
from faceleaf.worker.search.requests import RequestHandler
from faceleaf.worker.search.standby import Standby
from faceleaf.worker.slices.coverage import Coverage
from faceleaf.worker.slices.merging import MergeHandler
from faceleaf.worker.slices.partials import PartialSender
from faceleaf.worker.subscription import Subscription


class Parts:
    """Making these checks the gallery, and raises if it cannot be served. `ServedGallery` then runs them.

    To give every gallery one more handler or periodic job, add a call of `_consume` or `_repeat` below.
    """

    def __init__(
        self, resources: Resources, name: str, metrics: Metrics, why_not_ready: Callable[[], str | None]
    ) -> None:
        """`why_not_ready` adds the caller's reasons to those of the parts."""
        metadata = MetadataCache(resources.redis, name, resources.kernels.ready)
        if metadata.current().head.built.leaves > 1:
            resources.kernels.ready(wait_for_cache=True)  # so that the replica is loaded only once
            metadata.refresh()
        self._resources, self._role = resources, resources.role
        self._cluster = resources.cluster.for_gallery(name)
        self.state = gallery = GalleryState(name, metadata, resources.fleet, metrics, resources.breaker)
        self._check()

        self.jobs: list[Periodic] = []
        self.subscriptions: list[Subscription] = []
        self._events: Subscription | None = None
        self._requests: Subscription | None = None
        self._merging: Subscription | None = None
        self._was_recent, self._recency_changed = False, Wake()
        self._audit = Audit(gallery, resources.audit_budget)
        self._reporter = Reporter(
            self._cluster, gallery, lambda: self._describe(why_not_ready()), resources.redis_memory
        )
        self._add_upkeep()
        if self._role != "search":
            self._add_ingest()
        if self._role != "ingest":
            self._add_search()
        self._expose_gauges()

    def _add_upkeep(self) -> None:
        gallery, reporter = self.state, self._reporter
        self._repeat("gallery", self._refresh, every=0.25, wake=gallery.settings_wanted)
        self._repeat("kafka", following.EndsSampler(self._cluster, gallery).step, every=1, wake=gallery.sample_wanted)
        self._repeat("report", reporter.report, wake=reporter.report_wanted, close=reporter.sign_off)
        self._repeat("report/gauges", reporter.read_gauges, every=2, wake=reporter.gauges_wanted)
        self._repeat("report/sightings", reporter.read_waiting_sightings)
        self._repeat("report/retention", reporter.read_retention, every=60)

    def _add_ingest(self) -> None:
        gallery, resources = self.state, self._resources
        events = EventHandler(self._cluster, gallery)
        rebuilds = Rebuilds(self._cluster.settings, gallery.metadata, gallery.metrics, resources.builders)
        self._events = self._consume("ingest", events)
        self._repeat("ingest/check", events.ask_for_check, every=1)
        self._repeat("ingest/look-ahead", events.look_ahead, wake=events.lookahead_wanted)
        self._repeat("ingest/settings", events.recover_settings, every=10)
        history = HistoryHandler(self._cluster, gallery)
        upkeep = HistoryUpkeep(self._cluster, gallery, history, resources.producer)
        self._consume("history", history)
        self._repeat("history", upkeep.step, every=1, wake=history.assigned)
        self._repeat("history/expiry", upkeep.expire, every=10)
        self._repeat("rebuild", rebuilds.poll, every=1, close=rebuilds.close)

    def _add_search(self) -> None:
        gallery, resources, producer = self.state, self._resources, self._resources.producer.connect()
        self._repeat("mirror", partial(following.follow_log, gallery), every=1, wake=gallery.log_grew)
        self._repeat("search/audit", self._audit.step, every=1, may_take_long=True)

        replier = Replier(self._cluster, gallery, producer)
        send = replier.send
        if gallery.fleet.is_sliced:
            coverage, send = Coverage(self._cluster, gallery), PartialSender(gallery, producer).send
            coverage.make_topic()
            self._merging = self._consume("search", MergeHandler(self._cluster, gallery, coverage, replier))
            self._repeat("search/coverage", coverage.step, every=1, wake=coverage.look_wanted)
        standby = Standby(self._cluster, gallery, resources.name)
        answerer = Answerer(gallery, send, self._audit.sample)
        handler = RequestHandler(self._cluster, gallery, standby, answerer, resources.scans)
        self._requests = requests = self._consume("search", handler)
        self._repeat("search/look-up", replier.look_up, wake=replier.lookup_wanted, close=replier.look_up)
        self._repeat("search/standby", lambda: standby.step(requests.joined), wake=self._recency_changed)

        sightings = SightingHandler(self._cluster, gallery, resources.alert_helpers)
        self._consume("watchlist", sightings)
        self._repeat("watchlist/learning", sightings.learning.step, every=1, close=sightings.learning.step)
        self._repeat("watchlist/verdicts", sightings.learning.show_verdicts, every=5)
        self._repeat("watchlist/cameras", gallery.heartbeats.store, wake=gallery.heartbeats.wanted)

    def _consume(self, part: str, handler: Handler) -> Subscription:
        """Handlers with the same `group` share a thread and a Kafka consumer."""
        self.subscriptions.append(subscription := Subscription(part, handler, self.state))
        return subscription

    def _repeat(
        self,
        name: str,
        step: Callable[[], float],
        *,
        every: float = inf,
        wake: Wake | None = None,
        close: Callable[[], object] | None = None,
        may_take_long: bool = False,
    ) -> None:
        self.jobs.append(Periodic(name, step, every, wake or Wake(), close, may_take_long))

    def note_state(self, why_not_ready: str | None) -> None:
        """The worker calls this several times a second, so it only wakes the jobs that have something to do."""
        self._reporter.note_state(why_not_ready, self._takes_requests())
        if (is_recent := self.state.is_recent()) != self._was_recent:
            self._was_recent = is_recent
            self._recency_changed.set()

    def _takes_requests(self) -> bool:
        return self._requests is not None and self._requests.joined

    def why_not_ready(self) -> str | None:
        for subscription in filter(None, (self._events, self._requests, self._merging)):
            if cause := subscription.why_unreadable:
                return cause
        if self._role != "ingest" and not self.state.is_recent():
            return self.state.why_behind()
        if self._events and not self._events.joined:
            return self.state.why_redis_is_full or "joining the consumer group for events"
        if self._requests and not self._requests.joined:
            return "joining the consumer group for requests" if self.state.is_ours() else ANOTHER_FLEET
        if self._merging and not self._merging.joined:
            return "joining the consumer group for merging"
        return None

    def _check(self) -> None:
        """Raises what the parts would, before their topics join a group that other galleries share."""
        lifecycle.check_servers(self._cluster, self._resources.redis)
        check = continuity.check_history if self._role == "search" else continuity.check_whole
        with suppress(*OUTAGES):  # the parts ride it out, and then check for themselves
            check(self._cluster, self._cluster.topic(self.state.topics.events), self.state.metadata.current().store)

    def _refresh(self) -> float:
        following.refresh_metadata(self.state)
        if self._role != "ingest" and self.state.metadata.awaits_kernels:
            self._resources.kernels.check()
        return inf

    def _expose_gauges(self) -> None:
        """These gauges are read at each scrape, so they stay true while Kafka or Redis is down."""
        gallery, metrics, started = self.state, self.state.metrics, time.monotonic()
        metrics.generation.set_function(self._generation)
        if self._role != "ingest":
            metrics.staleness.set_function(lambda: time.monotonic() - max(gallery.freshness.whole_at, started))
            metrics.watched_faces.set_function(lambda: len(replica.watched) if (replica := gallery.replica) else 0)

    def _generation(self) -> int:
        with suppress(FaceleafError):
            return (self.state.replica or self.state.metadata.current()).generation.number
        return 0

    def _describe(self, doing: str | None) -> registry.WorkerReport:
        auditor, report = self._audit.auditor, self._resources.report(doing)
        return msgspec.structs.replace(
            report,
            generation=self._generation(),
            recall=auditor.recall,
            recall_samples=auditor.samples,
            takes_requests=self._takes_requests(),
        )
