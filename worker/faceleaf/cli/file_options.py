"""What the commands that read a file of faces share."""

import codecs
from collections.abc import Callable, Iterable
from functools import wraps
from itertools import groupby
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from faceleaf.cli.output import warn
from faceleaf.files import FIELDS, BadRow, Reading
from faceleaf.protocol.fields import nfc

BAD_ROWS_STATUS = 3  # 1 is a failure of the whole command, and 2 a mistake in its arguments

_SHORTEST_RUN = 4


def pairs(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """A callback for a repeatable KEY=VALUE option."""
    found: dict[str, str] = {}
    for key, equals, value in (nfc(text).partition("=") for text in values):
        if not key or not equals:
            raise click.BadParameter(f"write it as {option.metavar}")
        if found.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given two values")
    return found


def tag_option(meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, callback=pairs, help=meaning)


def reading_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that say how to read a file to a command, which receives them as its `reading` argument."""

    @click.option(
        "--column",
        "columns",
        metavar="FIELD=NAME",
        multiple=True,
        callback=pairs,
        help="Read a field from this column, as in person=employee. Repeatable.",
    )
    @click.option("--timezone", metavar="ZONE", help="Time zone for times that name none, such as UTC or Europe/Paris.")
    @click.option(
        "--time-format", metavar="FORM", help="Format of times that are not ISO 8601, such as '%d/%m/%Y %H:%M'."
    )
    @click.option("--encoding", metavar="NAME", default="utf-8", show_default=True, help="Encoding of a text file.")
    @click.option(
        "--missing", metavar="TEXT", multiple=True, help="Text that stands for no value, such as NA or -1. Repeatable."
    )
    @wraps(function)
    def run(
        columns: dict[str, str],
        timezone: str | None,
        time_format: str | None,
        encoding: str,
        missing: tuple[str, ...],
        **others: Any,
    ) -> None:
        if unknown := columns.keys() - {"vector", *FIELDS}:
            raise click.UsageError(f"--column: {min(unknown)!r} is not one of vector, {', '.join(FIELDS)}")
        function(
            reading=Reading(columns, read_zone(timezone), time_format, _codec(encoding), missing or None), **others
        )

    return run


def report_bad_rows(path: Path, bad: Iterable[BadRow]) -> None:
    """Neighbours with one cause share a line, since a fault of a whole column is in every row."""
    for (_, cause), group in groupby(enumerate(sorted(bad)), lambda entry: (entry[1].row - entry[0], entry[1].cause)):
        run = [bad_row for _, bad_row in group]
        for line in [f"rows {run[0].row} to {run[-1].row}: {cause}"] if len(run) >= _SHORTEST_RUN else run:
            warn(f"{path.name}, {line}")


def read_zone(name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise click.UsageError(f"--timezone: {name!r} is not a zone's name, such as UTC or Europe/Paris") from None


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise click.UsageError(f"--encoding: {name!r} is not an encoding, such as utf-16 or cp1252") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
