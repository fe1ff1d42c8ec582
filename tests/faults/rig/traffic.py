"""Seeded streams of events and searches. Every reply is checked against the model as it arrives."""

import random
import time
from bisect import bisect_left
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event, Lock

from faceleaf import Client
from faceleaf.errors import Overloaded, Stale, Timeout, Unavailable
from tests.faults.rig.alerts import Alerts
from tests.faults.rig.availability import Availability
from tests.faults.rig.events import BAD, DIM, NEAR, THRESHOLD, Bulk, Decisions
from tests.faults.rig.history import History
from tests.faults.rig.model import Model
from tests.faults.rig.sender import Sender
from tests.harness import KAFKA_CLIENTS, random_faces

WHOLE = {"k": 1000, "exact": True}

_QUERIES = random_faces(1000, DIM, seed=0)
_TICK_SECONDS = 0.002  # Kafka's append times order partitions only to the millisecond
_WRITE_PAUSE = 0.03
_SEARCH_PAUSE = 0.05
_MOST_ARRAYS_AHEAD = 8


class Traffic:
    """Each record goes to a random partition once the one before it is acknowledged, so the true order is known.

    The bulk load, of `bulk_rate` events a second, touches other faces and people, and so has a model of its own.
    """

    def __init__(self, gallery, partitions, seed, bulk_rate=0):
        self.model, self.bulk_model = Model(THRESHOLD), Model(THRESHOLD)
        self.history, self.availability = History(), Availability()
        self.events = Counter()  # by op
        self.searches = Counter()  # by outcome
        self.refused = set()  # (partition, offset, place, code)
        self.floor = 0  # every worker has shown this step, so none may ever go behind it
        self.max_staleness = gallery.store().settings.max_staleness
        self.partitions = list(range(partitions))
        self.sender = Sender(gallery.settings.kafka)
        self.clients = {name: open_client(gallery, name) for name in KAFKA_CLIENTS}
        self.client = self.clients[gallery.settings.kafka_backend]
        self.bulk_rate = bulk_rate
        self._gallery = gallery
        self._decisions, self._bulk = Decisions(seed), Bulk(seed)
        # A label of an unnamed face is not repeated for the history, if the first shard alone loses it.
        self._alerts = Alerts(self.model, seed, of_unnamed_faces=gallery.store().settings.shards == 1)
        self.upsert = self._decisions.upsert
        self._routes, self._rng = random.Random(seed), random.Random(-seed)
        self._lock = Lock()
        self._acknowledged = (0, {})  # steps, and each partition's last offset
        self._acknowledged_at = [(0.0, 0)]  # (time, steps)
        self._wrong = []

    @property
    def after(self):
        return sorted(self._acknowledged[1].items())

    def write(self, *events, partition=0, **options):
        """One record. Not while `flowing`."""
        codes = []
        for event in events:
            codes.append("bad_field" if event == BAD else self.model.apply(_known_fields(event)))
            self.history.take_step(self.model.faces)
        self.availability.note_write(self.history.steps)
        self._send(events, codes, partition, self.history.steps, **options)
        self._acknowledged_at.append((time.monotonic(), self.history.steps))

    def write_at_random(self):
        self.write(
            *self._decisions.record(), *self._alerts.next_events(), partition=self._routes.choice(self.partitions)
        )
        if alert := self._alerts.next_alert(int(time.time() * 1000)):
            self.sender.send(self._gallery.topics.alerts, 0, alert)
            time.sleep(_TICK_SECONDS)

    def write_bulk(self):
        events = self._bulk.record()
        self._send(events, [self.bulk_model.apply(event) for event in events], self._rng.choice(self.partitions))

    def search(self, *, own_writes, timeout=60, whole=True, client=None):
        """A future of `ok` or an error code. Without `own_writes` it may be behind, by up to `max_staleness`."""
        first, offsets = self._acknowledged
        if not own_writes:
            recent = bisect_left(self._acknowledged_at, (time.monotonic() - self.max_staleness,))
            first = max(self.floor, self._acknowledged_at[recent - 1][1])
        query, outcome = self._rng.choice(_QUERIES), Future()

        def check(reply):
            code = "ok"
            try:
                self._wrong += self.history.faults_in(reply.result().matches, query, first, self.history.steps, whole)
                self.availability.note_answer(first)
            except (Stale, Timeout, Overloaded, Unavailable) as error:
                code = error.code
            except Exception as error:
                self._wrong.append(repr(error))
            with self._lock:
                self.searches[code] += 1
            outcome.set_result(code)

        options = {"after": sorted(offsets.items()) if own_writes else None, **(WHOLE if whole else {})}
        (client or self.client).submit(query, timeout=timeout, max_distance=NEAR, **options).add_done_callback(check)
        return outcome

    def reconnect(self, partitions, forget=()):
        """After the events topic has changed. The offsets of the partitions in `forget` may be used again."""
        self.sender = Sender(self._gallery.settings.kafka)
        vars(self._gallery).pop("producer", None)
        self.partitions = list(range(partitions))
        self._acknowledged = (self.history.steps, {part: last for part, last in self.after if part not in forget})

    def check(self):
        assert not self._wrong, f"{len(self._wrong)} wrong answers, such as {self._wrong[:3]}"

    @contextmanager
    def flowing(self, writes=True):
        stop = Event()

        def repeat(action, pause):
            while not stop.wait(pause):
                action()

        def load():
            """Like `Client.publish` it waits for the workers, so that a slow machine is not buried."""
            due, sent_at_steps = time.monotonic(), deque([0], maxlen=_MOST_ARRAYS_AHEAD)
            while not stop.wait(due - time.monotonic()):
                if sent_at_steps[0] <= self.availability.searchable_step:
                    self.write_bulk()
                    sent_at_steps.append(self.history.steps)
                due += Bulk.ARRAY / self.bulk_rate

        with ThreadPoolExecutor() as pool:
            flows = [pool.submit(repeat, self._search_at_random, _SEARCH_PAUSE)]
            flows += [pool.submit(repeat, self.write_at_random, _WRITE_PAUSE)] if writes else []
            flows += [pool.submit(load)] if writes and self.bulk_rate else []
            for flow in flows:
                flow.add_done_callback(lambda done: done.exception() and self._wrong.append(repr(done.exception())))
            try:
                yield
            finally:
                stop.set()
        for flow in flows:
            flow.result()

    def _search_at_random(self):
        rng = self._rng
        client = self.clients[rng.choice(KAFKA_CLIENTS)]
        with suppress(Unavailable):  # Kafka is down
            self.search(own_writes=rng.random() < 0.5, timeout=1, whole=rng.random() < 0.5, client=client)

    def _send(self, events, codes, partition, steps=0, **options):
        start = self._acknowledged[1].get(partition, 0)
        sent = self.sender.send(self._gallery.topics.events, partition, list(events), **options)
        offset = self.sender.offset_of(sent, start)
        with self._lock:
            self.events.update(event["op"] for event in events)
            self.refused |= {(partition, offset, place, code) for place, code in enumerate(codes) if code}
            known_steps, offsets = self._acknowledged
            last = max(offset, offsets.get(partition, 0))
            self._acknowledged = (max(steps, known_steps), offsets | {partition: last})
        time.sleep(_TICK_SECONDS)


def _known_fields(event):
    return {name: value for name, value in event.items() if name != "ignored"}


def open_client(gallery, kafka_client):
    client = Client(settings=gallery.settings.model_copy(update={"kafka_client": kafka_client}), timeout=60)
    gallery.callback(client.close, confirm=False)  # the workers are gone by then
    return client
