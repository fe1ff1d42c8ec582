"""Each bug that kafka_python/repairs.py works around, on kafka-python as it comes. When one fails, drop its repair."""

import socket
import threading
import time
from contextlib import closing
from select import select
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import CorruptRecordError, KafkaTimeoutError, TopicAuthorizationFailedError
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.record.default_records import DefaultRecordBatch

from faceleaf.kafka import Cluster, open_producer, timeouts
from faceleaf.kafka.kafka_python import repairs
from tests.harness import KAFKA_CLIENTS, wait_for
from tests.kafka.raw import Overlong, record_batch


@pytest.fixture
def silent_server():
    """As a frozen broker: the system accepts connections for it, and nothing answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize(("name", "attributes"), [(b"\xff", 0), (b"name", 0xFF), (b"\xff", 0x80)])
def test_an_odd_header_name_or_unused_attribute_passes_for_corruption(monkeypatch, name, attributes):
    batch = record_batch([(None, b"value", [(name, b"x")])], attributes)
    assert [record.value for record in DefaultRecordBatch(batch)] == [b"value"]
    monkeypatch.setattr(DefaultRecordBatch, "_read_msg", repairs.read_record_strictly)
    with pytest.raises(CorruptRecordError):
        list(DefaultRecordBatch(batch))


def test_a_length_past_32_bits_and_wrong_numbers_are_not_read_as_a_broker_reads_them(monkeypatch):
    monkeypatch.setattr(DefaultRecordBatch, "_read_msg", repairs.read_record_strictly)
    with pytest.raises(CorruptRecordError):
        list(DefaultRecordBatch(record_batch([(None, Overlong(b"value"), [])])))
    assert next(iter(DefaultRecordBatch(record_batch([(None, b"value", [])], numbers=[7])))).offset == 7


def test_a_forbidden_topic_keeps_a_member_from_seeing_new_metadata():
    with pytest.raises(TopicAuthorizationFailedError):
        repairs.note_metadata_strictly(None, SimpleNamespace(unauthorized_topics={"forbidden"}))


def test_a_failed_bootstrap_hides_its_cause_and_leaves_a_thread(silent_server):
    made = []

    def network(**configs):
        made.append(KafkaNetClient(**configs))
        return made[0]

    before = set(threading.enumerate())
    with pytest.raises(KafkaTimeoutError, match=r"Unable to bootstrap from \S+$"):
        KafkaAdminClient(bootstrap_servers=silent_server, bootstrap_timeout_ms=100, kafka_client=network)
    with closing(made[0]):
        assert set(threading.enumerate()) - before


def test_the_producer_does_not_pass_on_that_topics_must_not_be_made(server_settings):
    with KafkaProducer(bootstrap_servers=server_settings.kafka, allow_auto_create_topics=False) as producer:
        assert producer._metadata.config["allow_auto_create_topics"]


def test_no_option_shortens_the_wait_for_a_new_connection():
    assert "socket_connection_setup_timeout_ms" not in KafkaAdminClient.DEFAULT_CONFIG


def test_closing_a_producer_with_unsent_records_leaves_it_running(new_gallery, monkeypatch):
    gallery = new_gallery()
    gallery.cluster.create_topic(gallery.topics.events, 1, 1, {})
    producer = KafkaProducer(bootstrap_servers=gallery.settings.kafka)
    producer.partitions_for(gallery.topics.events)
    monkeypatch.setattr(producer._accumulator, "drain", lambda *_, **__: {})  # as when no broker answers
    unsent = producer.send(gallery.topics.events, b"[]")
    with pytest.raises(KafkaTimeoutError):
        producer.close(timeout=0.1)
    assert producer._sender.is_alive()
    repairs.abort(producer)
    assert unsent.failed()
    assert not producer._sender.is_alive()


@pytest.mark.parametrize("backend", KAFKA_CLIENTS)
def test_frozen_bootstrap_servers_do_not_hide_a_live_one(server_settings, silent_server, backend, monkeypatch):
    monkeypatch.setattr(timeouts, "CONNECT_ONE", 0.3)
    servers = f"{silent_server},{server_settings.kafka}"
    settings = server_settings.model_copy(update={"kafka": servers, "kafka_client": backend})
    for _ in range(3):  # each picks its first server at random
        open_producer(settings).close()
    with Cluster(settings) as cluster:
        assert cluster.broker_count() == 1


def test_later_clients_leave_a_frozen_server_until_last(server_settings, monkeypatch):
    monkeypatch.setattr(timeouts, "CONNECT_ONE", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        address = frozen.getsockname()
        settings = server_settings.model_copy(update={"kafka": f"127.0.0.1:{address[1]},{server_settings.kafka}"})
        wait_for(lambda: Cluster(settings).close() or address in repairs.timed_out_at)
        monkeypatch.setattr(repairs, "timed_out_at", {address: time.monotonic()})
        monkeypatch.setattr(timeouts, "CONNECT_ONE", 30)
        while select([frozen], [], [], 0)[0]:
            frozen.accept()[0].close()
        for _ in range(12):
            Cluster(settings).close()
        assert select([frozen], [], [], 0)[0] == []


def test_a_broker_that_timed_out_is_asked_only_if_there_is_no_other(monkeypatch):
    brokers = [SimpleNamespace(node_id=node, host="broker", port=node) for node in (1, 2, 3)]
    connections = repairs._Connections.__new__(repairs._Connections)
    connections.cluster = SimpleNamespace(brokers=lambda: brokers, broker_metadata=lambda node: brokers[node - 1])
    connections._conns, connections._backoff, connections._greeted = {}, {}, set()
    monkeypatch.setattr(repairs, "timed_out_at", {("broker", 2): time.monotonic()})
    assert {KafkaConnectionManager.least_loaded_node(connections) for _ in range(200)} == {1, 2, 3}
    assert {connections.least_loaded_node() for _ in range(200)} == {1, 3}
    connections._greeted.add(("broker", 3))
    assert {connections.least_loaded_node() for _ in range(200)} == {3}
    repairs.timed_out_at |= dict.fromkeys([("broker", 1), ("broker", 3)], time.monotonic())
    assert {connections.least_loaded_node() for _ in range(200)} == {1, 2, 3}
