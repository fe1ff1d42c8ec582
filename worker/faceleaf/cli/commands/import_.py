from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from faceleaf.cli.file_options import BAD_ROWS_STATUS, reading_options, report_bad_rows, tag_option
from faceleaf.cli.options import upsert_options, with_settings
from faceleaf.cli.output import Output, output_options, print_json, print_rows, progress_bar, warn
from faceleaf.client import Client
from faceleaf.errors import FaceleafError
from faceleaf.jobs.importing import Importer, ImportOptions, Progress
from faceleaf.settings import Settings


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(True, True, False, path_type=Path))
@click.option("--model", metavar="NAME", help="The embedding model that made the vectors, for rows that name none.")
@tag_option("Tag every face, as in watchlist=staff. Repeatable.")
@click.option("--id-prefix", metavar="TEXT", default="", help="Put this before every id, to keep two files' ids apart.")
@reading_options
@upsert_options
@click.option(
    "--dry-run",
    is_flag=True,
    help="Check the rows, and store nothing. Only a real import finds conflicts and erased faces.",
)
@click.option(
    "--timeout",
    "patience",
    type=click.FloatRange(0, min_open=True),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for a worker that does not answer.",
)
@output_options
@with_settings
def command(settings: Settings, paths: tuple[Path, ...], output: Output, **flags: Any) -> None:
    """Add face vectors from .npy, .npz, CSV, TSV, JSON, JSON Lines or Parquet files.

    It returns once searches find the faces. Safe to repeat: names, watches and erasures made since the last import
    stay. Bad rows are reported and left out, and make the exit status 3.

    \b
    Examples:
      faceleaf import staff.parquet --model my-model
      faceleaf import export.csv --column person=employee --timezone Europe/Paris --dry-run
    """
    options = ImportOptions(**flags)
    with Client(settings=settings) as client:
        importer = Importer(client, options, warn)
        try:
            for path in paths:
                _add(importer, path)
        except (FaceleafError, KeyboardInterrupt):
            if importer.counts.stored:
                click.echo(f"stopped after at least {importer.faces:,} faces; importing again is harmless", err=True)
            raise
        for kind, spellings in importer.second_spellings().items():
            for name, other in spellings.items():
                warn(f"{name!r} is a second {kind} beside {other!r}; they differ only in case, accents or spacing")

    bad = ({"file": str(path), "row": row, "cause": cause} for path, (row, cause) in importer.bad)
    if output == "json":
        counts = {} if options.dry_run else asdict(importer.counts)
        print_json({"faces": importer.faces, **counts, "repeats": importer.repeats, "bad_rows": list(bad)})
    elif output == "csv":
        print_rows(("file", "row", "cause"), bad, output)
    else:
        left_out = {"rows that repeat another": importer.repeats, "bad rows left out": len(importer.bad)}
        others = "".join(f"; {name}: {count:,}" for name, count in left_out.items() if count)
        click.echo(f"faces {'fit to import' if options.dry_run else 'imported'}: {importer.faces:,}{others}")
    if output != "json" and not options.dry_run:
        click.echo(importer.counts, err=output == "csv")
    if importer.counts.erased:
        warn("to store erased faces again, give --readmit")
    if importer.bad:
        raise SystemExit(BAD_ROWS_STATUS)


def _add(importer: Importer, path: Path) -> None:
    with progress_bar(path.name) as show:

        def report(progress: Progress) -> None:
            report_bad_rows(path, progress.bad)
            show(progress.done, f"{importer.faces:,} faces")

        importer.add(path, report)
