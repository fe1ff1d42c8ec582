"""Frames from a video file, a photo, a device or a stream. A URL may hold a password anywhere, so it is never shown."""

import errno
import hashlib
import math
import os
import re
import secrets
import socket
import ssl
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from threading import Condition, Event, Thread
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import av
import certifi
import cv2
from av.container import InputContainer

from faceleaf.errors import BadInput, Unavailable
from faceleaf.vision import is_photo
from faceleaf.vision.enrolment import file_ref
from faceleaf.vision.folders import Report
from faceleaf.vision.photos import read_photo

_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<authority>[^/?#]*)(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_NO_SOURCE = "is not a video file, a device's number or a URL such as rtsp://host/path"
_WITH_TLS = ("rtsps", "https", "rtmps", "tls")
SILENCE_SECONDS = 9  # a stream that gives no picture for this long is lost
_LONG_SILENCE_SECONDS = 20  # allowed for the first key frame, and between the segments of HLS
_LONGEST_LAG = 30  # seconds; connecting again is then the quickest way to the present
_CLOCK_DRIFT = 0.001  # by this share a camera's clock may run slow without being taken for lagging
_FRAMES_WAITING, _FRESH_SECONDS = 8, 0.25
_IDLE_SECONDS = 0.25
# A camera's title need not be UTF-8. PyAV 19 allows for that by itself, and has no such argument.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
# Every URL gets the options of RTSP and of TLS, since its server may lead on to either.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)

_CAUSES: dict[type[Exception] | tuple[type[Exception], ...], str] = {
    av.error.HTTPUnauthorizedError: "the user name or password is wrong or missing",
    av.error.HTTPForbiddenError: "this user may not see the stream",
    av.error.HTTPNotFoundError: "the server has no stream at this path",
    av.error.HTTPServerError: "the server answered with an error of its own",
    av.error.HTTPError: "the server refused the request: check the URL's path",
    ConnectionRefusedError: "the port is closed: check the URL's port, and that the stream is switched on",
    (av.error.ExitError, TimeoutError): "it does not answer",
    (
        av.error.InvalidDataError,
        av.error.DecoderNotFoundError,
    ): "it sends no video in a format that FFmpeg reads",
    av.error.ProtocolNotFoundError: "FFmpeg does not know this kind of URL",
}


class Frame(NamedTuple):
    at: float  # seconds into a recording, or a live frame's capture by `time.monotonic`
    image: av.VideoFrame | None  # None says only that time has passed
    pixel_aspect: float = 1  # a pixel's width over its height


class _Decoded(NamedTuple):
    stamp: float | None  # seconds, by the source's own clock
    image: av.VideoFrame
    pixel_aspect: float = 1


class Source:
    """`name` is safe to show. `key` differs between recordings, and between runs of a live source."""

    def __init__(
        self, given: str, name: str | None = None, ca_file: Path | None = None, tls_name: str | None = None
    ) -> None:
        self.file: Path | None = None
        self.key = secrets.token_hex(8)
        self.is_live = True  # for an HTTP URL, this is known only once it is open
        self._address, self._ca_file, self._tls_name = given, ca_file, tls_name
        self._is_device = self._has_streamed = False
        self._scheme = ""
        self._format: str | None = None
        if url := _URL.fullmatch(given):
            if "@" in url["rest"] and not name:
                raise BadInput("the URL has an @ after a / ? or #: percent-encode its password, or give --camera NAME")
            self._scheme = url["scheme"].lower()
            self._address = self._scheme + given[len(self._scheme) :]
            self.name = name or _name_of(url["authority"].rpartition("@")[2], url["rest"])
        elif re.fullmatch(r"\d{1,3}|/dev/v(ideo|4l/).+", given) or _device_number(given) is not None:
            self._is_device = True
            self.name = name or f"device-{Path(given).name if (number := _device_number(given)) is None else number}"
        elif os.path.isfile(given) or not re.search("[@=:]", given):  # noqa: PTH113 (Path's error would quote it)
            self.file, self.is_live = Path(given), False
            self._address = f"file:{given}"
            self.name = name or self.file.stem or given
        else:
            raise BadInput(f"the source{f' of {name}' if name else ''} {_NO_SOURCE}")

    @property
    def is_missing(self) -> bool:
        """Whether it was taken for a file that is not there, as a URL without its scheme is."""
        return self.file is not None and not os.path.isfile(self.file)  # noqa: PTH113

    def ref(self, at: float) -> str | None:
        return file_ref(self.file, f"#t={at:.2f}") if self.file else None

    def open(self, per_second: float, stop: Event, report: Report) -> Generator[Frame, None, None]:
        """A recording's frames to its end, or a live source's until `stop`. One that is lost raises `Unavailable`."""
        interval = 1 / per_second
        if self._is_device:
            return _live(_from_device(_device_number(self._address)), interval, stop)
        if self.file and self.is_missing:
            # Outside any folder it may be a URL, whose path can hold a password.
            raise BadInput(f"{self.file if os.path.isdir(self.file.parent) else 'the source'} {_NO_SOURCE}")  # noqa: PTH112
        if self.file:
            self.key = _digest(self.file)
        if self.file and is_photo(self.file) and self.file.suffix.lower() != ".gif":
            return (Frame(0, av.VideoFrame.from_ndarray(picture, "bgr24")) for picture in [read_photo(self.file)])
        container = self._connect()
        if self._scheme in ("http", "https"):
            if container.format.name == "image2":  # FFmpeg went by the suffix, and this reader needs a stated length
                self._format = f"{container.streams.video[0].codec_context.name.replace('mjpeg', 'jpeg')}_pipe"
                container.close()
                container = self._connect()
            if container.format.name.endswith("_pipe"):
                return _live(self._polled(container, interval), interval, stop)
            if (has_end := _has_end(container)) and self._has_streamed:
                container.close()  # a live playlist gains an end when its encoder stops, but is no recording
                raise Unavailable("the stream has ended")
            self.is_live = not has_end
        if self.is_live:
            self._has_streamed = True
            return _live(self._decoded(container), interval, stop, comes_in_bursts=container.format.name == "hls")
        return self._recorded(container, interval, stop, report)

    def _connect(self) -> InputContainer:
        options = {}
        if self._scheme:
            # FFmpeg checks no certificate unless it is asked to, and PyAV's build does not know the system's.
            trusted = self._ca_file or ssl.get_default_verify_paths().cafile or certifi.where()
            options = {"tls_verify": "1", "ca_file": str(trusted), "rtsp_flags": "prefer_tcp"}
            options |= {"allowed_media_types": "video", "fpsprobesize": "0"}  # both shorten the start
            options |= {"verifyhost": self._tls_name} if self._tls_name else {}
        try:
            timeout = (SILENCE_SECONDS, _LONG_SILENCE_SECONDS) if self._scheme else None
            container: InputContainer = av.open(
                self._address, "r", self._format, container_options=options, timeout=timeout, **_ANY_METADATA
            )
        except (av.FFmpegError, UnicodeError) as error:
            raise self._failure(error) from None
        if not (container.streams.video and container.streams.video[0].codec_context):
            container.close()
            raise self._failure(av.error.InvalidDataError(0, ""))
        return container

    def _decoded(self, container: InputContainer) -> Generator[_Decoded, None, None]:
        """Closes the container."""
        stream = container.streams.video[0]
        if self.is_live:
            stream.codec_context.thread_count = 1  # each further thread would hold back one more frame
        else:
            stream.codec_context.thread_type = "AUTO"
        # MJPEG and bare H.264 carry no times, and FFmpeg makes some up.
        has_stamps = not container.format.flags & av.format.Flags.no_timestamps.value  # type: ignore[operator, unused-ignore]
        aspect, decoded_at = float(stream.sample_aspect_ratio or 1), time.monotonic()
        try:
            with container:
                for packet in _packets(container):
                    with suppress(av.error.InvalidDataError):  # a damaged frame costs only itself
                        for image in stream.decode(packet):
                            decoded_at = time.monotonic()
                            yield _Decoded(image.time if has_stamps else None, image, aspect)
                    if self.is_live and time.monotonic() - decoded_at > _LONG_SILENCE_SECONDS:
                        raise av.error.InvalidDataError(0, "")
        except av.FFmpegError as error:
            raise self._failure(error) from None

    def _polled(self, container: InputContainer, interval: float) -> Generator[_Decoded, None, None]:
        """For a URL that gives one picture a request."""
        while True:
            asked_at, is_empty = time.monotonic(), True
            for decoded in self._decoded(container):
                is_empty = False
                yield decoded._replace(stamp=None)
            if is_empty:
                raise self._failure(av.error.InvalidDataError(0, ""))
            time.sleep(max(0, asked_at + interval - time.monotonic()))
            container = self._connect()

    def _recorded(
        self, container: InputContainer, interval: float, stop: Event, report: Report
    ) -> Generator[Frame, None, None]:
        stream, shown = container.streams.video[0], self.file or self.name
        frame_seconds = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        length = max(stream.frames / float(stream.average_rate or math.inf), (container.duration or 0) / av.time_base)
        start = float((stream.start_time or 0) * (stream.time_base or 0))
        at, taken = -frame_seconds, -1.0
        with closing(self._decoded(container)) as images:
            for stamp, image, aspect in images:
                if stop.is_set():
                    return
                at = stamp - start if stamp is not None and stamp - start > at else at + frame_seconds
                if (tick := (at + 1e-6) // interval) > taken:
                    taken = tick
                    yield Frame(at, image, aspect)
        if at < 0:
            raise BadInput(f"{shown}: the video has no frame that can be read")
        if at + frame_seconds < length - 1:
            report(f"{shown}: the picture ends at {at:.1f} s of {length:.1f} s; it may be cut short")

    def _failure(self, error: Exception) -> BadInput | Unavailable:
        """FFmpeg's own message quotes the URL, so only the kind of its error is used."""
        if self.file:
            return BadInput(f"{self.file}: not a video that FFmpeg can read, or cut short")
        cause = next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), None)
        if not cause and getattr(error, "errno", None) == errno.EIO:
            cause = self._cause_of_io_error()
        return Unavailable(cause or str(getattr(error, "strerror", "the URL is not valid")).lower())

    def _cause_of_io_error(self) -> str:
        """FFmpeg has one error for an unknown host and for a failed TLS handshake."""
        try:
            socket.getaddrinfo(urlsplit(self._address).hostname, None)
        except (OSError, ValueError):
            return "its host name is not known"
        if self._scheme in _WITH_TLS:
            return (
                "its TLS certificate is not trusted, or is for another name: give the camera's own with --ca-file, "
                "and the name in it with --tls-name"
            )
        return "it closed the connection without sending video in a format that FFmpeg reads"


