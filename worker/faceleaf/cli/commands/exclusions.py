from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.file_options import BAD_ROWS_STATUS
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows
from faceleaf.cli.queries import FaceFile, face_file_options
from faceleaf.cli.request_options import threshold_options
from faceleaf.jobs import verdicts
from faceleaf.jobs.editing import current_client
from faceleaf.protocol.alerts import Exclusion
from faceleaf.settings import Settings


@click.group()
def command() -> None:
    """List, find and remove the look-alikes that `faceleaf verdict ALERT_ID wrong` keeps from raising alerts.

    \b
    Example:
      faceleaf exclusions list Ada
    """


@command.command("list")
@click.argument("person", required=False)
@output_options
@with_settings
def list_(settings: Settings, person: str | None, output: Output) -> None:
    """List one person's exclusions, or everybody's, newest first.

    \b
    Example:
      faceleaf exclusions list Ada
    """
    with current_client(settings) as client:
        print_rows(Exclusion.__struct_fields__, map(asdict, client.exclusions(person)), output)


@command.command()
@threshold_options
@face_file_options
@output_options
@with_settings
def find(settings: Settings, file: FaceFile, output: Output, **threshold: Any) -> None:
    """Find the exclusions, and the sightings that alerts keep, which match a face in FILE.

    FILE is a photo, or in any format that `faceleaf import` reads. Use it to erase someone who was never enrolled.

    \b
    Example:
      faceleaf exclusions find courier.jpg
    """
    with current_client(settings) as client:
        faces, bad_rows = file.read(client)
        found = verdicts.find_kept(client.open_history(), [(face.vector, face.model) for face in faces], **threshold)
    print_rows(verdicts.KeptFace.__struct_fields__, map(asdict, found), output)
    if bad_rows:
        raise SystemExit(BAD_ROWS_STATUS)


@command.command()
@click.argument("alert_ids", metavar="ALERT_ID...", nargs=-1, required=True)
@with_settings
def remove(settings: Settings, alert_ids: tuple[str, ...]) -> None:
    """Remove these alerts' exclusions for good, with their sightings' vectors and pictures. The alerts stay.

    \b
    Example:
      faceleaf exclusions remove 5f0c1b7e9a3d4c2b8e6f1a0d7c9b3e42
    """
    with current_client(settings) as client:
        removed = verdicts.forget_sightings(client, client.open_history(), list(dict.fromkeys(alert_ids)))
    click.echo(f"sightings forgotten: {len(set(alert_ids)):,}; exclusions among them: {len(removed):,}")
