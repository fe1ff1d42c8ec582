import signal
from contextlib import ExitStack
from datetime import datetime
from threading import Event
from typing import Any

import click

from faceleaf.cli.file_options import BAD_ROWS_STATUS
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import warn
from faceleaf.cli.photo_options import PhotoOptions, photo_options
from faceleaf.client import Client
from faceleaf.errors import Stale, Timeout, Unavailable
from faceleaf.protocol import fields
from faceleaf.settings import Settings

_POSITIVE = click.FloatRange(0, min_open=True)


# Click would quote a stray argument, which may be a URL with a password.
@click.command(context_settings={"allow_extra_args": True, "show_default": True})
@click.argument("source", envvar="FACELEAF_SOURCE")
@click.option(
    "--send",
    type=click.Choice(["sightings", "events", "both"]),
    default="sightings",
    help="Sightings are only checked against the watchlists. Events add the faces to the gallery.",
)
@click.option(
    "--camera",
    "name",
    metavar="NAME",
    help="The camera's name.  [default: the file's name, the device or the URL's host]",
)
@click.option(
    "--fps",
    type=click.FloatRange(0.01, 1000),
    default=5,
    metavar="N",
    help="Frames to examine a second. A live source skips frames if the machine is too slow.",
)
@click.option(
    "--min-face",
    type=click.IntRange(20),
    default=40,
    metavar="PIXELS",
    help="Ignore faces that are narrower than this.",
)
@click.option(
    "--gap",
    type=_POSITIVE,
    default=2,
    metavar="SECONDS",
    help="A visit ends when its face has not been seen for this long.",
)
@click.option(
    "--max-wait",
    type=_POSITIVE,
    default=2,
    metavar="SECONDS",
    help="Send a live visit after this long, even if it has not ended.",
)
@click.option(
    "--start",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="When a recording began, in ISO 8601. Without it, its faces have no seen_at.",
)
@photo_options
@with_settings
def command(
    settings: Settings, photos: PhotoOptions, source: str, name: str | None, start: datetime | None, **tuning: Any
) -> None:
    """Detect faces in a video or camera stream, and send the best frame of each visit.

    SOURCE is a video file, a photo, a capture device's number or a stream's URL. Give a URL that holds a password as
    FACELEAF_SOURCE, which keeps it out of the process list.

    Each visit that the gallery refuses is reported with the cause, and makes the exit status 3. If the gallery would
    refuse them all, the command stops.

    \b
    Examples:
      faceleaf camera rtsp://door.example/stream --camera door
      faceleaf camera lobby.mp4 --send events --start 2024-03-05T14:30:00Z
    """
    if click.get_current_context().args:
        raise click.UsageError("give one SOURCE, in quotes if it has spaces")
    if tuning["gap"] * tuning["fps"] < 2:
        raise click.UsageError("--gap must span at least two frames at this --fps, or each frame is a visit")
    models, extractor = photos.loaded
    from faceleaf.vision.camera import Camera
    from faceleaf.vision.sources import Source

    with Client(settings=settings) as client, ExitStack() as restore:
        try:
            gallery = extractor.check_gallery(client)
        except (Stale, Timeout, Unavailable) as error:  # a camera needs no worker, and no right to read
            gallery = None
            warn(f"cannot check that the gallery takes {extractor.model} vectors, and going on: {error}")
        opened = Source(source, name)
        fields.name(opened.name, "--camera")
        if start and opened.is_live:
            raise click.UsageError("--start is for a recording")

        stop = Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        warn(f"watching {opened.name}")
        camera = Camera(
            opened, client, models, extractor, gallery, start=start.timestamp() if start else None, **tuning
        )
        visits = camera.watch(stop, warn)
    others = {"refused": visits.refused, "erased earlier, and left out": visits.erased}
    click.echo(
        f"visits sent: {visits.sent:,}" + "".join(f"; {why}: {count:,}" for why, count in others.items() if count)
    )
    if visits.refused:
        raise SystemExit(BAD_ROWS_STATUS)
