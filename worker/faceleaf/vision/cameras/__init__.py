"""From video to sightings.

Each camera has a thread in `camera`, which takes frames from `sources`, has `finder` find their faces, and has `visits`
pool those into one vector a visit. `delivery` sends them to the gallery. `service` runs any number of cameras.
This file needs no extra, so that the commands can import it.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from faceleaf.settings import Settings
from faceleaf.vision import ModelChoice


class Zone(NamedTuple):
    """A part of the picture, in fractions of its sides."""

    x: float = 0
    y: float = 0
    width: float = 1
    height: float = 1


@dataclass(frozen=True)
class CameraOptions:
    """The options of `faceleaf camera`, whose help explains them."""

    source: str = field(repr=False)  # a URL may hold a password
    settings: Settings
    models: ModelChoice
    name: str | None
    send: Literal["sightings", "events", "both"]
    fps: float
    min_face: int
    gap: float
    max_wait: float
    start: float | None  # of a recording, in seconds since the epoch
    rotate: int | None  # degrees clockwise; None has the camera find out
    zone: Zone
    ca_file: Path | None
    tls_name: str | None
