"""Damaged records, and the path that a worker takes them along."""

import base64
import json
from copy import deepcopy
from types import SimpleNamespace
from unittest import mock

import msgpack
import numpy as np
from msgspec.structs import replace

from faceleaf.errors import BY_CODE, BadInput
from faceleaf.protocol import codec, events, requests
from faceleaf.protocol.events import Upsert, check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.protocol.replies import Failure
from faceleaf.store.faces import StoredFace
from faceleaf.store.layouts import VERSION
from faceleaf.store.records import Block, pack_face, unpack_face
from faceleaf.worker.search.decoding import check_vectors, read_job

DIM = 3
GALLERY = GallerySettings.of(dim=DIM, metric="cosine", thumbnails=True)
_HISTORY = SettingsHistory.of(GALLERY)

ODD_VALUES = [
    *(None, True, 0, -1, 2**64 - 1, 10**400, -(10**400), 1.5, 1e300, 5e-324, float("nan"), float("inf"), -float("inf")),
    *("", "\0", "\udcff", "AAAA", "é" * 300, b"", b"\xff" * 4 * DIM, msgpack.ExtType(1, b"x"), msgpack.Timestamp(1)),
]
ODD_VALUES += [
    shape
    for odd in ODD_VALUES
    for shape in ([odd], [odd] * DIM, [[odd] * DIM], [[odd, odd], [odd, odd]], {"k": odd}, {odd: "v"})
] + [[], [[]], {}]

_VECTOR = [0.5, -1.25, 2.0]
_BYTES = np.array(_VECTOR, "<f4").tobytes()
_FACE = {"id": "f", "vector": _VECTOR, "person": "Zoe\u0308", "camera": 4, "tags": {"watchlist": "w", "k": "v"}}
_FACE |= {"seen_at": 1709649000000, "expires_at": 4e12, "quality": 0.5, "ref": "r", "replace": True}
_MESSAGES = [
    *(_FACE | {"vector": vector} for vector in (_VECTOR, _VECTOR, _BYTES, base64.b64encode(_BYTES).decode())),
    *(
        {"op": op, "id": 1, "person": "p", "to": "q", "watchlist": "w", "similar": [1], "ref": "r"}
        for op in events.KINDS
    ),
    *(_FACE | {"vector": _BYTES, "thumbnail": b"\xff\xd8\xff."}, _FACE | {"thumbnail": "/9j/AA=="}),
    {"op": "update", "id": 1, "clear": ["ref"], "tags": {"k": "v"}},
    {"op": "u", "before": _FACE, "after": _FACE, "source": {}},
    {"schema": {}, "payload": _FACE | {"__deleted": "true"}},
    {"vector": _BYTES, "k": 3, "min_similarity": 0.5, "by": "person", "after": [[0, 1], [1, 2]], "timeout_ms": 100},
    {"id": "f", "filter": {"camera": ["c"], "tags": {"k": "v"}, "since": 0}, "recall": 0.9, "max_staleness_ms": 0},
    {"op": "people", "prefix": "p", "limit": 5, "cursor": "ncA"},
    {"op": "watchlists", "query": "p 1", "watchlist": "w", "like": "P1"},
    {"op": "get", "ids": ["f", 1]},
]
_KINDS = (*events.KINDS.values(), *requests.KINDS.values(), requests.Filter)
_WORDS = sorted({name for kind in _KINDS for name in kind.__struct_fields__} | {*events.KINDS, *requests.KINDS})
_WORDS += ["payload", "schema", "before", "__op", "d", "action", "person_id", "\ufb2c" * 200, "\U0001d160" * 256]
_SPLINTERS = [bytes([byte]) for byte in b"\0\n\r\t \"',;:.-+eE0189[]{}()#=\\\x80\x90\xc0\xc4\xca\xcb\xdc\xdd\xdf\xff"]
_SPLINTERS += [b"NaN", b"1e999", b"9" * 30, b"\\ud800", b"\xef\xbb\xbf", b"\xff" * 4, "\u0663".encode(), "²".encode()]


