import click

from faceleaf.admin.reattach import reattach
from faceleaf.cli.options import with_settings
from faceleaf.kafka.cluster import Cluster
from faceleaf.settings import Settings
from faceleaf.store import Store


@click.command()
@click.confirmation_option(prompt="Events that Kafka no longer holds stay unapplied, deletions included. Go on?")
@with_settings
def command(settings: Settings) -> None:
    """Keep the faces in Redis and resume after the events topic was replaced or lost records.

    Events that were lost before they were applied stay unapplied, deletions included. Run `faceleaf export` afterwards.

    \b
    Example:
      faceleaf reattach --yes
    """
    store = Store.open(settings)
    with Cluster(settings) as cluster:
        moved = reattach(cluster, store)
    click.echo(
        "reattached; start the workers again" if moved else "the events topic has lost nothing; nothing was changed"
    )
