"""Picks a file's reader, and turns what it finds into batches of faces and bad rows."""

import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import Any
from zipfile import BadZipFile

import numpy as np

from faceleaf.errors import BadInput, BadVector, Malformed
from faceleaf.files.arrays import read_npy, read_npz
from faceleaf.files.batch import Batch, Chunk, Reading
from faceleaf.files.cells import read_fields
from faceleaf.files.delimited import read_delimited
from faceleaf.files.json_files import read_json
from faceleaf.files.vector_cells import read_vector
from faceleaf.late_imports import import_lock
from faceleaf.protocol import vectors

_Reader = Callable[[Path, int | None, Reading], Iterator[Chunk]]


def _read_parquet(path: Path, dim: int | None, reading: Reading) -> Iterator[Chunk]:
    with import_lock:
        from faceleaf.files.parquet import read_parquet  # pyarrow is slow to load

    return read_parquet(path, dim, reading)


_TEXT_READERS: dict[str, _Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
}
_READERS: dict[str, _Reader] = {
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **_TEXT_READERS,
    **{f"{suffix}.gz": reader for suffix, reader in _TEXT_READERS.items()},
}


def read_faces(path: str | Path, dim: int | None = None, reading: Reading | None = None) -> Iterator[Batch]:
    """Streams a file. A fault of one row makes a bad row; a fault of the whole file raises BadInput.

    Without `dim`, vectors must have the length that most of the first rows have.
    """
    path, reading, is_empty = Path(path), reading or Reading(), True
    try:
        for chunk in _reader_for(path)(path, dim, reading):
            if len(chunk):
                batch, is_empty = _understood(chunk, dim, reading), False
                dim = dim or batch.vectors.shape[1] or None
                yield batch
        if is_empty:
            raise Malformed("it holds no faces")
    except BadInput as error:
        raise type(error)(f"{path.name}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except (BadZipFile, zlib.error, OSError, EOFError, NotImplementedError) as error:
        raise Malformed(f"{path.name}: it is damaged, cut short or not what its name says ({error})") from None


def load_faces(path: str | Path, dim: int | None = None, reading: Reading | None = None) -> Batch:
    """The whole file in memory, as one batch."""
    batches = list(read_faces(path, dim, reading))

    def joined(part: str) -> list[Any]:
        return list(chain.from_iterable(getattr(batch, part) for batch in batches))

    stacked = np.concatenate([batch.vectors for batch in batches if len(batch)] or [batches[0].vectors])
    return Batch(joined("rows"), stacked, joined("fields"), joined("bad"), joined("notes"), 1.0)


def _reader_for(path: Path) -> _Reader:
    for suffix, reader in _READERS.items():
        if path.name.lower().endswith(suffix):
            return reader
    hint = "; save the sheet as CSV" if path.suffix.lower() in (".xlsx", ".xls", ".ods") else ""
    raise Malformed(f"a file of faces is named .npy, .npz, .csv, .tsv, .jsonl, .json or .parquet{hint}")


def _understood(chunk: Chunk, dim: int | None, reading: Reading) -> Batch:
    causes: dict[int, BadInput] = {}
    numbers = chunk.vectors
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(numbers, list) or dim not in (None, numbers.shape[1]):
            numbers = _stacked(chunk.vectors if isinstance(numbers, list) else numbers.tolist(), dim, causes)
        stacked = np.array(numbers, np.float32, order="C")
    if stacked.size:
        causes = vectors.faults(stacked, "l2") | causes
    fields: list[dict[str, Any]] = []
    for place, cells in enumerate(chunk.cells):
        try:
            fields.append(read_fields(cells, reading, chunk.is_text))
        except BadInput as error:
            fields.append({})
            causes.setdefault(place, error)
    return Batch(chunk.rows, stacked, fields, chunk.bad, chunk.notes, chunk.done).without(causes)


def _stacked(cells: list[Any], dim: int | None, causes: dict[int, BadInput]) -> Any:
    """Rows that cannot be read are left as zeros, and entered in `causes`."""
    found = {}
    for place, cell in enumerate(cells):
        try:
            found[place] = read_vector(cell, dim)
        except BadInput as error:
            causes[place] = error
    width = dim or mode([len(vector) for vector in found.values()] or [0])
    stacked = np.zeros((len(cells), width))
    for place, vector in found.items():
        if len(vector) == width:
            stacked[place] = vector
        else:
            causes[place] = BadVector(f"`vector` has {len(vector):,} numbers, but the dimension is {width}")
    return stacked
