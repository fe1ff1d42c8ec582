"""What a camera says of itself on `G.sightings`, and the health that follows from it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from faceleaf.errors import BadField, BadInput
from faceleaf.protocol import codec, fields

SILENT_SECONDS = 30  # without a heartbeat
LAGGING_MS = 3000  # the rule FaceleafCameraLagging draws the same line


class Heartbeat(Struct, tag_field="op", tag="heartbeat"):
    camera: str | int
    state: Literal["up", "down", "stopped"]
    lag_ms: int | float | None = None  # from a frame's capture until it has been examined
    last_face_at: int | float | None = None
    cause: str | None = None  # why it is down

    def __post_init__(self) -> None:
        self.camera = fields.name(self.camera, "camera")
        if self.lag_ms is not None:
            if not 0 <= self.lag_ms < fields.EARLIEST_MS:
                raise BadField("`lag_ms` must be a number of milliseconds, from 0 up")
            self.lag_ms = round(self.lag_ms)
        if self.last_face_at is not None:
            self.last_face_at = fields.milliseconds(self.last_face_at, "last_face_at")
        if self.cause is not None:
            fields.text(self.cause, "cause")


def read_heartbeat(message: Any) -> Heartbeat | None:
    """None for any other kind of message."""
    is_heartbeat = isinstance(message, dict) and message.get("op") == "heartbeat"
    return fields.read_as(Heartbeat, message) if is_heartbeat else None


def heartbeats_in(value: bytes | None) -> Iterator[tuple[int, Heartbeat]]:
    """A record's good heartbeats, each with its place. `check_records` passes over those, and refuses the bad ones."""
    messages = []
    with suppress(BadInput):
        messages = codec.decode(value).messages if value and b"heartbeat" in value else []
    for place, message in enumerate(messages):
        with suppress(BadInput):
            if heartbeat := read_heartbeat(message):
                yield place, heartbeat


class CameraHealth(Struct):
    """Times are in epoch milliseconds."""

    camera: str
    state: Literal["up", "down", "silent", "stopped"]
    since: int  # when that state began
    heard_at: int  # its last heartbeat, by Kafka's clock
    lag_ms: int | None = None
    last_face_at: int | None = None
    cause: str | None = None

    @property
    def problem(self) -> str | None:
        """The rest of a sentence about the camera, if it needs attention."""
        if self.state == "down":
            return f"is down: {self.cause}" if self.cause else "is down"
        if self.state == "silent":
            return "is silent: start its process, or run `faceleaf cameras forget` if it was taken away"
        if self.state == "up" and (lag_ms := self.lag_ms or 0) > LAGGING_MS:
            return f"lags by {lag_ms / 1000:.0f} s: give its machine fewer cameras or smaller frames"
        return None
