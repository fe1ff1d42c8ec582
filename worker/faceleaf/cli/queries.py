"""The faces that a command looks for, from a file of vectors or from a photo."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from faceleaf.cli.file_options import reading_options, report_bad_rows
from faceleaf.cli.output import warn
from faceleaf.cli.photo_options import PhotoOptions, is_photo, photo_options
from faceleaf.client import Client
from faceleaf.files import Batch, Reading
from faceleaf.jobs.reading import batches_for

model_option = click.option("--model", metavar="NAME", help="The embedding model that made the file's vectors.")


class Query(NamedTuple):
    label: str  # of a row: its id, or else its number
    box: list[int] | None  # in a photo
    vector: Any
    model: str | None


class QueryFile:
    """Gives each batch of a file of vectors, with a query for each of its rows. Reports bad rows."""

    def __init__(self, client: Client, path: Path, reading: Reading, model: str | None) -> None:
        self.path = path
        self.bad_rows = 0
        self._model = model
        self._batches = batches_for(client.describe(), path, replace(reading, fields=("id", "model")), model, warn)

    def __iter__(self) -> Iterator[tuple[list[Query], Batch]]:
        for batch in self._batches:
            report_bad_rows(self.path, batch.bad)
            self.bad_rows += len(batch.bad)
            queries = [
                Query(fields.get("id", str(row)), None, vector, fields.get("model", self._model))
                for row, vector, fields in zip(batch.rows, batch.vectors, batch.fields, strict=True)
            ]
            yield queries, batch


@dataclass(frozen=True)
class FaceFile:
    """A photo or a file of vectors, with the flags that say how to read it."""

    path: Path
    reading: Reading
    model: str | None
    photos: PhotoOptions

    def read(self, client: Client) -> tuple[list[Query], int]:
        """All its faces, and the number of bad rows."""
        if is_photo(self.path):
            return [Query(*face, self.photos.loaded[1].model) for face in self.photos.faces(client, self.path)], 0
        file = QueryFile(client, self.path, self.reading, self.model)
        return [query for queries, _ in file for query in queries], file.bad_rows


def face_file_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the argument FILE and its flags to a command, which receives them as its `file` argument."""

    @click.argument("path", metavar="FILE", type=click.Path(True, dir_okay=False, path_type=Path))
    @reading_options
    @model_option
    @photo_options
    @wraps(function)
    def run(path: Path, reading: Reading, model: str | None, photos: PhotoOptions, **others: Any) -> None:
        function(file=FaceFile(path, reading, model, photos), **others)

    return run
