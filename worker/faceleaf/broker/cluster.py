"""What Kafka knows about topics and offsets."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from kafka import OffsetSpec, TopicPartition
from kafka.errors import UnknownTopicOrPartitionError, for_code

from faceleaf.broker import connect
from faceleaf.errors import SetupError
from faceleaf.settings import Settings


class MissingTopic(SetupError):
    pass


class Topic(NamedTuple):
    name: str
    id: str  # a topic that is deleted and made again gets another
    partitions: list[int]


class Cluster:
    """Safe to share between threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.admin = connect.admin(settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.admin.close()

    def topic(self, name: str) -> Topic:
        with connect.kafka_errors(self.settings):
            (described,) = self.admin.describe_topics([name])
            if described["error_code"] == UnknownTopicOrPartitionError.errno:
                raise MissingTopic(f"Kafka has no topic {name}; check the gallery's name, or run `faceleaf create`")
            if described["error_code"]:
                raise for_code(described["error_code"])(name)
        return _topic(described)

    def existing(self, names: Iterable[str]) -> dict[str, Topic]:
        with connect.kafka_errors(self.settings):
            described = self.admin.describe_topics(list(names))
        return {topic["name"]: _topic(topic) for topic in described if not topic["error_code"]}

    def starts(self, topic: Topic) -> dict[int, int]:
        return self._offsets(topic, OffsetSpec.EARLIEST)

    def ends(self, topic: Topic) -> dict[int, int]:
        """High watermarks: every acknowledged record lies below them."""
        return self._offsets(topic, OffsetSpec.LATEST)

    def first_since(self, topic: Topic, time_ms: int) -> dict[int, int]:
        ends = self.ends(topic)
        found = self._offsets(topic, time_ms)
        return {partition: end if found.get(partition, -1) < 0 else found[partition] for partition, end in ends.items()}

    def committed(self, group: str, topic: Topic) -> dict[int, int]:
        with connect.kafka_errors(self.settings):
            asked = {group: [TopicPartition(topic.name, partition) for partition in topic.partitions]}
            offsets = self.admin.list_group_offsets(asked)[group]
        return {place.partition: found.offset for place, found in offsets.items() if found.offset >= 0}

    def _offsets(self, topic: Topic, wanted: int) -> dict[int, int]:
        with connect.kafka_errors(self.settings):
            asked = {TopicPartition(topic.name, partition): wanted for partition in topic.partitions}
            return {place.partition: found.offset for place, found in self.admin.list_partition_offsets(asked).items()}


def _topic(described: dict[str, Any]) -> Topic:
    partitions = sorted(partition["partition_index"] for partition in described["partitions"])
    return Topic(described["name"], str(described["topic_id"]), partitions)
