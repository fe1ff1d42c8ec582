from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.file_options import BAD_ROWS_STATUS, reading_options
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows
from faceleaf.cli.photo_options import PhotoOptions, is_photo, photo_options
from faceleaf.cli.queries import QueryFile
from faceleaf.cli.request_options import threshold_options
from faceleaf.errors import BadInput
from faceleaf.files import Reading
from faceleaf.jobs.editing import current_client
from faceleaf.settings import Settings

_SOMEONE_ELSE_STATUS = 4
_COLUMNS = ("query", "box", "verified", "person", "id", "distance", "similarity", "max_distance", "min_similarity")


@click.command()
@click.argument("person")
@click.argument("path", metavar="FILE", type=click.Path(True, dir_okay=False, path_type=Path))
@threshold_options
@reading_options
@click.option("--model", metavar="NAME", help="The embedding model that made the file's vectors.")
@photo_options
@output_options
@with_settings
def command(
    settings: Settings,
    person: str,
    path: Path,
    model: str | None,
    reading: Reading,
    photos: PhotoOptions,
    output: Output,
    **threshold: Any,
) -> None:
    """Check whether the face in FILE is PERSON's (1:1 verification).

    FILE is a photo, or in any format that `faceleaf import` reads. The exit status is 0 for yes and 4 for no. With
    several faces in FILE, it is 0 only if all of them are PERSON's.

    \b
    Example:
      faceleaf verify Ada badge.jpg
    """
    with current_client(settings) as client:
        if is_photo(path):
            file, faces, model = None, photos.faces(client, path), photos.loaded[1].model
        else:
            file = QueryFile(client, path, reading, model)
            faces, model = list(_vectors(file)), file.gallery.model
        rows = [
            {"query": label, "box": box, **asdict(client.verify(person, vector, model=model, **threshold))}
            for label, box, vector in faces
        ]
    if not rows:
        raise BadInput(f"{path.name} has no face to verify")
    if output == "table":
        print_rows(_COLUMNS, (row | {"verified": "yes" if row["verified"] else "no"} for row in rows), output)
    else:
        print_rows(_COLUMNS, rows, output)
    if file and file.bad_rows:
        raise SystemExit(BAD_ROWS_STATUS)
    if not all(row["verified"] for row in rows):
        raise SystemExit(_SOMEONE_ELSE_STATUS)


def _vectors(file: QueryFile) -> Iterator[Any]:
    for labels, batch in file:
        yield from ((label, None, vector) for label, vector in zip(labels, batch.vectors, strict=True))
