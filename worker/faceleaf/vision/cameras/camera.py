"""One camera, from its source's frames to its faces and its state."""

import math
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from threading import Event
from typing import Any, Literal, NamedTuple

from faceleaf import limits
from faceleaf.errors import BadInput, FaceleafError, Unavailable
from faceleaf.protocol import fields
from faceleaf.vision.cameras import CameraOptions
from faceleaf.vision.cameras.finder import Finder
from faceleaf.vision.cameras.sources import Source
from faceleaf.vision.cameras.visit_ids import LiveIds, recorded_id, visit_of
from faceleaf.vision.cameras.visits import Pooled, Visits
from faceleaf.vision.extractors import GalleryFacts
from faceleaf.vision.folders import Report
from faceleaf.vision.models import load
from faceleaf.vision.thumbnails import thumbnail_of

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0  # seconds between attempts to connect


class Parcel(NamedTuple):
    """A face on its way to the gallery."""

    camera: "Camera"
    face: dict[str, Any]  # the fields of an upsert
    is_recheck: bool


class VisitCounts(NamedTuple):
    sent: int
    refused: int
    erased: int  # refused, since they were erased earlier

    def __str__(self) -> str:
        others = {"refused": self.refused, "erased earlier, and left out": self.erased}
        return f"visits sent: {self.sent:,}" + "".join(f"; {why}: {count:,}" for why, count in others.items() if count)


