"""The writer on a real Redis, fed by hand in the orders that partitions, replays, crashes and rollbacks can give."""

import random
from itertools import permutations

import pytest

from faceleaf.errors import Unavailable
from faceleaf.protocol import codec
from faceleaf.store import thumbnails, view
from faceleaf.store.lua import Superseded
from faceleaf.store.view import ShardView
from tests.store.feed import PARTITIONS, Feed, random_event, vector_of


def save(shards):
    """Returns a call that rolls these shards back to now."""
    redis = shards[0].redis
    dumps = {key: redis.dump(key) for shard in shards for key in shard.keys.values()}

    def roll_back():
        redis.delete(*dumps)
        for key, dump in dumps.items():
            if dump:
                redis.restore(key, 0, dump)

    return roll_back


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_upsert_and_its_delete_on_different_partitions(redis, order):
    feed = Feed(redis)
    feed.append(1, "upsert", id="a", vector=vector_of("a"))
    feed.append(0, "delete", id="a")
    feed.read(order[0])
    feed.settle()
    assert feed.faces() == {}, "nothing may run ahead of an unread event"
    feed.read(order[1])
    feed.now = feed.time
    feed.settle()
    assert (feed.faces(), feed.store.states()[0].tombstones) == ({}, 1)
    feed.now = None
    feed.finish()
    assert (feed.faces(), feed.store.states()[0].tombstones) == ({}, 0)


@pytest.mark.parametrize("order", list(permutations(PARTITIONS)))
def test_a_face_that_is_read_before_an_earlier_erasure_is_never_stored(redis, order):
    feed = Feed(redis, shards=2)
    feed.run({"id": "a", "vector": vector_of("ann"), "person": "Ann"})
    feed.append(1, "erase", person="Ann")
    feed.append(2, "upsert", id="copy", vector=vector_of("ann"))
    for partition in order:
        feed.read(partition)
        while feed.step():
            assert "copy" not in feed.faces()
        assert feed.refusals or not any(state.visible.get(2) for state in feed.store.states())
    assert (feed.faces(), feed.refusals) == ({}, {(2, 0): "erased"})


def test_records_of_one_millisecond_run_in_the_order_of_their_partitions(redis):
    feed = Feed(redis)
    for partition, ref in [(0, "first"), (0, "second"), (1, "last")]:
        feed.events[partition].append((feed.time, codec.encode({"id": "a", "vector": vector_of("a"), "ref": ref})))
    feed.read(1)
    feed.read(0, most=1)
    feed.settle()
    assert feed.faces()["a"].ref == "first"
    feed.finish()
    assert feed.faces()["a"].ref == "last"


def test_a_late_upsert_does_not_undo_its_delete(redis):
    """A producer with `acks=1` is answered before Kafka's ends show its record."""
    feed = Feed(redis)
    feed.now = feed.time + 1000
    feed.append(1, "upsert", id="a", vector=vector_of("a"))
    feed.append(0, "delete", id="a")
    feed.read(0)
    feed.known_ends = {0: 1}
    assert feed.step()
    feed.known_ends = None
    feed.finish()
    assert feed.faces() == {}


def test_a_new_writer_goes_on_inside_a_record(redis, monkeypatch):
    monkeypatch.setattr(view, "PAGE", 4)
    feed = Feed(redis)
    feed.run({"id": "a", "vector": vector_of("a"), "person": "p0"})
    backwards = [{"op": "rename", "person": f"p{at}", "to": f"p{at + 1}"} for at in reversed(range(10))]
    feed.events[1].append((feed.time + 1, codec.encode([*backwards, *backwards])))  # each pass moves the name by one
    for _ in range(4):
        feed.take_over()
        feed.read()
        assert feed.step() and feed.store.states()[0].visible[1] == 0
    feed.finish()
    assert (feed.names(), feed.store.states()[0].visible[1]) == ({"a": "p2"}, 1)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_woken_writer_changes_nothing(redis, shards):
    feed = Feed(redis, shards)
    feed.append(0, "upsert", id="a", vector=vector_of("a"))
    feed.read()
    feed.has_confirmed = lambda: False
    assert not feed.step(), "it is about to commit"
    sleeper, its_intake = feed.writer, feed.intake
    del feed.has_confirmed
    feed.take_over()
    before = feed.store.states()
    with pytest.raises(Superseded):
        sleeper.step(its_intake)
    assert feed.store.states() == before


