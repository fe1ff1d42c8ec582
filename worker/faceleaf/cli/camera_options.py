"""A camera's options, from the flags of `faceleaf camera` or from a table in the file of `faceleaf cameras run`."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from functools import wraps
from math import isfinite
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from faceleaf.cli.options import with_settings
from faceleaf.cli.photo_options import PhotoOptions, photo_options
from faceleaf.errors import BadInput, FaceleafError, TooLarge
from faceleaf.limits import MAX_CAMERAS
from faceleaf.protocol import fields
from faceleaf.vision.cameras import CameraOptions, Zone

_MOST_FILE_BYTES = 2**20
_PLACEHOLDER = re.compile(r"\$\{(?:file:(?P<file>[^}]+)|(?P<variable>\w+))\}")


class _Number(click.FloatRange):
    """A range alone lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number", param, ctx)
        return number


def _degrees(text: str) -> int:
    if not re.fullmatch(r"-?(0|90|180|270)", text):
        raise ValueError("give 0, 90, 180 or 270")
    return int(text) % 360


def _zone(text: str) -> Zone:
    with suppress(ValueError):
        x, y, width, height = map(float, text.split(","))
        if min(x, y) >= 0 and width > 0 and height > 0 and x + width <= 1.001 and y + height <= 1.001 and max(x, y) < 1:
            return Zone(x, y, width, height)
    raise ValueError("give X,Y,W,H in fractions of the frame and within it, as in 0.25,0,0.5,1")


def camera_options(function: Callable[[CameraOptions], Any]) -> Callable[..., None]:
    """Add a camera's flags to a command that has the argument `source`. It receives them all as one value."""

    @click.option(
        "--send",
        type=click.Choice(["sightings", "events", "both"]),
        default="sightings",
        help="Sightings are only checked against the watchlists. Events add the faces to the gallery.",
    )
    @click.option(
        "--camera",
        "name",
        metavar="NAME",
        help="The camera's name.  [default: the file's name, the device, or the URL's host and a hash of its path]",
    )
    @click.option(
        "--fps",
        type=_Number(0.01, 1000),
        default=5,
        metavar="N",
        help="Frames to examine a second. A live source skips frames if the machine is too slow.",
    )
    @click.option(
        "--min-face",
        type=click.IntRange(20, 10_000),
        default=40,
        metavar="PIXELS",
        help="Ignore faces that are narrower than this. A larger value costs less CPU.",
    )
    @click.option(
        "--gap",
        type=_Number(0, min_open=True),
        default=2,
        metavar="SECONDS",
        help="A visit ends when its face has not been seen for this long.",
    )
    @click.option(
        "--max-wait",
        type=_Number(0, min_open=True),
        default=0.35,
        metavar="SECONDS",
        help="Send a live visit after this long, even if it has not ended.",
    )
    @click.option(
        "--start",
        type=datetime.fromisoformat,
        metavar="TIME",
        help="When a recording began, in ISO 8601. Without it, its faces have no seen_at.",
    )
    @click.option(
        "--rotate",
        type=_degrees,
        metavar="DEGREES",
        help="Turn the picture clockwise by 0, 90, 180 or 270.  [default: found from the first faces]",
    )
    @click.option(
        "--zone", type=_zone, metavar="X,Y,W,H", help="Look only there, in fractions of the frame after --rotate."
    )
    @click.option(
        "--ca-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Trust the camera's own certificate, or its CA's (PEM), in place of the system's.",
    )
    @click.option("--tls-name", metavar="NAME", help="The name in that certificate, if it is not the URL's host.")
    @photo_options
    @with_settings
    @wraps(function)
    def run(photos: PhotoOptions, start: datetime | None, zone: Zone | None, **others: Any) -> Any:
        if others["gap"] * others["fps"] < 2:
            raise click.UsageError("--gap must span at least two frames at this --fps, or each frame is a visit")
        began = start.timestamp() if start else None
        return function(CameraOptions(models=photos.choice, start=began, zone=zone or Zone(), **others))

    return run


@click.command(add_help_option=False)
@click.option("--source", required=True)
@camera_options
def _table(options: CameraOptions) -> CameraOptions:
    """Checks a table of the file just as the flags are checked."""
    return options


