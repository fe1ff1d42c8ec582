from functools import partial
from pathlib import Path

import click

from faceleaf.cli.file_options import BAD_ROWS_STATUS, tag_option
from faceleaf.cli.options import upsert_options, with_settings
from faceleaf.cli.output import progress_bar, warn
from faceleaf.cli.photo_options import PhotoOptions, photo_options
from faceleaf.cli.spelling import confirm, confirm_list, yes_option
from faceleaf.client import Client
from faceleaf.errors import BadInput
from faceleaf.jobs.naming import people_like, respelt
from faceleaf.protocol import fields
from faceleaf.settings import Settings


@click.command()
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--person", metavar="NAME", help="FOLDER is this one person's folder, or one photo of them.")
@tag_option("Tag every face, as in watchlist=staff. Repeatable.")
@upsert_options
@yes_option
@photo_options
@with_settings
def command(
    settings: Settings,
    photos: PhotoOptions,
    folder: Path,
    person: str | None,
    tags: dict[str, str],
    readmit: bool,
    replace: bool,
    yes: bool,
) -> None:
    """Add people from photos. FOLDER has a subfolder for each person, named after them. Safe to repeat.

    Each photo that cannot be used is reported with the cause. The exit status is 1 if a person is left without a face,
    and 3 if the gallery refused a face. Faces that were erased are left out, which is not a failure.

    \b
    Examples:
      faceleaf enroll staff/ --tag watchlist=staff
      faceleaf enroll ada.jpg --person 'Ada Lovelace'
    """
    models, extractor = photos.loaded
    from faceleaf.vision.enrolment import Candidate, Enrolment
    from faceleaf.vision.folders import photos_by_person, photos_under

    if person is None and not folder.is_dir():
        raise click.UsageError("say whose photo this is with --person")
    if person is None:
        people = photos_by_person(folder, warn)
    else:
        people = {fields.name(person, "--person"): list(photos_under(folder, warn))}
    if not any(people.values()):
        raise BadInput(
            f"{folder} has no photos" + ("" if person else " in subfolders; for one person, add --person NAME")
        )

    with Client(settings=settings, timeout=30) as client:
        enrolment = Enrolment(client, models, extractor, tags, warn, readmit=readmit, replace=replace)
        confirm_list(client, tags.get(fields.WATCHLIST_TAG), yes)
        names = [fields.nfc(name) for name in people if name.isprintable()]
        spellings = {} if yes else respelt(names, people_like(client, names))

        def ask_if_new(name: str, candidates: list[Candidate]) -> None:
            """Photos that are stored already keep the name that they were given since, so they make nobody new."""
            if name in spellings and not all(candidate.stored for candidate in candidates):
                confirm({name: spellings[name]}, "person")

        with progress_bar("Enrolling", shown=not spellings) as show:
            # Those who may be asked about come first, so that a refusal comes before much is stored.
            for done, name in enumerate(sorted(people, key=lambda name: fields.nfc(name) not in spellings)):
                show(done / len(people), name)
                enrolment.add(name, people[name], partial(ask_if_new, fields.nfc(name)))
            enrolment.finish()

    refused = f"; refused: {enrolment.refused:,}" if enrolment.refused else ""
    click.echo(f"people: {len(enrolment.people):,}; {enrolment.counts}; photos skipped: {enrolment.skipped:,}{refused}")
    if left_out := sorted(people.keys() - enrolment.people - enrolment.erased_people):
        raise BadInput(f"no usable photo of {', '.join(left_out)}")
    if enrolment.refused:
        raise SystemExit(BAD_ROWS_STATUS)
