"""The rows inside a JSON value, however a vector database, a face library or pandas nested them."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from faceleaf.errors import BadField
from faceleaf.files.batch import Reading
from faceleaf.files.cells import is_number
from faceleaf.files.columns import KEY_COLUMN, is_field, is_vector_name, key_of

Row = dict[str, Any]

_LISTS_OF_ROWS = ("data", "rows", "items", "results", "records", "faces", "people")  # keys that are nobody's name
_PHOTO = re.compile(r"\.(jpe?g|png|bmp|webp|tiff?|heic|pgm)$", re.IGNORECASE)
_DEEPEST = 8
_MOST_UNNAMED_CELLS = 12
_LOOKED_AT = 3  # entries of a list or map, to tell what it holds


class Unnester:
    """Gives flat rows, in which a nested field is named by its path, as in `meta.name`."""

    def __init__(self, reading: Reading) -> None:
        self.notes: list[str] = []
        self._chosen = reading.columns
        self._vector = key_of(reading.columns.get("vector", ""))

    def flat(self, row: Row, depth: int = 0, path: str = "") -> Row:
        if dict not in map(type, row.values()):
            return {path + name: cell for name, cell in row.items()} if path else row
        flat: Row = {}
        for name, cell in row.items():
            name, cell = path + name, _plain(cell)
            if isinstance(cell, dict) and cell and depth < _DEEPEST and not self._stays_whole(name):
                flat |= self.flat(cell, depth + 1, f"{name}.")
            else:
                flat[name] = cell
        return flat

    def rows(self, value: Any, depth: int = 0, is_entry: bool = False) -> Iterator[Any]:
        """What holds no rows comes back as one, so that its fault can be named.

        The keys of an entry of a list, or of a line, are the names of fields.
        """
        if depth > _DEEPEST:
            yield value
        elif is_unnamed_row(value):
            yield self._with_names(value)
        elif isinstance(value, list) and any(map(_is_row, value[:_LOOKED_AT])):
            for entry in value:
                yield from self.rows(entry, depth + 1, is_entry=True)
        elif not isinstance(value, dict):
            yield value
        elif (table := self._table(value)) is not None:
            yield from map(self.flat, table)
        elif self._has_vector(value):
            yield self.flat(value)
        elif (not is_entry or KEY_COLUMN in self._chosen.values()) and self._is_by_key(value, depth):
            for key, entry in value.items():
                yield from self._under_key(key, entry, depth)
        else:
            yield from self._under_parent(value, depth)

    def _with_names(self, cells: list[Any]) -> Row:
        """A photo's path is the `ref`. Any other cell could be an id or a name, so it is only a column."""
        row: Row = {self._chosen.get("vector", "vector"): next(cell for cell in cells if type(cell) is list)}
        for number, cell in enumerate((cell for cell in cells if type(cell) is not list), 1):
            name = KEY_COLUMN if number == 1 else f"{KEY_COLUMN}{number}"
            is_photo = isinstance(cell, str) and _PHOTO.search(cell) and name not in self._chosen.values()
            row["ref" if is_photo and "ref" not in row else name] = cell
        return row

    def _stays_whole(self, name: str) -> bool:
        chosen = self._chosen.values()
        return name in chosen or (is_field(name) and not any(each.startswith(f"{name}.") for each in chosen))

    def _names_vector(self, name: str) -> bool:
        return key_of(name) == self._vector if self._vector else is_vector_name(name)

    def _has_vector(self, row: Row) -> bool:
        if any(self._names_vector(name) and _is_vectors(_plain(cell)) for name, cell in row.items()):
            return True
        numbered = (name for name, cell in row.items() if isinstance(cell, float) and name[-1:].isdigit())
        return len(list(islice(numbered, 2))) == 2

    def _holds_vector(self, value: Any, depth: int) -> bool:
        if depth > _DEEPEST:
            return False
        if isinstance(value, list):
            rows = filter(_is_row, value[:_LOOKED_AT])
            return any(type(entry) is list or self._holds_vector(entry, depth + 1) for entry in rows)
        return isinstance(value, dict) and (
            self._has_vector(self.flat(value)) or any(self._holds_vector(cell, depth + 1) for cell in value.values())
        )

    def _table(self, value: Row) -> list[Row] | None:
        """A table stored by column, as Chroma and pandas write it, or as pandas' names and lists of cells."""
        names, lines = value.get("columns"), value.get("data")
        if isinstance(names, list) and isinstance(lines, list) and all(isinstance(line, list) for line in lines):
            return [dict(zip(map(str, names), line, strict=False)) for line in lines]
        first = next(iter(value.values()), None)
        if isinstance(first, dict) and first and all(map(str.isdigit, first)):
            is_pandas = all(isinstance(column, dict) and column.keys() == first.keys() for column in value.values())
            if is_pandas and not any(self._names_vector(name) and _is_numbers(_plain(value[name])) for name in value):
                return [{name: column[index] for name, column in value.items()} for index in first]
        vectors = next((cell for name, cell in value.items() if self._names_vector(name) and _is_matrix(cell)), None)
        if vectors is None:
            return None
        columns = {name: cell for name, cell in value.items() if type(cell) is list and not _is_tags(name, cell)}
        if len(columns) < 2:
            return None
        if uneven := [name for name, cell in columns.items() if len(cell) != len(vectors) and self._is_read(name)]:
            raise BadField(f"{uneven[0]!r} has {len(columns[uneven[0]]):,} entries for {len(vectors):,} vectors")
        columns = {name: cell for name, cell in columns.items() if len(cell) == len(vectors)}
        if len(columns) < 2 or not isinstance(value.get("id", []), list):
            return None
        shared = {name: cell for name, cell in value.items() if cell is not None}
        return [shared | {name: cell[at] for name, cell in columns.items()} for at in range(len(vectors))]

    def _is_read(self, name: str) -> bool:
        return is_field(name) or name in self._chosen.values()

    def _is_by_key(self, value: Row, depth: int) -> bool:
        """Whether the keys are names or ids, and not the names of fields."""
        if not value or any(map(self._is_read, value)):
            return False
        if all(isinstance(entry, list) and (not entry or _is_vectors(entry)) for entry in value.values()):
            return any(value.values())
        is_nested = all(isinstance(entry, dict | list) for entry in value.values())
        holders = (entry for entry in value.values() if self._holds_vector(entry, depth))
        has_several = next(holders, None) is not None and next(holders, None) is not None
        return is_nested and has_several

    def _under_key(self, key: str, entry: Any, depth: int) -> Iterator[Any]:
        """A key over a list is a person's name. Over one object it could as well be an id, so it is only a column."""
        if isinstance(entry, list):
            named = {KEY_COLUMN: key} if KEY_COLUMN in self._chosen.values() else self._as_person(key)
            if not entry or _is_vectors(entry):
                yield named | {self._chosen.get("vector", "vectors"): entry}
            else:
                yield from (named | row if isinstance(row, dict) else row for row in self.rows(entry, depth + 1))
        else:
            is_wanted = KEY_COLUMN in self._chosen.values() or not key.isdigit()
            for row in self.rows(entry, depth + 1):
                yield {KEY_COLUMN: key} | row if is_wanted and isinstance(row, dict) and row.get("id") != key else row

    def _as_person(self, key: str) -> Row:
        if key in _LISTS_OF_ROWS:
            return {}
        self.notes = self.notes or [f"read keys such as {key[:40]!r} as people; if they are ids, give --column id=key"]
        return {"person": key}

    def _under_parent(self, value: Row, depth: int) -> Iterator[Any]:
        """Rows get the fields that stand beside them, such as a person's name, but not an id, which is not theirs."""
        holders = [name for name, cell in value.items() if self._holds_vector(cell, depth) or self._is_map(name, cell)]
        if not holders:
            yield self.flat(value)
            return
        is_one_row = isinstance(inner := value[holders[0]], dict) and self._has_vector(self.flat(inner))
        if len(holders) == 1 and is_one_row and self._table(inner) is None and not self._is_by_key(inner, depth):
            yield self.flat(value)
            return
        beside = self.flat({name: cell for name, cell in value.items() if name not in holders})
        beside = {f"parent.{name}" if key_of(name) == "id" else name: cell for name, cell in beside.items()}
        for name in holders:
            key = {KEY_COLUMN: name} if KEY_COLUMN in self._chosen.values() else {}
            for row in self.rows(value[name], depth + 1):
                yield beside | key | row if isinstance(row, dict) else row

    def _is_map(self, name: str, cell: Any) -> bool:
        """Such as "embeddings": {"ann": [...], "bo": [...]}. With one entry, it is a row's named vector."""
        return (
            isinstance(cell, dict)
            and len(cell) > 1
            and key_of(name) != "vector"
            and not self._vector
            and (is_vector_name(name) or key_of(name) in _LISTS_OF_ROWS)
            and all(isinstance(entry, list) and _is_vectors(entry) for entry in cell.values())
        )


