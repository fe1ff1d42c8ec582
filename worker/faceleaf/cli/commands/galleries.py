import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import printable
from faceleaf.settings import Settings

if TYPE_CHECKING:
    from faceleaf.admin.galleries import Summary


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@with_settings
def command(settings: Settings, as_json: bool) -> None:
    """List all galleries, with their sizes and workers.

    \b
    Example:
      faceleaf galleries --json
    """
    from faceleaf.admin.galleries import gallery_names, summarise
    from faceleaf.kafka import Cluster
    from faceleaf.store.connect import connect

    redis = connect(settings)
    with Cluster(settings) as cluster:
        summaries = [summarise(cluster.for_gallery(name).settings, redis) for name in gallery_names(cluster)]
    if as_json:
        click.echo(json.dumps([summary._asdict() for summary in summaries], indent=2))
    elif summaries:
        click.echo("\n".join(_table(summaries)))
    else:
        click.echo("There is no gallery; make one with `faceleaf create`.", err=True)


def _table(summaries: list["Summary"]) -> Iterator[str]:
    rows: list[list[Any]] = [["Gallery", "Faces", "Dim", "Metric", "Model", "Workers"]]
    for each in summaries:
        if each.problem:
            rows.append([each.gallery, "-", "-", "-", "-", each.problem])
        else:
            workers = f"{each.ready_workers} of {each.workers} ready" if each.workers else "none"
            rows.append([each.gallery, f"{each.faces:,}", each.dim, each.metric, each.model or "-", workers])
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
