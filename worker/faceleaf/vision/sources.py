"""Frames from a video file, a device or a stream. A URL may hold a password anywhere, so only its host is shown."""

import hashlib
import os
import re
import secrets
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import NamedTuple

import cv2

from faceleaf.errors import BadInput, Unavailable
from faceleaf.vision.enrolment import file_ref
from faceleaf.vision.folders import Report
from faceleaf.vision.photos import Picture

_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?P<authority>[^/?#]*)(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_SILENCE_MS = 10_000  # a stream that sends nothing for this long has dropped
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0  # seconds between attempts to reconnect
_FRAMES_WAITING = 16
_IDLE_SECONDS = 0.05


class Frame(NamedTuple):
    at: float  # seconds: into a recording, or since the epoch
    picture: Picture | None  # None says only that time has passed


class Source:
    """Making one opens it. `name` is safe to show, and `key` differs between recordings and between live runs."""

    def __init__(self, given: str, name: str | None = None) -> None:
        self._file: Path | None = None
        self._address: str | int = given
        if url := _URL.fullmatch(given):
            if "@" in url["rest"] and not name:
                raise BadInput("the URL has an @ after a / ? or #: percent-encode its password, or give --camera NAME")
            self.name = name or url["authority"].rpartition("@")[2] or "stream"
        elif device := re.fullmatch(r"(?:/dev/video)?(\d{1,3})", os.path.realpath(given) if "/" in given else given):
            self._address = int(device[1])
            self.name = name or f"device-{self._address}"
        elif os.path.isfile(given):  # noqa: PTH113 (unlike Path's, it cannot raise an error that quotes the text)
            self._file = Path(given)
            if not (path := file_ref(self._file)):
                raise BadInput(f"{given}: OpenCV opens only a path that is valid UTF-8")
            self._address = path
            self.name = name or self._file.stem
        else:
            shown = "the source" if re.search("[@=:]", given) else given
            raise BadInput(f"{shown} is not a video file, a device's number or a URL such as rtsp://host/path")

        if not (capture := self._open()):
            if self._file:
                raise BadInput(f"{self._file}: not a video that OpenCV can read, or cut short")
            raise Unavailable(f"cannot open the camera {self.name}: check its address and password, and that it is on")
        self._capture = capture
        is_download = given.lower().startswith("http") and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0
        self.is_live = not (self._file or is_download)
        self.key = _digest(self._file) if self._file else secrets.token_hex(8)

    def ref(self, at: float) -> str | None:
        return file_ref(self._file, f"#t={at:.2f}") if self._file else None

    def frames(self, per_second: float, stop: Event, report: Report) -> Generator[Frame, None, None]:
        """A recording's frames to its end; a live source's until `stop`."""
        return (self._live if self.is_live else self._recorded)(1 / per_second, stop, report)

    def _open(self) -> cv2.VideoCapture | None:
        # FFmpeg and OpenCV quote the URL in their own logs.
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        if isinstance(self._address, int):
            capture = cv2.VideoCapture(self._address)
        else:
            timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _SILENCE_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _SILENCE_MS]
            capture = cv2.VideoCapture(self._address, cv2.CAP_FFMPEG, timeouts)
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture if capture.isOpened() else None

    def _recorded(self, interval: float, stop: Event, report: Report) -> Generator[Frame, None, None]:
        capture = self._capture
        frame_seconds = 1 / (capture.get(cv2.CAP_PROP_FPS) or 25)
        length = capture.get(cv2.CAP_PROP_FRAME_COUNT) * frame_seconds
        at, taken = -frame_seconds, -1.0
        while not stop.is_set() and capture.grab():
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            at = stamp if stamp > at else at + frame_seconds  # a bare H.264 file has no stamps
            if (tick := (at + 1e-6) // interval) > taken:
                taken = tick
                yield Frame(at, capture.retrieve()[1])
        capture.release()
        if stop.is_set():
            return
        if at < 0:
            raise BadInput(f"{self._file or self.name}: the video has no frame that can be read")
        if at + frame_seconds < length - 1:
            report(f"{self._file or self.name}: the picture ends at {at:.1f} s of {length:.1f} s; it may be cut short")

    def _live(self, interval: float, stop: Event, report: Report) -> Generator[Frame, None, None]:
        """A thread drains the source, so that a slow machine skips frames rather than falls behind."""
        waiting: deque[Frame] = deque(maxlen=_FRAMES_WAITING)
        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(self._keep_reading, waiting, interval, stop, report)
            try:
                while waiting or not reader.done():
                    if waiting:
                        yield waiting.popleft()
                    else:
                        yield Frame(time.time(), None)
                        time.sleep(_IDLE_SECONDS)
            finally:
                stop.set()
        reader.result()

    def _keep_reading(self, waiting: deque[Frame], interval: float, stop: Event, report: Report) -> None:
        capture: cv2.VideoCapture | None = self._capture
        pause, is_lost = _FIRST_PAUSE, False
        while True:
            for picture in _sampled(capture, interval, stop) if capture else ():
                if is_lost:
                    report(f"the camera {self.name} is back")
                pause, is_lost = _FIRST_PAUSE, False
                waiting.append(Frame(time.time(), picture))
            if not is_lost and not stop.is_set():
                report(f"lost the camera {self.name}; reconnecting")
            if stop.wait(pause):
                return
            pause, is_lost = min(2 * pause, _LONGEST_PAUSE), True
            capture = self._open()


def _sampled(capture: cv2.VideoCapture, interval: float, stop: Event) -> Iterator[Picture]:
    """By both clocks: HLS arrives in bursts, and MJPEG's stamps are made up."""
    taken = (-interval, -interval)
    while not stop.is_set() and capture.grab():
        clocks = time.monotonic(), capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if any(now - then >= interval for now, then in zip(clocks, taken, strict=True)):
            taken = clocks
            yield capture.retrieve()[1]
    capture.release()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
