import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import inf
from pathlib import Path
from typing import Any

import click
import msgspec

from faceleaf.cli.file_options import BAD_ROWS_STATUS, reading_options
from faceleaf.cli.options import with_settings
from faceleaf.cli.output import Output, output_options, print_rows, progress_bar, warn
from faceleaf.cli.photo_options import PhotoOptions, is_photo, photo_search_options
from faceleaf.cli.queries import QueryFile, model_option
from faceleaf.cli.request_options import request_options
from faceleaf.client import Client
from faceleaf.files import Reading
from faceleaf.jobs.searching import check_filter
from faceleaf.protocol.replies import Match, Reply
from faceleaf.protocol.requests import DEFAULT_K
from faceleaf.settings import Settings

_MATCHES_HELD = 10_000

Answer = tuple[str, Sequence[int] | None, Reply]  # the query's label, its box in a photo, and the reply


@click.command()
@click.argument("path", metavar="[FILE | PHOTO]", required=False, type=click.Path(True, dir_okay=False, path_type=Path))
@click.option("--id", "ids", metavar="ID", multiple=True, help="Search with this stored face's vector. Repeatable.")
@reading_options
@request_options
@model_option
@click.option(
    "--timeout",
    type=click.FloatRange(0, 60, min_open=True),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each reply.",
)
@photo_search_options
@output_options
@with_settings
def command(
    settings: Settings,
    path: Path | None,
    ids: tuple[str, ...],
    request: dict[str, Any],
    model: str | None,
    timeout: float,
    reading: Reading,
    photos: PhotoOptions,
    output: Output,
) -> None:
    """Find the stored faces nearest to each vector in FILE, each face in PHOTO, or a stored face.

    FILE is in any format that `faceleaf import` reads. Its bad rows are reported, and make the exit status 3.
    --max-distance inf turns the threshold off.

    \b
    Examples:
      faceleaf search visitor.jpg --by person
      faceleaf search queries.npy -k 3 --camera door --since 2h
      faceleaf search --id door-17 --json
    """
    if bool(path) == bool(ids):
        raise click.UsageError("give a file of vectors, a photo or --id, and only one of them")
    if not (path and is_photo(path)):
        photos.refuse_sheet()
    staleness = request.pop("max_staleness_ms")
    with Client(settings=settings, timeout=timeout, max_staleness_ms=staleness) as client:
        for note in check_filter(client, request["filter"] or {}, request["after"]):
            warn(note)
        if path is None:
            _print([(face_id, None, client.search(id=face_id, **request)) for face_id in ids], output)
        elif is_photo(path):
            _print(photos.search(client, path, **request), output, "box")
        else:
            file = QueryFile(client, path, reading, model)
            _print(_answers(client, file, request), output)
            if file.bad_rows:
                raise SystemExit(BAD_ROWS_STATUS)


def _answers(client: Client, file: QueryFile, request: dict[str, Any]) -> Iterator[Answer]:
    size, count, done = max(1, _MATCHES_HELD // (request["k"] or DEFAULT_K)), 0, 0.0
    # Results that scroll by show progress well enough, and would tear a bar.
    with progress_bar(file.path.name, shown=not sys.stdout.isatty()) as show:
        for queries, batch in file:
            for first in range(0, len(batch), size):
                show(done + (batch.done - done) * first / len(batch), f"{count + first:,} searches")
                for model, run in groupby(queries[first : first + size], lambda query: query.model):
                    part = list(run)
                    replies = client.search_many([query.vector for query in part], model=model, **request)
                    yield from ((query.label, None, reply) for query, reply in zip(part, replies, strict=True))
            count, done = count + len(batch), batch.done


def _print(answers: Iterable[Answer], output: Output, *more_columns: str) -> None:
    if output == "json":
        replies = ({"query": query, "box": box, **msgspec.to_builtins(reply)} for query, box, reply in answers)
        print_rows(("query", *more_columns, *Reply.__struct_fields__), replies, output)
    else:
        print_rows(("query", "rank", *Match.__struct_fields__, *more_columns), _rows(answers, output), output)


def _rows(answers: Iterable[Answer], output: Output) -> Iterator[dict[str, Any]]:
    for query, box, reply in answers:
        if not reply.matches:
            within = "" if reply.max_distance in (None, inf) else f" within distance {reply.max_distance:g}"
            yield {"query": query, "box": box, "id": f"(no match{within})" if output == "table" else None}
        for rank, match in enumerate(reply.matches, 1):
            yield {"query": query, "box": box, "rank": rank, **msgspec.structs.asdict(match)}
