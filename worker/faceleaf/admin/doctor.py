"""What is wrong with a gallery's servers and workers, and how to put it right. Nothing here writes."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from typing import Literal, NamedTuple

from redis.exceptions import ResponseError

from faceleaf import limits
from faceleaf.admin import continuity, destinations, durability, topics
from faceleaf.admin.backup import last_export
from faceleaf.admin.status import Status, read_status
from faceleaf.client.history import lag_of
from faceleaf.errors import FaceleafError, SetupError, Unavailable
from faceleaf.kafka import Cluster, Replicas
from faceleaf.kafka.records import NO_TOPIC_ID
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings
from faceleaf.store import Store, registry, safety
from faceleaf.store.connect import Connection, connect, redis_errors

Level = Literal["ok", "warn", "fail"]
Notes = Iterator[tuple[Level, str]]

# The rules in ops/prometheus/alerts.yml draw the same lines.
_FULL_SHARE = 0.85
_LONG_LAG = 10_000
_MISSES_PAST_TARGET = 1.5

_FEWEST_CHECKS = 500
_PATIENCE_SECONDS = 5
_MOST_CAMERAS_NAMED = 20

# By the start of their cluster ids. They ignore a topic's compression.type, and have a floor under its segment.ms.
_OTHER_KAFKAS = {"redpanda.": "Redpanda", "lkc-": "Confluent Cloud"}


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str


def examine(settings: Settings) -> Iterator[Finding]:
    """A check whose server is out of reach is left out. Each other one gives at least one finding."""
    with ExitStack() as held:
        cluster = redis = None
        try:
            cluster = held.enter_context(Cluster(settings))
        except FaceleafError as error:
            yield Finding("fail", "Kafka", str(error))
        else:
            yield from _check("Kafka", _brokers(cluster))
            yield from _check("Topics", _topics(cluster))
        try:
            redis = held.enter_context(closing(connect(settings)))
        except FaceleafError as error:
            fix = "; check FACELEAF_REDIS, and that it runs" if isinstance(error, Unavailable) else ""
            yield Finding("fail", "Redis", str(error).removesuffix(".") + fix)
        else:
            yield from _check("Redis", _redis(redis))
        if cluster is None or redis is None:
            return
        try:
            store = _whole_gallery(cluster, redis)
            status = read_status(cluster, store)
        except FaceleafError as error:
            yield Finding("fail", "Gallery", str(error))
            return
        yield from _check("Gallery", _gallery(status))
        yield from _check("Backup", _backup(cluster, store, status))
        yield from _check("Workers", workers(status, len(cluster.topic(Topics(store.gallery).search).partitions)))
        if status.cameras:
            yield from _check("Cameras", _cameras(status))
        if status.destinations:
            yield from _check("Delivery", _delivery(cluster, store, status))
        ingest = _ingest(status, lambda: read_status(cluster, store))
        yield from _check("Ingest", chain(_history(cluster, store), ingest))


def at_a_glance(status: Status, partitions: int) -> Notes:
    """The findings that a status alone gives. `partitions` are those of the requests' topic."""
    if status.redis_full:
        yield "fail", status.redis_full
    yield from ((level, f"Workers: {text}") for level, text in workers(status, partitions))
    yield from ((level, f"Gallery: {text}") for level, text in _gallery(status))
    yield from ((level, f"Cameras: {text}") for level, text in _cameras(status))
    yield from ((level, f"Delivery: {text}") for level, text in destinations.problems(status.destinations))
    if status.lag > _LONG_LAG:
        yield "warn", f"Ingest: it is {status.lag:,} records behind"


def _check(subject: str, notes: Notes) -> Iterator[Finding]:
    """A check ends with its all-clear, which is shown only if nothing came before it."""
    try:
        for place, (level, text) in enumerate(notes):
            if level != "ok" or not place:
                yield Finding(level, subject, text)
    except FaceleafError as error:
        yield Finding("fail", subject, str(error))


def _history(cluster: Cluster, store: Store) -> Notes:
    if lag := lag_of(cluster, store, _PATIENCE_SECONDS).records:
        needs = f"an ingest worker that may read {Topics(store.gallery).alerts}, and room in Redis"
        yield "warn", f"the history lacks {_count(lag, 'alert')}; unless it is catching up, it needs {needs}"


