"""Rows as a table, JSON or CSV. Users' text stays text in each: it drives no terminal and starts no formula."""

import csv
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import wraps
from itertools import islice
from typing import Any, Literal

import click
from rich.cells import cell_len

Output = Literal["table", "json", "csv"]
Row = Mapping[str, Any]

_TIME_COLUMNS = (
    "at",
    "seen_at",
    "expires_at",
    "created_at",
    "revoked_at",
    "since",
    "heard_at",
    "last_face_at",
    "until",
)  # epoch milliseconds, shown as ISO times outside JSON
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ROWS_ALIGNED_TOGETHER = 2000
# Controls, line separators, direction overrides and lone surrogates. Joiners and wide spaces belong in names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def output_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add --json and --csv to a command, which receives the choice as its `output` argument."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
    @wraps(function)
    def run(as_json: bool, as_csv: bool, **others: Any) -> None:
        if as_json and as_csv:
            raise click.UsageError("give only one of --json and --csv")
        function(output="json" if as_json else "csv" if as_csv else "table", **others)

    return run


def print_rows(columns: Sequence[str], rows: Iterable[Row], output: Output) -> None:
    """Streams. A row may lack columns; a table leaves out those that are empty in all its rows."""
    if output == "json":
        _print_array({column: row.get(column) for column in columns} for row in rows)
    elif output == "csv":
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(map(_spreadsheet_cell, columns))
        writer.writerows([_spreadsheet_cell(_shown(row, column)) for column in columns] for row in rows)
    else:
        _print_table(columns, iter(rows))
    sys.stdout.flush()  # `erase` must not go on until its list is written


@contextmanager
def progress_bar(label: str, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Call the result with the share that is done and a few words. Drawn on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, soft_wrap=True)
    words = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), words
    hidden = not (shown and console.is_terminal)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=hidden) as bar:
        task = bar.add_task(printable(label), total=1)
        yield lambda share, text: bar.update(task, completed=share, description=printable(f"{label}: {text}"))


def print_json(value: Any) -> None:
    click.echo(_json(value))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)  # a progress bar replaces sys.stderr, to keep lines above itself


def printable(text: object) -> str:
    """For any other line that quotes users' text."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=lambda array: array.tolist())
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _print_array(values: Iterable[Any]) -> None:
    before = "[\n"
    for value in values:
        sys.stdout.write(before + _json(value))
        before = ",\n"
    click.echo("[]" if before == "[\n" else "\n]")


def _shown(row: Row, column: str) -> Any:
    value = row.get(column)
    if column in _TIME_COLUMNS and isinstance(value, int):
        moment = _EPOCH + timedelta(milliseconds=value)
        return moment.isoformat(timespec="milliseconds" if value % 1000 else "seconds").replace("+00:00", "Z")
    return value


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, Mapping | list | tuple):
        return _json(value)
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + printable(value)


def _table_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.4f}"
    if isinstance(value, Mapping):
        return printable(", ".join(f"{key}={entry}" for key, entry in value.items()))
    return printable(", ".join(map(str, value)) if isinstance(value, list | tuple) else value)


def _print_table(columns: Sequence[str], rows: Iterator[Row]) -> None:
    """Never wraps or cuts a cell, so that an id can be copied whole. A long table repeats its heading."""
    while page := list(islice(rows, _ROWS_ALIGNED_TOGETHER)):
        padded = []
        for column in columns:
            values = [_shown(row, column) for row in page]
            cells = [printable(column), *map(_table_cell, values)]
            if any(cells[1:]):
                width = max(map(cell_len, cells))
                gaps = [(cell, " " * (width - cell_len(cell))) for cell in cells]
                is_numeric = all(isinstance(value, int | float | None) for value in values)
                padded.append([gap + cell if is_numeric else cell + gap for cell, gap in gaps])
        click.echo("\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True)))