def is_unnamed_row(value: Any) -> bool:
    """Such as ["ann/1.jpg", [...]]: one vector beside a few texts or numbers, as a list of Python tuples is saved."""
    if type(value) is not list or not 1 < len(value) <= _MOST_UNNAMED_CELLS:
        return False
    nested = [cell for cell in value if isinstance(cell, list | dict)]
    has_name = any(type(cell) in (str, int) for cell in value)
    return has_name and len(nested) == 1 and _is_numbers(nested[0]) and len(nested[0]) > 1


def _is_row(value: Any) -> bool:
    return isinstance(value, dict) or is_unnamed_row(value)


def _plain(cell: Any) -> Any:
    """Without MongoDB's {"$oid": ...}, and with JavaScript's Float32Array, {"0": ..., "1": ...}, as a list."""
    if type(cell) is list and cell and type(cell[0]) is dict and "0" in cell[0]:
        return [_plain(entry) if type(entry) is dict else entry for entry in cell]
    if type(cell) is not dict:
        return cell
    if len(cell) == 1 and next(iter(cell)).startswith("$"):
        return next(iter(cell.values()))
    return list(cell.values()) if cell and list(cell) == list(map(str, range(len(cell)))) else cell


def _is_numbers(cell: Any) -> bool:
    return isinstance(cell, list) and any(
        type(entry) in (int, float) or (isinstance(entry, str) and "." in entry and is_number(entry))
        for entry in cell[:_LOOKED_AT]
    )


def _is_matrix(cell: Any) -> bool:
    return isinstance(cell, list) and any(map(_is_numbers, cell[:_LOOKED_AT]))


def _is_vectors(cell: Any) -> bool:
    return isinstance(cell, str) or _is_numbers(cell) or _is_matrix(cell)


def _is_tags(name: str, cell: list[Any]) -> bool:
    """One row's tags may be a list of pairs."""
    return key_of(name) == "tags" and any(isinstance(entry, list) for entry in cell[:1])
