"""Feeds the store by hand, with no Kafka, in any order that partitions can give."""

import secrets
import time
import zlib

import numpy as np

from faceleaf.protocol import codec
from faceleaf.protocol.events import check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsChange, SettingsHistory
from faceleaf.store import Store, writes
from faceleaf.store.erasures import Digests
from faceleaf.store.layouts import VERSION
from faceleaf.store.ordering.commit import align, are_aligned
from faceleaf.store.ordering.sequencer import Progress, Sequencer
from faceleaf.store.ordering.window import Sample
from faceleaf.store.queue import Sender
from faceleaf.store.shard import Position
from faceleaf.store.watches import WatchReader
from tests.faults.rig.model import Model

DIM = 8
THRESHOLD = 0.5
PARTITIONS = range(3)
LONG_AGO = 1_600_000_000_000  # so that only the positions keep a tombstone


def vector_of(face, frame=0):
    """Frames of one face lie within the threshold of each other, and different faces far apart."""
    base = np.random.default_rng(zlib.crc32(face.encode())).standard_normal(DIM, np.float32) * 10
    return (base + np.float32(frame / 1000)).tobytes()


class Feed:
    """Events with the versions that ingest would give them, a millisecond apart."""

    def __init__(self, redis, shards=1, history=None, **settings):
        settings = GallerySettings(
            **{"dim": DIM, "metric": "l2", "max_distance": THRESHOLD, "shards": shards} | settings
        )
        history = history or SettingsHistory.of(settings)
        self.store = Store.draft(redis, f"g-{secrets.token_hex(4)}", history, b"salt")
        for shard in self.store.shards:
            shard.start({})
        self.store.publish("no topic")
        self.digests = Digests(self.store.salt)
        self.model = Model(settings.max_distance)
        self.events = {partition: [] for partition in PARTITIONS}
        self.time = LONG_AGO
        self.now = None  # the worker's clock, if not the real one
        self.expected_refusals, self.refusals, self.erasures = {}, {}, []
        self.sequencer = Sequencer(self.store, self._record)

    def append(self, partition, op, **fields):
        self.time += 1
        event = {"op": op, **fields}
        if code := self.model.apply(
            {key: value for key, value in event.items() if key not in ("expires_at", "thumbnail")}
        ):
            self.expected_refusals[partition, len(self.events[partition])] = code
        self.events[partition].append((self.time, codec.encode(event)))

    def configure(self, **changes):
        self.time += 1
        history = self.store.head().history
        change = SettingsChange(self.time, history.latest.changed(**changes))
        self.store.set_history(SettingsHistory([*history.changes, change]))

    def ends(self):
        return {partition: len(events) for partition, events in self.events.items()}

    def apply(self, shard, partition, start, end):
        times, values = zip(*self.events[partition][start:end], strict=True)
        checked = check_records(values, self.store.settings)
        assert not checked.refused
        versioned = [(VERSION.pack(times[at], partition, start + at, 0), event) for at, _, event in checked.accepted]
        senders = [Sender(offset, True, b"%d" % offset) for offset in range(start, end)]
        parts = writes.Packer(self.store.head().history, self.digests, senders).events(versioned)
        return shard.apply(partition, start, Position(end, times[-1]), parts[shard.number])

    def read(self, *partitions):
        """All of these partitions, on every shard."""
        for partition in partitions or PARTITIONS:
            for shard in self.store.shards if self.events[partition] else ():
                assert self.apply(shard, partition, 0, len(self.events[partition]))

    def sample(self):
        """What the barrier notes before a step."""
        times = [at.time for state in self.store.states() for at in state.positions.values()]
        return Sample(max(times, default=0), self.now or int(time.time() * 1000), self.ends())

    def step(self, sample=None, spared=None):
        views = self.sequencer.read()
        if are_aligned(views):
            return self.sequencer.settle(self.store.head(), views, [sample or self.sample()], spared)
        align(views)
        return Progress.MORE

    def settle(self):
        while self.step() is Progress.MORE:
            pass

    def finish(self):
        self.read()
        self.settle()
        assert not any(state.pending for state in self.store.states())

    def run(self, *events):
        """Each event on partition 0, to its end. Returns the codes of those that were refused."""
        known = len(self.refusals)
        for event in events:
            self.append(0, **{"op": "upsert"} | event)
        self.finish()
        return list(self.refusals.values())[known:]

    def faces(self):
        faces = [face for block in self.store.scan() for face in block.stored()]
        assert len({face.id for face in faces}) == len(faces)
        return {face.id: face for face in faces}

    def names(self):
        return {face.id: face.person for face in self.faces().values()}

    def watched(self):
        joins = {("person", name): list(its) for name, its in WatchReader(self.store).changes().people.items()}
        for face in self.faces().values():
            subject = ("person", face.person) if face.person else ("id", face.id)
            joins.setdefault(subject, []).extend(face.decisions.watches)
        return {
            subject: list({each.watchlist: 0 for each in sorted(its, key=lambda each: each.joined, reverse=True)})[::-1]
            for subject, its in joins.items()
            if its
        }

    def assert_as_model(self):
        def shown(faces):
            return {key: (face.vector, face.person, face.ref, face.camera, face.tags) for key, face in faces.items()}

        assert shown(self.faces()) == shown(self.model.faces)
        assert self.watched() == self.model.watched()
        assert self.refusals == self.expected_refusals

    def _record(self, outcome):
        self.erasures += outcome.erasures
        for refusal in outcome.refusals:
            _, partition, offset, _ = VERSION.unpack(refusal.version)
            assert refusal.sender in (Sender(offset, True, b"%d" % offset), Sender())
            self.refusals[partition, offset] = refusal.error.code


def random_event(rng, number, ops=None):
    """Few ids, names, faces and lists, so that events meet often."""
    weights = {"upsert": 12, "delete": 2, "label": 3, "update": 1, "rename": 1, "erase": 1, "watch": 3, "unwatch": 2}
    op = rng.choices(*zip(*((op, weight) for op, weight in weights.items() if not ops or op in ops), strict=True))[0]
    face_id, person, watchlist = f"f{rng.randrange(10)}", f"p{rng.randrange(4)}", f"l{rng.randrange(2)}"
    tags = rng.choice([{}, {}, {"tags": {"watchlist": watchlist}}, {"tags": {"door": "a"}}])
    if op == "upsert":
        vector = vector_of(rng.choice([face_id, face_id, face_id, f"stranger {rng.randrange(9)}"]), rng.randrange(25))
        flags = {flag: True for flag in ("replace", "readmit") if rng.random() < 0.15}
        fields = {"id": face_id, "vector": vector, "ref": f"r{number}", **rng.choice([{}, {"person": person}])}
        return op, fields | tags | flags
    return op, {
        "delete": {"id": face_id},
        "label": {"id": face_id, "person": rng.choice([person, person, None])},
        "update": {"id": face_id, "camera": f"c{number}", **tags, **rng.choice([{}, {"clear": ["ref"]}])},
        "rename": {"person": person, "to": f"p{rng.randrange(4)}"},
        "erase": {"person": person, "similar": [face_id]},
    }.get(op) or rng.choice([{"id": face_id}, {"person": person}]) | {"watchlist": rng.choice([watchlist] * 5 + [None])}
