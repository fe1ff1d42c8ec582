import click

from faceleaf.cli.faces import face_ids, report_change
from faceleaf.cli.options import with_settings
from faceleaf.jobs.editing import current_client, delete_faces
from faceleaf.settings import Settings


@click.command()
@face_ids
@with_settings
def command(settings: Settings, ids: tuple[str, ...]) -> None:
    """Delete faces by id, and wait until they are gone. Unlike erased faces, they can be stored again.

    \b
    Example:
      faceleaf delete door-17 door-18
    """
    with current_client(settings) as client:
        report_change(delete_faces(client, ids), "deleted")
