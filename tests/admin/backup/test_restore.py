import re
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from kafka import TopicPartition
from pydantic import SecretStr

from faceleaf.admin import configuration, lifecycle, topics
from faceleaf.admin.reattach import reattach
from faceleaf.local import LocalServers, RedisServer
from faceleaf.store import keys
from faceleaf.store.keyspace import SetAside, delete_keys
from tests.admin.backup.contents import apply, deletes, faces_of, send_and_apply, upserts, whole
from tests.harness import random_faces, wait_for

FACES = random_faces(4000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "faces.snapshot"


@pytest.fixture
def exported(new_gallery, path):
    gallery = new_gallery().create(max_distance=0.4)
    send_and_apply(gallery, upserts(FACES[:10]))
    gallery.run("export", path)
    return gallery


def keys_of(gallery):
    return {key: gallery.redis.dump(key) for key in gallery.redis.scan_iter(keys.pattern(gallery.name), count=1000)}


def test_a_snapshot_taken_under_load_and_a_replay_give_the_same_gallery(new_gallery, path):
    gallery = new_gallery().create(shards=2)
    gallery.store().generations.take_lease(3600)  # a rebuild would only cost time
    worker, client, done = gallery.serve(), gallery.client(), Event()
    client.publish(upserts(FACES[:1000], camera="door"))
    client.flush()

    def churn():
        for turn in range(10**9):
            client.publish(upserts(FACES[1000 + turn % 2000 :][:5], 500 + 7 * turn % 900, person=turn % 11))
            client.delete(13 * turn % 1400)
            client.label(17 * turn % 1400, turn % 5)
            if turn % 4 == 0:
                client.erase(turn % 11)
            client.flush()
            if done.wait(0.005):
                return

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            wait_for(lambda: gallery.store().states()[0].changes > 600)
            gallery.run("export", path)
        finally:
            done.set()
        churning.result()
    client.publish(deletes(range(100)) + upserts(FACES[3999:], 3999))
    assert {rejection.code for rejection in client.sync()} <= {"conflict", "erased"}
    expected = faces_of(gallery)

    delete_keys(gallery.redis, gallery.name)
    assert "will replay" in gallery.run("restore", path).stdout
    wait_for(lambda: worker.metric("faceleaf_mirror_loads_total") == 2)  # until then, the old replica may answer
    assert client.describe().faces == len(expected)
    assert faces_of(gallery) == expected
    assert client.search(FACES[3999]).matches[0].id == "3999"


def test_new_empty_servers_take_a_snapshot_and_go_on_from_it(new_gallery, path, tmp_path):
    old = new_gallery().create(model="m", max_distance=0.3, partitions=2, unnamed_lifetime=86_400)
    ahead = int(time.time() * 1000) + 3_600_000  # the old broker's clock
    details = {"model": "m", "camera": "c", "seen_at": ahead, "tags": {"a": "é"}, "quality": 0.5, "ref": "s3://b/k"}
    apply(old, upserts(FACES[:5], **details) + upserts(FACES[5:8], 5, person="gone", model="m"), 1, ahead)
    apply(old, [{"op": "erase", "person": "gone"}], 0, ahead + 1)
    configuration.configure(old.cluster, old.store(), min_quality=0.9)
    old.run("export", path)

    with LocalServers(tmp_path / "new") as servers:
        there = servers.settings(old.name)
        with new_gallery(gallery=old.name, kafka=there.kafka, redis=there.redis) as new:
            assert re.search("lacks events since.*erasures are unknown", new.run("restore", path).stderr)
            assert faces_of(new) == {row: face for row, face in faces_of(old).items() if int(row) < 5}
            assert new.store().settings == old.store().settings
            assert new.cluster.topic(new.topics.events).partitions == [0, 1]
            assert new.store().states()[0].next_deadline == ahead + 86_400_000

            delete_keys(new.redis, new.name)
            replay = new.run("create", status=1)
            assert "faceleaf restore" in replay.stderr, "this Kafka alone would give an empty gallery"
            new.run("restore", path)

            new.serve()
            client = new.client(model="m")
            client.delete(0)
            client.upsert(1, FACES[9])
            assert [match.id for match in client.search(FACES[9]).matches] == ["1"]
            assert sorted(faces_of(new)) == ["1", "2", "3", "4"]


def lose_a_deletion(gallery):
    partition, offset = gallery.send(deletes([0]), partition=1)
    gallery.kafka_admin.delete_records({TopicPartition(gallery.topics.events, partition): offset + 1})


def lose_a_new_partition(gallery):
    gallery.kafka_admin.create_partitions({gallery.topics.events: 4})
    place = TopicPartition(gallery.topics.events, 3)
    wait_for(lambda: len(gallery.cluster.topic(place.topic).partitions) == 4)
    gallery.send(deletes([0]), partition=3)
    gallery.kafka_admin.delete_records({place: 1})


def delete_the_topic(gallery):
    lifecycle.drop(gallery.cluster, gallery.redis)
    wait_for(lambda: not gallery.cluster.existing(plan.name for plan in topics.plans(gallery.name)))


def replace_the_topic(gallery):
    delete_the_topic(gallery)
    gallery.create()
    gallery.send(upserts(FACES[20:21], 20))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lose_a_deletion, "no longer holds offsets 0 to 0 of partition 1"),
        (lose_a_new_partition, "no longer holds offsets 0 to 0 of partition 3"),
        (delete_the_topic, "was deleted"),
        (replace_the_topic, "not the topic that the snapshot follows"),
    ],
)
def test_a_snapshot_that_kafka_cannot_bring_up_to_date_needs_force(new_gallery, exported, path, harm, cause):
    expected, gallery = faces_of(exported), new_gallery(gallery=exported.name)
    harm(gallery)
    delete_keys(gallery.redis, gallery.name)
    refusal = gallery.run("restore", path, status=1).stderr
    assert cause in refusal
    assert "--force" in refusal
    assert keys_of(gallery) == {}

    assert "lacks events since" in gallery.run("restore", path, "--force").stderr
    assert faces_of(gallery) == expected
    assert not reattach(gallery.cluster, gallery.store()), "a worker would stop"


