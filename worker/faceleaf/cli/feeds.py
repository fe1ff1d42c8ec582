"""What `alerts` and `rejected` share: their flags, and printing a topic as it grows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import click
import msgspec

from faceleaf.cli.file_options import read_zone
from faceleaf.cli.output import print_json, printable
from faceleaf.cli.times import SPELLINGS, read_moment
from faceleaf.files import Reading

Item = TypeVar("Item")


class Following(NamedTuple):
    since: int | None
    seconds: float | None
    most: int | None
    as_json: bool
    reading: Reading  # of times

    def show(self, entries: Iterator[Item], line: Callable[[Item], str]) -> None:
        with suppress(KeyboardInterrupt):
            entry = None
            for entry in islice(entries, self.most):
                if self.as_json:
                    print_json(msgspec.to_builtins(entry))
                else:
                    click.echo(printable(line(entry)))
            if entry is None:
                click.echo("there were none", err=True)


def feed_options(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `following`."""

    @click.option("--since", metavar="TIME", help=f"Start from this time: {SPELLINGS}.  [default: now]")
    @click.option("--timezone", metavar="ZONE", help="Time zone for a time that names none.  [default: local]")
    @click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after this many.")
    @click.option(
        "--seconds",
        type=click.FloatRange(0),
        metavar="SECONDS",
        help="Stop after this long; 0 prints what is there and stops.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print each as a line of JSON.")
    @wraps(function)
    def run(
        since: str | None, timezone: str | None, count: int | None, seconds: float | None, as_json: bool, **others: Any
    ) -> None:
        reading = Reading(timezone=read_zone(timezone))
        since_ms = None if since is None else read_moment(since, "--since", reading)
        function(following=Following(since_ms, seconds, count, as_json, reading), **others)

    return run
