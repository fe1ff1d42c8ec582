"""A replica follows the store through reused slots, replaced faces and outages."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from redis import Redis

from faceleaf.errors import Unavailable
from faceleaf.local import RedisServer
from faceleaf.replica.freshness import Freshness
from faceleaf.replica.log_tailer import LogTailer
from faceleaf.replica.metadata import MetadataCache
from tests.store.feed import Feed, vector_of


def follow(feed):
    log_tailer = LogTailer(MetadataCache(feed.store.redis, feed.store.gallery), Freshness())
    log_tailer.step()
    return log_tailer


def test_a_replica_that_is_far_behind_never_holds_a_face_twice(redis):
    feed = Feed(redis, shards=1)
    for face_id in ("mover", "leaver"):
        feed.append(0, "upsert", id=face_id, vector=vector_of(face_id))
    feed.finish()
    log_tailer = follow(feed)

    # The first entry names the slot that the mover takes in the last, more than one read of the log later.
    feed.append(0, "delete", id="leaver")
    for _ in range(600):
        feed.append(0, "delete", id="nobody")
    for op, face_id in [("delete", "mover"), ("upsert", "heir"), ("upsert", "mover")]:
        feed.append(0, op, id=face_id, **({"vector": vector_of(face_id)} if op == "upsert" else {}))
    feed.now = feed.time
    for _ in range(2, feed.ends()[0]):
        feed.read(0, most=1)
        feed.step()

    catalog = log_tailer.replica.catalog
    for expected in (["mover"], ["heir", "mover"]):
        log_tailer.step()
        assert [catalog.face(row).id for row in catalog.held(np.arange(catalog.size))] == expected


def test_a_replica_of_codes_never_pairs_a_new_vector_with_an_old_name(redis):
    feed = Feed(redis, shards=1)
    feed.configure(memory_budget=2**30)
    feed.append(0, "upsert", id="a", person="first", vector=vector_of("v0"))
    feed.finish()
    log_tailer = follow(feed)
    feed.append(0, "upsert", id="a", person="second", vector=vector_of("v1"))
    feed.finish()

    def named():
        rows, _ = log_tailer.replica.index.search(np.frombuffer(vector_of("v1"), "<f4")[None], max_distance=0.1)
        return [log_tailer.replica.catalog.face(row).person for row in rows[rows >= 0]]

    assert named() == []
    log_tailer.step()
    assert named() == ["second"]


def test_a_face_expires_from_a_replica_that_cannot_reach_redis(tmp_path, monkeypatch):
    with RedisServer(tmp_path / "redis") as server, Redis.from_url(server.url, protocol=2) as redis:
        feed, now = Feed(redis, shards=1), time.time()
        feed.append(0, "upsert", id="visitor", vector=vector_of("v"), expires_at=int(now + 3600) * 1000)
        feed.finish()
        log_tailer = follow(feed)
        server.kill()
        assert log_tailer.replica.catalog.faces == 1
        monkeypatch.setattr("faceleaf.replica.log_tailer.time", SimpleNamespace(time=lambda: now + 3601))
        with pytest.raises(Unavailable):
            log_tailer.step()
        assert log_tailer.replica.catalog.faces == 0
