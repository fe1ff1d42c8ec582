import click

from faceleaf.cli.faces import change_faces
from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@with_settings
def command(settings: Settings, ids: tuple[str, ...]) -> None:
    """Remove stored faces, and wait until it is done."""
    change_faces(settings, ids, {"op": "delete"}, "deleted")