class _Backlog:
    """Live frames on their way from the thread that decodes them to the thread that examines them."""

    def __init__(self) -> None:
        self._frames: deque[tuple[float, Frame]] = deque(maxlen=_FRAMES_WAITING)
        self._failure: Exception | None = None
        self._changed = Condition()

    def put(self, frame: Frame) -> None:
        """Frames that have waited give way to it. A burst, as HLS sends, is kept while it is fresh."""
        with self._changed:
            self._frames.append((time.monotonic(), frame))
            self._drop_stale()
            self._changed.notify()

    def fail(self, failure: Exception) -> None:
        with self._changed:
            self._failure = failure
            self._changed.notify()

    def take(self) -> Frame | None:
        """None after a short wait in vain."""
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._failure, _IDLE_SECONDS)
            if self._frames:
                self._drop_stale()
                return self._frames.popleft()[1]
            if self._failure:
                raise self._failure
            return None

    def _drop_stale(self) -> None:
        while len(self._frames) > 1 and time.monotonic() - self._frames[0][0] > _FRESH_SECONDS:
            self._frames.popleft()


def _live(
    images: Generator[_Decoded, None, None], interval: float, stop: Event, comes_in_bursts: bool = False
) -> Generator[Frame, None, None]:
    """A thread drains the source, so that a slow machine skips frames rather than falls behind."""
    backlog, done = _Backlog(), Event()

    def read() -> None:
        try:
            with closing(images):
                for frame in _sampled(images, interval, done):
                    backlog.put(frame)
            raise Unavailable("the stream has ended")
        except Exception as error:
            backlog.fail(error)

    reader = Thread(target=read, name="decoder", daemon=True)  # a silent stream must not hold up the exit
    reader.start()
    silence = interval + (_LONG_SILENCE_SECONDS if comes_in_bursts else SILENCE_SECONDS)
    lag, lost_at = 0.0, math.inf  # until the first picture, the reader's own limits hold
    try:
        while not stop.is_set():
            if frame := backlog.take():
                lag, lost_at = time.monotonic() - frame.at, time.monotonic() + silence
            elif time.monotonic() > lost_at:
                raise Unavailable(f"it has sent no picture for {silence:.0f} s")
            yield frame or Frame(time.monotonic() - lag, None)
    finally:
        done.set()
        reader.join(_IDLE_SECONDS)


