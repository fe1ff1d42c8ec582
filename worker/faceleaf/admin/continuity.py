"""Whether Kafka's events topic still continues what Redis holds. If not, only an operator may choose what to lose."""

from collections.abc import Mapping
from typing import NamedTuple

from faceleaf.errors import SetupError
from faceleaf.kafka import Cluster, Topic, erasures_topic
from faceleaf.kafka.records import NO_TOPIC_ID
from faceleaf.store.shard import Position
from faceleaf.store.store import Store


class Discontinuity(SetupError):
    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(f"{cause}. {way_out}")
        self.cause = cause


_WAY_OUT = "Run `faceleaf restore` with a recent snapshot, or `faceleaf reattach` to go on without the missing events"


def may_be_same(topic_id: str, other_id: str) -> bool:
    """An old broker gives no ids, and the same topic gets one when it is upgraded. Offsets must then tell."""
    return topic_id == other_id or NO_TOPIC_ID in (topic_id, other_id)


def check_identity(topic: Topic, stored_id: str) -> None:
    if not may_be_same(topic.id, stored_id):
        raise Discontinuity(f"the topic {topic.name} was deleted and made again, so its offsets are new", _WAY_OUT)


def check_offsets(cluster: Cluster, topic: Topic, offsets: Mapping[int, int], way_out: str = _WAY_OUT) -> None:
    """`offsets` are the next to apply, and must be read before this call."""
    starts, ends = cluster.starts(topic), cluster.ends(topic)
    for partition, offset in offsets.items():
        if offset < starts.get(partition, 0):
            missing = f"offsets {offset} to {starts[partition] - 1} of partition {partition}"
            raise Discontinuity(f"{topic.name} no longer holds {missing}, which the gallery lacks", way_out)
        if offset > ends.get(partition, 0):
            raise Discontinuity(f"{topic.name} has lost records of partition {partition} that were applied", way_out)


def rewound(cluster: Cluster, topic: Topic, positions: Mapping[int, Position]) -> dict[int, int]:
    """The partitions that lost applied records, as in a power cut, each with the offset at which its new ones begin.

    New records may since have taken the lost ones' offsets. They give themselves away by being later than all that
    was applied. So are transaction markers, which is why a suspect range is read.
    """
    # A record that is applied in part counts too.
    begun = {partition: at._replace(offset=at.offset + bool(at.place)) for partition, at in positions.items()}
    applied = {partition: at for partition, at in begun.items() if at.offset and partition in topic.partitions}
    ends = cluster.ends(topic)
    later = cluster.each_first_since(topic, {partition: at.time + 1 for partition, at in applied.items()})
    return {
        partition: later[partition]
        for partition, (offset, time, _) in applied.items()
        if offset > ends[partition]
        or (later[partition] < offset and cluster.holds_later(topic, partition, range(later[partition], offset), time))
    }


def check_history(cluster: Cluster, topic: Topic, store: Store) -> None:
    check_identity(topic, store.head().topic_id)
    # The shard that has come furthest vouches for the others.
    by_offset = sorted((at, partition) for state in store.states() for partition, at in state.positions.items())
    if lost := rewound(cluster, topic, {partition: at for at, partition in by_offset}):
        raise Discontinuity(f"{topic.name} has lost records of partition {min(lost)} that were applied", _WAY_OUT)


def check_whole(cluster: Cluster, topic: Topic, store: Store) -> None:
    """Raises what an ingest worker that took every partition would."""
    check_history(cluster, topic, store)
    offsets = {partition: at.offset for partition, at in store.positions().items()}
    check_offsets(cluster, topic, dict.fromkeys(topic.partitions, 0) | offsets)


class Replay(NamedTuple):
    starts: dict[int, Position]  # where an empty shard begins
    has_gap: bool  # whether it gives less than the gallery held


def plan_replay(cluster: Cluster, topic: Topic, accept_loss: bool) -> Replay:
    starts = cluster.starts(topic) if accept_loss else dict.fromkeys(topic.partitions, 0)
    way_out = "Run `faceleaf restore` with a recent snapshot, or add --accept-loss to start from what Kafka still holds"
    # Offsets alone cannot show it: a topic that was replaced, or lost its tail, still starts at 0.
    notes = erasures_topic.read_notes(cluster)
    has_gap = notes.has_gap or not may_be_same(topic.id, notes.first_events_id)
    if has_gap and not accept_loss:
        raise Discontinuity(f"{topic.name} lacks some of the events that made the gallery", way_out)
    check_offsets(cluster, topic, starts, way_out)
    return Replay({part: Position(offset) for part, offset in starts.items()}, has_gap or any(starts.values()))
