from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import asdict

from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_json, print_rows
from faceleaf.jobs.freshness import current_store
from faceleaf.settings import Settings

if TYPE_CHECKING:
    from faceleaf.analysis.map.chart import Chart

_REGION_COLUMNS = ("region", "faces", "spread", "note", "cameras", "people", "ids")
_FACE_COLUMNS = ("region", "id", "person", "camera", "seen_at", "ref")
_SHOWN = 3  # entries of a list in the table


@click.command()
@click.argument("out", metavar="OUT.png", type=click.Path(dir_okay=False, path_type=Path))
@output_options
@with_settings
def command(settings: Settings, out: Path, output: Output) -> None:
    """Plot the gallery in two dimensions, and list its dense regions and outliers.

    A region of near-identical faces often comes from one camera that sees a poster or a blur. --json and --csv list
    every id.

    \b
    Example:
      faceleaf map gallery.png
    """
    from faceleaf.analysis.map.chart import chart
    from faceleaf.analysis.map.picture import draw

    if out.suffix.lower() != ".png" or not out.parent.is_dir():
        raise click.UsageError("OUT names a .png file in a folder that exists")
    store = current_store(settings)
    found = chart(store.scan, store.settings.metric)
    dots = draw(found, settings.gallery, out)
    {"table": _print_table, "json": _print_json, "csv": _print_csv}[output](found)
    sample = f"a sample of {dots:,} of " if dots < len(found.places) else ""
    click.echo(f"drew {sample}{len(found.places):,} faces; dense regions: {len(found.regions):,}", err=True)


def _print_table(found: "Chart") -> None:
    def first(entries: list[str]) -> list[str]:
        return entries[:_SHOWN] + ["…"] * (len(entries) > _SHOWN)

    def counted(counts: dict[str, int]) -> list[str]:
        return first([f"{name} ({count:,})" for name, count in islice(counts.items(), _SHOWN + 1)])

    rows = [
        {
            "region": number,
            "faces": len(region.faces),
            "spread": region.spread,
            "note": "near-identical" if region.is_near_identical else None,
            "cameras": counted(region.cameras),
            "people": counted(region.people),
            "ids": first([face.id for face in region.faces]),
        }
        for number, region in enumerate(found.regions, 1)
    ]
    if ids := [face.id for face in found.outliers]:
        rows.append({"region": "outliers", "faces": len(ids), "ids": first(ids)})
    print_rows(_REGION_COLUMNS, rows, "table")


def _print_json(found: "Chart") -> None:
    regions = [
        {
            "region": number,
            "spread": region.spread,
            "near_identical": region.is_near_identical,
            "cameras": region.cameras,
            "people": region.people,
            "ids": [face.id for face in region.faces],
        }
        for number, region in enumerate(found.regions, 1)
    ]
    print_json({"faces": len(found.places), "regions": regions, "outliers": [face.id for face in found.outliers]})


def _print_csv(found: "Chart") -> None:
    groups = [*enumerate((region.faces for region in found.regions), 1), ("outliers", found.outliers)]
    print_rows(_FACE_COLUMNS, ({"region": name} | asdict(face) for name, faces in groups for face in faces), "csv")
