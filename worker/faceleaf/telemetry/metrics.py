"""Every metric, declared once. Only the label `camera` takes values from messages, and a bounded number of them."""

import time
from collections.abc import Callable, Iterable, Iterator
from math import nan

from prometheus_client import Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.metrics_core import Metric

from faceleaf.errors import BY_CODE, BadInput
from faceleaf.protocol.events import KINDS
from faceleaf.telemetry.batch_histogram import BatchHistogram

disable_created_metrics()  # type: ignore[no-untyped-call]

_LATENCY = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
# Even steps for cosine, then a geometric series for l2 and l1, whose scale is the model's.
_DISTANCES = (*(step / 20 for step in range(1, 21)), *(float(f"{2 ** (step / 2):.3g}") for step in range(1, 29)))
_SOURCES = ("search", "sighting")
_REFUSALS = tuple(code for code, kind in BY_CODE.items() if issubclass(kind, BadInput))
READING_SECONDS = 30


class Reading(Gauge):
    """What Redis or Kafka last said. It lapses to NaN, which `max` passes over, so a cut-off worker misleads nobody."""

    def set(self, value: float) -> None:
        lapses_at = time.monotonic() + READING_SECONDS
        self.set_function(lambda: value if time.monotonic() < lapses_at else nan)


def _counter(name: str, meaning: str, **labels: tuple[str, ...]) -> Counter:
    """Every series starts at 0, so that `increase` sees its first event."""
    counter = Counter(f"faceleaf_{name}", meaning, labels, registry=None)
    for values in labels.values():
        for value in values:
            counter.labels(value)
    return counter


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"faceleaf_{name}", meaning, labels, registry=None)


def _unknown(name: str, meaning: str, kind: type[Gauge] = Gauge) -> Gauge:
    """A gauge that is NaN until it is first set, since 0 would be a claim."""
    gauge = kind(f"faceleaf_{name}", meaning, registry=None)
    gauge.set(nan)
    return gauge


def _reading(name: str, meaning: str) -> Gauge:
    return _unknown(name, meaning, Reading)


def _by_destination(name: str, meaning: str) -> Gauge:
    return Reading(f"faceleaf_destination_{name}", meaning, ["destination"], registry=None)


def _by_camera(name: str, meaning: str) -> Gauge:
    return Reading(f"faceleaf_camera_{name}", meaning, ["camera"], registry=None)


def _histogram(name: str, meaning: str) -> Histogram:
    return Histogram(f"faceleaf_{name}", meaning, buckets=_LATENCY, registry=None)


def _batch_histogram(name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = _LATENCY) -> BatchHistogram:
    return BatchHistogram(f"faceleaf_{name}", meaning, labels, buckets)


