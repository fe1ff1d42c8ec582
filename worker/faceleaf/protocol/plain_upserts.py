"""The fast path for what most records hold: nothing but upserts, whose fields are known and of the right types.

It decodes straight into structs. Any other record takes the general path, which accepts the same and names each fault.
"""

import struct
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
import numpy as np

from faceleaf import limits
from faceleaf.protocol import vectors

Vector = TypeVar("Vector")

_MSGPACK_FLOATS: dict[int, np.dtype[Any]] = {0xCA: np.dtype(">f4"), 0xCB: np.dtype(">f8")}


class UpsertFields(msgspec.Struct, gc=False):
    """What `events.Upsert` holds, not yet checked."""

    id: str | int
    vector: Any
    person: str | int | None = None
    camera: str | int | None = None
    seen_at: int | float | None = None
    tags: dict[str, str] | None = None
    quality: float | None = None
    expires_at: int | float | None = None
    model: str | None = None
    ref: str | None = None
    replace: bool | None = None  # whole, without the decisions about the stored face
    readmit: bool | None = None  # although it was erased
    thumbnail: Any = None  # bytes once checked, which happens only in a gallery that keeps pictures
    gateway_key: str | None = None  # the name of a key that may touch only the faces that it stored


class PlainUpsert(UpsertFields, Generic[Vector], forbid_unknown_fields=True, gc=False):
    vector: Vector
    thumbnail: bytes | None = None
    op: Literal["upsert"] | None = None


def _record_of(vector: Any) -> Any:
    upsert: Any = PlainUpsert[vector]
    return upsert | Annotated[list[upsert], msgspec.Meta(max_length=limits.MAX_ARRAY)]


_JSON = msgspec.json.Decoder(_record_of(bytes | list[float]))
_WITH_BYTES = msgspec.msgpack.Decoder(_record_of(bytes))
_WITH_ARRAYS = msgspec.msgpack.Decoder(_record_of(msgspec.Raw))


def decode_plain(value: bytes | None, dim: int) -> list[PlainUpsert[bytes]] | None:
    """None unless the whole record is plain. Vectors become float32 bytes, of any length."""
    if not value or len(value) > limits.MAX_RECORD_BYTES:
        return None
    try:
        if value[0] in b"{[":
            upserts = _listed(_JSON.decode(value))
            for upsert in upserts:
                if type(upsert.vector) is list:
                    upsert.vector = struct.pack(f"<{dim}f", *upsert.vector)
            return upserts
        try:
            return _listed(_WITH_BYTES.decode(value))
        except msgspec.ValidationError:
            return _with_arrays(_listed(_WITH_ARRAYS.decode(value)), dim)
    except (msgspec.DecodeError, ValueError, struct.error, OverflowError, RecursionError):
        return None


def _listed(decoded: Any) -> list[Any]:
    return decoded if type(decoded) is list else [decoded]


def _with_arrays(upserts: list[Any], dim: int) -> list[Any] | None:
    """A msgpack array of floats is a type byte and a big-endian number, `dim` times, which NumPy reads in place."""
    head = bytes([0x90 + dim]) if dim < 16 else b"\xdc" + dim.to_bytes(2)
    with np.errstate(over="ignore", invalid="ignore"):
        for upsert in upserts:
            raw = bytes(upsert.vector)
            if not raw.startswith(head) or (kind := _MSGPACK_FLOATS.get(raw[len(head)])) is None:
                return None
            step = 1 + kind.itemsize
            if raw[len(head) :: step] != raw[len(head) : len(head) + 1] * dim:
                return None
            upsert.vector = np.ndarray(dim, kind, raw, len(head) + 1, (step,)).astype(vectors.FLOAT).tobytes()
    return upserts
