"""One gallery's parts, connected to each other and to the worker's threads."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from faceleaf.admin import continuity, lifecycle
from faceleaf.errors import FaceleafError
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store import registry
from faceleaf.telemetry.logs import log_fault
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.accuracy.audit import Audit
from faceleaf.worker.alerts.sightings import SightingHandler
from faceleaf.worker.ends_sampler import EndsSampler
from faceleaf.worker.following import follow
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Handler
from faceleaf.worker.ingest.barrier import Barrier
from faceleaf.worker.ingest.events import EventHandler
from faceleaf.worker.rebuild.rebuilds import Rebuilds
from faceleaf.worker.reporter import Reporter
from faceleaf.worker.resources import Resources
from faceleaf.worker.retries import Owner
from faceleaf.worker.search.answering import Answerer
from faceleaf.worker.search.replier import Replier
from faceleaf.worker.search.requests import RequestHandler
from faceleaf.worker.search.standby import Standby
from faceleaf.worker.slices.coverage import Coverage
from faceleaf.worker.slices.merging import MergeHandler
from faceleaf.worker.slices.partials import PartialSender
from faceleaf.worker.subscription import Subscription
from faceleaf.worker.supervisor import Step, Supervisor, Task, Wake
from faceleaf.worker.takeover import ANOTHER_FLEET

_REFRESH_SECONDS = 0.25


class ServedGallery:
    """Making one checks the gallery, and raises if it cannot be served. Its parts run from `start` to `stop`."""

    def __init__(self, resources: Resources, name: str, metrics: Metrics, owner: Owner) -> None:
        self._resources, self._role, self._owner = resources, resources.role, owner
        metadata = MetadataCache(resources.redis, name, resources.kernels.ready)
        if metadata.current().head.built.leaves > 1:
            resources.kernels.ready(wait_for_cache=True)  # so that the replica is loaded only once
            metadata.refresh()
        self._cluster = resources.cluster.for_gallery(name)
        lifecycle.check_servers(self._cluster, resources.redis)

        self.state = GalleryState(name, metadata, resources.fleet, metrics, resources.breaker)
        self._first_store = metadata.current().store
        self._audit = Audit(self.state)
        self._parts: list[Task | Subscription] = []
        self._events: Subscription | None = None
        self._requests: Subscription | None = None
        self._merging: Subscription | None = None
        self._coverage = Coverage(self._cluster, self.state)
        if resources.fleet.is_sliced:
            self._coverage.make_topic()
        self._started = time.monotonic()

    def check_continuity(self) -> None:
        """Raises what the parts would, before their topics join a group that other galleries share."""
        check = continuity.check_history if self._role == "search" else continuity.check_whole
        check(self._cluster, self._cluster.topic(self.state.topics.events), self._first_store)

    def why_not_ready(self) -> str | None:
        for subscription in filter(None, (self._events, self._requests, self._merging)):
            if cause := subscription.why_unreadable:
                return cause
        if self._role != "ingest" and not self.state.is_recent():
            return self.state.why_behind()
        if self._role != "search" and not (self._events and self._events.joined):
            return self.state.why_redis_is_full or "joining the consumer group for events"
        if self._role != "ingest" and not (self._requests and self._requests.joined):
            return "joining the consumer group for requests" if self.state.is_ours() else ANOTHER_FLEET
        if self._merging and not self._merging.joined:
            return "joining the consumer group for merging"
        return None

    def start(self, why_not_ready: Callable[[], str | None]) -> None:
        """`why_not_ready` adds the owner's reasons."""
        gallery, resources = self.state, self._resources
        self._expose()
        self._run(resources.background, "gallery", self._refresh)
        self._run(resources.background, "kafka", EndsSampler(self._cluster, gallery).step, gallery.sample_wanted)
        reporter = Reporter(self._cluster, gallery, lambda: self._describe(why_not_ready()), resources.redis_memory)
        self._run(resources.consumers, "report", reporter.step, close=self._sign_off)
        if self._role != "search":
            self._start_ingest()
        if self._role != "ingest":
            self._start_search()

    def stop(self) -> bool:
        """Does not wait. True once every part has ended."""
        for part in self._parts:
            part.stop()
        return all(part.has_ended for part in self._parts)

    def _start_ingest(self) -> None:
        gallery, resources, stored = self.state, self._resources, Wake()
        events = EventHandler(self._cluster, gallery, stored.set)
        barrier = Barrier(self._cluster, gallery, resources.barrier_producer, lambda: events.is_held_up)
        self._events = self._consume("ingest", events)
        self._run(resources.consumers, "settle", barrier.step, stored, barrier.close)
        rebuilds = Rebuilds(self._cluster.settings, gallery.metadata, gallery.metrics, resources.builders)
        self._run(resources.consumers, "rebuild", lambda: rebuilds.poll(gallery.fleet.pace), close=rebuilds.close)

    def _start_search(self) -> None:
        gallery, resources, background = self.state, self._resources, self._resources.background
        self._run(background, "mirror", partial(follow, gallery), gallery.log_grew)
        self._run(background, "search/audit", self._audit_safely, may_take_long=True)

        replier = Replier(self._cluster, gallery, resources.reply_producer)
        send = replier.send
        if gallery.fleet.is_sliced:
            send = PartialSender(gallery, resources.reply_producer).send
            self._merging = self._consume("search", MergeHandler(self._cluster, gallery, self._coverage, replier))
            self._run(background, "search/coverage", self._coverage.step, self._coverage.look_wanted)
        standby = Standby(self._cluster, gallery, resources.name)
        answerer = Answerer(gallery, send, self._audit.sample)
        handler = RequestHandler(self._cluster, gallery, standby, answerer, resources.scans)
        self._requests = requests = self._consume("search", handler)
        self._run(background, "search/look-up", replier.look_up, replier.lookup_wanted, replier.look_up)
        self._run(background, "search/standby", lambda: standby.step(requests.joined))

        self._consume("watchlist", SightingHandler(self._cluster, gallery, resources.alert_helpers))

    def _run(
        self,
        supervisor: Supervisor,
        lane: str,
        step: Step,
        wake: Wake | None = None,
        close: Callable[[], object] | None = None,
        may_take_long: bool = False,
    ) -> None:
        """Logs and metrics know the part by the lane's first word."""
        task = Task(lane.partition("/")[0], step, self._owner, wake, close)
        self._parts.append(
            supervisor.start(lane, task, threads=self._resources.threads_a_lane, may_take_long=may_take_long)
        )

    def _consume(self, part: str, handler: Handler) -> Subscription:
        subscription = Subscription(part, handler, self.state, self._owner)
        self._parts.append(self._resources.loop(part, handler.group).add(subscription))
        return subscription

    def _audit_safely(self) -> float:
        """The audit repeats callers' searches, and no request may end the worker."""
        try:
            return self._audit.step()
        except Exception as error:
            log_fault("an accuracy check failed", error)
            return 1

    def _refresh(self) -> float:
        gallery, before = self.state, None
        with suppress(FaceleafError):
            before = gallery.metadata.current()
        try:
            gallery.metadata.refresh()
        except FaceleafError:
            gallery.log_grew.set()
            raise
        now = gallery.metadata.current()
        if not before or now.head.epoch != before.head.epoch or now.generation.number != before.generation.number:
            gallery.log_grew.set()
        return _REFRESH_SECONDS * gallery.fleet.pace

    def _expose(self) -> None:
        """These gauges are read at each scrape, so they stay true while Kafka or Redis is down."""
        gallery, metrics = self.state, self.state.metrics
        metrics.generation.set_function(self._generation)
        if self._role != "ingest":
            metrics.staleness.set_function(lambda: time.monotonic() - max(gallery.freshness.whole_at, self._started))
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
            takes_requests=bool(self._requests and self._requests.joined),
        )

    def _sign_off(self) -> None:
        with suppress(FaceleafError):
            registry.sign_off(self._first_store, self._resources.name)  # the registry outlives an epoch
