import click

from faceleaf.cli.faces import face_ids, report_change
from faceleaf.cli.options import with_settings
from faceleaf.cli.spelling import confirm_person, yes_option
from faceleaf.jobs.editing import current_client, label_faces
from faceleaf.settings import Settings


@click.command()
@face_ids
@click.option("--person", metavar="NAME", help="The name to give them.")
@click.option("--clear", is_flag=True, help="Remove their name.")
@yes_option
@with_settings
def command(settings: Settings, ids: tuple[str, ...], person: str | None, clear: bool, yes: bool) -> None:
    """Give stored faces a person's name, or clear it, and wait until that has taken effect.

    \b
    Examples:
      faceleaf label door-17 door-18 --person Ada
      faceleaf label door-17 --clear
    """
    if (person is not None) == clear:
        raise click.UsageError("give one of --person and --clear")
    with current_client(settings) as client:
        if person is not None:
            confirm_person(client, person, yes)
        report_change(label_faces(client, ids, person), "cleared the name" if clear else f"gave the name {person}")
