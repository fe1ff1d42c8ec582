"""What goes into a reader, and what comes out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

FIELDS = ("id", "person", "camera", "seen_at", "tags", "quality", "expires_at", "model", "ref")

_MOST_ROWS = 4096
_MOST_NUMBERS = 2**19


@dataclass(frozen=True)
class Reading:
    """What a file cannot say about itself."""

    columns: Mapping[str, str] = field(default_factory=dict)  # field -> the file's name for it
    timezone: tzinfo | None = None  # of times that name none
    time_format: str | None = None  # for strptime, of times that are not ISO 8601
    encoding: str = "utf-8-sig"
    missing: Collection[str] | None = None  # texts that stand for no value
    fields: Collection[str] = FIELDS  # the others are not read, so a fault in them spoils no row


class BadRow(NamedTuple):
    row: int
    cause: str

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"


@dataclass
class Chunk:
    """Rows as a format's reader found them, with their cells not yet understood."""

    rows: list[int] = field(default_factory=list)
    vectors: Any = field(default_factory=list)  # an (n, dim) array, or a list of cells
    cells: list[dict[str, Any]] = field(default_factory=list)  # by field
    bad: list[BadRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    done: float = 1.0
    is_text: bool = False  # the format has no null

    def add(self, row: int, vector: Any, cells: dict[str, Any]) -> None:
        self.rows.append(row)
        self.vectors.append(vector)
        self.cells.append(cells)

    def __len__(self) -> int:
        return len(self.rows) + len(self.bad)


@dataclass
class Batch:
    """`rows`, `vectors` and `fields` run side by side, and hold no bad row."""

    rows: list[int]  # from 1: the line of a text file, otherwise the place in the array or table
    vectors: NDArray[np.float32]
    fields: list[dict[str, Any]]  # those of FIELDS that each row has, as they go on the wire
    bad: list[BadRow]
    notes: list[str]  # what was left out, such as unknown columns
    done: float  # the share of the file that is read

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> list[Any]:
        return [fields.get(name) for fields in self.fields]

    @property
    def digests(self) -> list[str]:
        """Of each row's content, so the same whatever the file's format, name or order."""
        return [
            xxh3_128_hexdigest(vector.tobytes() + msgspec.msgpack.encode(fields, order="sorted"))[:24]
            for vector, fields in zip(self.vectors, self.fields, strict=True)
        ]

    @property
    def ids(self) -> list[str]:
        return [fields.get("id", digest) for fields, digest in zip(self.fields, self.digests, strict=True)]

    def without(self, causes: Mapping[int, object]) -> "Batch":
        """Turn the rows at these places into bad rows."""
        if not causes:
            return self
        kept = [place for place in range(len(self)) if place not in causes]
        bad = sorted(self.bad + [BadRow(self.rows[place], str(cause)) for place, cause in causes.items()])
        rows, fields = [self.rows[place] for place in kept], [self.fields[place] for place in kept]
        return Batch(rows, self.vectors[kept], fields, bad, self.notes, self.done)


def rows_a_chunk(dim: int | None) -> int:
    return max(1, min(_MOST_ROWS, _MOST_NUMBERS // (dim or 512)))
