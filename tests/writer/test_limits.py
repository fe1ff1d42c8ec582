"""The writer at the limits of Redis's memory, and of a commit's size."""

from contextlib import closing

import pytest

from faceleaf.local import RedisServer
from faceleaf.protocol import codec
from faceleaf.settings import Settings
from faceleaf.store import view
from faceleaf.store.connect import connect
from tests.store.feed import Feed, vector_of


@pytest.fixture(scope="module")
def own_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, closing(connect(Settings(redis=server.url))) as redis:
        yield redis


@pytest.mark.parametrize("shards", [1, 3])
def test_a_redis_with_some_room_but_not_enough_counts_as_full_and_gets_no_retries(own_redis, shards):
    feed, sent = Feed(own_redis, shards), []
    for number in range(400):
        feed.append(0, "upsert", id=f"f{number}", vector=vector_of("a"), ref="r" * 2000)
    feed.events[0].insert(200, (feed.events[0][200][0], b"not an event"))
    feed.send = lambda effects: sent.extend(effects.refusals)
    feed.read()
    own_redis.connection_pool.disconnect()  # frees the buffers of earlier commands
    own_redis.config_set("maxmemory", own_redis.info("memory")["used_memory"] + 200_000)
    try:
        for _ in range(6):
            own_redis.connection_pool.disconnect()
            feed.step()
        assert (len(sent), feed.writer.is_redis_full, feed.faces()) == (1, True, {})
    finally:
        own_redis.config_set("maxmemory", 0)
    assert feed.step() is None  # it finds room
    feed.finish()
    assert len(feed.faces()) == 400


def test_long_records_make_no_large_commit(redis, monkeypatch):
    feed, sizes, commit = Feed(redis), [], view.ShardView.commit
    monkeypatch.setattr(view.ShardView, "commit", lambda *given: sizes.append(len(given[1].commands)) or commit(*given))
    for record in range(5):
        faces = [{"id": f"{record}-{number}", "vector": vector_of("a"), "ref": "é" * 2000} for number in range(230)]
        feed.events[0].append((feed.time, codec.encode(faces)))
    feed.finish()
    assert len(feed.faces()) == 5 * 230
    assert max(sizes) < 3 * 2**20


def test_an_erasure_looks_up_its_similar_faces_together(redis, monkeypatch):
    feed, ids, calls, look_up = Feed(redis), [f"f{number}" for number in range(200)], [], view.ShardView._look_up
    feed.run(*({"id": face_id, "vector": vector_of(face_id)} for face_id in ids))
    monkeypatch.setattr(view.ShardView, "_look_up", lambda *given: calls.append(given) or look_up(*given))
    feed.run({"op": "erase", "person": "Ann", "similar": ids})
    assert (feed.faces(), len(calls) < 20) == ({}, True)
