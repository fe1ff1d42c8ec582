"""Watches that end by themselves, and what a change of one watch costs a replica. Real Redis, and no Kafka."""

import time
from unittest.mock import Mock

import numpy as np
import pytest

from faceleaf.protocol.requests import ListWatched
from faceleaf.query import listing
from faceleaf.replica import watched_faces
from faceleaf.replica.freshness import Freshness
from faceleaf.replica.log_tailer import LogTailer
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store import keys
from faceleaf.store.slices import WHOLE, Slice
from faceleaf.store.watches import WatchReader
from tests.store.feed import Feed, vector_of

HOUR = 3_600_000


@pytest.fixture
def feed(new_gallery):
    return Feed(new_gallery().redis, shards=2, unnamed_lifetime=3600)


def face(face_id, person=None, **fields):
    return {"id": face_id, "vector": vector_of(face_id), "person": person, **fields}


def watch(watchlist="banned", **fields):
    return {"op": "watch", "watchlist": watchlist, **fields}


def pass_time(feed, ms):
    feed.time += ms
    feed.now = feed.time
    feed.finish()


def follower(feed, part=WHOLE):
    """A function that brings a replica up to date, and returns it."""
    log_tailer = LogTailer(MetadataCache(feed.store.redis, feed.store.gallery), Freshness(), part=part)

    def caught_up():
        while not log_tailer.step(rest=1):
            pass
        return log_tailer.replica

    return caught_up


def stored_ends(feed):
    people = WatchReader(feed.store).changes().people
    return {person: {each.watchlist: each.until for each in watches} for person, watches in people.items()}


def test_an_ended_watch_leaves_redis_and_starts_an_unnamed_faces_lifetime(feed):
    pass_time(feed, 0)
    end = feed.time + 2 * HOUR
    feed.run(face("a", "Ann"), face("u"), watch(id="a", until=end), watch(id="u", until=end))
    feed.run(watch(person="Faceless", until=end), watch("vip", person="Ann"))
    pass_time(feed, end - feed.time - 1)
    assert stored_ends(feed) == {"Ann": {"banned": end, "vip": None}, "Faceless": {"banned": end}}
    pass_time(feed, HOUR - 100)
    assert (stored_ends(feed), feed.names()) == ({"Ann": {"vip": None}}, {"a": "Ann", "u": None})
    for shard in feed.store.shards:
        assert not shard.redis.exists(shard.keys["watch_ends"])
    dumps = map(feed.store.redis.dump, feed.store.redis.scan_iter(keys.pattern(feed.store.gallery)))
    assert not any(b"Faceless" in dump for dump in dumps)
    pass_time(feed, 200)
    assert feed.names() == {"a": "Ann"}


def test_a_later_watch_replaces_the_end_and_a_merge_keeps_the_later_one(feed):
    pass_time(feed, 0)
    soon, late = feed.time + HOUR, feed.time + 2 * HOUR
    feed.run(*(watch(name, person="Ann", until=until) for name, until in [("x", late), ("x", soon), ("y", soon)]))
    feed.run(watch("y", person="Ann"), watch("z", person="Ann", until=late))
    assert stored_ends(feed) == {"Ann": {"x": soon, "y": None, "z": late}}
    feed.run(*(watch(name, person="Bob", until=until) for name, until in [("x", late), ("y", late), ("z", soon)]))
    feed.run({"op": "rename", "person": "Bob", "to": "Ann"})
    assert stored_ends(feed) == {"Ann": {"x": late, "y": None, "z": late}}


@pytest.mark.parametrize("is_cleared_first", [False, True])
def test_an_import_does_not_undo_the_end_but_a_new_tag_watches_again(feed, is_cleared_first):
    pass_time(feed, 0)
    tags, end = {"watchlist": "banned"}, feed.time + 100
    feed.run(
        face("a", "Ann", tags=tags), face("b", "Bob"), watch(person="Ann", until=end), watch(person="Bob", until=end)
    )
    feed.time += 200
    if is_cleared_first:
        pass_time(feed, 0)
    for each in (face("a", "Ann", tags=tags), face("a2", "Ann", tags=tags), face("b2", "Bob", tags=tags)):
        feed.append(0, "upsert", **each)
    pass_time(feed, 1)
    assert stored_ends(feed) == {"Bob": {"banned": None}}


@pytest.mark.parametrize("part", [WHOLE, Slice(1, 2), Slice(2, 2)])
def test_a_replica_ends_a_watch_on_time_without_the_writer_or_redis(feed, monkeypatch, part):
    feed.time = round(time.time() * 1000)
    end = feed.time + HOUR // 2
    feed.run(face("a", "Ann"), face("b", "Bob"), face("u"), watch("vip", id="b"))
    feed.run(*(watch(id=face_id, until=end) for face_id in "abu"))
    caught_up = follower(feed, part)
    replica, queries = caught_up(), np.array([np.frombuffer(vector_of(face_id), np.float32) for face_id in "abu"])

    def lists_at(time_ms):
        return [[hit.nearest.watchlists for hit in each.hits] for each in replica.watched.check(queries, 0.5, time_ms)]

    def listed():
        return [(each.person, each.watchlists, each.until) for each in listing.watched(replica, ListWatched()).watched]

    ends = {"banned": end}
    assert listed() == [(None, ["banned"], ends), ("Ann", ["banned"], ends), ("Bob", ["vip", "banned"], ends)]
    assert lists_at(end - 1) == [[["banned"]], [["vip", "banned"]], [["banned"]]]
    assert lists_at(end) == [[], [["vip"]], []]
    monkeypatch.setattr(time, "time", lambda: end / 1000 + 1)
    assert caught_up() is replica and listed() == [("Bob", ["vip"], {})]
    assert lists_at(0)[:2] == [[], [["vip"]]]
    assert len(follower(feed, part)().watched) == 1


def test_an_unwatch_or_a_rename_costs_a_replica_only_the_people_who_changed(feed, monkeypatch):
    feed.run(*(face(f"f{at}", f"p{at}", tags={"watchlist": "banned"}) for at in range(5000)))
    feed.configure(rules=[{"name": "rated", "watchlist": "banned", "false_alert_rate": 0.01}])
    caught_up = follower(feed)
    replica = caught_up()
    worked_out, looks = Mock(wraps=replica.catalog.watchlists.of_face), replica.watched.looks["banned"]
    monkeypatch.setattr(replica.catalog.watchlists, "of_face", worked_out)
    monkeypatch.setattr(looks, "_replace", averaged := Mock(wraps=looks._replace))
    monkeypatch.setattr(watched_faces, "Entry", entered := Mock(wraps=watched_faces.Entry))
    monkeypatch.setattr(feed.store.redis, "hscan_iter", Mock(side_effect=AssertionError("all watches were read")))
    for event, size in [
        ({"op": "unwatch", "person": "p7"}, 4999),
        ({"op": "rename", "person": "p8", "to": "Renamed"}, 4999),
        ({"op": "erase", "person": "p9"}, 4998),
        (watch(person="p7"), 4999),
    ]:
        feed.run(event)
        assert caught_up() is replica and len(replica.watched) == len(looks) == size
        assert 0 < sum(spy.call_count for spy in (worked_out, averaged, entered)) < 10
        for spy in (worked_out, averaged, entered):
            spy.reset_mock()
