import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from faceleaf.admin.configuration import configure
from faceleaf.cli.file_options import reading_options
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import print_json, progress_bar, warn
from faceleaf.errors import BadInput
from faceleaf.files import Reading
from faceleaf.jobs.freshness import current_store
from faceleaf.kafka.cluster import Cluster
from faceleaf.settings import Settings

if TYPE_CHECKING:
    from faceleaf.jobs.calibrating import Findings


@click.command()
@click.option(
    "--false-match-rate",
    "rate",
    type=click.FloatRange(0.0001, 0.5),
    default=0.01,
    show_default=True,
    metavar="RATE",
    help="Share of strangers who may match someone: 0.01 is 1%.",
)
@click.option(
    "--probes",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="File of camera faces to search with. A row without a person counts as a stranger.",
)
@click.option("--model", metavar="NAME", help="The embedding model that made the probes, for rows that name none.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Plot misses against false matches, as .png, .svg or .pdf.",
)
@click.option("--save", is_flag=True, help="Make the result the gallery's threshold.")
@click.option("--yes", is_flag=True, help="With --save: do not ask, even if the threshold misses most people.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@reading_options
@with_settings
def command(
    settings: Settings,
    rate: float,
    probes: Path | None,
    model: str | None,
    plot: Path | None,
    save: bool,
    yes: bool,
    as_json: bool,
    reading: Reading,
) -> None:
    """Find the match threshold that gives a false-match rate.

    It measures on the gallery's named faces, or on a file of camera faces. Nothing changes without --save.

    \b
    Examples:
      faceleaf calibrate --false-match-rate 0.01 --plot curve.png
      faceleaf calibrate --probes door-camera.parquet --save
    """
    from faceleaf.cli import calibration_report
    from faceleaf.jobs.calibrating import calibrate, file_faces

    if math.isnan(rate):  # which click's ranges let through
        raise click.BadParameter("it must be a number", param_hint="--false-match-rate")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("the name must end in .png, .svg or .pdf", param_hint="--plot")
    store = current_store(settings)
    from_file = file_faces(probes, reading, store, model, warn) if probes else None
    with progress_bar("Calibrating") as show:
        found = calibrate(store, rate, show, from_file)
    if as_json:
        print_json(calibration_report.as_json(found))
    else:
        calibration_report.print_findings(found)
    if plot:
        from faceleaf.analysis.curve import draw

        draw(found.curve, found.chosen, found.searched).savefig(plot, dpi=150)
    if save:
        if found.misses_most and not yes:
            _confirm(found)
        with Cluster(settings) as cluster:
            configure(cluster, store, max_distance=found.chosen.max_distance, calibrated_faces=found.faces)
    click.echo("saved as the gallery's threshold" if save else "nothing was changed; --save stores it", err=True)


def _confirm(found: "Findings") -> None:
    doubt = f"this threshold misses {found.chosen.fnir.value if found.chosen.fnir else 1:.0%} of enrolled people"
    if not (sys.stdin and sys.stdin.isatty() and click.confirm(f"{doubt.capitalize()}. Save it?", err=True)):
        raise BadInput(
            f"{doubt}, and was not saved; look for wrong names, allow a higher --false-match-rate, or add --yes"
        )