def _brokers(cluster: Cluster) -> Notes:
    names, brokers = Topics(cluster.settings.gallery), cluster.broker_count()
    # On one broker, the events topic's finding stands for all.
    existing = cluster.existing([names.events, names.settings, names.erasures] if brokers > 1 else [names.events])
    for name in existing:
        in_sync = cluster.configs([name])[name].get("min.insync.replicas")
        yield from replication(name, cluster.replicas(name).values(), int(in_sync) if in_sync else None, brokers)
    if any(topic.id == NO_TOPIC_ID for topic in existing.values()):
        yield "warn", "it has no topic ids, so a topic that is made again can go unnoticed: use Kafka 2.8 or later"
    settings = cluster.settings
    if not settings.kafka_client and (causes := settings.only_for_kafka_python()):
        yield "warn", f"{causes[0]} needs the slower library, kafka-python: do without, or name it in kafka_client"
    yield "ok", f"{_count(brokers, 'broker')} at {settings.kafka}"


def replication(topic: str, partitions: Collection[Replicas], in_sync: int | None, brokers: int) -> Notes:
    """`in_sync` is the topic's min.insync.replicas. Redpanda has none, since it always waits for a majority."""
    copies = min(len(partition.assigned) for partition in partitions)
    in_step = min(0 if partition.leader is None else len(partition.in_sync) for partition in partitions)
    if in_step < min(in_sync or 1, copies):
        yield "fail", f"a partition of {topic} has too few live replicas to take events: start the missing brokers"
    elif any(len(partition.in_sync) < len(partition.assigned) for partition in partitions):
        yield "warn", f"a replica of {topic} is down or behind: check its broker"
    if copies == 1:
        fix = "add replicas with kafka-reassign-partitions.sh" if brokers > 1 else "use three brokers in production"
        yield "warn", f"{topic} has one copy, so a lost disk or a power cut can lose events: {fix}"
    elif copies < topics.REPLICAS <= brokers:
        yield "warn", f"{topic} has only {copies} copies: add replicas with kafka-reassign-partitions.sh"
    elif copies > 2 and in_sync == 1:
        yield "warn", f"one broker alone may acknowledge an event: set min.insync.replicas=2 on {topic}"


def _topics(cluster: Cluster) -> Notes:
    names = Topics(cluster.settings.gallery)
    for problem in topics.problems(cluster, names.gallery):
        yield "fail", problem
    yield from _topics_with_vectors(cluster)
    for name, configs in _configs_of_answers(cluster).items():
        if int(configs.get("retention.ms", 0)) < 0:
            yield "warn", f"{name} keeps records for ever, so an erased name would never leave it: set retention.ms"
    audit = cluster.configs([names.audit])[names.audit]
    if "compact" in audit.get("cleanup.policy", ""):
        yield "fail", f"{names.audit} is compacted, and refuses a gateway's records: set cleanup.policy=delete"
    if 0 <= int(audit.get("retention.ms", -1)) < topics.AUDIT_RETENTION_MS:
        yield "warn", f"{names.audit} keeps under 90 days: set retention.ms={topics.AUDIT_RETENTION_MS}"
    yield "ok", f"all {len(topics.plans(names.gallery))} exist, with safe settings"


def _topics_with_vectors(cluster: Cluster) -> Notes:
    names, cluster_id = Topics(cluster.settings.gallery), cluster.id()
    other = next((name for start, name in _OTHER_KAFKAS.items() if cluster_id.startswith(start)), None)
    harm = "so a small batch can unpack to fill a worker's memory"
    if other:
        yield "warn", f"{other} always keeps batches compressed, {harm}: let only producers that you trust write"
    for name, configs in cluster.configs([names.events, names.search, names.sightings]).items():
        if 0 <= (retention := int(configs.get("retention.ms", -1))) < int(configs.get("segment.ms", 0)):
            fix = f"set segment.ms as low as {other} allows" if other else f"set segment.ms={retention // 4}"
            yield "warn", f"vectors can outlast the retention of {name} by far: {fix}"
        if not other and configs.get("compression.type", "uncompressed") != "uncompressed":
            yield "warn", f"{name} keeps batches compressed, {harm}: set compression.type=uncompressed"


