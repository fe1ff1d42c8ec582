"""CSV and TSV: finds the table's header and separator, then streams its rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from faceleaf.errors import BadInput, Malformed
from faceleaf.files import bare_text
from faceleaf.files.batch import BadRow, Chunk, Reading, rows_a_chunk
from faceleaf.files.cells import is_number
from faceleaf.files.columns import Columns, find_columns
from faceleaf.files.text import Lines

_SEPARATORS = "\t;|, "  # a comma may be a decimal mark and a space may be in a name, so they come last
_LINES_SEARCHED = 40
_MOST_FOOTER_CELLS = 8
_SURELY_A_HEADER = 16  # no face's vector counts up 0, 1, 2, ... this far
_HOLDS_NUMBERS = re.compile(r"\d[.,]\d|^[\[\s]*-?\d+[\]\s]*$")
_IS_DATA = re.compile(r"[\[({]\s*[-+]?\d*\.\d|^\s*[-+]?\d*\.\d+\s*$|^[A-Za-z0-9+/]{64}")
_NO_HEADER = "found no header, and only a file of nothing but numbers can do without; add one such as id,person,v0,v1"
_TOTALS = re.compile(r"\s*(grand |sub)?totals?:?\s*", re.IGNORECASE)
_RULE = re.compile(r"[-+=:|\s]*")  # a line that a database shell or Markdown draws
_ROW_COUNT = re.compile(r"\(\d+ \w+\)|\d+ rows? in set.*")  # as psql and MySQL end a table
_WHOLE_FLOAT = re.compile(r"\s*(0|-?[1-9]\d{0,14})[.,]0\s*")

_Record = tuple[int, list[str]]


class _Table(NamedTuple):
    separator: str
    columns: Columns
    header: list[str]  # empty if there is none
    first_row: int  # the header's, if there is one
    width: int  # cells in a row, where rows end with a separator and the header does not, or the reverse


def read_delimited(path: Path, dim: int | None, reading: Reading) -> Iterator[Chunk]:
    with Lines(path, reading.encoding) as file:
        rest = iter(file)
        head = list(islice(rest, _LINES_SEARCHED))
        lines = chain(head, rest)
        if dim != 1 and bare_text.is_one_column(head, dim):
            chunks = iter([bare_text.read_column(lines, dim)])
        elif bare_text.is_printed(head):
            chunks = bare_text.read_printed(lines, dim)
        else:
            table = _find_table(head, dim, reading)
            table.columns.check_dim(dim)
            chunks = _chunks(table, head, lines, dim, cache(partial(_is_all_floats, path, reading, table)))
        for chunk in chunks:
            chunk.done = file.done
            yield chunk


def _chunks(
    table: _Table, head: list[str], lines: Iterable[str], dim: int | None, is_all_floats: Callable[[int], bool]
) -> Iterator[Chunk]:
    columns = table.columns
    chunk, size = Chunk(notes=[*columns.notes], is_text=True), rows_a_chunk(len(columns.numbers) or dim)
    if any(line.strip() for line in head[: table.first_row - 1]):
        chunk.notes.append(f"skipped what is above the table, which starts at row {table.first_row}")
    names = {at for field, at in columns.fields.items() if field in ("id", "person", "camera")}
    for row, cells in _rows(table, lines):
        if isinstance(cells, str):
            chunk.bad.append(BadRow(row, cells))
        else:
            for at in names:
                if _WHOLE_FLOAT.fullmatch(cells[at]) and is_all_floats(at):
                    cells[at] = cells[at].strip()[:-2]
            columns.add_row(chunk, row, cells)
        if len(chunk) >= size:
            yield chunk
            chunk = Chunk(is_text=True)
    yield chunk


def _rows(table: _Table, lines: Iterable[str]) -> Iterator[tuple[int, list[str] | str]]:
    """The table's rows, from a whole file's lines: the cells of each, or its fault."""
    for row, cells in _records(islice(lines, table.first_row - 1, None), table.separator, table.first_row - 1):
        if cells != table.header:  # also further down, in files that were joined end to end
            yield row, cells if isinstance(cells, str) else _fault(cells, table) or cells


def _is_all_floats(path: Path, reading: Reading, table: _Table, at: int) -> bool:
    """pandas saves 12 as 12.0 all down a column that has a gap, and person 12 must not become two people.

    The last row can show that the column is text, such as the cameras 2.0 and 2.1, so this reads the file again.
    """
    with Lines(path, reading.encoding) as file:
        cells = (cells[at].strip() for _, cells in _rows(table, file) if isinstance(cells, list))
        return all(_WHOLE_FLOAT.fullmatch(cell) for cell in cells if cell and cell not in (reading.missing or ()))


def _records(lines: Iterable[str], separator: str, before: int = 0) -> Iterator[tuple[int, list[str] | str]]:
    """Each row that is not empty or mere decoration, by its first line: its cells, or why it has none."""
    # Without `strict`, a stray quote would silently swallow the rows that follow it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        row = before + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = before + reader.line_num
            lost = f", which also spoils the rows up to {last}" if last > row else ""
            yield row, f"a quotation mark is unclosed or out of place{lost} ({error})"
        else:
            if any(map(str.strip, cells)) and not _is_decoration(cells):
                yield row, cells


def _is_decoration(cells: list[str]) -> bool:
    if all(map(_RULE.fullmatch, cells)):
        return any("---" in cell for cell in cells)
    return len(cells) < _MOST_FOOTER_CELLS and bool(_ROW_COUNT.fullmatch(" ".join(cells).strip()))


def _fault(cells: list[str], table: _Table) -> str | None:
    named = len(table.header) or len(table.columns.numbers)
    if len(cells) not in (named, table.width) or any(map(str.strip, cells[named:])):
        hint = f"; a cell that holds {table.separator!r} needs quotation marks" if len(cells) > named else ""
        return f"the table has {named} columns, and this row {len(cells)}{hint}"
    if _TOTALS.fullmatch(cells[0]):
        return "this looks like a row of totals, not a face"
    return None


def _find_table(head: list[str], dim: int | None, reading: Reading) -> _Table:
    """The row and separator that give the most known columns. Titles and notes above a table give fewer."""
    if not any(map(str.strip, head)):
        raise Malformed("it is empty")
    tables: list[_Table] = []
    faults: list[tuple[int, BadInput]] = []  # of rows that could be the header, with their widths
    for separator in _SEPARATORS:
        records = [(row, cells) for row, cells in _records(head, separator) if isinstance(cells, list)]
        for place, (row, cells) in enumerate(records):
            filled, below = _trimmed(cells), records[place + 1 :]
            if len(filled) > 1 and all(map(is_number, filled)) and not _counts_up(filled, below):
                tables += _headless(records, place, separator)
                break
            if separator == " " and (cells[0] == "#" or not set("".join(cells)).isdisjoint(_SEPARATORS[:-1])):
                continue
            if any(map(_IS_DATA.search, filled)) or _is_under_header(filled, separator, tables):
                continue
            try:
                columns = find_columns(cells, dim, reading)
            except BadInput as error:
                if separator != " " and not any(_HOLDS_NUMBERS.search(cell) for cell in filled):
                    faults.append((len(filled), error))
            else:
                if separator != " " or columns.numbers:  # or the title "Face embeddings" would be a header
                    tables.append(_Table(separator, columns, cells, row, _usual_width(cells, below)))
    if not tables:
        raise max(faults, key=lambda fault: fault[0])[1] if faults else Malformed(_NO_HEADER)
    return max(tables, key=_rank)


def _is_under_header(cells: list[str], separator: str, tables: list[_Table]) -> bool:
    """Cells such as 0, 1 or img1, img2 look like numbered columns, but a table has only one header."""
    widths = (len(_trimmed(table.header)) for table in tables if table.separator == separator)
    return any(width >= max(len(cells), 2) for width in widths)


def _headless(records: list[_Record], place: int, separator: str) -> Iterator[_Table]:
    """The table around a row of nothing but numbers, unless a row above it may be a header that we cannot read."""
    while place and _is_spoilt_vector(records[place - 1][1]):
        place -= 1
    rows = [cells for _, cells in records[place:]]
    count = mode(len(_trimmed(cells)) for cells in rows if len(cells) > 1)
    if all(len(_trimmed(above)) < count or above[0] == "#" for _, above in records[:place]):
        width = max(count, mode(map(len, rows)))
        yield _Table(separator, Columns(None, range(count), {}), [], records[place][0], width)


def _is_spoilt_vector(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if is_number(cell)]
    return 2 * len(numbers) >= len(cells) > 1 and not all(cell.strip().isdigit() for cell in numbers)


def _rank(table: _Table) -> tuple[bool, int, int]:
    return bool(table.header), len(table.columns.numbers) + len(table.columns.fields), len(table.header)


def _usual_width(header: list[str], below: list[_Record]) -> int:
    usual = mode([len(cells) for _, cells in below] or [0])
    return usual if len(_trimmed(header)) <= usual <= len(header) + 1 else len(header)


def _counts_up(cells: list[str], below: list[_Record]) -> bool:
    """Whether a row of numbers is the header 0, 1, 2, ... that pandas gives a plain array."""
    names = [cell.strip() for cell in cells]
    if not any(names == [str(start + step) for step in range(len(names))] for start in (0, 1)):
        return False
    are_integers = all(cell.strip().lstrip("-").isdigit() for _, row in below for cell in _trimmed(row))
    if len(names) < _SURELY_A_HEADER and are_integers:
        raise Malformed(f"its first row, {', '.join(names)}, may be a header or a vector; use the header v0, v1, ...")
    return True


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
