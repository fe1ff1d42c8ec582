"""What the commands that read photos share. Importing this needs no OpenCV."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from faceleaf.vision import is_photo, require_extra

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

    models: Path | None
    extractor: Path | None
    sheet: Path | None

    @cached_property
    def loaded(self) -> tuple["Models", "Extractor"]:
        require_extra()
        from faceleaf.vision.models import Models
        from faceleaf.vision.pca import Eigenfaces

        models = Models(self.models)
        return models, Eigenfaces.load(self.extractor) if self.extractor else models.sface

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


def photo_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add --models and --extractor to a command, which receives them as its `photos` argument."""

    @models_option
    @click.option(
        "--extractor",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        envvar="FACELEAF_EXTRACTOR",
        help="A file from `faceleaf pca`, to use in place of SFace.  [env var: FACELEAF_EXTRACTOR]",
    )
    @wraps(function)
    def run(models: Path | None, extractor: Path | None, sheet: Path | None = None, **others: Any) -> None:
        if sheet and sheet.suffix.lower() != ".png":
            raise click.UsageError("--sheet names a .png file")
        function(photos=PhotoOptions(models, extractor, sheet), **others)

    return run


def photo_search_options(function: Callable[..., None]) -> Callable[..., None]:
    """The same, and --sheet."""
    return click.option(
        "--sheet",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="OUT.png",
        help="Draw each face of the photo beside its exact matches and the index's.",
    )(photo_options(function))
