"""Each fault is found, with its fix. test_terminal.py has the gallery with none."""

import json
import time
from types import SimpleNamespace

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from pydantic import SecretStr

from faceleaf.admin import doctor, status
from faceleaf.kafka import Cluster, Replicas
from faceleaf.local import RedisServer, free_port
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.store import registry
from faceleaf.store.connect import REDIS_IS_FULL
from faceleaf.store.registry import WorkerReport
from tests.harness import wait_for


def trouble(gallery, *arguments):
    findings = json.loads(gallery.run("doctor", "--json", *arguments, status=1).stdout)
    return "\n".join(" ".join(finding.values()) for finding in findings if finding["level"] != "ok")


def test_a_neglected_gallery(new_gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "_PATIENCE_SECONDS", 0)
    with RedisServer(tmp_path) as redis, new_gallery(redis=SecretStr(redis.url)).create(partitions=1) as gallery:
        gallery.store().note_export(time.time() - 2 * 3600)
        gallery.redis.config_set("maxmemory-policy", "allkeys-lru")
        assert "slow log" not in trouble(gallery)
        gallery.redis.config_set("slowlog-max-len", 128)
        gallery.cluster.create_topic(own_replies := f"{gallery.topics.replies}.desk", 1, 1, {"retention.ms": "-1"})
        changes = {"retention.ms": "3600000", "message.timestamp.type": "CreateTime", "compression.type": "producer"}
        gallery.kafka_admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, gallery.topics.events, changes)])
        gallery.send({"op": "delete", "id": "a"})
        found = wait_for(lambda: "LogAppendTime" in (text := trouble(gallery)) and text)
        for words in (
            "fail Redis Redis may evict faces under `maxmemory-policy allkeys-lru`: set `maxmemory-policy noeviction`",
            "set segment.ms=900000",
            "set `slowlog-max-len 0`",
            "set compression.type=uncompressed",
            f"warn Topics {own_replies} keeps records for ever",
            "came after the last export: run `faceleaf export`",
            "fail Workers none is running: start one with `faceleaf serve`",
            "fail Ingest it is 1 record behind, and not moving",
        ):
            assert words in found

        registry.report(gallery.store(), worker(ready=False, doing="loading the gallery"))
        assert "(loading the gallery)" in gallery.run("status").stdout

        gallery.redis.config_set("maxmemory-policy", "noeviction")
        gallery.redis.config_set("maxmemory", 1)
        assert REDIS_IS_FULL in trouble(gallery)
        assert REDIS_IS_FULL in gallery.run("status").stdout

        gallery.kafka_admin.delete_records({TopicPartition(gallery.topics.events, 0): 1})
        assert f"fail Gallery {gallery.topics.events} no longer holds offsets 0 to 0" in trouble(gallery)


@pytest.mark.parametrize(("cluster_id", "name"), [("redpanda.5e1f", "Redpanda"), ("lkc-7q2x", "Confluent Cloud")])
def test_no_setting_is_advised_that_the_brokers_would_ignore(new_gallery, monkeypatch, cluster_id, name):
    gallery = new_gallery().create(partitions=1)
    changes = {"compression.type": "producer", "segment.ms": "86400000"}
    gallery.kafka_admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, gallery.topics.search, changes)])
    wait_for(lambda: "set compression.type" in trouble(gallery))
    monkeypatch.setattr(Cluster, "id", lambda _: cluster_id)
    found = trouble(gallery)
    assert f"{name} always keeps batches compressed" in found and f"segment.ms as low as {name} allows" in found
    assert "compression.type" not in found and "segment.ms=" not in found


def test_a_setting_that_chooses_the_slower_library_is_named(new_gallery, monkeypatch):
    monkeypatch.delenv("FACELEAF_KAFKA_CLIENT", raising=False)
    gallery = new_gallery(kafka_client=None, kafka_options={"client_id": "desk"})
    assert "warn Kafka kafka_options needs the slower library, kafka-python" in trouble(gallery)


def test_a_missing_gallery_and_a_missing_server(new_gallery):
    gallery = new_gallery()
    found = trouble(gallery)
    assert "fail Topics Kafka has no topic" in found
    assert f"fail Gallery Redis holds no gallery named {gallery.name}; run `faceleaf create`" in found
    found = trouble(gallery, "--redis", f"redis://127.0.0.1:{free_port()}")
    assert "fail Topics" in found
    assert "fail Redis" in found and "check FACELEAF_REDIS" in found


def worker(role="all", ready=True, version="1", recall=None, samples=0, doing=None):
    return WorkerReport("w", role, version, ready, 1, recall, samples, doing=doing)


@pytest.mark.parametrize(
    ("workers", "level", "words"),
    [
        ([worker("ingest"), worker("search", recall=0.99, samples=1000)], "ok", "2 ready"),
        ([worker(recall=0.5, samples=10)], "ok", "1 ready"),
        ([worker("ingest")], "fail", "start `faceleaf serve --role search`"),
        ([worker("search")], "fail", "start `faceleaf serve --role ingest`"),
        ([worker("ingest"), worker("search", ready=False)], "fail", "read their logs"),
        ([worker(), worker(ready=False)], "warn", "/readyz"),
        ([worker(), worker(ready=False, doing="loading the gallery")], "warn", "not ready: loading the gallery"),
        ([worker(), worker(version="2")], "warn", "versions 1 and 2"),
        ([worker(recall=0.95, samples=1000)], "warn", "faceleaf rebuild"),
        ([worker()] * 3, "warn", "add partitions"),
    ],
)
def test_fleets(workers, level, words):
    status = SimpleNamespace(workers=workers, settings=GallerySettings(dim=4, metric="l2"))
    first_level, text = next(doctor.workers(status, partitions=2))
    assert first_level == level and words in text


@pytest.mark.parametrize(
    ("copies", "in_step", "in_sync", "expected"),
    [
        (3, 3, 2, []),
        (3, 2, 2, [("warn", "check its broker")]),
        (3, 1, 2, [("fail", "start the missing brokers")]),
        (3, 3, 1, [("warn", "set min.insync.replicas=2 on t")]),
        (3, 3, None, []),
        (2, 2, 1, [("warn", "add replicas with kafka-reassign-partitions.sh")]),
        (1, 1, 1, [("warn", "add replicas with kafka-reassign-partitions.sh")]),
    ],
)
def test_replication(copies, in_step, in_sync, expected):
    partition = Replicas(0, range(copies), range(in_step))
    notes = doctor.replication("t", [partition], in_sync, brokers=3)
    assert [(level, text.partition(": ")[2]) for level, text in notes] == expected


def test_sightings_that_wait_for_a_worker_are_reported_until_one_has_checked_them(new_gallery, monkeypatch):
    gallery = new_gallery().create(max_distance=0.2)
    gallery.send({"id": "s", "vector": [1] * 16}, topic=gallery.topics.sightings)
    assert "sightings wait" not in trouble(gallery)
    monkeypatch.setattr(status, "OVERDUE_SECONDS", 0)
    assert "fail Gallery sightings wait for a search worker (1 record)" in trouble(gallery)
    assert "Kafka deletes them after an hour" in gallery.run("status").stdout
    worker = gallery.serve()
    wait_for(lambda: status.count_waiting_sightings(gallery.cluster, gallery.store()) == 0)
    wait_for(lambda: worker.metric("faceleaf_waiting_sightings") == 0)
