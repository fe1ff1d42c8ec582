import click

from faceleaf.cli.faces import change_faces, current_client
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import printable
from faceleaf.settings import Settings


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--person", metavar="NAME", help="The name to give them.")
@click.option("--clear", is_flag=True, help="Take their name away.")
@with_settings
def command(settings: Settings, ids: tuple[str, ...], person: str | None, clear: bool) -> None:
    """Name stored faces, and wait until it is done."""
    if (person is not None) == clear:
        raise click.UsageError("give one of --person and --clear")
    done = "cleared the name" if clear else f"gave the name {printable(person)}"
    with current_client(settings) as client:
        change_faces(client, ids, {"op": "label", "person": person}, done)
