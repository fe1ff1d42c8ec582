"""A gallery's contents in a form that compares, and a way to apply events with no worker."""

from itertools import islice

import numpy as np

from faceleaf.kafka import Deliveries, Record, SharedProducer
from faceleaf.protocol import codec
from faceleaf.store.consistent_read import read_gallery
from faceleaf.store.shard import Position
from faceleaf.store.watches import WatchReader
from faceleaf.writer.intake import Intake
from faceleaf.writer.merge import Merge
from faceleaf.writer.recorder import Recorder
from faceleaf.writer.writer import Writer

START_MS = 1_700_000_000_000


def faces_of(gallery):
    return {face_id: (face, vector.tobytes()) for face_id, (face, vector) in gallery.stored().items()}


def stored_faces(gallery):
    return {face.id: face for block in gallery.store().scan() for face in block.stored()}


def names(gallery):
    return {face.id: face.person for face in stored_faces(gallery).values()}


def watched(gallery):
    """The watchlists of people, by name, and those on faces, by ("id", id)."""
    found = dict(WatchReader(gallery.store()).changes().people)
    found |= {("id", face.id): face.decisions.watches for face in stored_faces(gallery).values()}
    return {subject: [each.watchlist for each in its] for subject, its in found.items() if its}


def whole(gallery):
    """All that decides what later events will do."""
    store = gallery.store()
    contents = read_gallery(store, lambda block: None)
    states = [(state.positions, state.visible, state.tombstones, state.next_deadline) for state in store.states()]
    return stored_faces(gallery), contents, states, store.history, store.salt


class _WithoutExpiry(Merge):
    settled_ms = 0


class _NoIndex:
    def choose_leaves(self, vectors):
        return 0, np.empty((len(vectors), 0), np.int32)

    def note_erased(self, vectors):
        pass


def apply(gallery, events, partition=0, time_ms=None, commits=None):
    """One record's events at the partition's next offset, whatever Kafka holds. Returns what was refused."""
    store, refused = gallery.store(), []
    with SharedProducer(gallery.settings) as producer:
        recorder = Recorder(gallery.topics, Deliveries(producer), 60)
        writer = Writer(store, lambda: store.history, recorder, _NoIndex())
        at = writer.positions.get(partition, Position())
        intake = Intake(_WithoutExpiry(writer.positions, dict), int, str)
        time_ms = time_ms or max(at.time + 1, START_MS)
        intake.merge.add(partition, [Record("events", partition, at.offset, time_ms, None, codec.encode(events), ())])
        for effects in islice(iter(lambda: writer.step(intake), None), commits):
            refused += ((refusal.id, refusal.error.code) for refusal in effects.refusals)
    return refused


def send_and_apply(gallery, events, partition=0, **options):
    sent = gallery.producer.send(gallery.topics.events, codec.encode(events), partition=partition).get(60)
    return apply(gallery, events, partition, sent.timestamp, **options)


def settle(gallery, *events):
    """Returns the ids and codes of those that were refused."""
    return send_and_apply(gallery, list(events))


def upserts(vectors, first=0, **fields):
    return [{"id": row, "vector": vector.tobytes(), **fields} for row, vector in enumerate(vectors, first)]


def deletes(ids):
    return [{"op": "delete", "id": face_id} for face_id in ids]
