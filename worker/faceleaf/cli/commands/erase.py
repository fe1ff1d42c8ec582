import select
import sys
from contextlib import redirect_stdout
from typing import Any

import click
import msgspec
from msgspec.structs import asdict

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_json, print_rows, printable, progress_bar, warn
from faceleaf.cli.request_options import threshold_options
from faceleaf.errors import BadInput
from faceleaf.jobs.editing import current_client
from faceleaf.jobs.erasure import AlreadyErased, Receipt, erase_person, faces_to_erase, find_lookalikes, subject
from faceleaf.jobs.thresholds import threshold
from faceleaf.protocol.replies import Face
from faceleaf.settings import Settings

_COLUMNS = ("id", "person", "distance", "camera", "seen_at", "ref", "similarity")


@click.command()
@click.argument("person")
@click.option("--similar", is_flag=True, help="Also erase the unnamed faces that match this person's.")
@click.option("--named-only", is_flag=True, help="Erase only the faces that have this name.")
@threshold_options
@click.option("--yes", is_flag=True, help="With --similar: do not ask first.")
@output_options
@with_settings
def command(
    settings: Settings,
    person: str,
    similar: bool,
    named_only: bool,
    max_distance: float | None,
    min_similarity: float | None,
    yes: bool,
    output: Output,
) -> None:
    """Erase a person's faces, watches and alerts, and refuse those faces if they are sent again.

    It lists the ids and refs, and waits until they are gone. If unnamed faces match the person's, it asks whether to
    erase those too; in a script, give --similar or --named-only. --json prints a receipt, which also lists the copies
    that remain and until when. Erasing someone again says when they were erased.

    \b
    Examples:
      faceleaf erase Ada
      faceleaf erase Ada --similar --yes --json
    """
    has_threshold = max_distance is not None or min_similarity is not None
    if named_only and (similar or has_threshold):
        raise click.UsageError("--named-only cannot go with --similar or a threshold")
    with current_client(settings) as client:
        try:
            seen = subject(client, person)
        except AlreadyErased:
            _repeat_receipt(erase_person(client, person), output)
            return
        gallery, lookalikes = client.describe(), []
        if not named_only and (similar or has_threshold or gallery.max_distance is not None):
            with progress_bar("Looking for unnamed faces") as show:
                lookalikes = find_lookalikes(client, person, threshold(gallery, max_distance, min_similarity), show)
        elif not named_only:
            warn("the gallery has no threshold, so unnamed faces are not compared with this person's, and stay")
        distances = {face.id: distance for face, distance in lookalikes}

        def rows(faces: list[Face]) -> list[dict[str, Any]]:
            return [_row(face, distances.get(face.id), gallery.metric) for face in faces]

        is_accepted = not lookalikes or (similar and yes) or _ask(rows([face for face, _ in lookalikes]), similar)
        unnamed = list(distances) if is_accepted else []
        listed = {row["id"]: row for row in rows(faces_to_erase(client, person, unnamed))}
        if output != "json":  # listed first: once the faces are gone, nothing else says where their photos are
            print_rows(_COLUMNS, listed.values(), output)
        try:
            with progress_bar(f"Erasing {len(listed):,} faces"):
                receipt = erase_person(client, person, unnamed, seen, named_only)
        except BaseException:
            if output == "json":
                _show(list(listed.values()))
            raise
    if output == "json":
        print_json(msgspec.to_builtins(receipt) | {"faces": rows(receipt.faces)})
    elif late := [face for face in receipt.faces if face.id not in listed]:
        warn("these came after the list was printed, and were erased too:")
        _show(rows(late))
    _summarize(receipt, 0 if is_accepted else len(lookalikes))


def _repeat_receipt(receipt: Receipt, output: Output) -> None:
    if output == "json":
        print_json(msgspec.to_builtins(receipt))
    warn(str(AlreadyErased(receipt.person, receipt.erased_at)))


def _row(face: Face, distance: float | None, metric: str) -> dict[str, Any]:
    similarity = 1 - distance if distance is not None and metric == "cosine" else None
    row = asdict(face) | {"distance": distance, "similarity": similarity}
    return {column: row[column] for column in _COLUMNS}


def _show(rows: list[dict[str, Any]]) -> None:
    """Off standard output, whose list must name only what is erased."""
    with redirect_stdout(sys.stderr):
        print_rows(_COLUMNS, rows, "table")


def _ask(unnamed: list[dict[str, Any]], similar: bool) -> bool:
    may_be_attended = _awaits_input()
    _show(unnamed)
    question = f"Also erase these {len(unnamed):,} unnamed faces?"
    if sys.stdin and sys.stdin.isatty():
        return click.confirm(question, err=True)
    if not similar:
        raise BadInput(
            f"{len(unnamed):,} unnamed faces match this person's, and nothing was erased; "
            "give --similar to erase them too, or --named-only to leave them"
        )
    click.echo(f"{question} [y/N]:", err=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        if may_be_attended:  # Ctrl-D or a lost connection, as under ssh without a terminal
            raise click.Abort
        warn("there is nobody to ask, so --similar erases them")
        return True
    if (word := answer.strip().lower()) not in ("y", "yes", "n", "no", ""):
        raise BadInput("standard input holds neither y nor n, and nothing was erased; add --yes, to be asked nothing")
    return word.startswith("y")


def _awaits_input() -> bool:
    """Whether standard input is open, with nothing in it yet."""
    try:
        return not select.select([sys.stdin], [], [], 0)[0]
    except (OSError, TypeError, ValueError):  # it is closed, or no file that can be polled
        return False


def _summarize(receipt: Receipt, declined: int) -> None:
    unnamed = sum(face.person is None for face in receipt.faces)
    also = f" and {unnamed:,} without a name" if unnamed else ""
    click.echo(f"erased {len(receipt.faces) - unnamed:,} faces of {printable(receipt.person)}{also}", err=True)
    if receipt.alerts or receipt.exclusions:
        warn(f"erased from the history: {receipt.alerts:,} alerts and {receipt.exclusions:,} exclusions")
    if receipt.sightings:
        warn(f"{len(receipt.sightings):,} other alerts lost a picture or an exclusion that matched this person")
    if receipt.watchlists:
        warn(f"taken off the watchlists: {', '.join(receipt.watchlists)}")
    for face_id in receipt.kept:
        warn(f"kept {face_id}, which was labelled meanwhile")
    if declined:
        warn(f"{declined:,} matching unnamed faces stay")
