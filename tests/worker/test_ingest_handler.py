"""The writer's handler, stepped by hand: with a second fleet, a failing Kafka, and a full Redis."""

import time
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from faceleaf.errors import Unavailable
from faceleaf.kafka import KafkaFailure, SharedProducer, erasures_topic, whole_topic
from faceleaf.local import RedisServer
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store import registry
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.ingest import EventHandler
from faceleaf.worker.subscription import Subscription
from tests.harness import random_faces, wait_for

FACE = random_faces(1)[0].tobytes()


@pytest.fixture
def open_handler():
    with ExitStack() as producers:

        def open_handler(gallery, pattern=None):
            state = GalleryState(gallery.name, MetadataCache(gallery.redis, gallery.name), Fleet(pattern))
            handler = EventHandler(gallery.cluster, state)
            handler.partitions = SimpleNamespace(owned=[0], position=lambda _: None, pause=len, resume=len)
            producer = producers.enter_context(SharedProducer(gallery.cluster.settings))
            Subscription("ingest", handler, state).open(producer)
            return handler, state

        yield open_handler


def read(gallery, handler):
    handler.submit({0: gallery.records(gallery.topics.events)[handler.assign([0])[0] :]})


def test_a_second_fleet_writes_only_once_the_first_has_no_ingest_worker(new_gallery, open_handler):
    gallery = new_gallery().create(partitions=1)
    (first, its_state), (second, state) = open_handler(gallery, "a*"), open_handler(gallery)
    store = state.metadata.current().store

    def report(name, role, fleet):
        registry.report(store, registry.WorkerReport(name, role, "", True, 0, None, 0, fleet=fleet.name))

    report("first", "all", its_state.fleet)
    assert first.assign([0]) == {0: 0}
    report("second", "ingest", state.fleet)
    report("searcher", "search", its_state.fleet)
    assert second.assign([0]) == {}
    first.poll(time.monotonic())  # it has not been fenced off

    registry.sign_off(store, "first")
    assert second.assign([0]) == {0: 0}
    first.close()
    assert first.assign([0]) == {}


def test_no_event_is_lost_if_kafka_fails_while_events_are_checked(new_gallery, open_handler, monkeypatch):
    gallery, calls, since = new_gallery().create(partitions=1), count(), erasures_topic.format_3_since

    def fail_once(cluster):
        if next(calls) == 0:
            raise KafkaFailure("no broker answers")
        return since(cluster)

    monkeypatch.setattr(erasures_topic, "format_3_since", fail_once)
    gallery.send({"id": "before", "vector": FACE})
    gallery.send({"op": "watch", "person": "Ann", "watchlist": None})
    handler, state = open_handler(gallery)
    read(gallery, handler)
    try:
        handler.poll(time.monotonic())
    except Unavailable:  # the loop then starts the handler afresh
        handler.close()
    state.ends = {0: 2}
    read(gallery, handler)
    handler.ask_for_check()
    wait_for(lambda: handler.poll(time.monotonic()) and handler.committable() == {0: 2})
    assert list(gallery.stored()) == ["before"]


def test_a_backlog_behind_a_full_redis_is_read_once_and_spares_its_faces(
    new_gallery, open_handler, monkeypatch, tmp_path
):
    with RedisServer(tmp_path / "redis") as server, ExitStack() as ending:
        gallery, spans, read_spans = (
            new_gallery(redis=SecretStr(server.url)).create(partitions=1),
            [],
            whole_topic.read_spans,
        )
        ending.callback(gallery.redis.config_set, "maxmemory", 0)
        handler, _ = open_handler(gallery)
        soon = int(time.time() * 1000) + 3000
        gallery.send([{"id": face_id, "vector": FACE, "expires_at": soon} for face_id in ("saved", "gone")])
        read(gallery, handler)
        handler.poll(time.monotonic())
        gallery.redis.config_set("maxmemory", 1)
        gallery.send({"id": "stuck", "vector": FACE})
        gallery.send({"op": "update", "id": "saved", "expires_at": soon + 3_600_000})
        read(gallery, handler)
        monkeypatch.setattr(whole_topic, "read_spans", lambda *given: spans.extend(given[2][0]) or read_spans(*given))

        def step():
            handler.poll(time.monotonic() + next(seconds))  # so that no retry is waited for
            if handler.lookahead_wanted.is_set():
                handler.lookahead_wanted.clear()
                handler.look_ahead()
            return list(gallery.stored())

        seconds = count(step=2)
        wait_for(lambda: step() == ["saved"])
        assert (step(), step(), spans) == (["saved"], ["saved"], [1, 2])
        gallery.redis.config_set("maxmemory", 0)
        wait_for(lambda: sorted(step()) == ["saved", "stuck"])
