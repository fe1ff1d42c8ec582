"""Filling a gallery from a snapshot and the erasures topic, when the events in between are lost."""

import pytest

from faceleaf.store import Store
from faceleaf.store.consistent_read import read_gallery
from faceleaf.store.loading import Loader
from faceleaf.store.shard import Position
from tests.store.feed import Feed, vector_of

ANN = {"id": "a", "vector": vector_of("ann"), "person": "Ann"}
ERASE = {"op": "erase", "person": "Ann"}


def snapshot(feed):
    """Returns a call that restores it, and gives the number of faces that later erasures removed."""
    faces, contents = feed.faces().values(), read_gallery(feed.store, lambda _: None)
    orderings = [shard.ordering for shard in contents.shards]

    def restore():
        old = feed.store
        feed.store = Store.draft(old.redis, f"{old.gallery}-restored", old.history, old.salt)
        loader = Loader(feed.store)
        loader.add_faces(faces)
        loader.add_watches(contents.watches)
        loader.add_erasures(contents.erasures)
        removed = loader.recover_erasures(feed.erasures, has_gap=True, orderings=orderings)
        loader.finish([{0: Position(feed.ends()[0], feed.time)}], orderings)
        feed.store.publish("no topic")
        feed.take_over()
        return removed

    return restore


def reattach(feed):
    return Loader(feed.store).recover_erasures(feed.erasures, has_gap=True)


@pytest.mark.parametrize(("later", "refusals"), [([], ["erased"]), ([ANN | {"readmit": True}], [])])
def test_an_erasure_and_its_readmission_both_outlast_a_restore(redis, later, refusals):
    feed = Feed(redis)
    feed.run(ANN)
    restore = snapshot(feed)
    feed.run(ERASE, *later)
    assert restore() == 1
    assert feed.run(ANN) == refusals


@pytest.mark.parametrize("recover", [reattach, lambda feed: snapshot(feed)()], ids=["reattach", "restore"])
def test_an_erasure_that_has_run_spares_those_who_were_given_the_name_afterwards(redis, recover):
    feed = Feed(redis)
    feed.run(ANN, {"id": "b", "vector": vector_of("b"), "person": "Anne", "tags": {"watchlist": "x"}})
    feed.run(ERASE, {"op": "rename", "person": "Anne", "to": "Ann"})
    assert recover(feed) == 0
    assert (feed.names(), feed.watched()) == ({"b": "Ann"}, {("person", "Ann"): ["x"]})
