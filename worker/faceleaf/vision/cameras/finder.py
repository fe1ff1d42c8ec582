"""Finding the faces in a camera's frames, at little cost where nothing moves."""

import math
from collections import Counter

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from faceleaf.vision.cameras import Zone
from faceleaf.vision.cameras.sources import Frame
from faceleaf.vision.detector import SURE_SCORE, Box, Detector, FoundFace
from faceleaf.vision.folders import Report
from faceleaf.vision.photos import Picture

_CELLS_A_FACE = 5  # motion is measured in cells so small that the narrowest face is this many wide
# A cell has changed if its grey level has moved by so many levels plus this share, which is more than noise moves it.
_NOISE_LEVELS, _NOISE_SHARE = 4, 0.03
_SWEEP_SECONDS = 4  # between searches of the whole picture, for a still face that was missed or lost
_TRY_TURNS_SECONDS = 1
_VOTES_TO_SETTLE = 10
_TURNS = {1: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Finder:
    """Searches roughly where the picture has changed, and then closely there and where faces last were.

    Unless `rotate` says how the camera is mounted, it also tries the other three turns, until it has seen enough faces.
    """

    def __init__(self, detector: Detector, min_face: int, rotate: int | None, zone: Zone, report: Report) -> None:
        self._detector, self._min_face, self._zone, self._report = detector, min_face, zone, report
        self._given_turns = (rotate or 0) // 90
        self._votes = Counter({0: 0 if rotate is None else _VOTES_TO_SETTLE})  # for each further number of turns
        self._turns = 0
        self._scalers = {"gray": VideoReformatter(), "bgr24": VideoReformatter()}
        self._searched: Picture | None = None  # each cell's grey level when it was last searched
        self._swept_at = self._tried_turns_at = -math.inf

    def faces_in(self, frame: Frame, last_places: list[Box]) -> list[FoundFace]:
        assert frame.image
        moved = self._changed_part(self._picture(frame.image, frame.pixel_aspect, "gray", self._cell_side))
        if is_sweep := frame.at - self._swept_at >= _SWEEP_SECONDS:
            self._swept_at = frame.at
        if not (moved or is_sweep or last_places):
            return []
        picture = self._picture(frame.image, frame.pixel_aspect, "bgr24", 1)
        if moved and self._is_time_to_try_turns(frame.at) and self._vote(_part(moved, picture, self._min_face)):
            last_places = []
        part = Zone() if is_sweep else moved
        return self._search(_turned(picture, self._turns), part and _turned_zone(part, self._turns), last_places)

    @property
    def _cell_side(self) -> float:
        return self._min_face / _CELLS_A_FACE

    def _search(self, picture: Picture, part: Zone | None, last_places: list[Box]) -> list[FoundFace]:
        likely = []
        if part:
            box = _box_of(part, picture).grown(2 * self._min_face, picture)
            likely = self._detector.likely_boxes(picture, box, self._min_face)
        places = likely + [last for last in last_places if not any(box.holds_centre_of(last) for box in likely)]
        return [face for face in self._detector.near(picture, places) if face.width >= self._min_face]

    def _picture(self, image: av.VideoFrame, aspect: float, colors: str, shrink: float) -> Picture:
        """The zone, upright and with square pixels."""
        sides = image.width * max(1, aspect), image.height / min(1, aspect)
        width, height = (max(1, round(side / shrink)) for side in sides)
        method = "AREA" if shrink > 1 else "BILINEAR"
        scaled = self._scalers[colors].reformat(image, width, height, colors, interpolation=method, threads=1)
        picture = _turned(scaled.to_ndarray(), self._given_turns - round(image.rotation / 90))
        return _box_of(self._zone, picture).cut_from(picture)

    def _changed_part(self, cells: Picture) -> Zone | None:
        """Compares with what was last searched, not with the last frame, so that slow movement adds up."""
        if self._searched is None or self._searched.shape != cells.shape:
            self._searched = cells.astype(np.float32)
            return Zone()
        has_changed = np.abs(cells - self._searched) > _NOISE_LEVELS + _NOISE_SHARE * self._searched
        left, top, across, down = cv2.boundingRect(has_changed.view(np.uint8))
        if not across:
            return None
        self._searched[top : top + down, left : left + across] = cells[top : top + down, left : left + across]
        height, width = cells.shape
        return Zone(left / width, top / height, across / width, down / height)

    def _is_time_to_try_turns(self, now: float) -> bool:
        if self._votes[self._turns] >= _VOTES_TO_SETTLE or now - self._tried_turns_at < _TRY_TURNS_SECONDS:
            return False
        self._tried_turns_at = now
        return True

    def _vote(self, moving: Picture) -> bool:
        """Returns whether the turn has changed. Only what moves has a vote, so a poster on its side cannot win."""

        def best_score(turns: int) -> float:
            return max((face.score for face in self._search(_turned(moving, turns), Zone(), [])), default=0)

        scores = {turns: best_score(turns) for turns in range(4)}
        winner = max(scores, key=scores.__getitem__)
        self._votes[winner] += scores[winner] >= SURE_SCORE
        if self._votes[winner] <= self._votes[self._turns]:
            return False
        self._turns = winner
        self._report(f"its faces are upright with --rotate {90 * winner}, which is now used; set it to be sure of that")
        return True


def _box_of(zone: Zone, picture: Picture) -> Box:
    """Of at least one pixel."""
    height, width = picture.shape[:2]
    left, top = int(zone.x * width), int(zone.y * height)
    return Box(left, top, max(1, round(zone.width * width)), max(1, round(zone.height * height)))


def _part(zone: Zone, picture: Picture, margin: float) -> Picture:
    return _box_of(zone, picture).grown(margin, picture).cut_from(picture)


def _turned(picture: Picture, turns: int) -> Picture:
    """By so many quarter turns clockwise."""
    return cv2.rotate(picture, _TURNS[turns % 4]) if turns % 4 else picture


def _turned_zone(zone: Zone, turns: int) -> Zone:
    for _ in range(turns):
        zone = Zone(1 - zone.y - zone.height, zone.x, zone.height, zone.width)
    return zone
