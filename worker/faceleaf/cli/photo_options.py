"""What the commands that read photos share. Importing this needs no OpenCV."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from math import inf, isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from faceleaf.protocol import fields
from faceleaf.vision import ModelChoice, NetworkInput, is_photo, require_extra

if TYPE_CHECKING:
    from faceleaf.client import Client
    from faceleaf.protocol.replies import Reply
    from faceleaf.vision.extractors import Extractor, Vector
    from faceleaf.vision.models import Models
    from faceleaf.vision.searching import PhotoSearch

__all__ = ["PhotoOptions", "is_photo", "models_option", "photo_options", "photo_search_options"]

models_option = click.option(
    "--models",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="FACELEAF_MODELS",
    help="Folder with YuNet and SFace, in place of a download.  [env var: FACELEAF_MODELS]",
)


@dataclass(frozen=True)
class PhotoOptions:
    """The photo flags of a command, and the models that they name, loaded at first use."""

    choice: ModelChoice
    sheet: Path | None = None

    @property
    def loaded(self) -> tuple["Models", "Extractor"]:
        require_extra()
        from faceleaf.vision.models import load

        return load(self.choice)

    def faces(self, client: "Client", path: Path) -> list[tuple[str, list[int], "Vector"]]:
        """A label, a box and a vector for each face in the photo, from left to right."""
        return [(query.label, query.box, query.vector) for query in self._searcher(client).queries(path)]

    def search(self, client: "Client", path: Path, **options: Any) -> list[tuple[str, list[int], "Reply"]]:
        """The same with a reply in place of the vector."""
        if self.sheet and self.sheet.exists() and self.sheet.samefile(path):
            raise click.UsageError("--sheet would overwrite the photo")
        searcher = self._searcher(client)
        queries = searcher.queries(path)
        replies = searcher.replies(queries, options)
        if self.sheet:
            searcher.draw(queries, replies, options, self.sheet)
        return [(query.label, query.box, reply) for query, reply in zip(queries, replies, strict=True)]

    def _searcher(self, client: "Client") -> "PhotoSearch":
        models, extractor = self.loaded
        from faceleaf.vision.searching import PhotoSearch

        return PhotoSearch(client, models.detector, extractor)

    def refuse_sheet(self) -> None:
        if self.sheet:
            raise click.UsageError("--sheet needs a photo to search for")


def _model_option(flag: str, meaning: str, **kind: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    variable = "FACELEAF" + flag[1:].replace("-", "_").upper()
    return click.option(flag, envvar=variable, help=f"{meaning}  [env var: {variable}]", **kind)


def photo_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that choose models to a command, which receives them as its `photos` argument."""

    @models_option
    @_model_option(
        "--extractor",
        "An ONNX embedding network, or a file from `faceleaf pca`, to use in place of SFace.",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
    )
    @_model_option("--extractor-name", "Its name as a gallery's model, in place of its fingerprint.", metavar="NAME")
    @_model_option(
        "--extractor-input",
        "The network takes rgb or bgr, as (level - MEAN) / STD. Without this, as ArcFace: rgb,127.5,127.5.",
        type=_network_input,
        metavar="COLORS,MEAN,STD",
    )
    @_model_option("--extractor-raw", "Do not scale the network's vectors to length 1.", is_flag=True)
    @_model_option("--provider", "ONNX Runtime's provider, such as cuda, in place of the CPU.", metavar="NAME")
    @wraps(function)
    def run(
        models: Path | None,
        extractor: Path | None,
        extractor_name: str | None,
        extractor_input: NetworkInput | None,
        extractor_raw: bool,
        provider: str | None,
        sheet: Path | None = None,
        **others: Any,
    ) -> Any:
        if sheet and sheet.suffix.lower() != ".png":
            raise click.UsageError("--sheet names a .png file")
        if (extractor_name or extractor_input or extractor_raw) and not extractor:
            raise click.UsageError("--extractor-name, --extractor-input and --extractor-raw need --extractor")
        name = extractor_name and fields.text(extractor_name, "--extractor-name")
        choice = ModelChoice(models, extractor, name, extractor_input or NetworkInput(), extractor_raw, provider)
        return function(photos=PhotoOptions(choice, sheet), **others)

    return run


def _network_input(text: str) -> NetworkInput:
    with suppress(ValueError):
        colors, mean, std = text.lower().split(",")
        if colors in ("rgb", "bgr") and isfinite(float(mean)) and 0 < float(std) < inf:
            return NetworkInput(colors, float(mean), float(std))
    raise ValueError("give rgb or bgr, a mean and a positive divisor, as in bgr,0,255")


def photo_search_options(function: Callable[..., None]) -> Callable[..., None]:
    """The same, and --sheet."""
    return click.option(
        "--sheet",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="OUT.png",
        help="Draw each face of the photo beside its exact matches and the index's.",
    )(photo_options(function))
