"""JSON Lines, or one JSON document: each face an object, or a bare list of numbers."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from faceleaf.errors import BadInput, Malformed, TooLarge
from faceleaf.files.batch import BadRow, Chunk, Reading, rows_a_chunk
from faceleaf.files.columns import Columns, find_columns
from faceleaf.files.text import LONGEST_LINE, Lines

_MOST_NOTES = 5


def read_json(path: Path, dim: int | None, reading: Reading) -> Iterator[Chunk]:
    @lru_cache(256)
    def columns_of(keys: tuple[str, ...]) -> Columns:
        return find_columns(keys, dim, reading)

    noted: set[str] = set()
    with Lines(path, reading.encoding) as file:
        chunk = Chunk()
        for row, value in _values(iter(file)):
            try:
                if isinstance(value, dict):
                    columns, cells = columns_of(tuple(value)), list(value.values())
                    vector = [cells[at] for at in columns.numbers] if columns.vector is None else cells[columns.vector]
                    chunk.add(row, vector, {field: cells[at] for field, at in columns.fields.items()})
                    if len(noted) < _MOST_NOTES and not noted.issuperset(columns.notes):
                        noted.update(columns.notes)
                        chunk.notes += columns.notes
                elif isinstance(value, list):
                    chunk.add(row, value, {})
                else:
                    raise value if isinstance(value, BadInput) else Malformed("a face is a JSON object or list")
            except BadInput as error:
                chunk.bad.append(BadRow(row, str(error)))
            if len(chunk) >= rows_a_chunk(dim):
                chunk.done = file.done
                yield chunk
                chunk = Chunk()
        yield chunk


def _values(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """By line, or by place in a document's array. A line that is not JSON gives its error."""
    numbered = ((row, line) for row, line in enumerate(lines, 1) if line.strip())
    row, line = next(numbered, (0, ""))
    if not row:
        raise Malformed("it is empty")
    first = _parse(line)
    is_unfinished = isinstance(first, BadInput) and (line.lstrip().startswith("[") or line.strip() == "{")
    if not is_unfinished and not _holds_faces(first):
        yield from chain([(row, first)], ((row, _parse(line)) for row, line in numbered))
        return
    parts, size = ["\n" * (row - 1), line], len(line)
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > LONGEST_LINE:
            raise TooLarge(f"it is one JSON document of over {LONGEST_LINE:,} characters; write one face a line")
    document = _parse("".join(parts), is_document=True)
    if isinstance(document, BadInput):
        raise document
    yield from enumerate(document if _holds_faces(document) or document == [] else [document], 1)


def _holds_faces(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(entry, dict | list) for entry in value[:2])


def _parse(text: str, is_document: bool = False) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)  # slower, but it reads the NaN that Python writes, and says where a fault is
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if is_document else ""
        return Malformed(f"not valid JSON: {error.msg} ({line}character {error.colno if line else error.pos + 1})")
    except (ValueError, RecursionError):
        return Malformed("not valid JSON: a number is too long, or lists are nested too deeply")
