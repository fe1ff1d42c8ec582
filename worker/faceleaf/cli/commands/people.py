import click
from msgspec.structs import asdict

from faceleaf.cli.faces import FACE_COLUMNS, current_client, faces_of
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows
from faceleaf.settings import Settings


@click.command()
@click.argument("person", required=False)
@output_options
@with_settings
def command(settings: Settings, person: str | None, output: Output) -> None:
    """List the named people, or the faces of PERSON."""
    with current_client(settings) as client:
        if person is None:
            print_rows(("person", "faces"), map(asdict, client.people()), output)
        else:
            print_rows(FACE_COLUMNS, map(asdict, faces_of(client, person)), output)
