import click

from faceleaf.cli.faces import change_faces, current_client
from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@with_settings
def command(settings: Settings, ids: tuple[str, ...]) -> None:
    """Remove stored faces, and wait until it is done."""
    with current_client(settings) as client:
        change_faces(client, ids, {"op": "delete"}, "deleted")
