"""Kafka behind one small interface, with two back ends: librdkafka and kafka-python."""

from faceleaf.kafka.backends import join_group, on_kafka_python, open_producer, read_partitions
from faceleaf.kafka.cluster import Cluster, PartitionCounts
from faceleaf.kafka.consumer import Consumer, GroupMember, Stalls
from faceleaf.kafka.election import ElectedMember
from faceleaf.kafka.errors import Denied, KafkaFailure, MissingTopic, OffsetOutOfRange, Refused, is_final
from faceleaf.kafka.producer import AckOrError, Producer
from faceleaf.kafka.records import Ack, Acl, Headers, Record, Replicas, Topic, TopicPartition, in_batches, partition_for
from faceleaf.kafka.shared_producer import Deliveries, SharedProducer

__all__ = [
    "Ack",
    "AckOrError",
    "Acl",
    "Cluster",
    "Consumer",
    "Deliveries",
    "Denied",
    "ElectedMember",
    "GroupMember",
    "Headers",
    "KafkaFailure",
    "MissingTopic",
    "OffsetOutOfRange",
    "PartitionCounts",
    "Producer",
    "Record",
    "Refused",
    "Replicas",
    "SharedProducer",
    "Stalls",
    "Topic",
    "TopicPartition",
    "in_batches",
    "is_final",
    "join_group",
    "on_kafka_python",
    "open_producer",
    "partition_for",
    "read_partitions",
]
