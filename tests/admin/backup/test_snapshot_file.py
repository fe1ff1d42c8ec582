"""The file alone, with no servers."""

import io

import msgspec
import pytest

from faceleaf.admin import parts
from faceleaf.admin.backup import snapshot
from faceleaf.admin.backup.snapshot import Header, SnapshotReader, SnapshotWriter
from faceleaf.errors import BadInput, FaceleafError, SetupError
from faceleaf.protocol.events import Delete, Erase, Label, Rename, Unwatch, Update, Upsert
from faceleaf.store.erasures import Erasure
from faceleaf.store.faces import Decisions, Membership, StoredFace
from faceleaf.store.layouts import VERSION
from tests.harness import random_faces

VECTOR, AT = random_faces(1, 4)[0].tobytes(), VERSION.pack(2, 0, 0, 0)
HEADER = Header("g", 1.0, {"dim": 4, "metric": "l2"}, "topic", None, [{0: (1, 2)}])
WATCHES = [Membership("staff", AT, True)]
FACE = StoredFace(
    "a", VECTOR, AT, "Zoë", tags={"k": "v"}, decisions=Decisions(b"8 bytes.", None, True, watches=WATCHES)
)
EVENTS = [Upsert("a", VECTOR, "Zoë", tags={"k": "v"}, readmit=True), Delete("b"), Label("a", None), Erase("p", ["c"])]
EVENTS += [Rename("p", "q"), Update("a", clear=["ref"]), Unwatch(person="p")]
PARTS = [
    parts.Faces([FACE]),
    parts.Tombstones([(AT, "b")]),
    parts.Waiting.of(0, [(AT, event) for event in EVENTS]),
    parts.Unconfirmed([(AT, "a")], 0),
    parts.Watches([("Zoë", WATCHES)]),
    parts.Erasures([(b"digest", Erasure(AT, AT))]),
]


def written(contents=PARTS, header=HEADER, frames=()):
    file = io.BytesIO()
    writer = SnapshotWriter(file, header)
    for frame in frames:
        writer._put(frame)
    for part in contents:
        writer.write(part)
    writer.finish()
    return file.getvalue()


def read(content):
    file = io.BytesIO(content)
    file.name = "faces.snapshot"
    return list(SnapshotReader(file).parts())


def test_parts_come_back_as_written():
    assert (found := read(written())) == PARTS
    assert [event for _, event in found[2].events()] == EVENTS


def test_the_largest_faces_fit_their_frames():
    tags = {f"{number:😀>256}": "😀" * 256 for number in range(32)}
    faces = [StoredFace(str(number), VECTOR, AT, tags=tags, ref="😀" * 2048) for number in range(300)]
    assert [face for part in read(written([parts.Faces(faces)])) for face in part.items] == faces


def test_what_a_later_version_adds_is_passed_over_unless_it_is_needed():
    header = msgspec.to_builtins(HEADER, builtin_types=[bytes]) | {"settings": {**HEADER.settings, "new": 1}, "new": 1}
    face = {"type": "faces", "items": [msgspec.to_builtins(FACE, builtin_types=[bytes]) | {"picture": b"."}]}
    assert read(written([], header, [{"type": "pictures", "optional": True}, face])) == PARTS[:1]
    with pytest.raises(SetupError, match="'pictures', which is new to this version; upgrade"):
        read(written(frames=[{"type": "pictures"}]))


def test_every_cut_and_every_flipped_bit_is_noticed():
    good = written()
    for at in range(len(good)):
        flipped = [good[:at] + bytes([good[at] ^ 1 << bit]) + good[at + 1 :] for bit in range(8)]
        for content in (good[:at], *flipped):
            with pytest.raises(FaceleafError, match=r"faces\.snapshot"):
                read(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (written() * 2, "follows its end"),
        (written().replace(b"\n", b"\r\n"), "copied as text"),
        (b"\xef\xbb\xbf" + written(), "saved as text"),
        (b"id,vector\n", "faceleaf import"),
        (written([parts.Faces([StoredFace("a", VECTOR * 2, AT)])]), "32 bytes"),
        (written([parts.Unconfirmed([(AT, "a")], 1)]), "does not fit"),
    ],
    ids=["doubled", "crlf", "bom", "csv", "dimension", "shard"],
)
def test_a_wrong_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(snapshot, "FORMAT", 4)
        content = written()
    with pytest.raises(SetupError, match="format 4, newer than 3; upgrade"):
        read(content)
