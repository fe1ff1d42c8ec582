import getpass
from contextlib import suppress
from typing import Any

import click
import msgspec

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import print_json, printable, warn
from faceleaf.jobs.editing import current_client
from faceleaf.jobs.verdicts import give_verdict
from faceleaf.protocol.events import VERDICTS, GiveVerdict
from faceleaf.settings import Settings


@click.command()
@click.argument("alert_id")
@click.argument("verdict", type=click.Choice([*VERDICTS, "clear"]))
@click.option("--note", metavar="TEXT", help="Kept with the verdict.")
@click.option("--by", metavar="NAME", help="Who gives it.  [default: your login name]")
@click.option("--add-face", is_flag=True, help="With right: store the sighting as one more face of the person.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
@with_settings
def command(
    settings: Settings, alert_id: str, verdict: Any, note: str | None, by: str | None, add_face: bool, as_json: bool
) -> None:
    """Mark an alert for all operators, or clear its verdict. `faceleaf alerts` prints the ids.

    In a gallery with --thumbnails, `wrong` makes the sighting an exclusion: that look-alike raises no more alerts for
    this person. Any later verdict takes the exclusion back.

    \b
    Examples:
      faceleaf verdict 5f0c1b7e9a3d4c2b8e6f1a0d7c9b3e42 wrong --note "the courier"
      faceleaf verdict 5f0c1b7e9a3d4c2b8e6f1a0d7c9b3e42 right --add-face
    """
    given = GiveVerdict(alert_id, None if verdict == "clear" else verdict, note, by or _login(), add_face or None)
    with current_client(settings) as client:
        outcome = give_verdict(client, client.open_history(), given)
    who = outcome.alert.person or "the watched face"
    if as_json:
        print_json(msgspec.to_builtins(outcome))
    else:
        click.echo("cleared the verdict" if verdict == "clear" else f"marked as {verdict}")
        if outcome.learnt:
            click.echo(printable(f"this look-alike raises no more alerts for {who}"))
        if outcome.added_face:
            click.echo(printable(f"added the face {outcome.added_face} to {who}"))
    if outcome.notice:
        warn(outcome.notice)
    elif verdict == "right" and outcome.can_add_face and not add_face:
        warn(f"to store this sighting as one more face of {who}, run it again with --add-face")


def _login() -> str | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None
