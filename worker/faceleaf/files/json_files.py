"""JSON Lines, or one JSON document: each face an object, or a bare list of numbers."""

import json
from collections.abc import Iterator
from functools import lru_cache
from io import StringIO
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import msgspec

from faceleaf.errors import BadField, BadInput, Malformed
from faceleaf.files.batch import BadRow, Chunk, Reading, rows_a_chunk
from faceleaf.files.columns import Columns, find_columns
from faceleaf.files.json_document import TOO_DEEP, WINDOW, Document
from faceleaf.files.nesting import Unnester, is_unnamed_row
from faceleaf.files.text import Lines
from faceleaf.protocol import change_capture

_MOST_NOTES = 5


def read_json(path: Path, dim: int | None, reading: Reading) -> Iterator[Chunk]:
    @lru_cache(256)
    def columns_of(keys: tuple[str, ...]) -> Columns:
        return find_columns(keys, dim, reading)

    noted: set[str] = set()
    unnester = Unnester(reading)
    with Lines(path, reading.encoding) as file:
        chunk = Chunk()
        for row, value in _rows(file, unnester):
            try:
                if isinstance(value, dict):
                    columns = columns_of(tuple(value))
                    columns.add_row(chunk, row, list(value.values()))
                    for note in unnester.notes + columns.notes:
                        if len(noted) < _MOST_NOTES and note not in noted:
                            noted.add(note)
                            chunk.notes.append(note)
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


def _rows(file: Lines, unnester: Unnester) -> Iterator[tuple[int, Any]]:
    """By line, or by place in a document. A line or entry that cannot be read gives its error."""
    places = count(1)
    for line, value, is_entry in _values(file):
        try:
            for row in unnester.rows(_as_row(value), is_entry=is_entry):
                yield line or next(places), row
        except BadInput as error:
            yield line or next(places), error


def _as_row(value: Any) -> Any:
    if isinstance(value, dict) and (event := change_capture.as_event(value)) is not value:
        if event.get("op") == "delete":
            raise BadField("the row was deleted from its database, but a file holds only faces to add")
        return event
    return value


def _values(file: Lines) -> Iterator[tuple[int | None, Any, bool]]:
    """Each value with its line, or with None in a document, and whether it is a line or an entry of an array."""
    if not (start := file.read(WINDOW)).strip():
        raise Malformed("it is empty")
    if _is_document(start):
        for value, is_entry in Document(start, file.read).values():
            if not is_entry and _holds_faces(value):
                yield from ((None, entry, True) for entry in value)
            elif is_entry or value != []:
                yield None, value, is_entry
    else:
        rest = iter(file)
        lines = chain(StringIO(start + next(rest, ""), newline=""), rest)
        yield from ((row, _parse(line), True) for row, line in enumerate(lines, 1) if line.strip())


def _is_document(start: str) -> bool:
    """Whether a file that starts so is one JSON text, rather than one on each line."""
    line, next_line = islice(chain(filter(None, map(str.strip, StringIO(start, newline=""))), [""]), 2)
    if not next_line and len(start) == WINDOW:
        return True
    if not isinstance(_parse(line), BadInput):
        return not next_line
    # A first line that is not JSON either begins a document, or is one bad row.
    return line.startswith("[") or line.endswith(("{", "[", ",", ":")) or next_line.startswith((",", "]", "}", '"'))


def _holds_faces(value: Any) -> bool:
    """Whether it is an array of faces, although its first entry is none."""
    is_array = isinstance(value, list) and not is_unnamed_row(value)
    return is_array and any(isinstance(entry, dict | list) for entry in value[:2])


def _parse(line: str) -> Any:
    try:
        try:
            return msgspec.json.decode(line)
        except msgspec.DecodeError:
            return json.loads(line)  # slower, but it reads the NaN that Python writes, and says where a fault is
    except json.JSONDecodeError as error:
        return Malformed(f"not valid JSON: {error.msg} (character {error.pos + 1})")
    except (ValueError, RecursionError):
        return Malformed(TOO_DEEP)
