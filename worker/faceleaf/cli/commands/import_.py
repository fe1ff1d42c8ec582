from pathlib import Path

import click

from faceleaf.cli.file_options import BAD_ROWS_STATUS, pairs, reading_options
from faceleaf.cli.importing import Additions, Importer
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_json, print_rows
from faceleaf.client import Client
from faceleaf.errors import FaceleafError
from faceleaf.files import Reading
from faceleaf.settings import Settings


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(True, True, False, path_type=Path))
@click.option("--model", metavar="NAME", help="The model that made the vectors, for rows that name none.")
@click.option("--tag", "tags", metavar="KEY=VALUE", multiple=True, callback=pairs, help="Tag every face.")
@click.option("--id-prefix", metavar="TEXT", default="", help="Put before every id, to keep two files' ids apart.")
@reading_options
@click.option("--dry-run", is_flag=True, help="Check the rows, and store nothing.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    show_default=True,
    help="Seconds to wait for a worker that does not answer.",
)
@output_options
@with_settings
def command(
    settings: Settings,
    paths: tuple[Path, ...],
    model: str | None,
    tags: dict[str, str],
    id_prefix: str,
    reading: Reading,
    dry_run: bool,
    timeout: float,
    output: Output,
) -> None:
    """Add the faces in .npy, .npz, CSV, TSV, JSON Lines or Parquet files. Harmless to repeat.

    Returns once they can be found. Bad rows are left out and reported, and make the status 3.
    """
    with Client(settings=settings) as client:
        importer = Importer(client, reading, Additions(model, tags, id_prefix), timeout, dry_run)
        try:
            for path in paths:
                importer.add(path)
        except (FaceleafError, KeyboardInterrupt):
            if importer.faces and not dry_run:
                click.echo(f"stopped after at least {importer.faces:,} faces; importing again is harmless", err=True)
            raise

    bad = ({"file": str(path), "row": row, "cause": cause} for path, (row, cause) in importer.bad)
    if output == "json":
        print_json({"faces": importer.faces, "repeats": importer.repeats, "bad_rows": list(bad)})
    elif output == "csv":
        print_rows(("file", "row", "cause"), bad, output)
    else:
        counts = {"rows that repeat another": importer.repeats, "bad rows left out": len(importer.bad)}
        others = "".join(f"; {name}: {count:,}" for name, count in counts.items() if count)
        click.echo(f"faces {'fit to import' if dry_run else 'imported'}: {importer.faces:,}{others}")
    if importer.bad:
        raise SystemExit(BAD_ROWS_STATUS)
