"""Whether Kafka's events topic still continues what Redis holds. If not, only an operator may choose what to lose."""

from collections.abc import Mapping

from faceleaf.broker.cluster import Cluster, Topic
from faceleaf.errors import SetupError


class Discontinuity(SetupError):
    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(f"{cause}. {way_out}")
        self.cause = cause


_WAY_OUT = "Run `faceleaf restore` with a recent export, or `faceleaf reattach` to go on without the missing events"


def check_identity(topic: Topic, stored_id: str) -> None:
    if topic.id != stored_id:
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