def encodings(message):
    """As each encoding that can spell it."""
    for encode in (lambda it: msgpack.packb(it, unicode_errors="surrogateescape"), lambda it: json.dumps(it).encode()):
        try:
            yield encode(message)
        except (TypeError, OverflowError, UnicodeError):
            continue


def damaged_bytes(value, rng):
    value = bytearray(value)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at, other = rng.randint(0, len(value)), rng.randint(0, len(value))
        added = rng.choice((b"", rng.randbytes(1), rng.choice(_SPLINTERS), value[other : other + rng.randint(1, 30)]))
        value[at : at + rng.choice((0, 1, 1, len(added), 8))] = added
    return bytes(value)


def damaged_fields(value, rng, words=_WORDS):
    """A copy in which some entry, at any depth, is replaced, removed, renamed or added."""
    whole = holder = [deepcopy(value)]
    key = 0
    while isinstance(inner := holder[key], dict | list) and inner and rng.random() < 0.85:
        holder, key = inner, rng.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
    odd, action = deepcopy(rng.choice(rng.choice((ODD_VALUES, words, [value])))), rng.random()
    if action < 0.6 or holder is whole:
        holder[key] = odd
    elif action < 0.7 or isinstance(holder, list):
        del holder[key]
    else:
        holder[rng.choice(words)] = holder.pop(key) if action < 0.85 else odd
    return whole[0]


def damaged_record(rng):
    message = rng.choice(_MESSAGES) if rng.random() < 0.6 else rng.choices(_MESSAGES[: rng.choice((3, 99))], k=3)
    for _ in range(changes := rng.randrange(3)):
        message = damaged_fields(message, rng)
    value = rng.choice([*encodings(message)] or [b"\0\0\0\0\1{}"])
    return damaged_bytes(value, rng) if not changes or rng.random() < 0.1 else value


def as_events(value):
    """All the way to the bytes that Redis and the rejections topic would get."""
    checked = check_records([value], GALLERY)
    for refused in checked.refused:
        assert issubclass(BY_CODE[refused.error.code], BadInput)
        for as_json in (False, True):
            codec.encode(refused.notice("t", 0, 0), as_json)
    assert np.isfinite(checked.vectors).all()
    versioned = [(VERSION.pack(1, 0, 0, place), event) for _, place, event in checked.accepted]
    others = [event for _, event in versioned if not isinstance(event, Upsert)]
    assert [
        events.read_event(codec.decode(codec.encode(events.as_message(each))).messages[0]) for each in others
    ] == others
    faces = [StoredFace.of(event, version) for version, event in versioned if isinstance(event, Upsert)]
    records = [pack_face(face, face.deadline(_HISTORY)) for face in faces]
    # Redis keeps a picture apart from its face.
    assert [unpack_face(record).face for record in records] == [replace(face, thumbnail=None) for face in faces]
    return checked, Block(np.arange(len(records)), records, DIM)


def as_requests(value):
    job = read_job(SimpleNamespace(value=value), GALLERY, faces=10, now=0, age=0)
    check_vectors([job], GALLERY)
    assert [answer is None for answer in job.answers] == [place in job.open for place in range(len(job.answers))]
    assert 0 <= job.answer_by <= job.abandoned_at <= 60
    job.fail(BadInput("unanswered"))
    assert len(codec.decode(job.reply()).messages) == len(job.answers)
    return [answer.error.code for answer in job.answers if isinstance(answer, Failure)]


def check_record(value):
    """Returns whether an event was accepted."""
    checked, block = as_events(value)
    block.faces()
    as_sightings, answers = check_records([value], GALLERY, are_sightings=True), as_requests(value)
    assert "internal" not in answers
    assert len(checked.accepted) + len(checked.refused) == len(answers)
    are_faces = {place for _, place, event in checked.accepted if isinstance(event, Upsert)}
    assert are_faces <= {place for _, place, _ in as_sightings.accepted}
    with mock.patch.object(events, "decode_plain", lambda *_: None):
        general = check_records([value], GALLERY)
    assert checked.accepted == general.accepted
    assert [str(each.error) for each in checked.refused] == [str(each.error) for each in general.refused]
    return bool(checked.accepted)
