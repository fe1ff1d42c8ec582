import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click
import msgspec

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import print_json, printable
from faceleaf.errors import FaceleafError
from faceleaf.kafka.cluster import Cluster
from faceleaf.settings import Settings
from faceleaf.store import Store

if TYPE_CHECKING:
    from faceleaf.admin.status import Status

_WATCH_SECONDS = 1


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with --watch, one line a second.")
@click.option("--watch", is_flag=True, help="Refresh every second, also through an outage, until Ctrl-C.")
@with_settings
def command(settings: Settings, as_json: bool, watch: bool) -> None:
    """Show a gallery's size, ingest lag, index, last snapshot and workers.

    \b
    Example:
      faceleaf status --watch
    """
    from faceleaf.admin.status import read_status
    from faceleaf.cli import status_report

    redis = Store.open(settings).redis
    with Cluster(settings) as cluster:

        def read() -> "Status":
            return read_status(cluster, Store.open(settings, redis))  # opened anew, since a restore replaces it

        status = read()
        if watch:
            with suppress(KeyboardInterrupt):
                (_stream if as_json else _draw)(_readings(status, read))
        elif as_json:
            click.echo(json.dumps(_plain(status), indent=2))
        else:
            click.echo("\n".join(status_report.lines(status, time.time())))


def _readings(first: "Status", read: Callable[[], "Status"]) -> Iterator["Status | FaceleafError"]:
    """Goes on through an outage, which is when it is most wanted."""
    yield first
    while True:
        time.sleep(_WATCH_SECONDS)
        try:
            yield read()
        except FaceleafError as error:
            yield error


def _stream(readings: Iterator["Status | FaceleafError"]) -> None:
    for reading in readings:
        failed = isinstance(reading, FaceleafError)
        print_json({"error": str(reading)} if failed else _plain(reading))


def _draw(readings: Iterator["Status | FaceleafError"]) -> None:
    """In place on a terminal; elsewhere, one view after another."""
    from rich.live import Live
    from rich.text import Text

    from faceleaf.cli import status_report

    last: tuple[float, int] | None = None
    with Live(auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:
        for reading in readings:
            now = time.time()
            if isinstance(reading, FaceleafError):
                last, lines = None, [printable(reading)]
            else:
                rate = max(0, (reading.changes - last[1]) / (now - last[0])) if last else None
                last, lines = (now, reading.changes), status_report.lines(reading, now, rate)
            view = "\n".join([time.strftime("%X"), *lines])
            if live.console.is_interactive:
                live.update(Text(view), refresh=True)
            else:
                click.echo(f"{view}\n")


def _plain(status: object) -> Any:
    return msgspec.to_builtins(status, enc_hook=lambda model: model.model_dump())
