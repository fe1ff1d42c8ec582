import click

from faceleaf.cli.camera_options import camera_options
from faceleaf.cli.file_options import BAD_ROWS_STATUS
from faceleaf.cli.output import warn
from faceleaf.cli.watching import watch
from faceleaf.vision.cameras import CameraOptions


# Click would quote a stray argument, which may be a URL with a password.
@click.command(context_settings={"allow_extra_args": True, "show_default": True})
@click.argument("source", envvar="FACELEAF_SOURCE")
@camera_options
def command(options: CameraOptions) -> None:
    """Detect faces in a video or camera stream, and send one vector for each visit, pooled from its frames.

    SOURCE is a video file, a photo, a capture device's number or a URL. Give a URL that holds a password as
    FACELEAF_SOURCE, which keeps it out of the process list. To run cameras for good, use `faceleaf cameras run`.

    Each visit that the gallery refuses is reported with the cause, and makes the exit status 3. If the gallery would
    refuse them all, the command stops.

    \b
    Examples:
      faceleaf camera rtsp://door.example/stream --camera door
      faceleaf camera lobby.mp4 --send events --start 2024-03-05T14:30:00Z
    """
    if click.get_current_context().args:
        raise click.UsageError("give one SOURCE, in quotes if it has spaces")
    (camera,) = watch([options], warn, warn, is_patient=False)
    if camera.failure:
        raise camera.failure
    click.echo(camera.counts)
    if camera.counts.refused:
        raise SystemExit(BAD_ROWS_STATUS)
