"""Messages that Kafka must confirm before the position that produced them is stored: rejections and alerts."""

from collections.abc import Sequence

from faceleaf.errors import Unavailable
from faceleaf.kafka import Deliveries, Headers, Record, SharedProducer
from faceleaf.protocol import codec
from faceleaf.protocol.events import Refused
from faceleaf.worker.gallery_state import GalleryState

_MOST_UNDER_WAY = 2000  # messages of one gallery, so that those which Kafka refuses leave room for the others'
_STALLED_SECONDS = 0.5


class Outbox:
    """Sends without waiting, until `confirm`. It connects at the first message, or at `connect`.

    Galleries share a thread, so `has_confirmed` never waits long: a slow topic must hold up only its own gallery.
    """

    def __init__(self, producer: SharedProducer, gallery: GalleryState) -> None:
        self.connect = producer.connect
        self.deliveries = Deliveries(producer)
        self._rejected = gallery.topics.rejected
        self._metrics = gallery.metrics

    @property
    def sent(self) -> int:
        return self.deliveries.sent

    @property
    def under_way(self) -> int:
        return self.deliveries.under_way

    def send(
        self,
        topic: str,
        message: object,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        as_json: bool = False,
        headers: Headers = (),
    ) -> None:
        """A `message` of bytes is sent as it is."""
        value = message if isinstance(message, bytes) else codec.encode(message, as_json)
        if self.under_way >= _MOST_UNDER_WAY:
            self._make_room(topic)
        self.deliveries.send(topic, value, key=key, partition=partition, headers=headers)

    def answer(self, topic: str, message: object, source: Record) -> None:
        """In the encoding of the record that caused it, and with that record's correlation id."""
        self.send(topic, message, as_json=codec.is_json(source.value), headers=codec.correlation(source.headers))

    def reject(self, refused: Sequence[Refused], records: Sequence[Record]) -> None:
        for refusal in refused:
            record = records[refusal.source]
            self.answer(self._rejected, refusal.notice(record.topic, record.partition, record.offset), record)
            self._metrics.rejections.labels(refusal.error.code).inc()

    def confirm(self) -> None:
        """Returns once Kafka holds all that was sent since the last call. Otherwise the caller must send it again."""
        self.deliveries.confirm()

    def has_confirmed(self, count: int, patience: float) -> bool:
        """Whether Kafka holds the first `count` messages. It raises as `confirm` does."""
        return self.deliveries.wait(count, patience)

    def _make_room(self, topic: str) -> None:
        if not self.deliveries.wait(self.sent - _MOST_UNDER_WAY + 1, _STALLED_SECONDS):
            raise Unavailable(f"Kafka is not confirming messages, such as those to {topic}")
