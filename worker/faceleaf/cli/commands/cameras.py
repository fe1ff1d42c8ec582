from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click
from click.core import ParameterSource
from msgspec.structs import asdict

from faceleaf.cli.camera_options import read_cameras
from faceleaf.cli.file_options import BAD_ROWS_STATUS
from faceleaf.cli.options import connection_options, log_options, logged, with_settings
from faceleaf.cli.output import Output, output_options, print_rows, printable, warn
from faceleaf.cli.watching import watch
from faceleaf.errors import BadInput
from faceleaf.protocol.cameras import CameraHealth
from faceleaf.settings import Settings
from faceleaf.store import Store, cameras
from faceleaf.store.connect import connect


@click.group()
def command() -> None:
    """Run a site's cameras as one service, and see how they are.

    \b
    Example:
      faceleaf cameras list
    """


@command.command(context_settings={"auto_envvar_prefix": "FACELEAF"})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@log_options
@connection_options
def run(file: Path, log_format: str, log_level: str, **connection: str | Path | None) -> None:
    """Run every camera of a TOML file, until SIGINT or SIGTERM. It waits for streams and for Kafka.

    Each table `[cameras.NAME]` has a `source`, and any option of `faceleaf camera`. Options before the first table hold
    for all. In a source, `${VARIABLE}` and `${file:PATH}` stand for a password that is kept elsewhere.

    \b
    Example:
      faceleaf cameras run cameras.toml
    """
    from faceleaf.telemetry.logs import log

    source_of = click.get_current_context().get_parameter_source  # the file wins over variables, but not over flags
    flags = {name: value for name, value in connection.items() if source_of(name) is ParameterSource.COMMANDLINE}
    with logged(log_format, log_level):
        report, announce = (lambda text: log.warning(printable(text))), (lambda text: log.info(printable(text)))
        watched = watch(read_cameras(file, **flags), report, announce, is_patient=True)
        for camera in watched:
            click.echo(printable(f"{camera.name}: {camera.counts}"))
        if failed := [camera.name for camera in watched if camera.failure]:
            raise BadInput(f"these cameras could not be read, as the log says: {', '.join(failed)}")
    if any(camera.counts.refused for camera in watched):
        raise SystemExit(BAD_ROWS_STATUS)


@command.command("list")
@output_options
@with_settings
def list_(settings: Settings, output: Output) -> None:
    """List each camera that has sent a heartbeat: up, down, silent or stopped, since when, its lag and its last face.

    \b
    Example:
      faceleaf cameras list --json
    """
    with _store(settings) as store:
        health = cameras.health(store)
    print_rows(CameraHealth.__struct_fields__, map(asdict, health), output)
    if not health and output == "table":
        warn(f"no camera has reported to the gallery {settings.gallery}")


@command.command()
@click.argument("name")
@with_settings
def forget(settings: Settings, name: str) -> None:
    """Take a camera that is gone off the list. One that still runs comes back with its next heartbeat.

    \b
    Example:
      faceleaf cameras forget back-door
    """
    with _store(settings) as store:
        cameras.forget(store, name)
    click.echo(printable(f"forgot the camera {name}"))


@contextmanager
def _store(settings: Settings) -> Iterator[Store]:
    with closing(connect(settings)) as redis:
        yield Store.open(settings, redis)
