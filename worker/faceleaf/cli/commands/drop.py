from contextlib import closing

import click

from faceleaf.admin import lifecycle
from faceleaf.cli.options import with_settings
from faceleaf.errors import NoGallery
from faceleaf.kafka.cluster import Cluster
from faceleaf.settings import Settings
from faceleaf.store import keys
from faceleaf.store.connect import connect, redis_errors


@click.command()
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_settings
def command(settings: Settings, yes: bool) -> None:
    """Delete a gallery permanently: its Redis keys and its topics, including your own reply topics.

    Stop its workers first. It asks you to type the gallery's name.

    \b
    Example:
      faceleaf drop --gallery lobby
    """
    name = settings.gallery
    question = f"This removes every face and topic of the gallery {name} at {settings.kafka}. Type its name to go on"
    with Cluster(settings) as cluster, closing(connect(settings)) as redis, redis_errors():
        if not yes and click.prompt(question, "", show_default=False, err=True).strip() != name:
            raise click.ClickException("that is not its name, so nothing was removed")
        had_record = redis.exists(keys.key(name, "gallery"))
        topics = lifecycle.drop(cluster, redis)
    if not (had_record or topics):
        raise NoGallery(f"there is no gallery named {name}")
    click.echo(f"dropped the gallery {name} and its {len(topics)} topics")