def _configs_of_answers(cluster: Cluster) -> dict[str, dict[str, str]]:
    """Of the topics that workers write names to. Callers' own reply topics count, where the ACLs show them."""
    names = Topics(cluster.settings.gallery)
    configs = cluster.configs([names.replies, names.alerts, names.rejected])
    for name in cluster.topic_names():
        if name.startswith(f"{names.replies}."):
            with suppress(SetupError):
                configs |= cluster.configs([name])
    return configs


def _redis(redis: Connection) -> Notes:
    for problem in safety.problems(redis):
        yield "fail", problem
    if any(map(_has_slow_log, safety.primaries(redis))):
        yield "warn", "its slow log keeps parts of names and vectors, also erased ones: set `slowlog-max-len 0`"
    for unknown in safety.unknowns(redis):
        yield "warn", unknown
    used, limit = safety.fullest(redis)
    if used is None or limit is None:
        return
    memory = f"{used / 2**20:,.0f} MiB used" + (f" of {limit / 2**20:,.0f}" if limit else ", with no limit")
    if full := safety.why_full(used, limit):
        yield "fail", f"{memory}. {full}"
    elif limit and used > _FULL_SHARE * limit:
        yield "warn", f"{memory}, and new faces wait at the limit: raise `maxmemory`"
    yield "ok", memory


def _has_slow_log(node: Connection) -> bool:
    with redis_errors():
        try:
            found = node.config_get("slowlog-*")
        except ResponseError:  # CONFIG is forbidden, so there is no telling
            return False
    return int(found.get("slowlog-max-len", 0)) > 0 and int(found.get("slowlog-log-slower-than", 0)) >= 0


def _whole_gallery(cluster: Cluster, redis: Connection) -> Store:
    """Raises what a worker would."""
    store = Store.open(cluster.settings, redis)
    if lost := [shard.number for shard in store.shards if shard.is_lost()]:
        raise FaceleafError(
            f"Redis has lost shard {lost[0]}: run `faceleaf create` to replay it, or `faceleaf restore`"
        )
    continuity.check_whole(cluster, cluster.topic(Topics(store.gallery).events), store)
    return store


def _gallery(status: Status) -> Notes:
    if status.waiting_sightings:
        waiting = _count(status.waiting_sightings, "record")
        yield "fail", f"sightings wait for a search worker ({waiting}), and Kafka deletes them after an hour"
    if status.threshold_outgrown:
        yield "warn", "it has doubled since its threshold was set, so more strangers match: run `faceleaf calibrate`"
    if status.rebuild_progress >= 1 and not status.rebuilding:
        yield "warn", "a rebuild is due and not running: if that lasts, `faceleaf rebuild` shows the cause"
    yield (
        "ok",
        f"{status.gallery} has {_count(status.faces, 'face')}, and no event is missing",
    )


def _backup(cluster: Cluster, store: Store, status: Status) -> Notes:
    for problem in durability.problems(cluster, store):
        yield "fail", f"{problem}, which would be lost with Redis: run `faceleaf create`"
    events = Topics(status.gallery).events
    if resumption := last_export.read(store):
        topic = cluster.topic(events)
        if not continuity.may_be_same(topic.id, resumption.topic_id):
            yield "warn", f"the last export is from before {events} was made: run `faceleaf export` now"
            return
        try:
            continuity.check_offsets(cluster, topic, dict.fromkeys(topic.partitions, 0) | resumption.offsets)
        except continuity.Discontinuity:
            fix = "run `faceleaf export` now, and more often than retention.ms and retention.bytes drop events"
            yield "fail", f"{events} no longer holds all that came after the last export: {fix}"
            return
    retention = int(cluster.configs([events])[events].get("retention.ms", -1)) / 1000
    if status.last_export_at is None and not status.faces:
        yield "ok", "the gallery is empty"
    elif status.last_export_at is None:
        yield "warn", "there is no snapshot: run `faceleaf export` daily"
    elif 0 <= retention < time.time() - status.last_export_at:
        yield (
            "warn",
            f"{events} keeps too little to hold all that came after the last export: run `faceleaf export` daily",
        )
    else:
        yield "ok", "Kafka keeps all that came after the last export"


