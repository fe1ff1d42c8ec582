from datetime import UTC, datetime
from pathlib import Path

import click

from faceleaf.cli.gallery_options import shown
from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Replace the gallery of this name. It stays if the restore fails.")
@click.option(
    "--discard-first",
    is_flag=True,
    help="With --replace, if Redis lacks room for both: delete the old gallery first, so that a failure leaves none.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Restore although Kafka lacks some later events. Deleted faces may come back; erased ones do not.",
)
@with_settings
def command(settings: Settings, file: Path, replace: bool, force: bool, discard_first: bool) -> None:
    """Restore a gallery from a snapshot FILE that `faceleaf export` wrote.

    Settings and erasures made since the snapshot stay in force, and workers replay the later events from Kafka. New
    servers know of none of those, so there you must repeat them.

    \b
    Examples:
      faceleaf restore faces.snapshot
      faceleaf restore faces.snapshot --gallery faces-copy
    """
    from faceleaf.admin.backup.restore import restore
    from faceleaf.kafka.cluster import Cluster
    from faceleaf.store.connect import connect

    if not file.is_file():
        raise click.UsageError("a snapshot is read twice, so it must be a file, not a pipe")
    with file.open("rb") as opened, connect(settings) as redis, Cluster(settings) as cluster:
        restored = restore(cluster, redis, opened, replace=replace, force=force, discard_first=discard_first)
    taken = f"{datetime.fromtimestamp(restored.taken_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
    click.echo(f"restored {restored.faces:,} faces of {taken} to the gallery {settings.gallery}")
    for name, (other, value) in restored.from_snapshot.items():
        click.echo(f"{name} stays {shown(value)}, as it was set since; the snapshot has {shown(other)}", err=True)
    for name, (other, value) in restored.from_replaced.items():
        click.echo(f"{name} is the snapshot's {shown(value)}; the replaced gallery had {shown(other)}", err=True)
    if restored.replays:
        click.echo("workers will replay the events since then from Kafka")
        return
    if restored.erased:
        click.echo(f"left out {restored.erased:,} faces that were erased since")
    erasures = (
        "Later erasures were applied" if restored.knows_erasures else "Later erasures are unknown: repeat them too"
    )
    if restored.original == settings.gallery:
        lacks = "warning: this Kafka lacks events since then; send again any later deletions"
    else:
        lacks = f"this copy lacks the changes to {restored.original} since then, deletions too"
    click.echo(f"{lacks}. {erasures}", err=True)
