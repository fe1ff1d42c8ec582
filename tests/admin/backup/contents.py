"""A gallery's contents in a form that compares, and a way to apply events with no worker."""

from faceleaf.admin.recorder import Recorder
from faceleaf.protocol import codec
from faceleaf.protocol.events import check_records
from faceleaf.store import writes
from faceleaf.store.consistent_read import read_gallery
from faceleaf.store.erasures import Digests
from faceleaf.store.layouts import VERSION
from faceleaf.store.ordering.sequencer import Sequencer
from faceleaf.store.shard import Position
from faceleaf.store.watches import WatchReader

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
    for shard in contents.shards:
        shard.unconfirmed.sort()
    states = [(state.positions, state.visible, state.tombstones, state.next_deadline) for state in store.states()]
    return stored_faces(gallery), contents, states, store.history, store.salt


def apply(store, events, partition=0, time_ms=None):
    """One record's events at the partition's next offset. All but upserts of new ids wait for `settle`."""
    at = store.positions().get(partition, Position())
    time_ms = time_ms or max(at.time + 1, START_MS)
    checked = check_records([codec.encode(events)], store.settings)
    assert not checked.refused
    versioned = [(VERSION.pack(time_ms, partition, at.offset, place), event) for _, place, event in checked.accepted]
    by_shard = writes.Packer(store.history, Digests(store.salt)).events(versioned)
    assert store.apply(partition, at.offset, Position(at.offset + 1, time_ms), by_shard)


def send_and_apply(gallery, events, partition=0):
    """As a worker that was stopped before its barrier could run."""
    sent = gallery.producer.send(gallery.topics.events, codec.encode(events), partition=partition).get(60)
    apply(gallery.store(), events, partition, sent.timestamp)


def settle(gallery, *events):
    """Apply these too, and run all that waits. Returns the ids and codes of what was refused."""
    if events:
        send_and_apply(gallery, list(events))
    refused = []

    def record(outcome):
        recorder.record(outcome)
        refused.extend((refusal.id, refusal.error.code) for refusal in outcome.refusals)

    with Recorder(gallery.settings) as recorder:
        Sequencer(gallery.store(), record).drain()
    return refused


def upserts(vectors, first=0, **fields):
    return [{"id": row, "vector": vector.tobytes(), **fields} for row, vector in enumerate(vectors, first)]


def deletes(ids):
    return [{"op": "delete", "id": face_id} for face_id in ids]