class Camera:
    """Watches one source on the thread that calls `watch`. A `Delivery` reads and sets its public attributes.

    One that `is_patient` waits for a source that is down at the start, and outlasts a gallery that refuses its faces.
    `announce` hears that it has begun, and `report` of all trouble.
    """

    def __init__(self, options: CameraOptions, stop: Event, report: Report, announce: Report, is_patient: bool) -> None:
        self.options = options
        self.source = Source(options.source, options.name, options.ca_file, options.tls_name)
        self.name = fields.name(self.source.name, "--camera")
        models, self.extractor = load(options.models)
        self.gallery: GalleryFacts | None = None  # None while it is unknown
        self.refusal: FaceleafError | None = None  # why the gallery refuses all its faces
        self.refused: set[str] = set()
        self.erased: set[str] = set()
        self.failure: FaceleafError | None = None  # what ended it
        self._stop, self._report, self._announce, self._is_patient = stop, report, announce, is_patient
        self._finder = Finder(models.detector, options.min_face, options.rotate, options.zone, self._say)
        self._visits = Visits(models.sface, self.extractor, options.gap)
        self._ids = LiveIds(self.source.key)
        self._state: Literal["up", "down", "stopped"] | None = None  # None for a recording, and before the first try
        self._cause: str | None = None
        self._has_been_up = False
        self._examined = (0.0, 0.0)  # the last frame's capture, and when it had been examined
        self._last_face_at: int | None = None

    @property
    def counts(self) -> VisitCounts:
        refused = set(map(visit_of, self.refused))
        erased = set(map(visit_of, self.erased)) - refused
        return VisitCounts(self._visits.count - len(refused) - len(erased), len(refused), len(erased))

    def watch(self, send: Callable[[list[Parcel]], None]) -> None:
        """Until a recording ends or `stop` is set. A live source that is lost is opened again."""
        pause = _FIRST_PAUSE
        while not self._stop.is_set():
            try:
                self._watch_once(send)
                break
            except Exception as error:
                # Even an unexpected error must end neither a live camera nor its neighbours.
                failure = error if isinstance(error, FaceleafError) else FaceleafError(_describe(error))
                if isinstance(error, BadInput) or not (self.source.is_live and (self._is_patient or self._has_been_up)):
                    self._fail(failure)
                    break
                pause = _FIRST_PAUSE if self._state == "up" else min(2 * pause, _LONGEST_PAUSE)
                self._go_down(str(failure))
                self._stop.wait(pause)
        self._state = self._state and "stopped"

    def refuse_all(self, error: FaceleafError) -> None:
        refusal = type(error)(f"the gallery would refuse every visit: {error}")
        if not self._is_patient:
            self.failure = refusal
            self._stop.set()
        elif self.refusal is None:
            self._say(str(refusal))
        self.refusal = refusal

    def heartbeat(self, sending_fault: str | None) -> dict[str, Any] | None:
        """The fields of a heartbeat, or None if it has nothing to say, as a recording has not."""
        if (state := self._state) is None:
            return None
        cause, lag_ms = self._cause if state == "down" else None, None
        if self.failure or ((self.refusal or sending_fault) and state == "up"):
            state, cause = "down", str(self.failure or self.refusal or sending_fault)
        elif state == "up":
            captured_at, examined_at = self._examined
            overdue = time.monotonic() - examined_at - 1 / self.options.fps
            lag_ms = round(1000 * max(examined_at - captured_at, overdue))
        cause = cause and cause[: limits.MAX_NAME]
        return {"state": state, "lag_ms": lag_ms, "last_face_at": self._last_face_at, "cause": cause}

    def _watch_once(self, send: Callable[[list[Parcel]], None]) -> None:
        visits, source = self._visits, self.source
        frames = source.open(self.options.fps, self._stop, self._report)
        if source.is_live and self.options.start is not None:
            raise BadInput("--start is for a recording")
        visits.max_wait = self.options.max_wait if source.is_live else math.inf
        try:
            with closing(frames):
                for frame in frames:
                    faces = self._finder.faces_in(frame, visits.places) if frame.image else []
                    send([self._parcel(due) for due in visits.see(frame.at, faces)])
                    self._ids.keep_only(visits.under_way)
                    if frame.image:
                        self._note_frame(frame.at, bool(faces))
        finally:
            send([self._parcel(due) for due in visits.end()])

    def _note_frame(self, at: float, has_faces: bool) -> None:
        self._examined = at, time.monotonic()
        if not self._has_been_up:
            self._announce(f"watching {self.name}")
        elif self._state == "down":
            self._report(f"the camera {self.name} is back")
        self._has_been_up = True
        if self.source.is_live:
            self._state = "up"
            self._last_face_at = _epoch_ms(at) if has_faces else self._last_face_at
        else:
            self._state = self._state and "stopped"  # it was taken for a stream while it could not be reached

    def _fail(self, error: FaceleafError) -> None:
        is_lost = isinstance(error, Unavailable)
        self.failure = Unavailable(f"cannot open the camera {self.name}: {error}") if is_lost else error
        if self._is_patient:
            self._say(str(error))
            if self.source.is_live or self.source.is_missing:
                self._state = "down"  # the service goes on, so only a heartbeat can show it

    def _go_down(self, cause: str) -> None:
        if self._state == "up":
            self._report(f"lost the camera {self.name}, and reconnecting: {cause}")
        elif cause != self._cause:
            self._report(f"waiting for the camera {self.name}: {cause}")
        self._state, self._cause = "down", cause

    def _parcel(self, due: Pooled) -> Parcel:
        best, start = due.best, self.options.start
        seen_at: int | None
        if self.source.is_live:
            face_id = self._ids.id_for(due.visit, None if due.is_recheck else due.vector, self.gallery)
            seen_at = _epoch_ms(due.last_seen)
        else:
            face_id = recorded_id(self.source.key, best)
            seen_at = None if start is None else round((start + best.at) * 1000)
        face: dict[str, Any] = {"id": face_id, "vector": due.vector, "camera": self.name, "seen_at": seen_at}
        face |= {"quality": best.face.quality, "model": self.extractor.model, "ref": self.source.ref(best.at)}
        return Parcel(self, face | {"thumbnail": thumbnail_of(best.face.aligned)}, due.is_recheck)

    def _say(self, text: str) -> None:
        self._report(f"the camera {self.name}: {text}")


def _epoch_ms(monotonic: float) -> int:
    return round((time.time() - time.monotonic() + monotonic) * 1000)


def _describe(error: Exception) -> str:
    """Without its text, which may quote the URL."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"an unexpected {type(error).__name__} in {place.name}, at line {place.lineno} of {place.filename}"
