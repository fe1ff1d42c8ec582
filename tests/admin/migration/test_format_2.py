"""What the second release's own worker left waiting, with an earlier event that it had yet to read."""

import signal
import time
from itertools import count

import pytest
from kafka import TopicPartition

from faceleaf.admin.migration import migrate
from faceleaf.errors import Unavailable
from faceleaf.store import keys, thumbnails, view
from faceleaf.store.keyspace import delete_keys
from tests.admin.backup.contents import deletes, names, stored_faces, upserts, watched, whole
from tests.admin.migration.released import Released
from tests.fixtures import stored_keys
from tests.harness import freeze, random_faces, wait_for

FACES = random_faces(12)
JPEG = b"\xff\xd8\xff picture"
# Its partition 1 stalls, so that every later event waits and every later face is provisional.
STALLED = """
from faceleaf.worker.ingest.events import EventHandler as Handler
submit = Handler.submit
Handler.submit = lambda self, polled: submit(self, {part: its for part, its in polled.items() if part != 1})
from faceleaf.cli.app import main; main()
"""
SETTLED = [
    *upserts(FACES[:2], person="gone"),
    *upserts(FACES[2:3], 2, person="pardoned", tags={"watchlist": "banned"}),
]
UNREAD = upserts(FACES[3:5], 3, person="gone")
WAITING = [
    *deletes([0]),
    {"op": "label", "id": 3, "person": "kept"},
    {"op": "watch", "id": 3, "watchlist": "staff"},
    {"op": "watch", "person": "pardoned", "watchlist": None},
    {"op": "erase", "person": "gone"},
    *upserts(FACES[1:2], 5),  # provisional, and a copy of an erased face
    *upserts(FACES[6:7], 6, person="new", thumbnail=JPEG),
    {"op": "label", "id": 6, "person": "named"},
]
WITH_KAFKA = {"2": "pardoned", "3": "kept", "6": "named"}, {"kept": ["staff"]}
WITHOUT_KAFKA = {"2": "pardoned", "6": "named"}, {}


@pytest.fixture(scope="module")
def left(new_module_gallery, tmp_path_factory):
    """The gallery, its keys and a snapshot as files, and the worker, which is frozen."""
    folder = tmp_path_factory.mktemp("released")
    released, gallery = Released(folder, 2), new_module_gallery()
    settings = "--dim", 16, "--metric", "cosine", "--max-distance", 0.3, "--shards", 2, "--thumbnails"
    released.run(gallery, "create", *settings, "--partitions", 3)
    released.run(gallery, "configure", "--max-staleness", 1)  # or the export would wait long for partition 1
    worker = released.serve(gallery, STALLED)

    def on_every_shard(read):
        return all(read(lambda name, shard=shard: keys.shard_key(gallery.name, name, shard)) for shard in range(2))

    redis = gallery.redis
    gallery.send(SETTLED)
    wait_for(lambda: on_every_shard(lambda key: redis.hget(key("state"), "through") and not redis.exists(key("queue"))))
    gallery.send(UNREAD, partition=1)
    time.sleep(0.005)  # Kafka's clock orders partitions, to the millisecond
    gallery.send(WAITING, partition=2)
    wait_for(lambda: on_every_shard(lambda key: redis.hget(key("state"), "offset:2") == b"1"))
    assert "exported 5 faces" in released.run(gallery, "export", folder / "snapshot")
    freeze(worker.pid)
    stored_keys.save(folder / "keys", redis, gallery.name)
    return gallery, folder, worker


def as_left(gallery, folder):
    delete_keys(gallery.redis, gallery.name)
    stored_keys.load(folder / "keys", gallery.redis, gallery.name)


def check(gallery, expected):
    assert (names(gallery), watched(gallery)) == expected
    assert thumbnails.of_faces(gallery.store(), ["6"]) == [JPEG]
    assert stored_faces(gallery)["6"].vector == FACES[6].tobytes()
    left_over = {key.decode().rpartition(":")[2] for key in gallery.redis.scan_iter(keys.pattern(gallery.name), 10_000)}
    assert left_over.isdisjoint({"queue", "waiting", "holds", "barrier", "prepared"})


