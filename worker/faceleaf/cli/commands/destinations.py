import time
from uuid import uuid4

import click
import msgspec

from faceleaf.admin.destinations import read_destinations
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows
from faceleaf.errors import NotFound
from faceleaf.gateway import require_extra
from faceleaf.kafka import Cluster
from faceleaf.protocol.alerts import Alert, Sighting
from faceleaf.protocol.replies import Match
from faceleaf.settings import Settings
from faceleaf.store import Store, destinations

_COLUMNS = ("name", "state", "backlog", "failures", "set_aside", "fault", "latest_set_aside")


@click.group()
def command() -> None:
    """Check the webhooks and notifications that gateways deliver alerts to.

    \b
    Example:
      faceleaf destinations list
    """


@command.command("list")
@output_options
@with_settings
def list_(settings: Settings, output: Output) -> None:
    """List each destination's state, backlog and failures, with the ids of the latest alerts that were set aside.

    \b
    Example:
      faceleaf destinations list --json
    """
    with Cluster(settings) as cluster:
        rows = msgspec.to_builtins(read_destinations(cluster, Store.open(settings)))
    for row in rows:
        row["latest_set_aside"] = [each["alert_id"] for each in row["latest_set_aside"]]
    print_rows(_COLUMNS, rows, output)


@command.command()
@click.argument("name")
@with_settings
def test(settings: Settings, name: str) -> None:
    """Send a made-up alert to a destination in the settings, from this machine.

    \b
    Example:
      faceleaf destinations test guards --config gateway.toml
    """
    require_extra()
    from faceleaf.gateway.senders import Message, NotDelivered, sender_for

    if (destination := settings.destinations.get(name)) is None:
        raise NotFound(f"the settings have no webhook or notification named {name!r}; give the gateway's --config")
    match = Match("test", 0, "Test Person", tags={"watchlist": "test"})
    alert = Alert(f"test-{uuid4().hex}", Sighting("test", "test"), match, int(time.time() * 1000))
    message = Message(destination.gallery or settings.gallery, alert, console_url=settings.console_url)
    try:
        sender_for(name, destination).send(message)
    except NotDelivered as failure:
        raise NotDelivered(f"{name} did not get the alert: {failure}") from None
    click.echo(f"{name} took the alert", err=True)


@command.command()
@click.argument("name")
@with_settings
def forget(settings: Settings, name: str) -> None:
    """Stop showing a destination that was removed from the settings. For one in use, this clears its counts.

    \b
    Example:
      faceleaf destinations forget front-desk
    """
    if not destinations.forget(Store.open(settings), name):
        raise NotFound(f"no destination named {name!r} has reported; `faceleaf destinations list` gives the names")
    click.echo(f"forgot {name}", err=True)
