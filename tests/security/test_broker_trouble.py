"""Both back ends on a broker of their own, which can be frozen or have its log damaged."""

import os
import signal

import pytest

from faceleaf.kafka import (
    Cluster,
    KafkaFailure,
    MissingTopic,
    TopicPartition,
    is_final,
    open_producer,
    read_partitions,
    timeouts,
)
from faceleaf.settings import Settings
from tests.harness import freeze, wait_for


def test_a_missing_topic_is_never_made_by_asking_for_it(locked_kafka, backend):
    settings = Settings(kafka=locked_kafka.bootstrap, kafka_client=backend)
    with (
        open_producer(settings) as producer,
        read_partitions(settings, {TopicPartition("absent.events", 0): 0}) as consumer,
        Cluster(settings) as cluster,
    ):
        assert consumer.poll(0.1) == {}
        with pytest.raises(MissingTopic):
            producer.deliver("absent.events", b"[]")
        assert cluster.existing(["absent.events"]) == {}


def test_no_call_waits_for_ever_on_a_silent_broker(locked_kafka, backend, monkeypatch):
    name = f"silent-{backend}"
    with Cluster(Settings(kafka=locked_kafka.bootstrap, kafka_client=backend)) as patient:
        patient.create_topic(name, 1, 1, {})
    for limit in "CONNECT", "REQUEST":
        monkeypatch.setattr(timeouts, limit, 1)
    with Cluster(patient.settings) as cluster:
        topic = cluster.topic(name)
        assert cluster.ends(topic) == {0: 0}
        freeze(locked_kafka.pid)
        try:
            with monkeypatch.context() as patch, pytest.raises(KafkaFailure) as failure:
                patch.setattr(timeouts, "CALL", 1)
                cluster.ends(topic)
        finally:
            os.kill(locked_kafka.pid, signal.SIGCONT)
        assert not is_final(failure.value)
        assert cluster.ends(topic) == {0: 0}


def test_a_batch_that_rotted_on_disk_is_an_error_and_is_not_skipped(locked_kafka, backend):
    settings, name = Settings(kafka=locked_kafka.bootstrap, kafka_client=backend), f"rotten-{backend}"
    with Cluster(settings) as cluster, open_producer(settings) as producer:
        cluster.create_topic(name, 1, 1, {})
        for value in b"first", b"second":
            producer.deliver(name, value)
    (segment,) = locked_kafka.directory.glob(f"data/{name}-0/*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"first"))
        file.write(b"F")
    with read_partitions(settings, {TopicPartition(name, 0): 0}) as consumer:
        for _ in range(2):
            with pytest.raises(KafkaFailure, match=r"(?i)crc"):
                wait_for(lambda: consumer.poll(0.1), seconds=30)
        assert consumer.position(TopicPartition(name, 0)) == 0
