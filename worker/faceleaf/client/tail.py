"""Reading a topic outside any group: the rejections and the alerts."""

import time
from collections.abc import Iterator

from faceleaf.errors import Unavailable
from faceleaf.kafka import Cluster, Record, TopicPartition, on_kafka_python, read_partitions, timeouts

_POLL_SECONDS = 0.25


class Tail:
    """Starts at the first record appended since `since_ms`, or at the end."""

    def __init__(self, cluster: Cluster, topic: str, since_ms: int | None = None, *, mostly_idle: bool = False) -> None:
        self._cluster = cluster
        self._topic = cluster.topic(topic)
        starts = cluster.ends(self._topic) if since_ms is None else cluster.first_since(self._topic, since_ms)
        places = {TopicPartition(topic, partition): offset for partition, offset in starts.items()}
        settings = on_kafka_python(cluster.settings) if mostly_idle else cluster.settings
        # A long wait keeps an idle client quiet, but a partition that starts after the others would sit it out.
        self._consumer = read_partitions(settings, places, fetch_wait=5 if len(places) == 1 else 1)

    def close(self) -> None:
        self._consumer.close()

    def poll(self) -> list[Record]:
        return [record for records in self._consumer.poll(_POLL_SECONDS).values() for record in records]

    def until_end(self) -> Iterator[Record]:
        """All that Kafka holds now."""
        ends, consumer = self._cluster.ends(self._topic), self._consumer
        for place in consumer.partitions:
            if (consumer.position(place) or 0) > ends[place.partition]:  # the topic was made again
                consumer.seek(place, 0)
        deadline = time.monotonic() + timeouts.CALL
        while any((consumer.position(place) or 0) < ends[place.partition] for place in consumer.partitions):
            if records := self.poll():
                yield from records
                deadline = time.monotonic() + timeouts.CALL
            elif time.monotonic() >= deadline:
                raise Unavailable(f"Kafka did not deliver the records of {self._topic.name} in time")