def test_it_comes_through_whole_and_the_old_worker_can_write_no_more(left, monkeypatch):
    gallery, _, worker = left
    assert "run `faceleaf migrate`" in gallery.run("status", status=1).stderr
    monkeypatch.setattr(migrate, "_GRACE_SECONDS", 60)  # until the frozen worker passes for dead
    assert "migrated 3 faces" in gallery.run("migrate").stdout
    assert "already" in gallery.run("migrate").stdout
    check(gallery, WITH_KAFKA)
    assert gallery.store().states()[0].visible == {0: 1, 1: 1, 2: 1}

    before = whole(gallery)
    gallery.send(deletes(["nobody"]))
    worker.send_signal(signal.SIGCONT)
    assert worker.wait(120) == 1
    assert "upgrade Faceleaf" in worker.output()
    assert whole(gallery) == before


def test_a_migration_that_is_killed_at_any_commit_can_be_run_again(left, monkeypatch):
    gallery, folder, _ = left
    monkeypatch.setattr(view, "PAGE", 4)
    monkeypatch.setattr(migrate.lifecycle, "prepare_servers", lambda *_: None)  # these only take time from here on
    monkeypatch.setattr(migrate, "_await_old_workers", lambda *_: None)
    monkeypatch.setattr(migrate.erasures_topic, "note_origin", lambda *_: None)
    for last in count():
        as_left(gallery, folder)
        commits = count()

        def commit_or_die(*arguments, commit=view.ShardView._run_commit, last=last, commits=commits):
            if next(commits) >= last:
                raise Unavailable("killed")
            commit(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(view.ShardView, "_run_commit", commit_or_die)
            try:
                migrate.migrate(gallery.cluster, gallery.redis)
                break
            except Unavailable:
                assert "run `faceleaf migrate`" in gallery.run("status", status=1).stderr
        migrate.migrate(gallery.cluster, gallery.redis)
        check(gallery, WITH_KAFKA)
    assert last >= 6


def test_the_snapshot_and_a_replay_give_the_same(left):
    gallery, folder, _ = left
    gallery.run("restore", folder / "snapshot", "--replace")
    check(gallery, WITH_KAFKA)

    delete_keys(gallery.redis, gallery.name)
    gallery.run("create")
    _, offset = gallery.send({"op": "watch", "person": "kept", "watchlist": None})
    worker = gallery.serve("ingest")
    wait_for(lambda: gallery.store().states()[0].visible == {0: offset + 1, 1: 1, 2: 1})
    worker.stop()
    check(gallery, WITH_KAFKA)
    assert b"send `unwatch`" in gallery.records(gallery.topics.rejected)[-1].value


def test_the_release_takes_its_own_snapshot_back(left):
    gallery, folder, _ = left
    gallery.run("configure", "--recall", 0.9)
    assert "restored 5 faces" in Released(folder, 2).run(gallery, "restore", folder / "snapshot", "--replace")
    gallery.run("migrate")
    assert gallery.store().settings.recall == pytest.approx(0.9)


def test_a_forced_restore_keeps_a_waiting_erasure_for_the_events_that_are_left(left):
    gallery, folder, _ = left
    _, offset = gallery.send(deletes(["nobody"]), partition=2)
    gallery.kafka_admin.delete_records({TopicPartition(gallery.topics.events, 2): offset + 1})
    gallery.run("restore", folder / "snapshot", "--replace", "--force")
    assert {"1", "4", "5"}.isdisjoint(names(gallery))
    assert (names(gallery)["3"], gallery.store().positions()[2].offset) == ("kept", offset + 1)


def test_both_open_on_a_kafka_that_has_none_of_their_events(left, new_gallery):
    _, folder, _ = left
    migrated, restored = new_gallery(), new_gallery()
    as_left(migrated, folder)
    migrated.redis.delete(keys.key(migrated.name, "workers"))
    migrated.run("migrate")
    restored.run("restore", folder / "snapshot")
    for gallery in (migrated, restored):
        check(gallery, WITHOUT_KAFKA)
