from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import click
import msgspec

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import print_json, printable
from faceleaf.messages.alerts import Alert
from faceleaf.messages.events import WATCHLIST_TAG
from faceleaf.settings import Settings

_REMEMBERED = 100_000


@click.command()
@click.option(
    "--since",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="Start at an ISO date or time, local unless it names a zone.  [default: now]",
)
@click.option("--count", type=click.IntRange(1), help="Stop after this many alerts.")
@click.option("--json", "as_json", is_flag=True, help="Print each alert as a line of JSON.")
@with_settings
def command(settings: Settings, since: datetime | None, count: int | None, as_json: bool) -> None:
    """Print watchlist alerts as they come, each once, until interrupted."""
    from faceleaf.client import Client

    with suppress(KeyboardInterrupt), Client(settings=settings) as client:
        alerts = client.alerts(since and max(0, since.timestamp() * 1000))
        click.echo(f"following the alerts of {settings.gallery}", err=True)
        for alert in islice(_each_once(alerts), count):
            if as_json:
                print_json(msgspec.to_builtins(alert))
            else:
                click.echo(printable(_line(alert)))


def _each_once(alerts: Iterable[Alert]) -> Iterator[Alert]:
    seen: OrderedDict[str, None] = OrderedDict()
    for alert in alerts:
        if alert.alert_id not in seen:
            seen[alert.alert_id] = None
            yield alert
        if len(seen) > _REMEMBERED:
            seen.popitem(last=False)


def _line(alert: Alert) -> str:
    sighting, match = alert.sighting, alert.match
    details = {
        "watchlist": (match.tags or {}).get(WATCHLIST_TAG),
        "camera": sighting.camera,
        "seen": sighting.seen_at and f"{datetime.fromtimestamp(sighting.seen_at / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "distance": f"{match.distance:.4f}",
        "sighting": sighting.id,
        "ref": sighting.ref,
    }
    who = match.person or f"unnamed face {match.id}"
    return f"{who}: " + ", ".join(f"{name} {value}" for name, value in details.items() if value)
