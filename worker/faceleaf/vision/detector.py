"""Finding faces with YuNet, and aligning each to one template."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from faceleaf.vision.photos import BadPhoto, Picture, read_photo

SIDE = 112
# Where SFace expects the eyes, the nose's tip and the mouth's corners. A point is x + iy.
TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)

_LEAST_SCORE = 0.75
_SURE_SCORE = 0.88
_SMALLEST_FACE = 20  # pixels wide
_SAME_FACE_OVERLAP = 0.3
# YuNet finds faces of about 10 to 300 pixels, so a large picture is searched at several sizes.
_SEARCH_SIDES = (1920, 640, 256)
_HALF_SHARP = 0.02


@dataclass(frozen=True)
class FoundFace:
    width: float  # in the picture's pixels
    score: float
    landmarks: NDArray[np.complex128]
    aligned: Picture  # SIDE × SIDE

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
    def __init__(self, weights: Path) -> None:
        self._net = cv2.FaceDetectorYN.create("onnx", np.fromfile(weights, np.uint8), np.empty(0, np.uint8), (32, 32))
        self._net.setScoreThreshold(_LEAST_SCORE)

    def in_photo(self, path: Path) -> list[FoundFace]:
        """At least one face. A photo that lies on its side or head without an EXIF note of it is turned upright."""
        picture = read_photo(path)
        faces = self.in_picture(picture)
        if _best_score(faces) < _SURE_SCORE:
            turned = (self.in_picture(np.ascontiguousarray(np.rot90(picture, turns))) for turns in (1, 2, 3))
            faces = max(faces, *turned, key=_best_score)
        if not faces:
            raise BadPhoto(path, "no face found")
        return faces

    def in_picture(self, picture: Picture) -> list[FoundFace]:
        """From left to right."""
        longest = max(picture.shape[:2])
        sides = [min(longest, _SEARCH_SIDES[0]), *(side for side in _SEARCH_SIDES[1:] if 1.4 * side < longest)]
        rows = np.concatenate([self._search(picture, side / longest) for side in sides])
        rows = rows[rows[:, 2] >= _SMALLEST_FACE]
        kept = cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, 14].tolist(), 0, _SAME_FACE_OVERLAP)
        return [_found(picture, rows[row]) for row in sorted(kept, key=lambda row: rows[row, 0])]

    def _search(self, picture: Picture, scale: float) -> NDArray[Any]:
        """A row a face: x, y, width, height, five points and the score."""
        shrunk = _shrink(picture, scale)
        self._net.setInputSize((shrunk.shape[1], shrunk.shape[0]))
        found = self._net.detect(shrunk)[1]
        rows = np.empty((0, 15)) if found is None else found.astype(float)
        rows[:, :14] /= scale
        return np.compress(np.isfinite(rows).all(axis=1), rows, axis=0)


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


def _found(picture: Picture, row: NDArray[Any]) -> FoundFace:
    landmarks = row[4:14:2] + 1j * row[5:14:2]
    return FoundFace(float(row[2]), float(row[14]), landmarks, align(picture, landmarks))


def _shrink(picture: Picture, scale: float) -> Picture:
    size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _best_score(faces: list[FoundFace]) -> float:
    return max((face.score for face in faces), default=0)
