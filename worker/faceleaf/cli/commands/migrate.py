import click

from faceleaf.cli.options import with_settings
from faceleaf.settings import Settings


@click.command()
@with_settings
def command(settings: Settings) -> None:
    """Convert a gallery that an older version stored to the current storage format. Safe to repeat.

    It checks the topics, the ACLs and Redis's free memory, and stops there if a worker of the old version is running.
    Events wait in Kafka meanwhile. If it is interrupted, run it again.

    \b
    Example:
      faceleaf migrate --gallery lobby
    """
    from faceleaf.admin.migration.migrate import migrate
    from faceleaf.kafka import Cluster
    from faceleaf.store.connect import connect

    with connect(settings) as redis, Cluster(settings) as cluster:
        faces = migrate(cluster, redis)
    if faces is None:
        click.echo(f"the gallery {settings.gallery} is in the current format already")
    else:
        click.echo(f"migrated {faces:,} faces of the gallery {settings.gallery}; start the workers, then export")
