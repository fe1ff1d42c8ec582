"""Simulated door videos: the research photos, moved over a still scene, with sensor noise and changes of light.

A face grows, sways and tilts, but keeps its pose and expression. Real ones change more, and so are embedded more often.
"""

from functools import cache
from typing import NamedTuple

import av
import cv2
import numpy as np
from platformdirs import user_cache_path

from tests.vision.rtsp import encode
from tests.vision.scenes import portrait

PER_SECOND = 25
_FACE_IN_PORTRAIT = 100  # pixels wide, about


class Figure(NamedTuple):
    person: int
    x: float  # of the face's centre, as a share of the frame's width
    width: float  # of the face, in pixels
    tilt: float = 0  # degrees
    blur: int = 0  # pixels of motion


class Stage:
    def __init__(self, height):
        self.size = height * 16 // 9, height
        self._random = random = np.random.default_rng(0)
        self._scene = cv2.resize(
            random.integers(70, 190, (9, 16, 3), np.uint8), self.size, interpolation=cv2.INTER_CUBIC
        )
        for _ in range(40):
            corners = (random.random((2, 2)) * self.size).astype(int).tolist()
            cv2.rectangle(self._scene, *corners, random.integers(40, 220, 3).tolist(), 3)
        self._noise = random.normal(0, 3, (height + 64, self.size[0] + 64)).round().astype(np.int16)

    def frame(self, figures=(), light=1.0):
        picture = self._scene.copy()
        for figure in figures:
            self._draw(picture, figure)
        planes = cv2.cvtColor(cv2.convertScaleAbs(picture, alpha=light), cv2.COLOR_RGB2YUV_I420)
        (width, height), (left, top) = self.size, self._random.integers(64, size=2)
        planes[:height] = cv2.add(
            planes[:height], self._noise[top : top + height, left : left + width], dtype=cv2.CV_8U
        )
        return av.VideoFrame.from_ndarray(planes, "yuv420p")

    def _draw(self, picture, figure):
        scale, (width, height) = figure.width / _FACE_IN_PORTRAIT, self.size
        x, y, reach = round(figure.x * width), height // 3, round(130 * scale)
        body = (x, y + round(330 * scale)), (round(130 * scale), round(260 * scale))
        cv2.ellipse(picture, *body, 0, 0, 360, (50 + 3 * figure.person, 60, 90), -1)
        left, top = max(0, x - reach), max(0, y - reach)
        if (part := picture[top : y + reach, left : max(0, x + reach)]).size:
            head = _head(figure.person) if scale >= 1 else cv2.GaussianBlur(_head(figure.person), (0, 0), 0.4 / scale)
            matrix = cv2.getRotationMatrix2D((70, 90), figure.tilt, scale)
            matrix[:, 2] += x - left - 70, y - top - 90
            drawn = cv2.blur(cv2.warpAffine(head, matrix, part.shape[1::-1]), (figure.blur or 1, 1))
            cover = drawn[..., 3:] / np.float32(255)
            part[:] = part * (1 - cover) + drawn[..., :3] * cover


@cache
def _head(person):
    """From the person's first photo. The others are for enrolling."""
    cover = cv2.ellipse(np.zeros((180, 140), np.uint8), (70, 90), (64, 84), 0, 0, 360, 255, -1)
    return np.dstack([np.asarray(portrait(person)), cv2.GaussianBlur(cover, (0, 0), 3)])


def walking(person, share, widths, x=0.5, blur=0):
    """Someone who is that share of their way towards the camera."""
    sway = np.sin(14 * share + person)
    return Figure(person, x + 0.06 * share + 0.008 * sway, np.interp(share, (0, 1), widths), 4 * sway, blur)


def cached(name, frames, per_second=PER_SECOND):
    """`frames` is a generator, which runs only if the video is not in the cache."""
    path = user_cache_path("faceleaf", ensure_exists=True) / f"simulated-{name}.mp4"
    if not path.exists():
        encode(path.with_suffix(".part.mp4"), frames, per_second).rename(path)
    return path


def _light(second):
    """A cloud passes, and a lamp is switched on for a while."""
    return 1 + 0.1 * np.sin(second / 2) + 0.15 * (3 < second % 10 < 6)


def quiet_door(height, seconds):
    """Empty but for one visitor, who takes 2 s in every 10."""

    def frames():
        stage, widths = Stage(height), (height / 12, height / 6)
        for second in np.arange(seconds * PER_SECOND) / PER_SECOND:
            person, into = divmod(second, 10)
            yield stage.frame([walking(int(person), (into - 8) / 2, widths)] if into >= 8 else [], _light(second))

    return cached(f"quiet-{height}-{seconds}", frames())


def busy_door(height, seconds):
    """One person stands still, and a new one walks up every 2.5 s."""

    def frames():
        stage, widths = Stage(height), (height / 12, height / 6)
        for second in np.arange(seconds * PER_SECOND) / PER_SECOND:
            person, share = divmod(second / 2.5, 1)
            yield stage.frame([Figure(39, 0.2, height / 8), walking(int(person) % 39, share, widths)], _light(second))

    return cached(f"busy-{height}-{seconds}", frames())


def _crossed(person, share):
    """The one in front is sharper, as whoever is nearer often is. They are among the strangers."""
    return [Figure(person, 0.5, 60, blur=3), Figure(20 + (person + 7) % 20, 0.3 + 0.4 * share, 75)]


CONDITIONS = {
    "Clear": lambda person, share: [walking(person, share, (60, 100))],
    "Small": lambda person, share: [walking(person, share, (38, 48))],
    "Blurred": lambda person, share: [walking(person, share, (50, 70), blur=7 + round(3 * np.sin(9 * share)))],
    "Crossing": _crossed,
}


def parade(condition, people):
    """Each person visits for 2 s. It is small, and has only the five frames a second that a camera examines."""

    def frames():
        stage = Stage(360)
        for person in people:
            light = (1, 0.6, 1.2, 0.8)[person % 4]
            yield from (stage.frame(CONDITIONS[condition](person, share), light) for share in np.linspace(0, 1, 10))
            yield stage.frame()

    return cached(f"{condition.lower()}-{len(people)}", frames(), 5)


def clip(height, person=None):
    """One visit of 2 s whose face shows from the first frame, or about a second of nobody."""

    def frames():
        stage = Stage(height)
        if person is None:
            yield from (stage.frame() for _ in range(PER_SECOND + 2))
        else:
            yield from (stage.frame([walking(person, share, (70, 110))]) for share in np.linspace(0, 1, 2 * PER_SECOND))

    return cached(f"clip-{height}-{person}", frames())
