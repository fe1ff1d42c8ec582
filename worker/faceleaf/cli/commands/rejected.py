import click

from faceleaf.cli.feeds import Following, feed_options
from faceleaf.cli.options import with_settings
from faceleaf.client import Client
from faceleaf.protocol.events import Rejection
from faceleaf.settings import Settings


@click.command()
@feed_options
@with_settings
def command(settings: Settings, following: Following) -> None:
    """Print the events and sightings that workers and gateways refuse, from any producer, until interrupted.

    \b
    Examples:
      faceleaf rejected
      faceleaf rejected --since 1d --seconds 0
    """
    with Client(settings=settings) as client:
        rejections = client.rejections(following.since, following.seconds)
        click.echo(f"following the rejections of {settings.gallery}", err=True)
        following.show(rejections, _line)


def _line(rejection: Rejection) -> str:
    known = {"id": rejection.id, "camera": rejection.camera, "key": rejection.key}
    which = "".join(f"{name} {value}, " for name, value in known.items() if value is not None)
    record = "over HTTP" if rejection.key else f"{rejection.partition}:{rejection.offset}"
    return f"{rejection.code}: {rejection.message} ({which}{rejection.topic} {record}, place {rejection.place})"
