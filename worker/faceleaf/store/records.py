"""A stored face as bytes, and many of them as arrays.

A record is a header (`layouts.RECORD`), the vector as it was sent, its leaves, its tags' keys, and its text.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from faceleaf.protocol.replies import Face
from faceleaf.protocol.vectors import FLOAT
from faceleaf.store.faces import Decisions, Membership, StoredFace
from faceleaf.store.layouts import RECORD

LEAF = np.dtype("<i4")
KEY = np.dtype("<u8")


class _Text(msgspec.Struct, array_like=True, gc=False):
    """Later formats may add fields at the end."""

    id: str
    person: str | None
    camera: str | None
    seen_at: int | None
    tags: dict[str, str] | None
    ref: str | None
    quality: float | None
    expires_at: int | None
    checksum: int
    decisions: Decisions | None  # None for the usual face, which is just as it was sent
    gateway_key: str | None


Leaves = tuple[int, bytes]  # the checksum of the trained index that chose them, and their numbers
NO_LEAVES: Leaves = 0, b""


class Unpacked(NamedTuple):
    face: StoredFace
    leaves: Leaves
    deadline: int


_NO_DECISIONS = Decisions()
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(_Text).decode


def key_of(name: str | int | None) -> int:
    """A name as 64 bits, which is what filters compare. 0 stands for none."""
    return 0 if name is None else xxh3_64_intdigest(str(name).encode()) or 1


def shard_of(face_id: str, shards: int) -> int:
    return key_of(face_id) % shards if shards > 1 else 0


def tag_key(key: str, value: str) -> int:
    return xxh3_64_intdigest(_pack((key, value))) or 1


def _pack_tag_keys(tags: dict[str, str] | None) -> bytes:
    return b"".join([tag_key(*tag).to_bytes(KEY.itemsize, "little") for tag in tags.items()]) if tags else b""


def pack_face(face: StoredFace, deadline: int, leaves: Leaves = NO_LEAVES) -> bytes:
    """Without its thumbnail, which is stored apart."""
    (generation, packed_leaves), tags, decisions = leaves, face.tags, face.decisions
    tag_keys = _pack_tag_keys(tags)
    text = _pack(
        _Text(
            face.id,
            face.person,
            face.camera,
            face.seen_at,
            tags,
            face.ref,
            face.quality,
            face.expires_at,
            xxh3_64_intdigest(face.vector) & 0xFFFFFFFF,
            None if decisions == _NO_DECISIONS else decisions,
            face.gateway_key,
        )
    )
    text_at = RECORD.size + len(face.vector) + len(packed_leaves) + len(tag_keys)
    header = RECORD.pack(
        face.version,
        deadline,
        key_of(face.id),
        key_of(face.person),
        key_of(face.camera),
        face.seen_at or 0,
        generation,
        text_at,
        text_at + len(text),
        len(packed_leaves) // LEAF.itemsize,
        len(tag_keys) // KEY.itemsize,
        bool(decisions.watches),
        0,
        0,
    )
    return b"".join((header, face.vector, packed_leaves, tag_keys, text))


def unpack_face(record: bytes) -> Unpacked:
    version, deadline, _, _, _, _, generation, text_at, end, leaf_count, tag_count, _, _, _ = RECORD.unpack(record)
    tags_at = text_at - tag_count * KEY.itemsize
    leaves_at = tags_at - leaf_count * LEAF.itemsize
    text = _unpack(record[text_at:end])
    face = StoredFace(
        text.id,
        record[RECORD.size : leaves_at],
        version,
        text.person,
        text.camera,
        text.seen_at,
        text.tags,
        text.ref,
        text.quality,
        text.expires_at,
        text.decisions or Decisions(),
        text.gateway_key,
    )
    return Unpacked(face, (generation, record[leaves_at:tags_at]), int(deadline))


def unpack_text(packed: bytes) -> Face:
    """Without its watchlists, which also depend on its person."""
    text = _unpack(packed)
    return Face(text.id, text.person, text.camera, text.seen_at, text.tags, text.ref, text.quality, text.expires_at)


def face_watches(packed: bytes) -> list[Membership]:
    decisions = _unpack(packed).decisions
    return decisions.watches if decisions else []


def vector_checksum(packed: bytes) -> int:
    return _unpack(packed).checksum


class Block:
    """The faces found at some rows. `vacant` lists the rows that hold none."""

    def __init__(self, rows: NDArray[np.int64], records: Sequence[bytes | None], dim: int) -> None:
        self.records = [record for record in records if record]
        held = np.fromiter(map(bool, records), bool, len(records))
        self.rows, self.vacant = rows[held], rows[~held]
        self._dim = dim
        sizes = np.fromiter(map(len, self.records), np.int64, len(self.records))
        self._starts = np.cumsum(sizes) - sizes
        self._bytes = np.frombuffer(b"".join(self.records), np.uint8)
        self.headers = self._gather(self._starts, RECORD.dtype, 1)[:, 0]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        return self._gather(self._starts + RECORD.size, FLOAT, self._dim)

    @cached_property
    def versions(self) -> NDArray[np.uint64]:
        """Changes whenever a row is written by another upsert."""
        offset, partition, place = (self.headers[name].astype(np.uint64) for name in ("offset", "partition", "place"))
        origin = (offset << np.uint64(24)) ^ (partition << np.uint64(12)) ^ place
        versions: NDArray[np.uint64] = origin * np.uint64(0x9E3779B97F4A7C15) + self.headers["time"]
        return versions

    def texts(self) -> list[bytes]:
        return [record[at:] for record, at in zip(self.records, self.headers["text_at"].tolist(), strict=True)]

    def faces(self) -> list[Face]:
        return [unpack_text(text) for text in self.texts()]

    def stored(self) -> list[StoredFace]:
        return [unpack_face(record).face for record in self.records]

    def leaves(self, generation: int, copies: int) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
        """Which faces had their leaves chosen by this generation at ingest, and those leaves."""
        chosen = (self.headers["generation"] == generation) & (self.headers["leaf_count"] == copies)
        return chosen, self._gather(self._starts[chosen] + RECORD.size + self._dim * FLOAT.itemsize, LEAF, copies)

    def tag_keys(self) -> NDArray[np.uint64]:
        """(faces, the most tags of any), padded with 0."""
        counts = self.headers["tag_count"].astype(np.int64)
        firsts = self._starts + self.headers["text_at"] - counts * KEY.itemsize
        keys = np.zeros((len(self), counts.max(initial=0)), np.uint64)
        for column in range(keys.shape[1]):
            tagged = counts > column
            keys[tagged, column] = self._gather(firsts[tagged] + column * KEY.itemsize, KEY, 1)[:, 0]
        return keys

    def _gather(self, starts: NDArray[np.int64], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        if not len(starts) or not count:
            return np.empty((len(starts), count), dtype)
        return sliding_window_view(self._bytes, count * dtype.itemsize)[starts].view(dtype)
