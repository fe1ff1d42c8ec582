from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.faces import FACE_COLUMNS
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, printable
from faceleaf.jobs.editing import current_client, require_person
from faceleaf.settings import Settings


@click.command()
@click.argument("person", required=False)
@click.option("--query", metavar="TEXT", help="Only names with words that start so, whatever their case or accents.")
@click.option("--prefix", metavar="TEXT", help="Only people whose name starts with exactly this.")
@click.option("--list", "--watchlist", "watchlist", metavar="NAME", help="Only people on this watchlist.")
@click.option(
    "--export",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write all that is stored about PERSON to this JSON file, with vectors and alerts.",
)
@output_options
@with_settings
def command(settings: Settings, person: str | None, path: Path | None, output: Output, **filters: Any) -> None:
    """List the named people in alphabetical order, or the faces of PERSON.

    \b
    Examples:
      faceleaf people --query lovelace
      faceleaf people Ada --export ada.json
    """
    if person is None and path:
        raise click.UsageError("--export needs a PERSON")
    if person is not None and any(value is not None for value in filters.values()):
        raise click.UsageError("PERSON cannot go with --query, --prefix or --list")
    with current_client(settings) as client:
        if person is None:
            print_rows(("person", "faces", "watchlists"), map(asdict, client.people(**filters)), output)
        elif path is None:
            require_person(client, person)
            print_rows(FACE_COLUMNS, map(asdict, client.faces(person)), output)
        else:
            from faceleaf.jobs.person_export import export_person

            stored = export_person(client, person, path)
            click.echo(printable(f"wrote {stored.faces:,} faces and {stored.alerts:,} alerts to {path}"))