class Metrics:
    """One gallery's metrics. A worker has a set for each gallery that it serves."""

    def __init__(self) -> None:
        self.ready = _gauge("ready", "1 while the worker is ready", "role")
        self.slice_missing = Reading(
            "faceleaf_slice_missing",
            "1 for each slice that has no ready worker, while requests fail",
            ["slice"],
            registry=None,
        )
        self.errors = _counter(
            "errors",
            "Failures of Kafka or Redis that a part of the worker retried",
            part=("gallery", "kafka", "ingest", "history", "rebuild", "mirror", "search", "watchlist", "report"),
        )

        self.events = _counter("events", "Events stored", op=tuple(KINDS))
        self.rejections = _counter("rejections", "Events and sightings refused", code=_REFUSALS)
        self.ingest_seconds = _histogram("ingest_seconds", "Time to validate, index and store one batch of events")
        self.history_lag = _reading("history_lag_records", "Alerts that Kafka has and the history in Redis lacks")
        self.ingest_lag = _reading(
            "ingest_lag_records", "Records in the events topic that have not taken effect in Redis"
        )

        self.requests = _counter(
            "requests",
            "Requests by outcome: ok, an error code, or shed (expired before it was read, or skipped in a flood)",
            outcome=("ok", "shed", *BY_CODE),
        )
        self.search_seconds = _batch_histogram(
            "search_seconds", "Time from reading a request to handing its reply to Kafka"
        )
        self.search_stage_seconds = _batch_histogram(
            "search_stage_seconds",
            "Time that a batch of requests spends in each stage: queue, decode, wait, index, reply",
            "stage",
        )
        self.replies_dropped = _counter("replies_dropped", "Replies that could not be sent", cause=("address", "kafka"))

        self.recall = _unknown(
            "search_recall", "Recall of the sampled searches that were recently re-checked by an exact scan"
        )
        self.recall_target = _unknown("recall_target", "The gallery's recall target")
        self.recall_checks = _counter("recall_checks", "Searches re-checked by an exact scan")
        self.recall_expected = _counter("recall_expected", "Matches in the exact answers of re-checked searches")
        self.recall_found = _counter("recall_found", "Expected matches that the index returned")

        self.compared = _counter(
            "compared", "Searches by vector, and sightings, that were compared with faces", source=_SOURCES
        )
        self.matched = _counter("matched", "Searches by vector, and sightings, that had a match", source=_SOURCES)
        self.best_distance = _batch_histogram(
            "best_distance",
            "Distance to a search's best match, or from a sighting to the nearest watched face",
            "source",
            buckets=_DISTANCES,
        )
        self.identification_trials = _counter(
            "identification_trials",
            "Leave-one-out searches for named faces, by whether the right person came first within the threshold",
            outcome=("found", "missed"),
        )
        self.stranger_trials = _counter(
            "stranger_trials",
            "Searches for named faces with all that person's faces left out, by whether anyone matched",
            outcome=("no_match", "false_match"),
        )

        self.faces = _reading("faces", "Faces in the gallery")
        self.calibrated_faces = _reading(
            "calibrated_faces", "Faces in the gallery when its threshold was calibrated; 0 if never"
        )
        self.staleness = _gauge("mirror_staleness_seconds", "How far the replica may be behind Kafka")
        self.max_staleness = _unknown("max_staleness_seconds", "Staleness past which requests get the error `stale`")
        self.mirror_loads = _counter("mirror_loads", "Times that the whole gallery was read from Redis")
        self.generation = _gauge("index_generation", "Generation of the index in use; it rises with each rebuild")
        self.leaves = _gauge("index_leaves", "Leaves (inverted lists) in the index")
        self.leaf_size = _gauge("index_leaf_entries", "Entries in a leaf, at a quantile of the leaves", "quantile")
        self.index_bytes = _gauge("index_bytes", "Memory that the index holds")

        self.rebuild_progress = _reading(
            "rebuild_progress", "Progress toward the next index rebuild, which is due at 1"
        )
        self.rebuilding = _reading("rebuilding", "1 while any worker is rebuilding the index")
        self.rebuilds = _counter("rebuilds", "Rebuilds that this worker ran", outcome=("ok", "failed"))
        self.rebuild_seconds = _reading("last_rebuild_seconds", "How long the latest generation took to build")

        self.sightings = _counter("sightings", "Sightings checked against the watchlists")
        self.alerts = _counter(
            "alerts",
            "Watchlist matches, by whether an alert was sent or the cool-down held it back",
            outcome=("sent", "cooling_down"),
        )
        self.alert_seconds = _histogram(
            "alert_seconds", "Time from Kafka's append of a sighting to the raising of its alert"
        )
        self.waiting_sightings = _reading(
            "waiting_sightings", "Records in the sightings topic that have waited over a minute for their final check"
        )
        self.sightings_behind = _counter(
            "sightings_behind", "Sightings checked before the worker had caught up with the events"
        )
        self.watched_faces = _gauge(
            "watched_faces", "Faces on a watchlist, whose vectors every search worker keeps in memory"
        )
        self.rule_threshold = _gauge(
            "rule_threshold", "Score that a rule with a false-alert rate has found as its threshold", "rule"
        )
        self.rule_learning = _gauge(
            "rule_learning", "1 while a rule with a false-alert rate still goes by the gallery's threshold", "rule"
        )
        self.rule_wrong = _gauge(
            "rule_wrong_share", "Share of a rule's alerts in the history that were marked wrong", "rule"
        )

        self.camera_up = _by_camera("up", "1 for a camera that is up, 0 if it is down or silent, and absent if stopped")
        self.camera_lag = _by_camera("lag_seconds", "Time from a frame's capture until its camera has examined it")

        self.destination_up = _by_destination("up", "1 while a webhook or notification gets its alerts in time")
        self.destination_backlog = _by_destination("backlog", "Alerts that a destination has yet to get or pass over")
        self.destination_failures = _by_destination("failures", "Attempts to deliver to a destination that ever failed")
        self.destination_set_aside = _by_destination("set_aside", "Alerts that a destination ever refused for good")

        self.last_export = _reading(
            "last_export_timestamp_seconds", "When the latest snapshot was exported; 0 if never"
        )
        self.retention = _unknown("events_retention_seconds", "How long Kafka keeps events")
        self.redis_used = _reading("redis_used_bytes", "Memory used on the Redis node that is nearest its limit")
        self.redis_limit = _reading(
            "redis_limit_bytes", "The `maxmemory` of the Redis node that is nearest it; 0 if it has none"
        )

    def forget_replica(self) -> None:
        """Gauges that are read at each scrape would otherwise keep it in memory."""
        for gauge in (self.generation, self.staleness, self.watched_faces):
            gauge.set_function(lambda: nan)

    def collect(self) -> Iterator[Metric]:
        for metric in vars(self).values():
            yield from metric.collect()


class ByGallery:
    """The page that Prometheus scrapes: each gallery's metrics, and the process's, under that gallery's label."""

    def __init__(self, galleries: Callable[[], Iterable[tuple[str, Metrics]]]) -> None:
        self._galleries = galleries
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        process = list(self._process.collect())
        for gallery, metrics in self._galleries():
            for metric in (*process, *metrics.collect()):
                if metric.name not in families:
                    families[metric.name] = Metric(metric.name, metric.documentation, metric.type)
                families[metric.name].samples += [
                    sample._replace(labels=sample.labels | {"gallery": gallery}) for sample in metric.samples
                ]
        return families.values()
