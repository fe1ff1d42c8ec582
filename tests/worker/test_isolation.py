"""What galleries share in one worker, and that one's trouble there is no other's."""

import secrets
import time
from contextlib import ExitStack
from math import inf
from types import SimpleNamespace

import pytest

from faceleaf.errors import Unavailable
from faceleaf.kafka import Ack, Cluster, Record, SharedProducer, open_producer
from faceleaf.protocol.gallery import Topics
from faceleaf.replica import breaker
from faceleaf.replica.breaker import Breaker
from faceleaf.replica.metadata import MetadataCache
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker import outbox
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import Handler
from faceleaf.worker.ingest import EventHandler
from faceleaf.worker.loop import ConsumerLoop
from faceleaf.worker.request_memory import MOST_BYTES, Allowance, RequestMemory
from faceleaf.worker.subscription import Subscription
from tests.harness import KAFKA_CLIENTS, random_faces, wait_for


class Reader(Handler):
    """Keeps the values that it is given. With no `start`, it fails to name one."""

    from_committed = False
    fetch_wait = 0.05

    def __init__(self, topic, group, start=0):
        self.topic, self.group, self.start = topic, group, start
        self.opened, self.values, self._metrics = 0, [], Metrics()
        gallery = SimpleNamespace(name=topic, topics=Topics(topic), metrics=self._metrics)
        self.subscription = Subscription("ingest", self, gallery)

    @property
    def outages(self):
        return sum(sample.value for sample in self._metrics.errors.collect()[0].samples)

    def open(self):
        self.opened += 1

    def assign(self, partitions):
        if self.start is None:
            raise Unavailable("no start is known")
        return dict.fromkeys(partitions, self.start)

    def submit(self, polled):
        self.values += [record.value for records in polled.values() for record in records]

    def poll(self, now):
        return 0.05

    def committable(self):
        return {0: len(self.values)}


@pytest.mark.parametrize("backend", KAFKA_CLIENTS)
def test_topics_that_cannot_be_read_stop_no_other(server_settings, backend):
    settings, group = server_settings.model_copy(update={"kafka_client": backend}), f"shared-{secrets.token_hex(4)}"
    starts = {"sound": 0, "past-the-end": 7, "also-past": 7, "startless": None}
    sound, *broken = readers = [Reader(f"{group}-{name}", group, start) for name, start in starts.items()]
    with ExitStack() as stack:
        cluster, producer = stack.enter_context(Cluster(settings)), stack.enter_context(open_producer(settings))
        stack.callback(cluster.delete_topics, [reader.topic for reader in readers])
        stack.callback((loop := ConsumerLoop("ingest", settings, SharedProducer(settings))).close)
        for reader in readers:
            cluster.create_topic(reader.topic, 1, 1, {})
            producer.deliver(reader.topic, b"first")
            loop.add(reader.subscription)

        def run_until(condition):
            wait_for(lambda: time.sleep(loop.step()) or condition(), every=0)

        run_until(lambda: all(reader.outages for reader in broken))
        producer.deliver(sound.topic, b"meanwhile")
        for reader in broken[1:]:
            reader.start = 0
        run_until(lambda: len(sound.values) == 2 and broken[0].subscription.why_unreadable and broken[2].values)
    assert (sound.values, sound.opened, sound.outages) == ([b"first", b"meanwhile"], 1, 0)
    assert "no longer holds the next record" in broken[0].subscription.why_unreadable


class Unanswered:
    """In a producer's place, so that the test decides when each message is confirmed."""

    def __init__(self):
        self.waiting = []

    def connect(self):
        return self

    def send(self, topic, value, done, **_):
        self.waiting.append(done)

    def answer(self, outcome=None):
        self.waiting.pop(0)(outcome or Ack("alerts", 0, 0, 0))


def test_offsets_follow_what_kafka_has_confirmed_without_waiting_for_the_rest():
    reader, kafka = Reader("sightings", "group"), Unanswered()
    reader.subscription.open(kafka)

    def alert_and_commit():
        reader.values.append(b"sighting")
        reader.outbox.send("alerts", b"alert")
        return reader.subscription.confirmed_offsets(0)

    assert [alert_and_commit(), alert_and_commit()] == [{}, {}]
    kafka.answer()
    assert alert_and_commit() == {0: 1}
    kafka.answer(Unavailable("timed out"))
    with pytest.raises(Unavailable, match="timed out"):
        alert_and_commit()


def test_events_wait_behind_an_unconfirmed_rejection_and_the_thread_does_not(new_gallery):
    gallery, kafka, paused = new_gallery().create(partitions=1), Unanswered(), set()
    for value in b"no event", {"id": "good", "vector": random_faces(1)[0].tobytes()}:
        gallery.send(value)
    state = GalleryState(gallery.name, MetadataCache(gallery.redis, gallery.name))
    handler = EventHandler(gallery.cluster, state)
    handler.partitions = SimpleNamespace(
        owned=[0], position=lambda _: None, pause=paused.update, resume=paused.difference_update
    )
    Subscription("ingest", handler, state).open(kafka)
    handler.assign([0])
    handler.submit({0: gallery.records(gallery.topics.events)})
    handler.poll(time.monotonic())
    assert (list(gallery.stored()), handler.committable(), paused) == ([], {0: 0}, set())
    handler.submit({0: [Record("", 0, 2 + at, 0, None, b"[" + b" " * 900_000 + b"]", ()) for at in range(10)]})
    handler.poll(time.monotonic())
    assert (list(gallery.stored()), handler.committable(), paused) == ([], {0: 0}, {0})
    kafka.answer()
    wait_for(lambda: handler.poll(time.monotonic()))
    assert (list(gallery.stored()), handler.committable(), paused, kafka.waiting) == (["good"], {0: 12}, set(), [])


def test_a_gallery_whose_messages_pile_up_stops_until_they_have_their_outcome(monkeypatch):
    monkeypatch.setattr(outbox, "_STALLED_SECONDS", 0)
    reader, kafka = Reader("sightings", "group"), Unanswered()
    reader.subscription.open(kafka)
    with reader.subscription:
        for _ in range(10_000):
            reader.outbox.send("alerts", b"alert")
    assert (len(kafka.waiting), reader.outages, reader.subscription.is_due(inf)) == (2000, 1, False)
    while kafka.waiting:
        kafka.answer()
    assert reader.subscription.is_due(inf)


def test_only_one_search_of_a_worker_waits_out_a_frozen_redis(monkeypatch):
    monkeypatch.setattr(breaker, "_SLOW_SECONDS", 0)
    shared, asked = Breaker(), []
    first, second = Breaker(shared), Breaker(shared)

    def read(own):
        with pytest.raises(Unavailable, match="frozen"), own.guard():
            asked.append(own)
            raise Unavailable("frozen")

    for own in first, second, first:
        read(own)
    assert asked == [first]
    second.reset()  # its faces are on another node of a Cluster
    for own in first, second:
        read(own)
    assert asked == [first, second]


def test_floods_share_one_bound_on_memory_and_leave_room_for_a_quiet_gallery():
    memory = RequestMemory()
    *flooded, quiet = [Allowance(memory) for _ in range(100)]

    def admitted(allowance, count):
        while count and allowance.room > 0:
            allowance.add(2**16)
            count -= 1
        return not count

    for allowance in flooded:
        assert not admitted(allowance, 600)
    assert flooded[0].held_bytes == MOST_BYTES
    assert memory.held_bytes == sum(allowance.held_bytes for allowance in flooded) <= 256 * 2**20
    assert admitted(quiet, 3)
    for allowance in flooded:
        allowance.clear()
    assert admitted(quiet, 500)
