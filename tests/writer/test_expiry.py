"""Expiry follows the events' own times and the settings of those times, so a replay gives the gallery as it was."""

import pytest

from faceleaf.store.lua import Superseded
from tests.store.feed import Feed, vector_of

HOUR = 3_600_000


def visit(feed, face_id, partition=0, **fields):
    feed.append(partition, "upsert", id=face_id, vector=vector_of(face_id), **fields)


def pass_time(feed, ms):
    feed.time += ms
    feed.now = feed.time
    feed.finish()


def replayed(feed):
    """The same events and settings on an empty Redis, with each partition read whole before the next."""
    again = Feed(feed.store.redis, history=feed.store.head().history)
    again.events, again.now = feed.events, feed.now
    for partition in feed.events:
        again.read(partition)
        again.settle()
    return again


def test_a_name_or_a_watch_saves_a_face_only_if_it_comes_in_time(redis):
    feed = Feed(redis, unnamed_lifetime=3600)
    for face_id in ("named", "watched", "too late", "nobody"):
        visit(feed, face_id)
    pass_time(feed, HOUR - 100)
    feed.append(1, "label", id="named", person="Ann")
    feed.append(2, "watch", id="watched", watchlist="x")
    feed.time += 200
    feed.append(1, "label", id="too late", person="Bob")
    pass_time(feed, 1)
    assert feed.names() == replayed(feed).names() == {"named": "Ann", "watched": None}


def test_a_replay_judges_each_face_by_the_lifetime_of_its_day(redis):
    feed = Feed(redis)
    visit(feed, "named after a week")
    visit(feed, "never named")
    pass_time(feed, 7 * 24 * HOUR)
    feed.append(1, "label", id="named after a week", person="Ann")
    feed.configure(unnamed_lifetime=3600)
    pass_time(feed, 1)
    assert feed.names() == {"named after a week": "Ann"}

    visit(feed, "expired meanwhile")
    pass_time(feed, 2 * HOUR)
    visit(feed, "kept since")
    feed.configure(unnamed_lifetime=None)
    feed.append(1, "label", id="named after a week", person=None)
    pass_time(feed, 100 * HOUR)
    assert feed.names() == replayed(feed).names() == {"named after a week": None, "kept since": None}


def test_a_new_lifetime_reaches_every_stored_face(redis):
    feed = Feed(redis, shards=2)
    for number in range(2500):
        visit(feed, f"v{number}")
    visit(feed, "named", person="Ann")
    pass_time(feed, 2 * HOUR)
    feed.configure(unnamed_lifetime=3600)
    pass_time(feed, 1)
    assert feed.names() == {"named": "Ann"}


def test_an_update_moves_a_faces_expiry(redis):
    feed = Feed(redis)
    for face_id in ("extended", "cleared", "left"):
        visit(feed, face_id, expires_at=feed.time + HOUR)
    feed.append(1, "update", id="extended", expires_at=feed.time + 3 * HOUR)
    feed.append(1, "update", id="cleared", clear=["expires_at"])
    pass_time(feed, 2 * HOUR)
    assert set(feed.names()) == {"extended", "cleared"}
    pass_time(feed, 2 * HOUR)
    assert set(feed.names()) == set(replayed(feed).names()) == {"cleared"}


@pytest.mark.parametrize(("spared", "left"), [(None, {"a", "b"}), ({"a"}, {"a"})])
def test_an_unread_partition_holds_up_expiry_unless_its_ids_are_known(redis, spared, left):
    feed = Feed(redis, unnamed_lifetime=3600)
    visit(feed, "a")
    visit(feed, "b")
    pass_time(feed, 1)
    feed.append(1, "label", id="a", person="Ann")
    feed.now += 2 * HOUR
    feed.step(spared=spared)
    assert set(feed.names()) == left
    feed.finish()
    assert feed.names() == {"a": "Ann"}


def test_a_writer_that_is_overtaken_by_a_new_lifetime_does_not_review_by_the_old(redis):
    feed = Feed(redis)
    feed.run({"id": "a", "vector": vector_of("a")})
    slow, its_intake = feed.writer, feed.intake
    feed.append(0, "label", id="nobody")
    feed.read()
    feed.configure(unnamed_lifetime=60)
    feed.take_over()
    with pytest.raises(Superseded):
        slow.step(its_intake)
    feed.finish()
    assert feed.faces() == {}


@pytest.mark.parametrize(
    ("kept_by", "event"),
    [({"person": "Ann"}, {"op": "label"}), ({"tags": {"watchlist": "x"}}, {"op": "unwatch"}), ({}, {"op": "upsert"})],
    ids=["not them", "unwatched", "sent again"],
)
def test_the_unnamed_lifetime_starts_anew(redis, kept_by, event):
    feed = Feed(redis, unnamed_lifetime=3600)
    visit(feed, "a", **kept_by)
    pass_time(feed, 5 * HOUR if kept_by else HOUR - 10)
    feed.append(1, **event, id="a", **{"vector": vector_of("a")} if event["op"] == "upsert" else {})
    pass_time(feed, HOUR - 10)
    assert feed.names() == replayed(feed).names() == {"a": None}
    pass_time(feed, 20)
    assert feed.names() == {}
