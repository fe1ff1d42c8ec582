"""All that a mirror knows of its faces besides their vectors, as columns by row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceleaf.messages.replies import Face
from faceleaf.store.records import Block, key_of, unpack_text

Rows = NDArray[np.int64]

_FROM_HEADER = {
    "id": np.uint64,  # names are 64-bit keys here, and 0 is none
    "person": np.uint64,
    "camera": np.uint64,
    "seen_at": np.float64,
    "deadline": np.float64,
    "watched": np.bool_,
}


class Catalog:
    """Columns rather than objects: a face costs about 120 bytes, and a filter is a few array comparisons."""

    def __init__(self) -> None:
        self.size = 0  # one more than the highest row ever used
        self.faces = 0
        self._capacity = 0
        kinds = _FROM_HEADER | {"version": np.uint64, "text": object}
        self._columns: dict[str, NDArray[Any]] = {name: np.zeros(0, kind) for name, kind in kinds.items()}
        self._tag_columns: list[str] = []  # as many as the most tags on one face
        self._next_deadline = np.inf

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name][: self.size]

    @property
    def tags(self) -> list[NDArray[np.uint64]]:
        return [self[name] for name in self._tag_columns]

    def reserve(self, size: int) -> None:
        if size > self._capacity:
            self._capacity = max(size, self._capacity * 5 // 4)
            for name, column in self._columns.items():
                grown = np.zeros(self._capacity, column.dtype)
                grown[: self.size] = column[: self.size]
                self._columns[name] = grown

    def put(self, block: Block) -> None:
        rows, size = block.rows, max(self.size, int(block.rows.max()) + 1)
        self.reserve(size)
        self.size = size
        self.faces += int(np.count_nonzero(self["id"][rows] == 0))
        for name in _FROM_HEADER:
            self[name][rows] = block.headers[name]
        self["version"][rows] = block.versions
        self["text"][rows] = np.fromiter(block.texts(), object, len(block))

        tag_keys = block.tag_keys()
        while len(self._tag_columns) < tag_keys.shape[1]:
            self._tag_columns.append(f"tag {len(self._tag_columns)}")
            self._columns[self._tag_columns[-1]] = np.zeros(self._capacity, np.uint64)
        for place, column in enumerate(self.tags):
            column[rows] = tag_keys[:, place] if place < tag_keys.shape[1] else 0
        self._next_deadline = min(self._next_deadline, _earliest(block.headers["deadline"]))

    def remove(self, rows: Rows) -> None:
        rows = self.held(rows)
        self.faces -= len(rows)
        for column in self._columns.values():
            column[rows] = 0

    def held(self, rows: Rows) -> Rows:
        """Those of `rows` that hold a face."""
        rows = rows[rows < self.size]
        held: Rows = rows[self["id"][rows] != 0]
        return held

    def face(self, row: int) -> Face:
        return unpack_text(self._columns["text"][row])

    def row_of(self, face_id: str) -> int | None:
        rows: list[int] = np.flatnonzero(self["id"] == key_of(face_id)).tolist()
        return next((row for row in rows if self.face(row).id == face_id), None)

    def take_expired(self, now_ms: float) -> Rows:
        """Rows past their deadline, which the caller must remove."""
        if now_ms < self._next_deadline:
            return np.empty(0, np.int64)
        deadlines = self["deadline"]
        self._next_deadline = _earliest(deadlines[deadlines > now_ms])
        return np.flatnonzero((deadlines > 0) & (deadlines <= now_ms))


def _earliest(deadlines: NDArray[np.float64]) -> float:
    return float(deadlines.min(initial=np.inf, where=deadlines > 0))
