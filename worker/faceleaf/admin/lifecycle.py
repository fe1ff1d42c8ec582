"""Checking a gallery's servers, making it or making it again after Redis was lost, and removing it."""

from faceleaf.admin import configuration, continuity, durability, topics
from faceleaf.errors import NoGallery, SetupError
from faceleaf.kafka import Cluster, erasures_topic, settings_topic
from faceleaf.protocol.erasures import ErasureRecord
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.protocol.history import SettingsHistory
from faceleaf.store import Store, safety
from faceleaf.store.connect import Connection
from faceleaf.store.keyspace import creation_lock, delete_keys
from faceleaf.store.loading import Loader
from faceleaf.store.shard import Ordering
from faceleaf.store.store import Head, read_head


def check_servers(cluster: Cluster, redis: Connection) -> None:
    if problems := safety.problems(redis) + topics.problems(cluster, cluster.settings.gallery):
        raise SetupError("; ".join(problems))


def prepare_servers(cluster: Cluster, redis: Connection, partitions: int) -> None:
    """Make the topics that are missing, unless Redis is unfit, and check them all."""
    if problems := safety.problems(redis):
        raise SetupError("; ".join(problems))
    topics.create_missing(cluster, topics.plans(cluster.settings.gallery, partitions))
    check_servers(cluster, redis)


def find_head(redis: Connection, gallery: str) -> Head | None:
    try:
        return read_head(redis, gallery)
    except NoGallery:
        return None


def last_settings(cluster: Cluster, redis: Connection) -> GallerySettings | None:
    """Those in Redis, or after its loss those that Kafka keeps. None for a new gallery."""
    if head := find_head(redis, cluster.settings.gallery):
        return head.settings
    history = settings_topic.read_history(cluster)
    return history.latest if history else None


def create(
    cluster: Cluster,
    redis: Connection,
    wanted: GallerySettings | None = None,
    partitions: int = topics.DEFAULT_PARTITIONS,
    accept_loss: bool = False,
) -> bool:
    """False if the gallery was there already, with every setting that `wanted` was given.

    One that Redis has lost comes back with the settings and erasure hashes that Kafka keeps, and needs no `wanted`.
    """
    gallery = cluster.settings.gallery
    if not (exists := _check_same(redis, gallery, wanted)):
        _history(cluster, wanted)  # so that a refusal makes no topic
    lost_events = not cluster.existing([Topics(gallery).events]) and settings_topic.read_history(cluster)
    prepare_servers(cluster, redis, partitions)
    if lost_events:  # an old broker has no topic ids that would show it later
        erasures_topic.note_gap(cluster)
    if exists:
        return _repair(cluster, Store.open(cluster.settings, redis), accept_loss)

    topic = cluster.topic(Topics(gallery).events)
    replay = continuity.plan_replay(cluster, topic, accept_loss)
    with creation_lock(redis, gallery) as lock:
        if _check_same(redis, gallery, wanted):
            return False
        history, erasures = _history(cluster, wanted), durability.salted(erasures_topic.read(cluster))
        durability.keep(cluster, history, erasures, topic.id)
        lock.reacquire()
        delete_keys(redis, gallery)  # what an interrupted drop or restore left
        _start_empty(store := Store.draft(redis, gallery, history, erasures.salt), replay, erasures.records)
        return store.publish(topic.id)


def drop(cluster: Cluster, redis: Connection) -> list[str]:
    """Remove the gallery's keys and topics, and return the topics' names."""
    gallery = cluster.settings.gallery
    delete_keys(redis, gallery)
    own, replies = (
        {plan.name for plan in (*topics.plans(gallery), topics.partials_plan(gallery))},
        f"{Topics(gallery).replies}.",
    )
    cluster.delete_topics(names := [name for name in cluster.topic_names() if name in own or name.startswith(replies)])
    return names


def _history(cluster: Cluster, wanted: GallerySettings | None) -> SettingsHistory:
    gallery, kept = cluster.settings.gallery, settings_topic.read_history(cluster)
    if kept is None:
        if wanted is None:
            raise NoGallery(f"neither Redis nor Kafka has the settings of a gallery named {gallery}")
        return SettingsHistory.of(wanted)
    if wanted is None:
        return kept
    if not configuration.fit_same_vectors(kept.latest, wanted):
        was = kept.latest
        raise SetupError(
            f"Kafka holds a gallery {gallery} with dim {was.dim}, metric {was.metric} and model {was.model}. "
            "`faceleaf create` with no settings brings it back, and `faceleaf drop` removes it"
        )
    return configuration.with_shards(kept, wanted.shards) if "shards" in wanted.model_fields_set else kept


def _start_empty(store: Store, replay: continuity.Replay, erasures: list[ErasureRecord]) -> None:
    loader, shards = Loader(store), len(store.shards)
    loader.recover_erasures(erasures, replay.has_gap)
    loader.finish([replay.starts] * shards, [Ordering(has_gap=replay.has_gap)] * shards)


def _repair(cluster: Cluster, store: Store, accept_loss: bool) -> bool:
    """Refill topics that Kafka has lost, and have ingest refill shards that Redis has lost. False if it lost none."""
    if lost := [shard for shard in store.shards if shard.is_lost()]:
        topic = cluster.topic(Topics(store.gallery).events)
        continuity.check_identity(topic, store.head().topic_id)
        replay = continuity.plan_replay(cluster, topic, accept_loss)
        if len(lost) == len(store.shards):
            _start_empty(store, replay, erasures_topic.read(cluster).records)
        for shard in lost:  # the writer copies the watches and erasure hashes from another
            shard.start(replay.starts, has_gap=replay.has_gap)
    durability.refill(cluster, store)
    return bool(lost)


def _check_same(redis: Connection, gallery: str, wanted: GallerySettings | None) -> bool:
    """Whether the gallery exists. Raises if it does with other settings."""
    if (head := find_head(redis, gallery)) is None:
        return False
    if wanted and (unmet := unmet_wishes(head.settings, wanted)):
        raise SetupError(
            f"the gallery {gallery} exists with other settings: {unmet}. Use `faceleaf configure`, or another gallery"
        )
    return True


def unmet_wishes(settings: GallerySettings, wanted: GallerySettings) -> str:
    """In words, where `settings` differ from those that `wanted` was given. Empty if nowhere."""
    differences = sorted(configuration.differences(settings, wanted).items())
    given = wanted.model_fields_set | {"model"}
    return "; ".join(f"{name} is {value}, not {wish}" for name, (value, wish) in differences if name in given)
