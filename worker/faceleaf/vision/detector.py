"""Finding faces with YuNet, and aligning each to one template."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from faceleaf.errors import SetupError
from faceleaf.vision.networks import Network
from faceleaf.vision.photos import NoFace, Photo, Picture, open_photo

SIDE = 112
# Where SFace expects the eyes, the nose's tip and the mouth's corners. A point is x + iy.
TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)

_LEAST_SCORE = 0.75
SURE_SCORE = 0.88
_SMALLEST_FACE = 20  # pixels wide
_SAME_FACE_OVERLAP = 0.3
# YuNet finds faces of about 10 to 300 pixels, so a large picture is searched at several sizes.
_SEARCH_SIDES = (1920, 640, 256)
_LEAST_SEARCHED = 64  # pixels a side; in a thinner strip YuNet reports faces that are not there
_SURE_WIDTH = 30  # pixels, as searched; a narrower face is often missed
# Smaller faces are sought in tiles. These overlap by more than any face that the search of the whole can miss.
_TILE, _TILE_OVERLAP = 1280, 192
_LONGEST_TILED = 8192
_HALF_SHARP = 0.02
_STRIDES = (8, 16, 32)  # YuNet answers for each cell of three grids, whose cells are so many pixels wide
_LIKELY_SCORE = 0.5  # for a rough search, whose finds are then looked at closely
_CLOSE_WIDTH = 64  # pixels; a face's landmarks are no better when it is searched larger


class Box(NamedTuple):
    """In pixels, from the top left corner."""

    x: float
    y: float
    width: float
    height: float

    def scaled(self, factor: float) -> "Box":
        return Box(*(side * factor for side in self))

    def grown(self, margin: float, picture: Picture) -> "Box":
        """With a margin on every side, in whole pixels, and within the picture."""
        height, width = picture.shape[:2]
        left, right = np.clip([self.x - margin, self.x + self.width + margin], 0, width).round().tolist()
        top, bottom = np.clip([self.y - margin, self.y + self.height + margin], 0, height).round().tolist()
        return Box(left, top, right - left, bottom - top)

    def cut_from(self, picture: Picture) -> Picture:
        return picture[int(self.y) : int(self.y + self.height), int(self.x) : int(self.x + self.width)]

    def holds_centre_of(self, other: "Box") -> bool:
        across, down = other.x + other.width / 2 - self.x, other.y + other.height / 2 - self.y
        return 0 <= across <= self.width and 0 <= down <= self.height


@dataclass(frozen=True)
class FoundFace:
    width: float  # in the picture's pixels
    score: float
    landmarks: NDArray[np.complex128]
    aligned: Picture  # SIDE × SIDE
    box: Box  # in the photo as its owner sees it, or in the frame

    @cached_property
    def quality(self) -> float:
        """From 0 to 1: high for a face that is sure, large, frontal and sharp."""
        left_eye, right_eye, nose = self.landmarks[:3]
        turn = abs(((nose - left_eye) / (right_eye - left_eye)).real - 0.5)  # 0.5 puts the nose under an eye
        grey = cv2.cvtColor(self.aligned[28:-8, 24:-24], cv2.COLOR_BGR2GRAY)
        detail = cv2.Laplacian(grey, cv2.CV_32F).var() / (grey.var() + 1)
        size = min(1, self.width / SIDE) ** 0.5
        return float(self.score * size / (1 + 4 * turn**2) * detail / (detail + _HALF_SHARP))


class Detector:
    """Finds the faces in a photo or a video's picture."""

    def __init__(self, weights: Path, provider: str | None = None) -> None:
        self._network = Network(weights, provider, any_size=True)
        if "kps_8" not in self._network.outputs:
            raise SetupError(f"{weights} is not the face detector YuNet")

    def in_photo(self, path: Path, main_only: bool = False) -> list[FoundFace]:
        """At least one face. A photo that lies on its side or head without an EXIF note of it is turned upright.

        Faces come from left to right, those found only in tiles last. `main_only` skips the tiles if any face in them
        would be tiny beside one that is found already.
        """
        photo = open_photo(path)
        turns, faces = 0, self._in_whole(photo, 0)
        if _best_score(faces) < SURE_SCORE or not (main_only and _dwarfs_the_rest(faces, photo)):
            faces += _others(self._in_tiles(path, photo, 0), faces)
        if _best_score(faces) < SURE_SCORE:
            turned = ((turns, self._in_whole(photo, turns)) for turns in (1, 2, 3))
            turns, faces = max((0, faces), *turned, key=lambda entry: _best_score(entry[1]))
        if turns and not (main_only and _dwarfs_the_rest(faces, photo)):
            faces += _others(self._in_tiles(path, photo, turns), faces)
        if not faces:
            raise NoFace(path, "no face found")
        return faces

    def in_picture(self, picture: Picture) -> list[FoundFace]:
        """From left to right."""
        longest = max(picture.shape[:2])
        sides = [min(longest, _SEARCH_SIDES[0]), *(side for side in _SEARCH_SIDES[1:] if 1.4 * side < longest)]
        return _distinct(picture, [self._search(picture, side / longest) for side in sides])

    def likely_boxes(self, picture: Picture, part: Box, narrowest: float) -> list[Box]:
        """A rough search of a part of the picture, at the least size that shows a face of `narrowest` pixels."""
        scales = [min(1, _SMALLEST_FACE / narrowest)]
        while min(part.width, part.height) * scales[-1] > _SEARCH_SIDES[-1]:
            scales.append(scales[-1] / 6)
        rows = np.concatenate([self._search_part(picture, part, scale, _LIKELY_SCORE) for scale in scales])
        return [Box(*row[:4].tolist()) for row in _without_repeats(rows)]

    def near(self, picture: Picture, boxes: list[Box]) -> list[FoundFace]:
        """A close search around each box, which allows for a face that has moved by half its width."""
        parts = [(box.grown(0.75 * box.width, picture), min(1, _CLOSE_WIDTH / box.width)) for box in boxes]
        searches = [self._search_part(picture, part, scale) for part, scale in parts if part.width and part.height]
        return _distinct(picture, list(map(_averaged, searches))) if searches else []

    def _search_part(self, picture: Picture, part: Box, scale: float, least: float = _LEAST_SCORE) -> NDArray[Any]:
        return _shifted(self._search(part.cut_from(picture), scale, least), part.x, part.y)

    def _in_whole(self, photo: Photo, turns: int) -> list[FoundFace]:
        return _placed(self.in_picture(_turned(photo, turns)), photo, turns)

    def _in_tiles(self, path: Path, photo: Photo, turns: int) -> list[FoundFace]:
        if max(photo.picture.shape) <= _SEARCH_SIDES[0]:
            return []
        detailed = photo if photo.scale == 1 else open_photo(path, _LONGEST_TILED)
        return _placed(self._tiled(_turned(detailed, turns)), detailed, turns)

    def _tiled(self, picture: Picture) -> list[FoundFace]:
        (height, width), found = picture.shape[:2], []
        for top, left in product(_tile_starts(height), _tile_starts(width)):
            rows = self._search(picture[top : top + _TILE, left : left + _TILE], 1)
            # A face at an inner edge may be cut, and is whole in the next tile.
            corner, margin = np.array([left, top]), _TILE_OVERLAP / 8
            starts_clear = (rows[:, :2] > margin) | (corner == 0)
            ends_clear = (rows[:, :2] + rows[:, 2:4] < _TILE - margin) | (corner + _TILE >= (width, height))
            found.append(_shifted(rows[(starts_clear & ends_clear).all(axis=1)], left, top))
        return _distinct(picture, found)

    def _search(self, picture: Picture, scale: float, least: float = _LEAST_SCORE) -> NDArray[Any]:
        """A row a face: x, y, width, height, five points and the score."""
        shrunk = _shrink(picture, scale)
        height, width = (max(_LEAST_SEARCHED, side + -side % _STRIDES[-1]) for side in shrunk.shape[:2])
        padded = np.zeros((1, 3, height, width), np.float32)
        padded[0, :, : shrunk.shape[0], : shrunk.shape[1]] = cv2.split(shrunk)
        answer = self._network.run(padded)
        rows = np.concatenate([_faces_in_grid(answer, stride, width // stride, least) for stride in _STRIDES])
        rows[:, :14] /= scale
        return np.compress(np.isfinite(rows).all(axis=1), rows, axis=0)


def _faces_in_grid(answer: dict[str, NDArray[Any]], stride: int, columns: int, least: float) -> NDArray[Any]:
    """YuNet gives each cell's box and points as offsets from that cell, in cells."""
    scores = np.sqrt(answer[f"cls_{stride}"] * answer[f"obj_{stride}"]).ravel()
    cells = np.flatnonzero(scores >= least)
    corners = np.column_stack([cells % columns, cells // columns])
    boxes, points = answer[f"bbox_{stride}"][0, cells], answer[f"kps_{stride}"][0, cells]
    sizes = np.exp(boxes[:, 2:])
    places = np.hstack([corners + boxes[:, :2] - sizes / 2, sizes, np.tile(corners, 5) + points])
    return np.column_stack([places * stride, scores[cells]])


def _averaged(rows: NDArray[Any]) -> NDArray[Any]:
    """Several cells see each face. The mean of their points is steadier from frame to frame than the surest's."""
    is_same_face = np.abs(rows[:, None, :4] - rows[None, :, :4]).max(axis=2, initial=0) <= rows[:, 2:3] / 4
    return np.column_stack([is_same_face @ rows[:, :14] / is_same_face.sum(axis=1, keepdims=True), rows[:, 14]])


def _shifted(rows: NDArray[Any], left: float, top: float) -> NDArray[Any]:
    return np.asarray(rows + np.array([left, top, 0, 0, *[left, top] * 5, 0]))


def align(picture: Picture, landmarks: NDArray[np.complex128]) -> Picture:
    """Turn, scale and shift the landmarks onto the template, by least squares."""
    centred = landmarks - landmarks.mean()
    factor = np.vdot(centred, TEMPLATE) / np.vdot(centred, centred)
    # A warp samples without averaging, so a large face is warped to a multiple of the size and then shrunk.
    times = max(1, round(1 / abs(factor)))
    shift = (TEMPLATE.mean() - factor * landmarks.mean()) * times + (times - 1) * (0.5 + 0.5j)
    factor *= times
    matrix = np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])
    return _shrink(cv2.warpAffine(picture, matrix, (SIDE * times, SIDE * times)), 1 / times)


def _distinct(picture: Picture, searches: list[NDArray[Any]]) -> list[FoundFace]:
    rows = np.concatenate(searches)
    rows = _without_repeats(rows[rows[:, 2] >= _SMALLEST_FACE])
    return [_found(picture, row) for row in rows[rows[:, 0].argsort()]]


def _without_repeats(rows: NDArray[Any]) -> NDArray[Any]:
    """The surest of each group of boxes that overlap."""
    return rows[list(cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, 14].tolist(), 0, _SAME_FACE_OVERLAP))]


def _found(picture: Picture, row: NDArray[Any]) -> FoundFace:
    landmarks = row[4:14:2] + 1j * row[5:14:2]
    return FoundFace(float(row[2]), float(row[14]), landmarks, align(picture, landmarks), Box(*row[:4].tolist()))


def _others(faces: list[FoundFace], known: list[FoundFace]) -> list[FoundFace]:
    return [face for face in faces if not any(each.box.holds_centre_of(face.box) for each in known)]


def _dwarfs_the_rest(faces: list[FoundFace], photo: Photo) -> bool:
    widest = max((face.width for face in faces), default=0) * _SEARCH_SIDES[0] / max(photo.picture.shape)
    return bool(widest >= 3 * _SURE_WIDTH)


def _tile_starts(length: int) -> range:
    return range(0, max(1, length - _TILE_OVERLAP), _TILE - _TILE_OVERLAP)


def _turned(photo: Photo, turns: int) -> Picture:
    return np.ascontiguousarray(np.rot90(photo.picture, turns))


def _placed(faces: list[FoundFace], photo: Photo, turns: int) -> list[FoundFace]:
    """With their boxes in the photo's own pixels, and within its edges."""
    height, width = photo.picture.shape[:2]

    def unturned(x: float, y: float, across: float, down: float) -> Box:
        x, y, across, down = [
            (x, y, across, down),
            (width - y - down, x, down, across),
            (width - x - across, height - y - down, across, down),
            (y, height - x - across, down, across),
        ][turns]
        left, top = max(x, 0), max(y, 0)
        return Box(left, top, min(x + across, width) - left, min(y + down, height) - top)

    return [replace(face, box=unturned(*face.box).scaled(1 / photo.scale)) for face in faces]


def _shrink(picture: Picture, scale: float) -> Picture:
    if scale == 1:
        return picture
    size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _best_score(faces: list[FoundFace]) -> float:
    return max((face.score for face in faces), default=0)
