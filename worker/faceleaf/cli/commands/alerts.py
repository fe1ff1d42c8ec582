import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from faceleaf.cli.feeds import Following, feed_options
from faceleaf.cli.options import with_settings
from faceleaf.cli.request_options import period
from faceleaf.client import Client
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.events import VERDICTS
from faceleaf.settings import Settings
from faceleaf.store.history import AlertFilter

_OVERLAP_MS = 600_000  # a live alert that the history has too was raised no earlier than this


@click.command()
@feed_options
@click.option("--until", metavar="TIME", help="Print the history up to this time, and stop. A date includes its day.")
@click.option("--person", metavar="NAME", help="Only this person's, under their name of today.")
@click.option("--camera", metavar="NAME", help="Only this camera's.")
@click.option("--list", "--watchlist", "watchlist", metavar="NAME", help="Only this watchlist's.")
@click.option("--rule", metavar="NAME", help="Only this rule's.")
@click.option("--verdict", type=click.Choice(["none", *VERDICTS]), help="Only those with this verdict.")
@with_settings
def command(settings: Settings, following: Following, until: str | None, **fields: Any) -> None:
    """Print alerts as they are raised, until interrupted. An alert that Kafka repeats is printed once.

    --since first prints the history, oldest first, with today's names and verdicts and without the erased. That needs
    Redis too.

    \b
    Examples:
      faceleaf alerts
      faceleaf alerts --since 1d --seconds 0 --json
      faceleaf alerts --since 2026-03-01 --until 2026-03-02 --person Ada --verdict none
    """
    wanted = AlertFilter(following.since, period(None, until, following.reading)["until"], **fields).checked()
    with Client(settings=settings) as client:
        if until is not None:
            alerts = client.open_history().alerts(wanted)
        else:
            live = filter(wanted.passes, client.alerts(None, following.seconds))
            click.echo(f"following the alerts of {settings.gallery}", err=True)
            alerts = live if following.since is None else _after_history(client, wanted, live)
        following.show(alerts, _line)


def _after_history(client: Client, wanted: AlertFilter, live: Iterator[Alert]) -> Iterator[Alert]:
    """`live` began before the history is read, so no alert falls between them."""
    printed, recent_ms = set(), time.time() * 1000 - _OVERLAP_MS
    for alert in client.open_history().alerts(wanted):
        if (alert.at or 0) > recent_ms:
            printed.add(alert.alert_id)
        yield alert
    yield from (alert for alert in live if alert.alert_id not in printed)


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
        "verdict": alert.verdict and alert.verdict.verdict,
        "alert": alert.alert_id,
    }
    who = (match.person or f"unnamed face {match.id}") if match else "a stranger"
    return f"{who}: " + ", ".join(f"{name} {value}" for name, value in details.items() if value)


def _iso(time_ms: int | None) -> str | None:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}" if time_ms else None
