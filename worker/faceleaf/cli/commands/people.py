from pathlib import Path

import click
from msgspec.structs import asdict

from faceleaf.cli.faces import FACE_COLUMNS
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, printable
from faceleaf.jobs.editing import current_client, require_person
from faceleaf.settings import Settings


@click.command()
@click.argument("person", required=False)
@click.option("--prefix", metavar="TEXT", help="Only people whose name starts with this.")
@click.option(
    "--export",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write all that is stored about PERSON to this JSON file, with vectors and alerts.",
)
@output_options
@with_settings
def command(settings: Settings, person: str | None, prefix: str | None, path: Path | None, output: Output) -> None:
    """List the named people, or the faces of PERSON.

    \b
    Examples:
      faceleaf people --prefix A
      faceleaf people Ada --export ada.json
    """
    if person is None and path:
        raise click.UsageError("--export needs a PERSON")
    if person is not None and prefix is not None:
        raise click.UsageError("give only one of PERSON and --prefix")
    with current_client(settings) as client:
        if person is None:
            print_rows(("person", "faces", "watchlists"), map(asdict, client.people(prefix)), output)
        elif path is None:
            print_rows(FACE_COLUMNS, map(asdict, require_person(client, person)[0]), output)
        else:
            from faceleaf.jobs.person_export import export_person

            stored = export_person(client, person, path)
            click.echo(printable(f"wrote {len(stored.faces):,} faces and {len(stored.alerts):,} alerts to {path}"))
