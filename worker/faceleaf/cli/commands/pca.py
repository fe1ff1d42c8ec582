import shlex
from pathlib import Path
from typing import Any

import click

from faceleaf import limits
from faceleaf.cli.output import printable, warn
from faceleaf.cli.photo_options import models_option
from faceleaf.errors import BadInput
from faceleaf.vision import require_extra


def _pixels(value: str) -> int | str:
    if value not in ("all", "auto") and not (value.isdecimal() and int(value)):
        raise ValueError("give all, auto or a number of pixels")
    return int(value) if value.isdecimal() else value


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", metavar="OUT.npz", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--components",
    type=click.IntRange(1, limits.MAX_DIM),
    default=120,
    show_default=True,
    metavar="N",
    help="Principal components to keep: the vectors' dimension.",
)
@click.option(
    "--pixels",
    type=_pixels,
    metavar="all|auto|N",
    default="all",
    show_default=True,
    help="Pixels to use: all, or those that AFDPCFS feature selection picks (auto, or N of them).",
)
@models_option
def command(folder: Path, out: Path, components: int, pixels: Any, models: Path | None) -> None:
    """Fit a PCA (eigenface) feature extractor on the photos in FOLDER, for use with --extractor. Needs no servers.

    \b
    Example:
      faceleaf pca photos/ pca.npz --pixels auto
    """
    require_extra()
    from faceleaf.vision.folders import photos_under
    from faceleaf.vision.models import Models
    from faceleaf.vision.pca import Eigenfaces, grey_pixels

    if out.exists():
        raise BadInput(f"{out} exists, and a gallery may depend on it; choose another name")
    if not out.parent.is_dir():
        raise BadInput(f"there is no folder {out.parent}")
    detector, faces = Models(models).detector, []
    for path in photos_under(folder, warn):
        try:
            faces += [grey_pixels(face.aligned) for face in detector.in_photo(path)]
        except BadInput as error:
            warn(str(error))

    extractor = Eigenfaces.fit(faces, components, pixels)
    extractor.save(out)
    if extractor.dim < components:
        warn(f"{components} components need {components + 1} different faces and {components} pixels")
    click.echo(
        f"saved {extractor.dim} components of {len(extractor.pixels):,} pixels, from {len(faces):,} faces. Next:"
    )
    click.echo(f"  {extractor.create_command()}")
    click.echo(printable(f"  faceleaf enroll {shlex.quote(str(folder))} --extractor {shlex.quote(str(out))}"))
