"""The default back end: librdkafka, through confluent-kafka."""

from faceleaf.kafka.librdkafka.consumer import LibrdkafkaConsumer as BackendConsumer
from faceleaf.kafka.librdkafka.member import LibrdkafkaMember as BackendMember
from faceleaf.kafka.librdkafka.offsets import LibrdkafkaOffsets as BackendOffsets
from faceleaf.kafka.librdkafka.producer import LibrdkafkaProducer as BackendProducer

__all__ = ["BackendConsumer", "BackendMember", "BackendOffsets", "BackendProducer"]
