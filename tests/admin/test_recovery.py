"""Settings and erasures outlast a flush, a rollback, a gap in the events and an older snapshot."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from pydantic import SecretStr

from faceleaf.admin import configuration, topics
from faceleaf.admin.backup import since
from faceleaf.errors import Unavailable
from faceleaf.kafka import open_producer, settings_topic
from faceleaf.local import RedisServer
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsChange, SettingsHistory
from faceleaf.store import Store, keys
from faceleaf.store.keyspace import delete_keys
from faceleaf.store.loading import read_erasures
from tests.admin.backup.contents import apply, deletes, names, settle, upserts, watched
from tests.harness import random_faces, wait_for

FACES = random_faces(20)
CREATE = "create", "--dim", 16, "--metric", "cosine", "--max-distance", 0.4
GONE = upserts(FACES[:2], person="gone")
ERASE = {"op": "erase", "person": "gone"}
BOTH_REFUSED = [("0", "erased"), ("1", "erased")]


def flush(gallery):
    delete_keys(gallery.redis, gallery.name)


def caught_up(gallery):
    wait_for(lambda: json.loads(gallery.run("status", "--json").stdout)["lag"] == 0)


def drop_events(gallery, partition):
    topic = gallery.cluster.topic(gallery.topics.events)
    gallery.cluster.delete_records(topic.name, {partition: gallery.cluster.ends(topic)[partition]})


def saved_keys(gallery):
    """A function that rolls Redis back to now."""
    redis = gallery.redis
    dumps = {key: redis.dump(key) for key in redis.scan_iter(keys.pattern(gallery.name), count=10_000)}

    def roll_back():
        with redis.pipeline() as together:
            together.delete(*redis.scan_iter(keys.pattern(gallery.name), count=10_000))
            for key, dump in dumps.items():
                together.restore(key, 0, dump, replace=True)
            together.execute()

    return roll_back


def test_a_replay_gives_the_gallery_as_it_was(new_gallery):
    gallery = new_gallery().create(max_distance=0.4, shards=2, partitions=2)
    gallery.serve("ingest")
    gallery.send(GONE + upserts(FACES[2:6], 2))
    time.sleep(0.6)  # the faces are named when they are older than the later lifetime
    gallery.send([{"op": "label", "id": 2, "person": "kept"}, {"op": "watch", "person": "kept", "watchlist": "vip"}], 1)
    gallery.send(ERASE, 1)
    caught_up(gallery)

    roll_back = saved_keys(gallery)
    gallery.run("configure", "--unnamed-lifetime", 0.5)
    wait_for(lambda: names(gallery) == {"2": "kept"})
    gallery.run("configure", "--unnamed-lifetime", "off", "--min-quality", 0.5)
    gallery.send(upserts(FACES[6:7], 6) + upserts(FACES[7:8], 7, quality=0.1) + GONE)
    caught_up(gallery)
    gallery.run("configure", "--min-quality", "off", "--unnamed-lifetime", "1h")

    def state():
        store = gallery.store()
        return names(gallery), watched(gallery), store.history, store.salt, set(read_erasures(store)) >= hashes

    hashes = set(read_erasures(gallery.store()))
    expected = state()
    assert (expected[:2], len(hashes)) == (({"2": "kept", "6": None}, {"kept": ["vip"]}), 7)

    roll_back()
    wait_for(lambda: state() == expected)

    for command in (["create"], CREATE, [*CREATE, "--unnamed-lifetime", "off"]):
        flush(gallery)
        said = gallery.run(*command)
        assert "created" in said.stdout
        assert ("came back from Kafka: unnamed_lifetime is 3600" in said.stderr) == ("off" in command)
        caught_up(gallery)
        wait_for(lambda: state() == expected)

    for lost in ([1], [0, 1]):
        gallery.redis.delete(*(key for shard in lost for key in gallery.store().shards[shard].keys.values()))
        assert "created" in gallery.run("create").stdout
        caught_up(gallery)
        wait_for(lambda: state() == expected)


def test_create_needs_settings_only_for_a_new_gallery_and_makes_no_other_of_an_old_one(new_gallery):
    gallery = new_gallery()
    assert "--dim and --metric are required" in gallery.run("create", status=2).stderr
    assert gallery.cluster.existing([gallery.topics.events]) == {}
    gallery.run(*CREATE, "--partitions", 1)
    assert "already exists" in gallery.run("create").stdout
    flush(gallery)
    assert "with dim 16, metric cosine" in gallery.run(*CREATE, "--dim", 8, status=1).stderr
    gallery.run(*CREATE, "--shards", 3)
    assert settings_topic.read_history(gallery.cluster).latest.shards == len(gallery.store().shards) == 3
    flush(gallery)
    assert "with dim 16, metric cosine" in gallery.run("create", "--dim", 8, status=1).stderr
    assert "recall is 0.99, not 0.9" in gallery.run("create", "--shards", 2, "--recall", 0.9).stderr
    assert (len(gallery.store().shards), gallery.store().head().settings.dim) == (2, 16)
    assert "shards is 2, not 4" in gallery.run("create", "--shards", 4, status=1).stderr
    assert "its 9 topics" in gallery.run("drop", "--yes").stdout


def test_two_changes_at_once_both_count_and_a_killed_one_is_finished(new_gallery, monkeypatch):
    gallery = new_gallery().create(partitions=1)
    cluster, store, both, append = gallery.cluster, gallery.store(), Barrier(2), settings_topic.append_change

    def append_together(cluster, settings, changed):
        if changed:
            both.wait(60)
        append(cluster, settings, changed)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(settings_topic, "append_change", append_together)
        list(
            pool.map(
                lambda change: configuration.configure(cluster, store, **change), [{"recall": 0.9}, {"tree": "svm"}]
            )
        )
    last = json.loads(gallery.records(gallery.topics.settings)[-1].value)
    assert store.head().settings == GallerySettings(**last) == store.settings.changed(recall=0.9, tree="svm")

    def fail(*_):
        raise Unavailable("Redis failed")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "set_history", fail)
        gallery.run("configure", "--max-distance", 0.2, status=1)
    assert store.head().settings.max_distance is None
    assert (
        configuration.SettingsRecovery(cluster).head(store).settings.max_distance
        == store.head().settings.max_distance
        == 0.2
    )


def test_a_full_redis_takes_a_shorter_lifetime(new_gallery, tmp_path):
    with RedisServer(tmp_path) as server, new_gallery(redis=SecretStr(server.url)).create(partitions=1) as gallery:
        gallery.redis.config_set("maxmemory", 1)
        gallery.run("configure", "--unnamed-lifetime", "1h")
        assert gallery.store().settings.unnamed_lifetime == 3600


def test_topics_that_kafka_lost_are_noticed_and_filled_from_redis(new_gallery):
    gallery = new_gallery().create(partitions=1)
    gallery.run("configure", "--recall", 0.9)
    settle(gallery, *GONE, ERASE)
    history, lost = gallery.store().history, [gallery.topics.settings, gallery.topics.erasures]
    gallery.cluster.delete_topics(lost)
    wait_for(lambda: not gallery.cluster.existing(lost))
    topics.create_missing(gallery.cluster, topics.plans(gallery.name))
    found = gallery.run("doctor", status=1).stdout
    assert all(f"{name} lacks" in found for name in lost)

    gallery.run("create")
    assert " lacks" not in gallery.run("doctor", status=1).stdout
    flush(gallery)
    drop_events(gallery, 0)
    gallery.run("create", "--accept-loss")
    assert (gallery.store().history, settle(gallery, *GONE)) == (history, BOTH_REFUSED)


def test_an_erasure_holds_when_its_event_is_lost_and_the_upserts_are_not(new_gallery):
    gallery = new_gallery().create(partitions=2)
    sent = gallery.producer.send(gallery.topics.events, b"[]", partition=1).get(60)
    apply(gallery, GONE, 1, sent.timestamp - 1)
    settle(gallery, ERASE)
    drop_events(gallery, 0)
    flush(gallery)
    gallery.run("create", "--accept-loss")
    assert (apply(gallery, GONE, 1, sent.timestamp - 1), names(gallery)) == (BOTH_REFUSED, {})


def replace_events_topic(gallery):
    """As an administrator would. A producer gets there first, so no partition is left empty."""
    gallery.cluster.delete_topics([gallery.topics.events])
    wait_for(lambda: not gallery.cluster.existing([gallery.topics.events]))
    topics.create_missing(gallery.cluster, topics.plans(gallery.name, partitions=1))
    with open_producer(gallery.settings) as producer:
        producer.deliver(gallery.topics.events, b"[]")


@pytest.mark.parametrize("how", ["reattach", "restore", "reattach, then lose the erasures topic"])
def test_faces_that_the_events_topic_never_held_are_not_lost_silently(new_gallery, how):
    gallery = new_gallery().create(partitions=1)
    settle(gallery, *GONE, *upserts(FACES[2:4], 2, person="kept"), ERASE)
    gallery.run("export", path := gallery.folder / "faces.snapshot")
    replace_events_topic(gallery)
    gallery.run(*(("restore", path, "--replace", "--force") if how == "restore" else ("reattach", "--yes")))
    if "erasures" in how:
        gallery.cluster.delete_topics([gallery.topics.erasures])
        wait_for(lambda: not gallery.cluster.existing([gallery.topics.erasures]))
        gallery.run("create")
    flush(gallery)
    assert "lacks some of the events" in gallery.run("create", status=1).stderr
    gallery.run("create", "--accept-loss")
    assert all(state.ordering.has_gap for state in gallery.store().states())


@pytest.mark.parametrize("made_again_by", ["create", "an administrator"])
def test_losing_redis_and_the_events_topic_does_not_give_an_empty_gallery_silently(new_gallery, made_again_by):
    gallery = new_gallery().create(partitions=1)
    gallery.cluster.delete_topics([gallery.topics.events])
    wait_for(lambda: not gallery.cluster.existing([gallery.topics.events]))
    if made_again_by != "create":
        topics.create_missing(gallery.cluster, topics.plans(gallery.name, 1))
    flush(gallery)
    for _ in range(2):  # the first has made the topic again
        assert "--accept-loss" in gallery.run("create", status=1).stderr
    assert "created" in gallery.run("create", "--accept-loss").stdout


@pytest.fixture(scope="module")
def erased_since(new_module_gallery):
    """A gallery, a snapshot and a rollback from before an erasure and a change of settings, and no event since."""
    gallery = new_module_gallery().create(max_distance=0.4, partitions=1)
    settle(gallery, *GONE, *upserts(FACES[2:4], 2, person="kept"), {"op": "watch", "person": "gone", "watchlist": "a"})
    gallery.run("export", path := gallery.folder / "older.snapshot")
    roll_back = saved_keys(gallery)
    settle(gallery, ERASE, *deletes([3]))
    gallery.run("configure", "--max-distance", 0.3, "--unnamed-lifetime", "1h")
    assert "ok    Backup" in gallery.run("doctor", status=1).stdout
    drop_events(gallery, 0)
    assert "fail  Backup" in gallery.run("doctor", status=1).stdout, "the export is young, but has lost its events"
    return gallery, path, roll_back


def check_still_erased(gallery):
    assert (names(gallery), watched(gallery)) == ({"2": "kept", "3": "kept"}, {})
    assert apply(gallery, GONE, time_ms=int(time.time() * 1000)) == BOTH_REFUSED


@pytest.mark.parametrize("is_flushed", [False, True])
def test_a_forced_restore_keeps_later_erasures_and_settings(erased_since, is_flushed):
    gallery, path, _ = erased_since
    if is_flushed:
        flush(gallery)
    result = gallery.run("restore", path, "--replace", "--force")
    assert "left out 2 faces" in result.stdout
    assert "Later erasures were applied" in result.stderr
    assert "max_distance stays 0.3, as it was set since; the snapshot has 0.4" in result.stderr
    assert (gallery.store().settings.max_distance, gallery.store().settings.unnamed_lifetime) == (0.3, 3600)
    check_still_erased(gallery)


def test_a_copy_under_another_name_keeps_later_erasures(erased_since, new_gallery):
    copy = new_gallery()
    assert "Later erasures were applied" in copy.run("restore", erased_since[1]).stderr
    assert "the last export is from before" in copy.run("doctor", status=1).stdout
    check_still_erased(copy)


def test_reattaching_an_older_redis_keeps_later_erasures(erased_since):
    gallery, _, roll_back = erased_since
    roll_back()
    gallery.run("reattach", "--yes")
    check_still_erased(gallery)


def test_a_restore_drops_no_hashes_of_another_gallery(erased_since, new_gallery):
    other = new_gallery().create(partitions=1)
    settle(other, *GONE, ERASE)
    assert "cannot be merged" in other.run("restore", erased_since[1], "--replace", "--force", status=1).stderr
    assert settle(other, *GONE) == BOTH_REFUSED


def history(*changes, dim=4):
    found = [SettingsChange(0, GallerySettings(dim=dim, metric="l2", max_distance=1))]
    for time_ms, change in changes:
        found.append(SettingsChange(time_ms, found[-1].settings.changed(**change)))
    return SettingsHistory(found)


@pytest.mark.parametrize(
    ("other", "is_same_gallery", "expected"),
    [
        (history(), True, (0.5, 1)),  # Kafka has lost a change
        (history((5, {"recall": 0.5}), (20, {"max_distance": 2})), False, (0.5, 2)),
        (history((7, {"recall": 0.7})), True, (0.7, 1)),
        (history((7, {"recall": 0.7}), (20, {"max_distance": 2})), False, (0.5, 2)),
        (history((20, {"max_distance": 2}), dim=8), False, (0.5, 1)),
    ],
)
def test_which_settings_a_restore_takes(other, is_same_gallery, expected):
    settings = since.combined(history((5, {"recall": 0.5})), 10, other, is_same_gallery).latest
    assert (settings.recall, settings.max_distance) == expected
