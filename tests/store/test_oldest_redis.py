"""The scripts on Redis 7.2, which passes Lua numbers on differently from the newest version."""

import random
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from redis import Redis

from faceleaf.local import RedisServer
from faceleaf.local.fetch import conda_prefix
from faceleaf.store.people import blocks_of
from faceleaf.store.watches import WatchReader
from tests.store.feed import Feed, random_event, vector_of

ROUND = 10**8  # Redis 7.2 writes this Lua number as 1e+8


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    executable = conda_prefix("redis-server>=7.2,<7.3") / "bin" / "redis-server"
    with ExitStack() as running:
        with patch("faceleaf.local.redis_server.program", return_value=executable):
            server = running.enter_context(RedisServer(tmp_path_factory.mktemp("redis")))
        redis = running.enter_context(Redis.from_url(server.url, protocol=2))
        assert redis.info("server")["redis_version"].startswith("7.2")
        yield redis


def test_every_kind_of_event(redis):
    rng, feed = random.Random(0), Feed(redis, shards=2)
    for number in range(300):
        op, fields = random_event(rng, number)
        feed.append(number % 3, op, **fields)
        if number % 20 == 0:
            feed.finish()
    feed.finish()
    feed.assert_as_model()


@pytest.mark.parametrize("counter", ["sequence", "watch_revision", "changes", "commits"])
def test_a_counter_passes_a_round_number(redis, counter):
    for short_by in (1, 16, 17, 33):  # one of its steps lands on the number
        feed = Feed(redis)
        (shard,), (reader,), watches = feed.store.shards, feed.store.readers(), WatchReader(feed.store)
        watches.changes()
        redis.hset(shard.keys["state"], counter, ROUND - short_by)
        feed.take_over()
        feed.run({"id": "a", "vector": vector_of("a"), "person": "Ann", "tags": {"watchlist": "x"}})
        assert list(watches.changes().people) == ["Ann"]
        feed.run({"op": "erase", "person": "Ann"})
        assert (feed.faces(), watches.changes()) == ({}, (False, {"Ann": []}))
        assert counter == "sequence" or reader.changes().block.vacant.tolist() == [0]


def test_a_face_in_a_slot_with_a_round_number_is_stored_changed_and_removed(redis):
    feed = Feed(redis, unnamed_lifetime=1e12)
    (shard,) = feed.store.shards
    redis.hset(shard.keys["state"], "slots", ROUND)
    feed.take_over()
    (reader,) = feed.store.readers()
    feed.run({"id": "a", "vector": vector_of("a")}, {"op": "label", "id": "a", "person": "Ann"})
    assert reader.changes().block.rows.tolist() == [ROUND]
    assert [face.id for block in blocks_of(feed.store, "Ann") for face in block.faces()] == ["a"]
    feed.run({"op": "delete", "id": "a"})
    assert reader.changes().block.vacant.tolist() == [ROUND]
    assert not redis.exists(shard.keys["faces"], shard.keys["people"], shard.keys["deadlines"])
