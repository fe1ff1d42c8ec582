from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.file_options import BAD_ROWS_STATUS
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows
from faceleaf.cli.queries import FaceFile, face_file_options
from faceleaf.cli.request_options import threshold_options
from faceleaf.errors import BadInput
from faceleaf.jobs.editing import current_client
from faceleaf.settings import Settings

_SOMEONE_ELSE_STATUS = 4
_COLUMNS = ("query", "box", "verified", "person", "id", "distance", "similarity", "max_distance", "min_similarity")


@click.command()
@click.argument("person")
@threshold_options
@face_file_options
@output_options
@with_settings
def command(settings: Settings, person: str, file: FaceFile, output: Output, **threshold: Any) -> None:
    """Check whether the face in FILE is PERSON's (1:1 verification).

    FILE is a photo, or in any format that `faceleaf import` reads. The exit status is 0 for yes and 4 for no. With
    several faces in FILE, it is 0 only if all of them are PERSON's.

    \b
    Example:
      faceleaf verify Ada badge.jpg
    """
    with current_client(settings) as client:
        faces, bad_rows = file.read(client)
        rows = [
            {"query": label, "box": box, **asdict(client.verify(person, vector, model=model, **threshold))}
            for label, box, vector, model in faces
        ]
    if not rows:
        raise BadInput(f"{file.path.name} has no face to verify")
    if output == "table":
        print_rows(_COLUMNS, (row | {"verified": "yes" if row["verified"] else "no"} for row in rows), output)
    else:
        print_rows(_COLUMNS, rows, output)
    if bad_rows:
        raise SystemExit(BAD_ROWS_STATUS)
    if not all(row["verified"] for row in rows):
        raise SystemExit(_SOMEONE_ELSE_STATUS)
