"""From the stored gallery of tests/fixtures, whose events Kafka does not hold."""

from itertools import count

import pytest
from pydantic import SecretStr
from redis import Redis
from redis.exceptions import ConnectionError as RedisConnectionError

from faceleaf.admin import parts
from faceleaf.admin.migration import format_1 as old
from faceleaf.admin.migration import migrate
from faceleaf.errors import Unavailable
from faceleaf.local import RedisServer
from faceleaf.protocol.events import Erase, Watch
from faceleaf.store import keys
from faceleaf.store.keyspace import delete_keys
from faceleaf.store.layouts import VERSION
from tests.admin.backup.contents import whole
from tests.fixtures import format_1, stored_keys


@pytest.fixture
def gallery(new_gallery, tmp_path):
    with RedisServer(tmp_path) as server, new_gallery(redis=SecretStr(server.url)) as gallery:
        stored_keys.load(format_1.STORED, gallery.redis, gallery.name)
        yield gallery


def dumped(gallery):
    return list(stored_keys.commands(gallery.redis, gallery.name))


def key_names(gallery):
    return {key.decode().partition("}:")[2] for key in gallery.redis.scan_iter()}


def test_killed_before_any_write_it_can_be_run_again(gallery, monkeypatch):
    cluster, redis = gallery.cluster, gallery.redis
    migrate.migrate(cluster, redis)
    expected, expected_names = whole(gallery), key_names(gallery)
    assert {name for name in expected_names if not name.startswith("v2:")} == {"gallery"}
    # Kafka's part is done, and only takes time from here on.
    in_kafka = migrate._keep_in_kafka(cluster, format_1_of(gallery))
    monkeypatch.setattr(migrate, "_keep_in_kafka", lambda *_: in_kafka)
    monkeypatch.setattr(migrate.lifecycle, "prepare_servers", lambda *_: None)
    monkeypatch.setattr(cluster, "group_members", lambda _: 0)

    states = set()
    for last in count():
        format_1_of(gallery)
        with dying(redis, last) as doomed:
            try:
                migrate.migrate(cluster, doomed)
                break
            except Unavailable:
                pass
        redis.delete(keys.key(gallery.name, "creating"))  # it would expire
        is_published = redis.hget(keys.key(gallery.name, "gallery"), "format") == b"3"
        has_old_faces = "faces" in key_names(gallery)
        has_copy = "v2:faces" in key_names(gallery)
        is_fenced = redis.hget(keys.key(gallery.name, "state", 1), "incarnation") in (b"migrating", None)
        assert not (is_published and has_old_faces), "no erasure would reach them"
        assert is_fenced or not has_copy, "the old version's erasures would not reach the copy"
        states.add((is_published, has_old_faces, has_copy))

        migrate.migrate(cluster, redis)
        assert (whole(gallery), key_names(gallery)) == (expected, expected_names)
        assert gallery.store().head().holds_erased
    assert states == {(False, True, False), (False, True, True), (False, False, True), (True, False, True)}


def format_1_of(gallery):
    delete_keys(gallery.redis, gallery.name)
    stored_keys.load(format_1.STORED, gallery.redis, gallery.name)
    return migrate.OldGallery.find(gallery.redis, gallery.name)


def dying(redis, changes):
    """A connection that falls silent for good once it has changed Redis so often, as that of a killed process."""
    seen = [redis.info("persistence")["rdb_changes_since_last_save"]]

    class Dying(Redis):
        def execute_command(self, *arguments, **options):
            if len(set(seen)) > changes:
                raise RedisConnectionError("killed")
            reply = super().execute_command(*arguments, **options)
            # Taking, renewing and releasing the lock changes no state of the gallery.
            now = redis.info("persistence")["rdb_changes_since_last_save"]
            if any(str(argument).endswith(":creating") for argument in arguments[:4]):
                seen[-1] = now
            else:
                seen.append(now)
                seen[:] = dict.fromkeys(seen)
            return reply

    return Dying(connection_pool=redis.connection_pool)


def test_too_little_memory_or_an_unfit_topic_changes_nothing(gallery, monkeypatch):
    before, redis = dumped(gallery), gallery.redis
    redis.config_set("maxmemory", redis.info("memory")["used_memory"] + 300_000)
    assert "raise its `maxmemory` for now" in gallery.run("migrate", status=1).stderr
    redis.config_set("maxmemory", 0)

    with monkeypatch.context() as patch:  # others fill Redis during the copy
        patch.setattr(parts.safety, "fullest", lambda _: (2**30, 2**30))
        assert "Redis is full" in gallery.run("migrate", status=1).stderr
    assert dumped(gallery) == before

    gallery.cluster.delete_topics([gallery.topics.erasures])
    gallery.cluster.create_topic(gallery.topics.erasures, 1, 1, {})
    assert "set cleanup.policy=compact" in gallery.run("migrate", status=1).stderr
    assert dumped(gallery) == before


def test_a_watch_that_came_after_a_waiting_erase_outlasts_it():
    early, erased, late = (VERSION.pack(time, 0, time, 0) for time in range(3))
    events = [
        (early, old.Face(b"", "a", tags={"watchlist": "old"}, person="p")),
        (late, old.Face(b"", "b", tags={"watchlist": "new"}, person="p")),
        (erased, old.Erase("p")),
    ]
    waiting = [event for part in old.as_parts([(0, events)]) if type(part) is parts.Waiting for event in part.events()]
    assert waiting == [(erased, Erase("p")), (late, Watch(person="p", watchlist="new"))]
