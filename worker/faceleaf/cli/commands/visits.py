from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, warn
from faceleaf.cli.photo_options import PhotoOptions, is_photo, photo_options
from faceleaf.cli.request_options import period, threshold_options
from faceleaf.cli.times import SPELLINGS
from faceleaf.client import Client
from faceleaf.files import Reading
from faceleaf.jobs.editing import current_client
from faceleaf.jobs.searching import check_filter
from faceleaf.settings import Settings

_COLUMNS = ("seen_at", "camera", "id", "person", "distance", "similarity", "ref")


@click.command()
@click.argument("who", metavar="[PERSON | PHOTO]", required=False)
@click.option("--id", "face_id", metavar="ID", help="The visits that match this stored face.")
@click.option("--since", metavar="TIME", help=f"Only visits from this time: {SPELLINGS}.")
@click.option("--until", metavar="TIME", help="Only visits up to this time; a date includes its whole day.")
@click.option("--camera", "cameras", metavar="NAME", multiple=True, help="Only this camera. Repeatable.")
@threshold_options
@photo_options
@output_options
@with_settings
def command(
    settings: Settings,
    who: str | None,
    face_id: str | None,
    since: str | None,
    until: str | None,
    cameras: tuple[str, ...],
    photos: PhotoOptions,
    output: Output,
    **threshold: Any,
) -> None:
    """List when and where cameras stored a face of PERSON, or one that matches a face in PHOTO, newest first.

    Faces without a name count too. The number of visits goes to standard error.

    \b
    Examples:
      faceleaf visits Ada --since 7d
      faceleaf visits visitor.jpg --camera front-door --csv
    """
    if (who is None) == (face_id is None):
        raise click.UsageError("give a PERSON, a PHOTO or --id, and only one of them")
    options = {**period(since, until, Reading()), "camera": cameras or None, **threshold}
    with current_client(settings) as client:
        for note in check_filter(client, {"camera": cameras} if cameras else {}):
            warn(note)
        subjects = _subjects(client, who, face_id, photos)
        found = {label: client.visits(**subject, **options) for label, subject in subjects.items()}
    rows = (asdict(visit) | {"query": label} for label, visits in found.items() for visit in visits)
    print_rows(("query", *_COLUMNS) if len(found) > 1 else _COLUMNS, rows, output)
    for label, visits in found.items():
        warn(f"{label}: {len(visits):,} visit{'' if len(visits) == 1 else 's'}")


def _subjects(client: Client, who: str | None, face_id: str | None, photos: PhotoOptions) -> dict[str, dict[str, Any]]:
    """Whose visits to ask for, by a label."""
    if who is None:
        return {str(face_id): {"id": face_id}}
    if not is_photo(Path(who)):
        return {who: {"person": who}}
    faces = photos.faces(client, Path(who))
    return {label: {"vector": vector, "model": photos.loaded[1].model} for label, _, vector in faces}
