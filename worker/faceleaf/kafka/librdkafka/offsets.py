"""Looking up offsets on librdkafka."""

from collections.abc import Mapping

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from faceleaf.errors import FaceleafError
from faceleaf.kafka import errors, timeouts
from faceleaf.kafka.consumer import readers_group
from faceleaf.kafka.librdkafka.connection import Handle, translate, translated
from faceleaf.settings import Settings

_CLOSE_SECONDS = 0.5


class LibrdkafkaOffsets:
    """An `OffsetLookup` on a consumer that reads nothing.

    Not on the admin client: in librdkafka 2.16 its requests can abort the process when a broker freezes.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        options = {
            "group.id": readers_group(settings.gallery),
            "enable.auto.commit": False,
            "isolation.level": "read_uncommitted",
        }
        self._handle = Handle(Consumer, settings, options)
        self._handle.wait_for_broker()

    def close(self) -> None:
        self._handle.close_within(_CLOSE_SECONDS)

    def offsets(self, topic: str, times_ms: Mapping[int, int]) -> dict[int, int]:
        asked = [TopicPartition(topic, partition, time_ms) for partition, time_ms in times_ms.items()]
        with translated(self._settings):
            while self._handle.client.poll(0) is not None:  # or errors would pile up
                pass
        try:
            found = self._handle.client.offsets_for_times(asked, timeout=timeouts.REQUEST)
        except KafkaException as error:
            raise self._translate(error.args[0]) from None
        for place in found:
            if place.error:
                raise self._translate(place.error)
        return {place.partition: place.offset for place in found}

    def _translate(self, error: KafkaError) -> FaceleafError:
        if error.code() == KafkaError._UNKNOWN_PARTITION:  # newer than this client's metadata, so a new client has it
            return errors.failed(self._settings, error.str())
        return translate(self._settings, error)
