"""A search request's options and filters, as flags."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from faceleaf import limits
from faceleaf.cli.file_options import tag_option
from faceleaf.cli.times import SPELLINGS, read_moment
from faceleaf.files import Reading
from faceleaf.protocol.requests import DEFAULT_K, read_request

_OPTIONS = ("k", "max_distance", "min_similarity", "max_staleness_ms", "by", "recall", "leaves", "exact", "after")
_FILTERS = ("camera", "person", "named", "tags", "since", "until")


def _positions(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[tuple[int, int]]:
    found = [re.fullmatch(r"(\d{1,9}):(\d{1,18})", value) for value in values]
    if not all(found):
        raise click.BadParameter("write it as PARTITION:OFFSET, such as 0:41")
    return [(int(position[1]), int(position[2])) for position in found if position]


def threshold_options(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `max_distance` and `min_similarity`, of which at most one is set."""

    @click.option(
        "--max-distance",
        type=click.FloatRange(0),
        metavar="D",
        help="Threshold: the largest distance that is a match.  [default: the gallery's]",
    )
    @click.option(
        "--min-similarity", type=click.FloatRange(-1, 1), metavar="S", help="The threshold as a cosine similarity."
    )
    @wraps(function)
    def run(max_distance: float | None, min_similarity: float | None, **others: Any) -> None:
        if max_distance is not None and min_similarity is not None:
            raise click.UsageError("give only one of --max-distance and --min-similarity")
        function(max_distance=max_distance, min_similarity=min_similarity, **others)

    return run


def request_options(function: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `request`: `Client.search`'s options. Goes under `reading_options`."""

    @click.option(
        "-k",
        "--k",
        type=click.IntRange(1, limits.MAX_K),
        metavar="N",
        help=f"Most matches to return for each query.  [default: {DEFAULT_K}]",
    )
    @threshold_options
    @click.option(
        "--by",
        type=click.Choice(["face", "person"]),
        help="With person, return only the best face of each named person.",
    )
    @click.option("--camera", metavar="NAME", multiple=True, help="Only faces from this camera. Repeatable.")
    @click.option("--person", metavar="NAME", multiple=True, help="Only this person's faces. Repeatable.")
    @click.option(
        "--named/--unnamed", default=None, help="Only faces that have a person, or only those that have none."
    )
    @tag_option("Only faces with this tag. Repeatable; all must match.")
    @click.option("--since", metavar="TIME", help=f"Only faces seen from this time: {SPELLINGS}.")
    @click.option("--until", metavar="TIME", help="Only faces seen up to this time; a date includes its whole day.")
    @click.option(
        "--recall",
        type=click.FloatRange(0, 1, min_open=True),
        metavar="R",
        help="Recall target.  [default: the gallery's]",
    )
    @click.option(
        "--leaves",
        type=click.IntRange(1),
        metavar="N",
        help="Scan this many leaves (Faiss's nprobe), with no recall target.",
    )
    @click.option("--exact", is_flag=True, help="Compare with every face, without the index.")
    @click.option(
        "--after",
        metavar="PARTITION:OFFSET",
        multiple=True,
        callback=_positions,
        help="Wait until this record of the events topic has taken effect. Repeatable.",
    )
    @click.option(
        "--max-staleness-ms",
        type=click.FloatRange(0),
        metavar="MS",
        help="How far the answer may be behind Kafka.  [default: the gallery's]",
    )
    @wraps(function)
    def run(**others: Any) -> None:
        request, wanted = _taken(others, _OPTIONS), _taken(others, _FILTERS)
        wanted |= period(wanted["since"], wanted["until"], others["reading"])
        request["filter"] = {name: value for name, value in wanted.items() if value not in (None, (), {})} or None
        read_request({"id": "any", **request})
        function(request=request, **others)

    return run


def _taken(flags: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: flags.pop(name) for name in names}


def period(since: str | None, until: str | None, reading: Reading) -> dict[str, int | None]:
    if until is not None and re.fullmatch(r"\d{4}-\d\d-\d\d", until):
        until += "T23:59:59.999"
    start = None if since is None else read_moment(since, "--since", reading)
    end = None if until is None else read_moment(until, "--until", reading)
    if start is not None and end is not None and start > end:
        raise click.UsageError("--since is later than --until, so nothing could match")
    return {"since": start, "until": end}
