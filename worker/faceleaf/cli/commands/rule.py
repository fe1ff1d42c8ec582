from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.gallery_options import seconds
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, printable, warn
from faceleaf.client import Client
from faceleaf.protocol.rules import FEWEST_FACES, RuleState
from faceleaf.settings import Settings

_TABLE = (
    *("name", "watchlist", "unknown_to", "cameras", "hours", "days", "timezone", "false_alert_rate", "cooldown"),
    *("state", "threshold", "marked_wrong"),
)


@click.group()
def command() -> None:
    """Choose where and when a list raises alerts, and alert on strangers.

    A list without a rule alerts at every camera and hour. A list with rules alerts only by them.

    \b
    Example:
      faceleaf rule add banned --list banned --false-alert-rate 0.001
    """


@command.command()
@click.argument("name")
@click.argument("more_lists", metavar="[LIST]...", nargs=-1)
@click.option("--list", "watchlist", metavar="LIST", help="Alert for people on this list.")
@click.option("--silent", is_flag=True, help="With --list: that list raises no alerts of its own.")
@click.option(
    "--unknown-to", metavar="LIST...", multiple=True, help="Alert for a face that matches nobody on these lists."
)
@click.option("--camera", "cameras", metavar="NAME", multiple=True, help="Only this camera or pattern. Repeatable.")
@click.option("--hours", metavar="FROM-TO", help="Only at these hours, such as 22:00-06:00.")
@click.option("--days", metavar="DAYS", help="Only on these days, such as mon-fri or sat,sun.")
@click.option("--timezone", metavar="ZONE", help="Of --hours and --days.  [default: this machine's]")
@click.option("--max-distance", type=float, help="In place of the gallery's threshold.")
@click.option("--min-similarity", type=float, help="The same, as a cosine similarity.")
@click.option(
    "--false-alert-rate",
    type=float,
    help="In place of a threshold: the share of strangers' sightings that may raise an alert, such as 0.001.",
)
@click.option("--cooldown", type=seconds, metavar="TIME", help="In place of the gallery's, such as 90 or 15m.")
@with_settings
def add(
    settings: Settings, name: str, more_lists: tuple[str, ...], unknown_to: tuple[str, ...], **options: Any
) -> None:
    """Add a rule, or replace the one of that name. Workers follow it within a second.

    \b
    Examples:
      faceleaf rule add staff --list staff --silent
      faceleaf rule add banned --list banned --false-alert-rate 0.001
      faceleaf rule add night --unknown-to staff guests --camera 'back-*' --hours 22:00-06:00
    """
    if more_lists and not unknown_to:
        raise click.UsageError("a rule has one name, and only --unknown-to takes several lists")
    with Client(settings=settings) as client:
        added = client.add_rule(name, unknown_to=unknown_to + more_lists, **options)
    for warning in added.warnings:
        warn(f"warning: {warning}")
    click.echo(printable(f"added the rule {added.rule.name}"))


@command.command("list")
@output_options
@with_settings
def list_rules(settings: Settings, output: Output) -> None:
    """List the rules, each with its state, its threshold, and the share of its alerts that were marked wrong.

    \b
    Example:
      faceleaf rule list --json
    """
    with Client(settings=settings) as client:
        rules = client.rules()
    if output == "table":
        print_rows(_TABLE, map(_in_words, rules), output)
    else:
        print_rows(RuleState.__struct_fields__, map(asdict, rules), output)


@command.command()
@click.argument("name")
@with_settings
def remove(settings: Settings, name: str) -> None:
    """Remove a rule. A list that loses its last rule alerts at every camera and hour again.

    \b
    Example:
      faceleaf rule remove night
    """
    with Client(settings=settings) as client:
        client.remove_rule(name)
    click.echo(printable(f"removed the rule {name}"))


def _in_words(rule: RuleState) -> dict[str, Any]:
    row = asdict(rule)
    if rule.state == "learning":
        row["state"] = f"learning ({rule.faces_learnt} of {FEWEST_FACES} faces)"
    if rule.threshold is not None:
        is_own = rule.max_distance is not None or rule.threshold_kind == "score"
        row["threshold"] = f"{rule.threshold_kind} {rule.threshold:.3g}" + ("" if is_own else " (the gallery's)")
    if rule.false_alert_rate:
        row["false_alert_rate"] = f"{rule.false_alert_rate:g}"
    if rule.cooldown is not None:
        row["cooldown"] = f"{rule.cooldown:g}s"
    if rule.wrong_share is not None:
        row["marked_wrong"] = f"{rule.wrong_share:.1%} of {rule.alerts:,}"
    return row
