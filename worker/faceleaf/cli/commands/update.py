from typing import Any

import click

from faceleaf.cli.faces import face_ids, report_change
from faceleaf.cli.file_options import read_zone, tag_option
from faceleaf.cli.options import with_settings
from faceleaf.cli.spelling import confirm_list, yes_option
from faceleaf.files import Reading
from faceleaf.files.cells import read_time
from faceleaf.jobs.editing import current_client, update_faces
from faceleaf.protocol.events import UPDATABLE, WATCHLIST_TAG, read_event
from faceleaf.settings import Settings


@click.command()
@face_ids
@tag_option("The face's new tags, which replace all its old ones. Repeatable.")
@click.option("--ref", metavar="TEXT", help="Where you keep the photo, such as a path or URL.")
@click.option("--camera", metavar="NAME", help="The camera that saw it.")
@click.option("--seen-at", metavar="TIME", help="When it was seen, in ISO 8601 or epoch milliseconds.")
@click.option("--expires-at", metavar="TIME", help="When to delete the face.")
@click.option("--timezone", metavar="ZONE", help="Time zone for times that name none, such as UTC or Europe/Paris.")
@click.option("--clear", type=click.Choice(UPDATABLE), multiple=True, help="Remove this field. Repeatable.")
@yes_option
@with_settings
def command(settings: Settings, ids: tuple[str, ...], timezone: str | None, yes: bool, **flags: Any) -> None:
    """Change some fields of stored faces, and wait until that has taken effect. Other fields stay as they are.

    \b
    Example:
      faceleaf update door-17 --ref s3://photos/17.jpg --clear expires_at
    """
    changes = {name: value for name, value in flags.items() if value not in (None, (), {})}
    for name in changes.keys() & {"seen_at", "expires_at"}:
        changes[name] = read_time(changes[name], name, Reading(timezone=read_zone(timezone)))
    read_event({"op": "update", "id": ids[0], **changes})
    with current_client(settings) as client:
        confirm_list(client, changes.get("tags", {}).get(WATCHLIST_TAG), yes)
        report_change(update_faces(client, ids, changes), "updated")
