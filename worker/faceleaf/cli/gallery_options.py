"""The flags for a gallery's adjustable settings, which `create` and `configure` share."""

from collections.abc import Callable
from typing import Any

import click
from pydantic import ByteSize, TypeAdapter

from faceleaf.errors import BadField
from faceleaf.protocol.gallery import GallerySettings

_OFF = "off"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class _OrOff(click.ParamType):  # type: ignore[type-arg]  # generic only in newer versions of click
    """A value, or `off` to clear the setting."""

    def __init__(self, name: str, parse: Callable[[str], float], example: str) -> None:
        self.name, self._parse, self._example = name, parse, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float | str:
        try:
            return _OFF if value == _OFF else self._parse(value)
        except ValueError:
            self.fail(f"{value!r} is not like {self._example}", param, ctx)


def seconds(text: str) -> float:
    return float(text[:-1]) * _UNITS[text[-1]] if text[-1:] in _UNITS else float(text)


_DURATION = _OrOff("time", seconds, "90s, 15m, 12h or 30d")
_SIZE = _OrOff("size", TypeAdapter(ByteSize).validate_python, "4GiB")
_NUMBER = _OrOff("number", float, "0.5")


def _setting(flag: str, kind: Any, meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The default is only shown: a flag that is left out must change nothing."""
    default = GallerySettings.model_fields[flag.removeprefix("--").replace("-", "_")].default
    unit = "s" if kind is _DURATION else ""
    return click.option(
        flag, type=kind, help=f"{meaning}  [default: {_OFF if default is None else f'{default}{unit}'}]"
    )


_OPTIONS = [
    click.option("--max-distance", type=float, help="Threshold: the largest distance that counts as a match."),
    click.option("--min-similarity", type=float, help="The threshold as a cosine similarity: 0.6 is distance 0.4."),
    click.option("--no-threshold", is_flag=True, help="Always return the k nearest faces, however far they are."),
    _setting("--recall", float, "Share of an exact search's matches that the index should find. 1 is exact search."),
    _setting("--rebuild-fraction", float, "Rebuild the index once this share of the faces has changed."),
    _setting("--tree", click.Choice(["lk", "svm"]), "How the index clusters faces: L-K means tree, or k-means-SVM."),
    _setting("--max-staleness", _DURATION, "How far an answer may be behind Kafka, at least 1s."),
    _setting(
        "--memory-budget", _SIZE, "Memory for a search worker, at least 512MiB. It then reads vectors from Redis."
    ),
    _setting("--min-quality", _NUMBER, "Refuse faces and sightings whose quality is lower."),
    _setting(
        "--unnamed-lifetime", _DURATION, "Delete unnamed, unwatched faces at this age, even those already stored."
    ),
    _setting("--alert-cooldown", _DURATION, "Least time between alerts for one person and watchlist at one camera."),
    click.option(
        "--thumbnails/--no-thumbnails",
        default=None,
        help="Keep a small picture of each face and alert. Turning it off deletes them.  [default: off]",
    ),
]


def adjustable_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def given_settings(flags: dict[str, Any], metric: str) -> dict[str, Any]:
    """The settings that were named, with the three ways to give a threshold folded into `max_distance`."""
    similarity, no_threshold = flags.pop("min_similarity"), flags.pop("no_threshold")
    if (flags["max_distance"] is not None) + (similarity is not None) + no_threshold > 1:
        raise BadField("give only one of --max-distance, --min-similarity and --no-threshold")
    if similarity is not None:
        if metric != "cosine":
            raise BadField(f"--min-similarity is for cosine; under {metric}, use --max-distance")
        if not -1 <= similarity <= 1:
            raise BadField("--min-similarity is a cosine similarity, from -1 to 1")
        flags["max_distance"] = round(1 - similarity, 12)
    if no_threshold:
        flags["max_distance"] = _OFF
    return {name: None if value == _OFF else value for name, value in flags.items() if value is not None}


def shown(value: object) -> object:
    """A setting's value as these flags spell it."""
    return _OFF if value is None else value
