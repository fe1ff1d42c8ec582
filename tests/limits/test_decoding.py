"""Seeded properties of message decoding: whatever arrives, each message is accepted or refused with a cause."""

import base64
import json
from unicodedata import normalize

import msgpack
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from faceleaf.errors import BadInput
from faceleaf.protocol import codec, events, requests
from tests.limits.fuzz_records import DIM, ODD_VALUES, as_events, as_requests, encodings

# The threads of other tests' Kafka clients draw random numbers meanwhile.
pytestmark = pytest.mark.filterwarnings("ignore:Do not use the `random` module")

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)

names = st.text(min_size=1, max_size=6) | st.integers(-(2**63), 2**64 - 1)
times = st.integers(10**12, 10**13)
vectors = st.lists(st.floats(0.5, 8, width=32) | st.floats(-8, -0.5, width=32), min_size=DIM, max_size=DIM)
tags = st.dictionaries(st.text(max_size=3), st.text(max_size=3), max_size=3)
optional = {"person": names, "camera": names, "seen_at": times, "expires_at": times, "tags": tags, "ref": st.text()}
upserts = st.fixed_dictionaries({"id": names, "vector": vectors}, optional=optional | {"quality": st.floats(0, 1)})

GOOD = {"id": "good", "vector": [1, 2, 3]}
EVENTS = {
    "upsert": GOOD,
    "update": {"id": 1, "ref": "r"},
    "rename": {"person": 1, "to": 2},
    "unwatch": {"person": 1},
    "delete": {"id": 1},
    "label": {"id": 1},
    "erase": {"person": 1},
    "watch": {"id": 1, "watchlist": "x"},
    "verdict": {"alert_id": "a", "verdict": "seen"},
    "exclude": {"alert_id": "a", "id": "1", "vector": [1, 2, 3], "as_of": "00" * 20},
    "forget": {"alert_id": "a"},
}
REQUESTS = {
    "search": {"vector": [1, 2, 3]},
    "people": {},
    "faces": {"person": 1},
    "describe": {},
    "watchlists": {},
    "lists": {},
    "visits": {"person": 1},
    "get": {"ids": [1]},
}


def strays(kinds, good):
    for op, kind in kinds.items():
        for odd in ODD_VALUES:
            for field in (*kind.__struct_fields__, "op", "unknown"):
                yield {"op": op} | good[op] | {field: odd}


def test_no_value_in_any_field_of_an_event_harms_its_neighbours():
    for stray in [*strays(events.KINDS, EVENTS), *ODD_VALUES]:
        for value in encodings([GOOD, stray, GOOD]):
            checked, _ = as_events(value)
            accepted = [place for _, place, _ in checked.accepted]
            assert (accepted, [refused.place for refused in checked.refused]) in [([0, 1, 2], []), ([0, 2], [1])]


def test_no_value_in_any_field_of_a_request_harms_its_neighbours():
    good = REQUESTS["search"]
    filters = [good | {"filter": {field: odd}} for field in requests.Filter.__struct_fields__ for odd in ODD_VALUES]
    for stray in [*strays(requests.KINDS, REQUESTS), *filters, *ODD_VALUES]:
        for value in encodings([good, stray, good]):
            assert as_requests(value)[::2] == [BadInput.code] * 2


@seeded
@given(st.lists(upserts, min_size=1, max_size=3))
def test_every_spelling_of_a_face_is_stored_as_it_was_sent(faces):
    packed = [face | {"vector": np.array(face["vector"], "<f4").tobytes()} for face in faces]
    texts = [face | {"vector": base64.b64encode(face["vector"]).decode()} for face in packed]
    pretty = b"\xef\xbb\xbf\r\n " + json.dumps(texts, ensure_ascii=False, indent=1).encode()
    for value in (*encodings(faces), msgpack.packb(packed), pretty):
        _, block = as_events(value)
        assert block.vectors.tolist() == [face["vector"] for face in faces]
        for sent, stored in zip(faces, block.faces(), strict=True):
            named = {field: normalize("NFC", str(sent[field])) for field in ("person", "camera") if field in sent}
            named |= {"id": str(sent["id"]), "watchlists": []}
            if "tags" in sent:
                named["tags"] = {normalize("NFC", key): normalize("NFC", value) for key, value in sent["tags"].items()}
            for field in stored.__struct_fields__:
                assert getattr(stored, field) == (sent | named).get(field)


@seeded
@given(
    upserts,
    st.booleans(),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 2), st.binary(max_size=2)), max_size=8),
)
def test_damaged_bytes_are_accounted_for(face, as_json, edits):
    value = bytearray(codec.encode([face, {"vector": face["vector"], "k": 3}], as_json))
    for at, removed, added in edits:
        at %= len(value) + 1
        value[at : at + removed] = added
        checked, _ = as_events(bytes(value))
        assert len(checked.accepted) + len(checked.refused) == len(as_requests(bytes(value)))


@seeded
@given(st.binary(max_size=40))
def test_any_bytes_are_accounted_for(value):
    checked, _ = as_events(value)
    assert len(checked.accepted) + len(checked.refused) == len(as_requests(value))
