from datetime import UTC, datetime

import click

from faceleaf.cli.feeds import Following, feed_options
from faceleaf.cli.options import with_settings
from faceleaf.client import Client
from faceleaf.protocol.alerts import Alert
from faceleaf.settings import Settings


@click.command()
@feed_options
@with_settings
def command(settings: Settings, following: Following) -> None:
    """Print watchlist alerts as they are raised, until interrupted. An alert that Kafka repeats is printed once.

    \b
    Examples:
      faceleaf alerts
      faceleaf alerts --since 1d --seconds 0 --json
    """
    with Client(settings=settings) as client:
        alerts = client.alerts(following.since, following.seconds)
        click.echo(f"following the alerts of {settings.gallery}", err=True)
        following.show(alerts, _line)


def _line(alert: Alert) -> str:
    sighting, match = alert.sighting, alert.match
    details = {
        "watchlist": alert.watchlist,
        "rule": alert.rule,
        "camera": sighting.camera,
        "seen": _iso(sighting.seen_at),
        "distance": match and f"{match.distance:.4f}",
        "similarity": None if match is None or match.similarity is None else f"{match.similarity:.4f}",
        "looks more like": alert.nearer and alert.nearer.person,
        "sighting": sighting.id,
        "ref": sighting.ref,
        "at": _iso(alert.at),
    }
    who = (match.person or f"unnamed face {match.id}") if match else "a stranger"
    return f"{who}: " + ", ".join(f"{name} {value}" for name, value in details.items() if value)


def _iso(time_ms: int | None) -> str | None:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}" if time_ms else None
