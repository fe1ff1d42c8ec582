"""Feeds the writer by hand, with no Kafka, in any order that partitions can give."""

import secrets
import time
import zlib

import numpy as np

from faceleaf.kafka import Record
from faceleaf.protocol import codec
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsChange, SettingsHistory
from faceleaf.store import Store, rebuild_trigger
from faceleaf.store.layouts import VERSION
from faceleaf.store.watches import WatchReader
from faceleaf.writer.expiry import Spared
from faceleaf.writer.intake import Intake
from faceleaf.writer.merge import Merge
from faceleaf.writer.writer import Writer
from tests.faults.rig.model import Model

DIM = 8
THRESHOLD = 0.5
PARTITIONS = range(3)
LONG_AGO = 1_600_000_000_000  # so that only the positions keep a tombstone


def vector_of(face, frame=0):
    """Frames of one face lie within the threshold of each other, and different faces far apart."""
    base = np.random.default_rng(zlib.crc32(face.encode())).standard_normal(DIM, np.float32) * 10
    return (base + np.float32(frame / 1000)).tobytes()


class _SampledByHand(Merge):
    def __init__(self, feed):
        super().__init__(feed.writer.positions, feed.ends)
        self._feed = feed

    def _sample(self):
        feed = self._feed
        self._ends, self._sampled_ms = feed.known_ends or feed.ends(), feed.now or int(time.time() * 1000)


class Feed:
    """Events a millisecond apart. It is also the writer's recorder and index."""

    def __init__(self, redis, shards=1, history=None, **settings):
        settings = GallerySettings(
            **{"dim": DIM, "metric": "l2", "max_distance": THRESHOLD, "shards": shards} | settings
        )
        history = history or SettingsHistory.of(settings)
        self.store = Store.draft(redis, f"g-{secrets.token_hex(4)}", history, b"salt")
        for shard in self.store.shards:
            shard.start({})
        self.store.publish("no topic")
        self.model = Model(settings.max_distance)
        self.events = {partition: [] for partition in PARTITIONS}
        self.time = LONG_AGO
        self.now = None  # the worker's clock, if not the real one
        self.expected_refusals, self.refusals, self.erasures = {}, {}, []
        self.format_3_since = 0
        self.take_over()

    def take_over(self):
        """A new writer, which has read nothing."""
        self.writer = Writer(self.store, lambda: self.store.head().history, self, self)
        self.intake = Intake(_SampledByHand(self), lambda: self.format_3_since, self.store.first_model, self.conflicts)
        self.known_ends = None  # what Kafka says of its ends, if not the truth

    def append(self, partition, op, **fields):
        self.time += 1
        event = {"op": op, **fields}
        if code := self.model.apply(
            {key: value for key, value in event.items() if key not in ("expires_at", "thumbnail", "until", "model")}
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

    def read(self, *partitions, most=None):
        """What the writer has not read of these partitions."""
        for partition in partitions or list(self.events):
            unread = list(enumerate(self.events[partition]))[self.intake.merge.start_of(partition) :][:most]
            records = [Record("events", partition, offset, at, None, value, ()) for offset, (at, value) in unread]
            self.intake.merge.add(partition, records)

    def step(self, spared=None):
        return self.writer.step(self.intake, spared and Spared(spared, self.now))

    def settle(self):
        while self.step():
            pass

    def finish(self):
        self.read()
        self.settle()
        assert self.intake.merge.is_empty and not self.writer.has_work_in_hand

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

    def send(self, effects):
        self.erasures += effects.erasures
        for refusal in effects.refusals:
            _, partition, offset, _ = VERSION.unpack(refusal.version)
            assert (refusal.record.partition, refusal.record.offset) == (partition, offset)
            self.refusals[partition, offset] = refusal.error.code

    def conflicts(self):
        return {(*record, 0): self.time for record, code in self.refusals.items() if code == "conflict"}

    def has_confirmed(self):
        return True

    def choose_leaves(self, vectors):
        return 0, np.empty((len(vectors), 0), np.int32)

    def note_erased(self, vectors):
        rebuild_trigger.note_erased(self.store, vectors)


def random_event(rng, number, ops=None):
    """Few ids, names, faces and lists, so that events meet often."""
    weights = {"upsert": 12, "delete": 2, "label": 3, "update": 1, "rename": 1, "erase": 1, "watch": 3, "unwatch": 3}
    op = rng.choices(*zip(*((op, weight) for op, weight in weights.items() if not ops or op in ops), strict=True))[0]
    face_id, person, watchlist = f"f{rng.randrange(10)}", f"p{rng.randrange(4)}", f"l{rng.randrange(2)}"
    tags = rng.choice([{}, {}, {"tags": {"watchlist": watchlist}}, {"tags": {"door": "a"}}])
    if op == "upsert":
        vector = vector_of(rng.choice([face_id, face_id, face_id, f"stranger {rng.randrange(9)}"]), rng.randrange(25))
        flags = {flag: True for flag in ("replace", "readmit") if rng.random() < 0.15}
        fields = {"id": face_id, "vector": vector, "ref": f"r{number}", **rng.choice([{}, {"person": person}])}
        return op, fields | tags | flags
    subject = rng.choice([{"id": face_id}, {"person": person}])
    return op, {
        "delete": {"id": face_id},
        "label": {"id": face_id, "person": rng.choice([person, person, None])},
        "update": {"id": face_id, "camera": f"c{number}", **tags, **rng.choice([{}, {"clear": ["ref"]}])},
        "rename": {"person": person, "to": f"p{rng.randrange(4)}"},
        "erase": {"person": person, "similar": [face_id]},
        "watch": subject | {"watchlist": watchlist},
        "unwatch": subject | {"watchlist": rng.choice([watchlist, watchlist, None])},
    }[op]
