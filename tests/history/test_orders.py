"""The writer and the history against the model, with the two topics read in any order. No Kafka is needed."""

import random
from contextlib import closing

import msgspec
import pytest

from faceleaf.protocol.alerts import Alert
from faceleaf.store.connect import connect
from faceleaf.store.history import History, filing
from faceleaf.store.keyspace import delete_keys
from faceleaf.store.loading import Loader
from tests.faults.rig import alerts, events
from tests.history.searching import all_in_redis
from tests.store.feed import PARTITIONS, Feed


@pytest.fixture
def feed(server_settings):
    with closing(connect(server_settings)) as redis:
        feed = Feed(redis, shards=2, dim=events.DIM, max_distance=events.THRESHOLD)
        filing.start(feed.store, "topic")
        yield feed
        delete_keys(redis, feed.store.gallery)


@pytest.mark.parametrize(("seed", "writer_pace", "history_pace"), [(1, 0.5, 0.5), (2, 0, 1), (3, 1, 0), (4, 0.1, 0.1)])
def test_the_history_is_as_the_model_says(feed, seed, writer_pace, history_pace):
    rng, decisions, operator = random.Random(seed), events.Decisions(seed), alerts.Alerts(feed.model, seed)
    unread, stored = [], 0

    def store_alerts():
        nonlocal stored
        raised = [filing.Raised(msgspec.convert(each, Alert), offset, 1) for offset, each in enumerate(unread, stored)]
        assert filing.add(feed.store, 0, range(stored, stored + len(unread)), raised)
        stored += len(unread)
        unread.clear()

    for _ in range(200):
        for event in decisions.record() + operator.next_events():
            if event != events.BAD:
                feed.append(rng.choice(PARTITIONS), **event)
        unread += filter(None, [operator.next_alert(feed.time)])
        if rng.random() < writer_pace:
            feed.read()
            feed.step()
        if rng.random() < history_pace:
            store_alerts()
        if rng.random() < 0.2:
            filing.update_some(feed.store)
    feed.finish()
    store_alerts()
    wanted = alerts.in_model(feed.model)
    assert alerts.in_history(History(feed.store)) == wanted
    owners = {(alert.person is not None, alert.face_id is not None) for alert in feed.model.alerts.values()}
    assert len(owners) == 3 and len(wanted) < stored and any(excluded for _, _, excluded in wanted.values())

    feed.run(*({"op": "rename", "person": person, "to": "Everyone Merged"} for person in events.PEOPLE))
    feed.run({"op": "erase", "person": "Everyone Merged"})
    assert alerts.in_history(History(feed.store)) == alerts.in_model(feed.model)
    assert b"Everyone" not in all_in_redis(feed.store.redis, feed.store.gallery)


def test_a_replay_keeps_the_exclusion_of_someone_whose_former_name_was_erased_later(feed):
    sighting = {"id": "a", "person": "Ann", "vector": bytes(4 * events.DIM), "as_of": bytes(20).hex()}
    feed.model.apply = lambda _: None  # it knows only of alerts that it has raised
    feed.run({"op": "verdict", "alert_id": "x", "verdict": "wrong"}, {"op": "exclude", "alert_id": "x", **sighting})
    feed.run({"op": "rename", "person": "Ann", "to": "Anna"}, {"op": "erase", "person": "Ann"})

    again = Feed(feed.store.redis, history=feed.store.history)
    Loader(again.store).recover_erasures(feed.erasures, has_gap=False)
    again.events = feed.events
    again.take_over()
    again.finish()
    for each in (feed, again):
        assert [stored.exclusion.person for stored in History(each.store).exclusions()] == ["Anna"]