_OPTIONS = {option.opts[0][2:].replace("-", "_"): option for option in _table.params if option.name != "name"}


def read_cameras(path: Path, **flags: Any) -> list[CameraOptions]:
    """Keys before the first table hold for every camera. `flags` win over those, and its own keys over both."""
    shared = _read_toml(path)
    tables = shared.pop("cameras", None)
    if not (tables and isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise BadInput(f"{path} needs a table for each camera, such as [cameras.front-door], with its source")
    if len(tables) > MAX_CAMERAS:
        raise TooLarge(f"{path} has {len(tables):,} cameras; the limit is {MAX_CAMERAS:,}")
    cameras: dict[str, CameraOptions] = {}
    place = "before the first table"
    try:
        common = [*_arguments(shared, path.parent), *(f"--{key}={value}" for key, value in flags.items() if value)]
        for given, table in tables.items():
            place = f"[cameras.{given}]"
            if (name := fields.name(given, "camera")) in cameras:
                raise BadInput("another camera has this name, with its accents typed in another way")
            arguments = [*common, *_arguments(table, path.parent), f"--camera={name}"]
            with _table.make_context(None, arguments) as context:
                cameras[name] = _table.invoke(context)
    except click.ClickException as error:
        message = re.sub(r"(?<![\w-])--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), error.format_message())
        raise BadInput(f"{path}, {place}: {message}") from None
    except FaceleafError as error:
        raise BadInput(f"{path}, {place}: {error}") from None
    return list(cameras.values())


def _read_toml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_MOST_FILE_BYTES + 1)
    if len(content) > _MOST_FILE_BYTES:
        raise TooLarge(f"{path} is over the limit of {_MOST_FILE_BYTES:,} bytes for a file of cameras")
    try:
        # Windows PowerShell writes UTF-16.
        return tomllib.loads(content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def _arguments(table: dict[str, Any], folder: Path) -> Iterator[str]:
    """The flags that a table stands for. Its paths count from the file's own folder."""
    for key, value in table.items():
        if not (option := _OPTIONS.get(key.replace("-", "_"))):
            raise BadInput(_unknown(key, value))
        if isinstance(value, dict) or (isinstance(value, bool) != getattr(option, "is_flag", False)):
            raise BadInput(f"{key} cannot be {'a table' if isinstance(value, dict) else 'of this type'}")
        if isinstance(value, bool):
            yield from option.opts[:1] if value else ()
            continue
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if "\0" in text:
            raise BadInput(f"{key} holds a NUL character")
        if option.name == "source":
            text = _source(text, folder)
        elif isinstance(option.type, click.Path):
            text = str(folder / text)
        yield f"{option.opts[0]}={text}"


def _unknown(key: str, value: Any) -> str:
    if key in ("camera", "name"):
        return "a camera's name is that of its table, as in [cameras.front-door]"
    if isinstance(value, dict):
        return f'there is no table {key} here; a name with a dot needs quotes, as in [cameras."hall.1"]'
    if "password" in key:
        return "a password goes into the source, as ${VARIABLE} or ${file:PATH}"
    similar = get_close_matches(key, _OPTIONS, 1)
    return f"there is no option {key}; " + (
        f"did you mean {similar[0]}?" if similar else "see `faceleaf camera --help`"
    )


def _source(text: str, folder: Path) -> str:
    """Fills in ${VARIABLE} and ${file:PATH}. Within a URL the value is percent-encoded, so any password is safe."""

    def value_of(placeholder: re.Match[str]) -> str:
        if variable := placeholder["variable"]:
            if not (value := os.environ.get(variable)):
                raise BadInput(f"the source needs the environment variable {variable}, which is not set")
        else:
            try:
                value = (folder / placeholder["file"]).read_text("utf-8-sig").rstrip("\r\n")
            except (OSError, UnicodeError) as error:
                cause = getattr(error, "strerror", "it is not UTF-8 text")
                raise BadInput(f"the source needs the file {placeholder['file']}: {cause}") from None
        return quote(value, safe="", errors="surrogateescape") if "://" in text[: placeholder.start()] else value

    source = _PLACEHOLDER.sub(value_of, text)
    return source if "://" in source or source.isdecimal() else str(folder / source)
