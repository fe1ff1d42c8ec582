from typing import Any

import click
from msgspec.structs import asdict

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, printable, progress_bar
from faceleaf.cli.request_options import threshold_options
from faceleaf.jobs.editing import current_client, label_faces
from faceleaf.jobs.freshness import current_store
from faceleaf.jobs.naming import people_like, respelt
from faceleaf.jobs.thresholds import threshold
from faceleaf.protocol import fields
from faceleaf.protocol.replies import Face
from faceleaf.settings import Settings

_COLUMNS = ("group", "faces", "id", "camera", "seen_at", "ref")
_SHOWN_WHEN_ASKING = 10


@click.command()
@threshold_options
@click.option(
    "--min-faces",
    type=click.IntRange(1),
    default=2,
    show_default=True,
    metavar="N",
    help="Leave out groups with fewer faces.",
)
@click.option("--ask", is_flag=True, help="Show each group, ask for a name, and label all its faces.")
@output_options
@with_settings
def command(settings: Settings, min_faces: int, ask: bool, output: Output, **given: Any) -> None:
    """Cluster the unnamed faces into groups that are probably one person each, largest first.

    \b
    Examples:
      faceleaf group --csv
      faceleaf group --ask --min-faces 5
    """
    if ask and output != "table":
        raise click.UsageError(f"--ask cannot go with --{output}")
    from faceleaf.jobs.grouping import find_groups

    store = current_store(settings)
    max_distance = threshold(store.settings, **given)
    with progress_bar("Grouping") as show:
        groups = [faces for faces in find_groups(store, max_distance, show) if len(faces) >= min_faces]
    similarity = f", min_similarity {1 - max_distance:g}" if store.settings.metric == "cosine" else ""
    within = f"max_distance {max_distance:g}{similarity}"
    click.echo(f"{len(groups):,} groups, with {sum(map(len, groups)):,} faces in all ({within})", err=True)
    if ask:
        _ask_names(settings, groups)
    else:
        numbered = (({"group": number, "faces": len(faces)}, faces) for number, faces in enumerate(groups, 1))
        print_rows(_COLUMNS, (group | asdict(face) for group, faces in numbered for face in faces), output)


def _ask_names(settings: Settings, groups: list[list[Face]]) -> None:
    """Each answer takes effect at once, so the user can stop at any group."""
    with current_client(settings) as client:
        for number, faces in enumerate(groups, 1):
            click.echo(f"\ngroup {number:,} of {len(groups):,}: {len(faces):,} faces")
            print_rows(_COLUMNS, map(asdict, faces[:: -(-len(faces) // _SHOWN_WHEN_ASKING)]), "table")
            if person := click.prompt("name (Enter skips, Ctrl-C stops)", "", show_default=False).strip():
                for other in respelt([person := fields.nfc(person)], people_like(client, [person])).values():
                    if click.confirm(printable(f"There is already a {other!r}. Is it them?"), default=True):
                        person = other
                label_faces(client, (face.id for face in faces), person)
                click.echo(f"labelled {len(faces):,} faces")
