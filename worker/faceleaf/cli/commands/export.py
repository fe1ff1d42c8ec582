import signal
from pathlib import Path

import click

from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_settings
def command(settings: Settings, file: Path) -> None:
    """Back up the gallery to a snapshot FILE. Workers keep running meanwhile.

    \b
    Example:
      faceleaf export faces.snapshot
    """
    from faceleaf.admin.backup.export import export
    from faceleaf.store import Store

    if file == Path("-"):
        raise click.UsageError("a snapshot goes to a file, not to standard output")
    # So that a stopped export removes its partial file, which holds faces.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        exported = export(settings, Store.open(settings), file)
    finally:
        signal.signal(signal.SIGTERM, before)
    if exported.warning:
        click.echo(f"warning: {exported.warning}", err=True)
    click.echo(f"exported {exported.faces:,} faces to {click.format_filename(file)}")