def _sampled(images: Iterator[_Decoded], interval: float, done: Event) -> Iterator[Frame]:
    """One frame an interval, each with the time of its capture.

    The source's clock is set against ours by the frame that came soonest, so time spent in any buffer counts as lag.
    """
    offset, last_stamp, due = math.inf, -math.inf, -math.inf
    for given, image, aspect in images:
        if done.is_set():
            return
        now = time.monotonic()
        stamp = now if given is None else given
        if stamp < last_stamp - 1:  # the source has started again
            offset, due = math.inf, -math.inf
        offset, last_stamp = min(offset + _CLOCK_DRIFT * max(0, stamp - last_stamp), now - stamp), stamp
        if now - (stamp + offset) > _LONGEST_LAG:
            raise Unavailable(f"its frames are over {_LONGEST_LAG} s old: the network or this machine is too slow")
        if stamp >= due - interval / 10:
            due = max(due, stamp - interval / 2) + interval
            yield Frame(stamp + offset, image, aspect)


def _device_number(given: str) -> int | None:
    """A link such as those in /dev/v4l/by-id leads to another number each time that its device is plugged in."""
    found = re.fullmatch(r"(?:/dev/video)?(\d{1,3})", os.path.realpath(given) if "/" in given else given)
    return int(found[1]) if found else None


