"""Going on from a gallery's faces although the events topic no longer continues them."""

from faceleaf.admin import continuity, topics
from faceleaf.kafka import Cluster, Topic, erasures_topic
from faceleaf.protocol.gallery import Topics
from faceleaf.store import Store
from faceleaf.store.commit import align
from faceleaf.store.erasures import Digests
from faceleaf.store.loading import Loader
from faceleaf.store.shard import Position
from faceleaf.store.view import ShardView


def reattach(cluster: Cluster, store: Store) -> bool:
    """Keep the faces, and go on from what the events topic holds now. False if nothing was wrong."""
    topic = cluster.topic(Topics(store.gallery).events)
    head = store.head()
    if not (is_same := continuity.may_be_same(topic.id, head.topic_id)):
        topics.mark_as_partial(cluster, topic)
    try:
        continuity.check_whole(cluster, topic, store)
    except continuity.Discontinuity:
        align([ShardView(shard) for shard in store.shards], Digests(store.salt))
        _apply_erasures(cluster, store)
    successor = attached(cluster, store, topic, is_same)
    if successor is store:
        return False
    successor.history = head.history
    return successor.publish(topic.id, replacing=store.epoch)


def attached(cluster: Cluster, store: Store, topic: Topic, is_same: bool) -> Store:
    """The faces of `store` in an unpublished epoch that `topic` continues; or `store`, if it does already.

    `is_same` says whether the store's offsets are of this topic.
    """
    states = store.states()
    starts, ends = cluster.starts(topic), cluster.ends(topic)
    # Whatever a new broker's clock says, its first event comes after all that is stored.
    latest = max((at.time for state in states for at in state.positions.values()), default=0)
    fresh_time = latest + 1 if not is_same and starts == ends else 0

    def resumed(positions: dict[int, Position]) -> dict[int, Position]:
        # Never further back than need be: an old upsert, read again, would bring back a face whose tombstone is gone.
        lost = continuity.rewound(cluster, topic, positions) if is_same else dict.fromkeys(positions, 0)
        return {
            part: Position(max(lost.get(part, 0), starts.get(part, 0)), max(at.time, fresh_time))
            if part in lost or at.offset < starts.get(part, 0)
            else at
            for part, at in positions.items()
        }

    old = [dict.fromkeys(starts, Position()) | state.positions for state in states]
    new = [resumed(positions) for positions in old]
    if new == old and is_same:
        return store
    erasures_topic.note_gap(cluster)
    successor = Store.draft(store.redis, store.gallery, store.history, store.salt)
    for shard, positions in zip(successor.shards, new, strict=True):
        shard.start(positions, has_gap=True)
    return successor


def _apply_erasures(cluster: Cluster, store: Store) -> None:
    """Redis may be from before an erasure whose event Kafka no longer holds."""
    if (kept := erasures_topic.read(cluster)).salt == store.salt and kept.records:
        Loader(store).recover_erasures(kept.records, has_gap=True)
