import click

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import printable
from faceleaf.cli.spelling import confirm_person, yes_option
from faceleaf.jobs.editing import current_client, rename_person
from faceleaf.settings import Settings


@click.command()
@click.argument("old")
@click.argument("new")
@yes_option
@with_settings
def command(settings: Settings, old: str, new: str, yes: bool) -> None:
    """Rename a person, or merge them into NEW if that person exists. They stay on their watchlists.

    \b
    Example:
      faceleaf rename Ada 'Ada Lovelace'
    """
    with current_client(settings) as client:
        confirm_person(client, new, yes, replacing=old)
        renamed, merged = rename_person(client, old, new)
    joined = f", merged with the {merged:,} that had that name" if merged else ""
    click.echo(printable(f"renamed {old} to {new}: {renamed:,} faces{joined}"))