def run_at_random(feed, rng, monkeypatch, rolled_back, ops=None):
    """`rolled_back` chooses the shards that one rollback takes. Returns how often each hazard was met."""
    monkeypatch.setattr(view, "PAGE", rng.choice([3, 2000]))
    met, saves = dict.fromkeys(("crash", "dropped tombstone", "rollback"), 0), []

    def commit_or_crash(*arguments, commit=ShardView._run_commit):
        if rng.random() < 0.05:
            met["crash"] += 1
            raise Unavailable("crashed")
        commit(*arguments)

    def step():
        tombstones = sum(state.tombstones for state in feed.store.states())
        feed.step() if feed.writer else feed.take_over()
        met["dropped tombstone"] += sum(state.tombstones for state in feed.store.states()) < tombstones

    with monkeypatch.context() as patch:
        patch.setattr(ShardView, "_run_commit", commit_or_crash)
        for number in range(1200):
            action = rng.choices(["append", "read", "step", "save", "roll back"], [20, 40, 50, 2, 1])[0]
            if action == "append":
                op, fields = random_event(rng, number, ops)
                feed.append(rng.choice(PARTITIONS), op, **fields)
            elif action == "read":
                feed.read(rng.choice(PARTITIONS), most=rng.randint(1, 12))
            elif action == "step":
                try:
                    step()
                except Unavailable:
                    feed.writer = None
            elif action == "save":
                saves.append(save(rolled_back()))
            elif action == "roll back" and saves:
                saves.pop()()
                met["rollback"] += 1
    feed.take_over()
    feed.finish()
    return met


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 8])  # each meets both kinds of refusal
def test_any_order_of_reads_replays_steps_crashes_and_rollbacks_gives_the_true_order(redis, monkeypatch, seed):
    feed = Feed(redis, shards=1 + seed % 3)
    met = run_at_random(feed, random.Random(seed), monkeypatch, lambda: feed.store.shards)
    assert all(met.values()), met
    assert set(feed.refusals.values()) == {"conflict", "erased"}
    feed.assert_as_model()
    assert not any(state.tombstones for state in feed.store.states())


@pytest.mark.parametrize("seed", range(4))
def test_a_shard_that_alone_loses_its_last_writes_catches_up(redis, monkeypatch, seed):
    rng, feed = random.Random(seed), Feed(redis, shards=3)
    lossy = feed.store.shards[seed % 2 :][:2]
    met = run_at_random(feed, rng, monkeypatch, lambda: [rng.choice(lossy)])
    assert met["rollback"]
    feed.assert_as_model()


def test_a_shard_that_is_lost_whole_is_filled_again(redis):
    rng, feed = random.Random(1), Feed(redis, shards=2)
    for number in range(200):
        op, fields = random_event(rng, number)
        feed.append(number % 3, op, **fields)
    feed.finish()
    for shard in feed.store.shards:
        redis.delete(*shard.keys.values())
        shard.start({})
        feed.take_over()
        feed.finish()
        feed.assert_as_model()


@pytest.mark.parametrize("order", list(permutations(PARTITIONS)))
def test_a_picture_stays_with_its_upsert_whichever_is_read_first(redis, order):
    feed = Feed(redis, thumbnails=True)
    for partition in PARTITIONS:
        feed.append(partition, "upsert", id="a", vector=vector_of("a"), thumbnail=b"\xff\xd8\xff%d" % partition)
    for partition in order:
        feed.read(partition)
        feed.settle()
    feed.run({"id": "a", "vector": vector_of("a"), "ref": "the same vector, with no picture"})
    assert thumbnails.of_faces(feed.store, ["a"]) == [b"\xff\xd8\xff2"]
