"""Packing by columns gives, to the byte, what checking and packing each face gives."""

from unittest import mock

import numpy as np
import pytest

from faceleaf.index import TrainedIndex
from faceleaf.kafka import Record
from faceleaf.protocol import codec
from faceleaf.protocol.events import check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.replica.replica import Generation
from faceleaf.store.erasures import Digests
from faceleaf.store.faces import StoredFace
from faceleaf.store.layouts import VERSION
from faceleaf.store.queue import Sender
from faceleaf.store.records import pack_face
from faceleaf.store.shard import Position
from faceleaf.store.writes import shard_of
from faceleaf.worker.ingest import batches

NOW = 1_700_000_000_000
SETTINGS = GallerySettings(dim=4, metric="cosine", shards=3, unnamed_lifetime=60, model="m", min_quality=0.5)
HISTORY = SettingsHistory.of(SETTINGS)
DIGESTS = Digests(b"salt")
GENERATION = Generation(1, 77, TrainedIndex.flat(4, "cosine"))
USUAL = [
    {},
    {"person": "Ann", "camera": "door", "seen_at": NOW - 5, "ref": "a.jpg", "quality": 0.5},
    {"expires_at": NOW + 1000},
    {"expires_at": NOW + 10**6, "tags": {}},
    {"person": "Bob", "expires_at": NOW + 10**6, "replace": True, "readmit": False},
    {"tags": {"watchlist": "staff"}, "readmit": True},
    {"person": "Ann", "tags": {"floor": "2", "watchlist": "staff", "gate": "b"}, "gateway_key": "lobby"},
]
UNUSUAL = [
    {"id": 7},
    {"id": ""},
    {"person": "Zoe\u0308"},
    {"camera": "c" * 1000},
    {"seen_at": NOW + 0.5},
    {"seen_at": 0},
    {"expires_at": NOW // 1000},
    {"tags": {"e\u0301": "x"}},
    {"tags": {str(number): "x" for number in range(100)}},
    {"ref": "r" * 10_000},
    {"quality": 0.4},
    {"quality": float("inf")},
    {"model": "another"},
    {"model": None},
    {"thumbnail": b"no picture"},
    {"vector": bytes(16)},
    {"vector": bytes(12)},
    {"op": "delete"},
]


def records_of(all_fields):
    """The first three in one array, and then one a record."""
    rng = np.random.default_rng(0)
    events = [
        {"id": f"f{number}", "vector": rng.random(4, np.float32).tobytes(), "model": "m"} | fields
        for number, fields in enumerate(all_fields)
    ]
    values = [codec.encode(each) for each in (events[:3], *events[3:])]
    return [Record("t", 2, 10 + 2 * at, NOW + at, None, value, ()) for at, value in enumerate(values)]


def batch_of(records):
    (batch,) = batches.Batcher(HISTORY, DIGESTS, GENERATION).batches(2, Position(10), records, 100)
    return batch


def assert_as_one_by_one(records, batch):
    checked = check_records([record.value for record in records], SETTINGS)
    expected = [[] for _ in range(SETTINGS.shards)]
    for source, place, sent in checked.accepted:
        if hasattr(sent, "vector"):
            face = StoredFace.of(sent, VERSION.pack(NOW + source, 2, records[source].offset, place))
            leaves = 77, GENERATION.trained.assign(checked.vectors[:1]).tobytes()
            record = pack_face(face, face.deadline(HISTORY), leaves, bool(sent.replace), bool(sent.readmit))
            digests = b"".join(DIGESTS.of_upsert(face.id, face.person, face.vector))
            waits = "watchlist" in (sent.tags or {})
            expected[shard_of(face.id, SETTINGS.shards)].append((face.version, face.id, record, digests, waits))
    columns = ((part.versions, part.ids, part.records, part.digests, part.must_wait) for part in batch.writes)
    assert [list(zip(*each, strict=True)) for each in columns] == expected
    assert [(each.source, str(each.error)) for each in batch.refused] == [
        (each.source, str(each.error)) for each in checked.refused
    ]
    assert sum(batch.kinds.values()) == len(checked.accepted)


def test_usual_upserts_need_no_check_one_by_one():
    records = records_of(USUAL)
    with mock.patch.object(batches, "check_records", side_effect=AssertionError):
        batch = batch_of(records)
    assert_as_one_by_one(records, batch)


@pytest.mark.parametrize("fields", UNUSUAL, ids=lambda fields: str(fields)[:30])
def test_an_unusual_event_among_them_is_checked_like_any_other(fields):
    records = records_of([*USUAL, fields])
    assert_as_one_by_one(records, batch_of(records))


def test_each_run_of_records_keeps_its_senders_encoding_and_correlation_id():
    records = records_of(USUAL)
    records[1].headers = records[2].headers = [(codec.CORRELATION_ID, b"a")]
    records[4].value = codec.encode({"id": "json", "vector": [1, 2, 3, 4], "model": "m"}, as_json=True)
    assert batch_of(records).writes[0].senders == [Sender(10), Sender(12, False, b"a"), Sender(16), Sender(18, True)]
