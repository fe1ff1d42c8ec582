"""Every fixed binary layout in Redis, defined once. Python, NumPy and the Lua scripts take their offsets from here."""

import struct
from collections.abc import Iterator

import numpy as np

_LUA_CODES = {"B": "I1", "H": "I2", "I": "I4", "Q": "I8", "d": "d"}


class BinaryLayout:
    """Named fields, packed without padding. A field is a `struct` code, or another layout, whose fields join these."""

    def __init__(self, byte_order: str, **fields: "str | BinaryLayout") -> None:
        codes = [code if isinstance(code, str) else f"{code.size}s" for code in fields.values()]
        self._struct = struct.Struct(byte_order + "".join(codes))
        self.size: int = self._struct.size
        self.pack, self.unpack = self._struct.pack, self._struct.unpack_from
        self.spans: dict[str, slice] = {}
        self._numbers: dict[str, str] = {}
        start = 0
        for (name, field), code in zip(fields.items(), codes, strict=True):
            end = start + struct.calcsize(byte_order + code)
            self.spans[name] = slice(start, end)
            if isinstance(field, str):
                self._numbers |= {name: byte_order + field} if field in _LUA_CODES else {}
            else:
                self._numbers |= field._numbers
                self.spans |= {inner: slice(start + at.start, start + at.stop) for inner, at in field.spans.items()}
            start = end
        self.dtype = np.dtype(list(self._numbers.items()))

    def number(self, packed: bytes, name: str) -> int:
        return int(struct.unpack(self._numbers[name], packed[self.spans[name]])[0])

    def lua(self) -> str:
        """A table with each field's first and last byte, counted from 1, and its format for Lua's `struct`."""
        return "{" + ", ".join([f"size = {self.size}", *self._lua_fields()]) + "}"

    def _lua_fields(self) -> Iterator[str]:
        for name, at in self.spans.items():
            code = self._numbers.get(name)
            form = f", '{code[0]}{_LUA_CODES[code[1]]}'" if code else ""
            yield f"{name} = {{{at.start + 1}, {at.stop}{form}}}"


# The true order of events. `time` is the partition's latest append time so far, and `place` is in the record's array.
# Big-endian, so that versions sort as bytes.
VERSION = BinaryLayout(">", time="Q", partition="H", offset="Q", place="H")

# The header of a face record. Names are 64-bit hashes here, times are epoch milliseconds, and 0 stands for none.
RECORD = BinaryLayout(
    "<",
    version=VERSION,
    deadline="d",  # when the face goes, through `expires_at` or the unnamed lifetime
    id="Q",
    person="Q",
    camera="Q",
    seen_at="d",
    generation="Q",  # checksum of the trained index that chose the leaves
    text_at="I",
    text_end="I",
    leaf_count="H",
    tag_count="B",
    watched="B",  # whether the face has watches of its own
    replace="B",  # this and the next are 0, except in what format 2 left waiting
    readmit="B",
)

SLOT = BinaryLayout("<", slot="I")
SLOT_SUMMARY = BinaryLayout("<", slot="I", person="Q", watched="B")  # not stored: what a slice hears of another's face
ID_ENTRY = BinaryLayout("<", version=VERSION, slot="I")
PERSON_ENTRY = BinaryLayout("<", person="Q", slot="I")
ERASURE = BinaryLayout(">", erased=VERSION)  # then the version of a readmission, if there was one
LOG_OFFSET = BinaryLayout("<", partition="H", offset="Q")

NO_SLOT = 2**32 - 1  # in the id entry of a tombstone
DIGEST_SIZE = 16
KEPT_WATCH_REVISIONS = 256  # a reader that is further behind reads every watch again


def lua_definitions() -> str:
    """The names above that are in capitals, as Lua locals."""
    values = {name: value for name, value in globals().items() if name.isupper() and not name.startswith("_")}
    return "\n".join(
        f"local {name} = {value.lua() if isinstance(value, BinaryLayout) else value}" for name, value in values.items()
    )
