import click

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import printable
from faceleaf.jobs.editing import current_client, rename_person
from faceleaf.settings import Settings


@click.command()
@click.argument("old")
@click.argument("new")
@with_settings
def command(settings: Settings, old: str, new: str) -> None:
    """Rename a person, or merge them into NEW if that person exists. They stay on their watchlists.

    \b
    Example:
      faceleaf rename Ada 'Ada Lovelace'
    """
    with current_client(settings) as client:
        renamed, merged = rename_person(client, old, new)
    joined = f", merged with the {merged:,} that had that name" if merged else ""
    click.echo(printable(f"renamed {old} to {new}: {renamed:,} faces{joined}"))
