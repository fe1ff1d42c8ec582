from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.faces import report_change
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, printable
from faceleaf.cli.spelling import confirm_list, yes_option
from faceleaf.cli.times import read_moment
from faceleaf.client import Client
from faceleaf.files import Reading
from faceleaf.jobs import editing
from faceleaf.protocol import fields
from faceleaf.protocol.replies import Watched
from faceleaf.settings import Settings

_LISTINGS_IN_FLIGHT = 16

_names = click.argument("names", metavar="PERSON...", nargs=-1, required=True)
_are_ids = click.option(
    "--ids", "are_ids", is_flag=True, help="The arguments are face ids, for faces that have no name."
)


@click.group()
def command() -> None:
    """Choose the people who raise an alert when a camera sees them.

    \b
    Example:
      faceleaf watchlist add Ada --list vip
    """


@command.command()
@_names
@click.option("--list", "watchlist", default="default", show_default=True, help="Name of the list, shown in alerts.")
@click.option(
    "--until", metavar="TIME", help="When the watch ends by itself: ISO 8601, epoch milliseconds, or from now, as 30d."
)
@_are_ids
@yes_option
@with_settings
def add(
    settings: Settings, names: tuple[str, ...], watchlist: str, until: str | None, are_ids: bool, yes: bool
) -> None:
    """Put people on a watchlist, and wait until that has taken effect. It covers their future faces too.

    \b
    Examples:
      faceleaf watchlist add Ada Grace --list vip
      faceleaf watchlist add Ada --list banned --until 30d
      faceleaf watchlist add --ids door-17
    """
    done = f"put on the list {watchlist}"
    end = None if until is None else read_moment(until, "--until", Reading(), is_ahead=True)
    with editing.current_client(settings) as client:
        confirm_list(client, watchlist, yes)
        if are_ids:
            report_change(editing.watch_faces(client, names, watchlist, end), done)
        else:
            _report(done, names, editing.watch_people(client, names, watchlist, end))


@command.command()
@_names
@click.option("--list", "watchlist", help="Name of the list.  [default: every list]")
@_are_ids
@with_settings
def remove(settings: Settings, names: tuple[str, ...], watchlist: str | None, are_ids: bool) -> None:
    """Take people off a watchlist, and wait until that has taken effect. Their faces stay in the gallery.

    \b
    Example:
      faceleaf watchlist remove Ada --list vip
    """
    done = "taken off the watchlists" if watchlist is None else f"taken off the list {watchlist}"
    with editing.current_client(settings) as client:
        if are_ids:
            report_change(editing.unwatch_faces(client, names, watchlist), done)
        else:
            _report(done, names, editing.unwatch_people(client, names, watchlist))


@command.command()
@output_options
@with_settings
def lists(settings: Settings, output: Output) -> None:
    """List each watchlist's name and size. The size counts its people, and its faces without a name.

    \b
    Example:
      faceleaf watchlist lists
    """
    with editing.current_client(settings) as client:
        print_rows(("name", "size"), map(asdict, client.lists()), output)


@command.command()
@click.option("--list", "watchlist", help="Only this list.")
@click.option("--query", metavar="TEXT", help="Only names with words that start so, whatever their case or accents.")
@output_options
@with_settings
def show(settings: Settings, watchlist: str | None, query: str | None, output: Output) -> None:
    """List who is watched, with a row for each list and face. A person without a face has a row with no id.

    \b
    Example:
      faceleaf watchlist show --csv
    """
    with editing.current_client(settings) as client:
        found = _rows(client, client.watchlists(watchlist=watchlist, query=query))
        wanted = (row for row in found if watchlist is None or row["watchlist"] == fields.nfc(watchlist))
        rows = sorted(wanted, key=itemgetter("watchlist"))
    print_rows(("watchlist", "person", "id", "expires_at", "ref", "until"), rows, output)


def _report(done: str, people: tuple[str, ...], faces: int) -> None:
    click.echo(printable(f"{done}: {', '.join(dict.fromkeys(people))}; their faces: {faces:,}"))


def _rows(client: Client, watched: list[Watched]) -> Iterator[dict[str, Any]]:
    unnamed = {each.id: each for each in watched if each.person is None and each.id}
    for face, _ in client.stored(unnamed).values():
        yield from (asdict(face) | _place(unnamed[face.id], name) for name in face.watchlists)
    people = {each.person: each for each in watched if each.person is not None}
    with ThreadPoolExecutor(_LISTINGS_IN_FLIGHT) as pool:
        for (person, its), faces in zip(people.items(), pool.map(client.faces, people), strict=True):
            for row in list(map(asdict, faces)) or [{"person": person, "id": None}]:
                yield from (row | _place(its, name) for name in its.watchlists)


def _place(watched: Watched, watchlist: str) -> dict[str, Any]:
    return {"watchlist": watchlist, "until": watched.until.get(watchlist)}