def _from_device(number: int | None) -> Generator[_Decoded, None, None]:
    """By OpenCV, which numbers the devices alike on every system."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if number is None or not (capture := cv2.VideoCapture(number)).isOpened():
        raise Unavailable("there is no such device, or it is in use")

    def images() -> Generator[_Decoded, None, None]:
        try:
            while (picture := capture.read()[1]) is not None:
                yield _Decoded(None, av.VideoFrame.from_ndarray(picture.view("uint8"), "bgr24"))
        finally:
            capture.release()

    return images()


def _packets(container: InputContainer) -> Iterator["av.Packet[av.VideoStream] | None"]:
    """FFmpeg takes the end of an HTTP body of unstated length for a broken connection. None flushes a decoder."""
    try:
        yield from container.demux(container.streams.video[0])
    except av.FFmpegError as error:
        if error.errno != errno.EIO:
            raise
        yield None


def _has_end(container: InputContainer) -> bool:
    """Whether an HTTP source is a recording. Live MP4 also states a duration, which is that of its first fragment."""
    if not container.duration:
        return False
    if "mp4" not in container.format.name or container.size:
        return True
    is_fragmented = re.search("iso[5-9]|dash|cmf", container.metadata.get("compatible_brands", ""))
    return bool(container.streams.video[0].frames) and not is_fragmented


def _name_of(host: str, rest: str) -> str:
    """A recorder's channels differ in their paths. A path may hold a password, so the name has a short, slow hash."""
    if rest in ("", "/"):
        return host or "stream"
    salt, path = (text.encode(errors="replace") for text in (host, rest))
    return f"{host or 'stream'}-{hashlib.scrypt(path, salt=salt, n=2**13, r=8, p=1, dklen=3).hex()}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