def workers(status: Status, partitions: int) -> Notes:
    """`partitions` are those of the requests' topic."""
    reports = status.workers
    if not reports:
        yield "fail", "none is running: start one with `faceleaf serve`"
        return
    for duty, work in (("ingest", "storing events"), ("search", "answering requests")):
        able = [worker for worker in reports if worker.role in ("all", duty)]
        if not any(worker.ready for worker in able):
            fix = "wait for them to load, or read their logs" if able else f"start `faceleaf serve --role {duty}`"
            yield "fail", f"none is {work}: {fix}"
    for of, missing in registry.missing_slices(reports).items():
        if missing and of > 1:
            cause = f"none is ready for slice {', '.join(map(str, missing))}"
            fix = f"start `faceleaf serve --slice {missing[0]}`, or let it load"
            if status.missing_slices:
                yield "fail", f"{cause}, so requests fail: {fix}"
            else:
                yield "warn", f"{cause}, so only the other workers answer: {fix}"
    for worker in reports:
        if not worker.ready:
            yield "warn", f"{worker.name} is not ready: {worker.doing or 'its /readyz and its log say why'}"
        lowest = 1 - _MISSES_PAST_TARGET * (1 - status.settings.recall)
        if worker.recall is not None and worker.recall_samples >= _FEWEST_CHECKS and worker.recall < lowest:
            yield "warn", f"{worker.name} has a recall of {worker.recall:.4f}: run `faceleaf rebuild`"
    if len(versions := sorted({worker.version for worker in reports})) > 1:
        yield "warn", f"versions {' and '.join(versions)} are running: finish the upgrade"
    by_slice = Counter(worker.part for worker in reports if worker.role != "ingest")
    if (searchers := max(by_slice.values(), default=0)) > partitions:
        yield "warn", f"{searchers} share {_count(partitions, 'partition')} of requests, so some idle: add partitions"
    yield "ok", f"{len(reports)} ready"


def _cameras(status: Status) -> Notes:
    troubled = [camera for camera in status.cameras if camera.problem]
    for camera in troubled[:_MOST_CAMERAS_NAMED]:
        yield "warn" if camera.state == "up" else "fail", f"{camera.camera} {camera.problem}"
    if others := troubled[_MOST_CAMERAS_NAMED:]:
        level: Level = "warn" if all(camera.state == "up" for camera in others) else "fail"
        yield level, f"{len(others):,} more are down, silent or lagging: see `faceleaf cameras list`"
    if len(status.cameras) >= limits.MAX_CAMERAS:
        yield (
            "warn",
            "the list is full, so a new camera's health is unknown: run `faceleaf cameras forget` for old ones",
        )
    yield "ok", f"{sum(camera.state == 'up' for camera in status.cameras):,} of {len(status.cameras):,} up"


def _delivery(cluster: Cluster, store: Store, status: Status) -> Notes:
    yield from destinations.problems(status.destinations)
    yield from (("warn", text) for text in destinations.unknown_choices(cluster, store))
    yield "ok", f"alerts reach {_count(len(status.destinations), 'destination')}"


def _ingest(first: Status, read: Callable[[], Status]) -> Notes:
    status, deadline = first, time.monotonic() + _PATIENCE_SECONDS
    while status.lag and status.lag >= first.lag and status.changes == first.changes:
        if time.monotonic() > deadline:
            fix = "check the ingest workers' logs, and look for an open transaction on the events topic"
            yield "fail", f"it is {_count(status.lag, 'record')} behind, and not moving: {status.redis_full or fix}"
            return
        time.sleep(0.25)
        status = read()
    if status.lag > _LONG_LAG:
        yield "warn", f"it is {status.lag:,} records behind: send events in arrays, or give its writer more CPU"
    yield "ok", f"it is {_count(status.lag, 'record')} behind"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
