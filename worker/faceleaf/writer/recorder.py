"""Puts on record in Kafka what a commit refuses and erases."""

from faceleaf.kafka import Deliveries, erasures_topic
from faceleaf.protocol import codec
from faceleaf.protocol.events import Rejection
from faceleaf.protocol.gallery import Topics
from faceleaf.protocol.replies import brief
from faceleaf.store.layouts import VERSION
from faceleaf.writer.rules import Effects


class Recorder:
    """`patience` is the longest that one call waits for Kafka, since other galleries may share the thread."""

    def __init__(self, topics: Topics, deliveries: Deliveries, patience: float) -> None:
        self._topics = topics
        self._deliveries = deliveries
        self._patience = patience

    def send(self, effects: Effects) -> None:
        for version, face_id, error, record, camera in effects.refusals:
            _, partition, offset, place = VERSION.unpack(version)
            rejection = Rejection(
                error.code, brief(error), face_id, self._topics.events, partition, offset, place, camera
            )
            value = codec.encode(rejection, as_json=record is not None and codec.is_json(record.value))
            self._deliveries.send(
                self._topics.rejected, value, headers=codec.correlation(record.headers if record else ())
            )
        for key, value in map(erasures_topic.encode, effects.erasures):
            self._deliveries.send(self._topics.erasures, value, key=key, partition=erasures_topic.PARTITION)

    def has_confirmed(self) -> bool:
        """Whether Kafka holds all that was sent. It raises if Kafka has failed to take some."""
        return self._deliveries.wait(self._deliveries.sent, self._patience)