def test_a_reattached_gallery_is_not_replayed_from_its_new_topic_alone(exported):
    expected, events = faces_of(exported), exported.topics.events
    exported.kafka_admin.delete_topics([events])
    wait_for(lambda: not exported.cluster.existing([events]))
    create = ("create", "--dim", 16, "--metric", "cosine", "--max-distance", 0.4)
    exported.run(*create)
    assert "reattached" in exported.run("reattach", "--yes").stdout
    assert "nothing was changed" in exported.run("reattach", "--yes").stdout
    assert faces_of(exported) == expected
    delete_keys(exported.redis, exported.name)
    assert "--accept-loss" in exported.run(*create, status=1).stderr


def test_a_live_gallery_is_discarded_only_on_request(exported, path):
    expected = whole(exported)
    send_and_apply(exported, upserts(FACES[10:12], 10))
    before = keys_of(exported)
    for flags in ([], ["--force"]):
        assert "with 12 faces. Add --replace" in exported.run("restore", path, *flags, status=1).stderr
    assert keys_of(exported) == before
    exported.run("restore", path, "--replace")
    assert whole(exported) == expected


def test_an_unused_gallery_is_filled_if_its_settings_are_the_same(new_gallery, exported, path):
    assert "other settings" in new_gallery().create(max_distance=0.2).run("restore", path, status=1).stderr
    same = new_gallery().create(max_distance=0.4)
    assert f"this copy lacks the changes to {exported.name}" in same.run("restore", path).stderr
    assert faces_of(same) == faces_of(exported)


def test_a_damaged_file_changes_nothing(new_gallery, exported, path):
    good, before, absent = path.read_bytes(), keys_of(exported), new_gallery()
    for content in (good[:-1], good[: len(good) // 2], good[:-40] + bytes([good[-40] ^ 1]) + good[-39:]):
        path.write_bytes(content)
        for gallery in (exported, absent):
            assert "is damaged" in gallery.run("restore", path, "--replace", "--force", status=1).stderr
    assert keys_of(exported) == before
    assert (keys_of(absent), absent.cluster.existing([absent.topics.events])) == ({}, {})


def test_a_redis_that_is_too_small_is_left_with_no_half_gallery(new_gallery, path, tmp_path):
    source = new_gallery().create()
    for first in range(0, 20_000, 4000):
        apply(source, upserts(FACES, first))
    source.run("export", path)
    with RedisServer(tmp_path / "redis") as server, new_gallery(redis=SecretStr(server.url)) as small:
        small.redis.config_set("maxmemory", path.stat().st_size - 1)
        assert "raise its `maxmemory`" in small.run("restore", path, status=1).stderr
        small.redis.config_set("maxmemory", small.redis.info("memory")["used_memory"] + path.stat().st_size)
        failure = small.run("restore", path, status=1).stderr
        assert "Redis is full" in failure and f"now holds no gallery {small.name}" in failure
        assert small.redis.dbsize() == 0


def test_a_failed_replacement_leaves_the_old_gallery(new_gallery, path, tmp_path):
    with RedisServer(tmp_path / "redis") as server, new_gallery(redis=SecretStr(server.url)).create(shards=2) as small:
        send_and_apply(small, upserts(FACES))
        small.run("export", path)
        send_and_apply(small, upserts(FACES[:3], len(FACES)))
        before = whole(small), set(keys_of(small))
        small.redis.config_set("maxmemory", small.redis.info("memory")["used_memory"] + path.stat().st_size)
        failure = small.run("restore", path, "--replace", status=1).stderr
        assert "Redis is full" in failure and "is as it was" in failure and "--discard-first" in failure
        assert (whole(small), set(keys_of(small))) == before
        small.run("restore", path, "--replace", "--discard-first")
        assert len(small.stored()) == len(FACES)


def test_the_gallery_that_a_killed_restore_set_aside_comes_back_under_its_worker(exported, path):
    exported.serve()
    client = exported.client()
    client.apply([{"id": "later", "vector": FACES[20]}])
    SetAside(exported.redis, exported.name, hold_on=list).move()
    exported.redis.hset(half_loaded := keys.shard_key(exported.name, "thumbnails", 0), "0", "of the successor")
    assert "with 11 faces. Add --replace" in exported.run("restore", path, status=1).stderr
    assert not exported.redis.exists(half_loaded)
    client.apply([{"id": "last", "vector": FACES[21]}])
    assert client.describe().faces == 12
    exported.run("restore", path, "--replace")
    assert not [key for key in keys_of(exported) if b"aside" in key]
