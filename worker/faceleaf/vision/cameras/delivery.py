"""Between cameras and one gallery: faces and heartbeats go out, and its settings and refusals come back."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from threading import Condition, Event

from msgspec.structs import replace

from faceleaf.client import Client
from faceleaf.errors import BadInput, Conflict, Erased, FaceleafError, LowQuality, SetupError, Unavailable, WrongModel
from faceleaf.kafka import Cluster, MissingTopic
from faceleaf.kafka.settings_topic import read_history
from faceleaf.protocol.events import Rejection
from faceleaf.protocol.replies import Fault
from faceleaf.vision.cameras.camera import Camera, Parcel
from faceleaf.vision.extractors import GalleryFacts
from faceleaf.vision.folders import Report

MOST_WAITING = 20_000
HEARTBEAT_SECONDS = 5
_RETRY_SECONDS = 1
_LOOK_SECONDS = 1  # between looks for refusals, and at the cameras' states
_SETTINGS_SECONDS = 60  # between readings of the gallery's settings, and tries of a right that a camera may lack
_VERDICT_SECONDS = 5
_OF_ONE_FACE = (LowQuality, Conflict, Erased)  # any other cause is the same for all that a camera sends


class Outbox:
    """Holds faces until Kafka has them, so that cameras go on watching while it is down.

    `deliver` returns once Kafka holds the faces, and is harmless to repeat.
    """

    def __init__(self, deliver: Callable[[list[Parcel]], None], report: Report) -> None:
        self._deliver, self._report = deliver, report
        self._waiting: deque[Parcel] = deque()
        self._changed = Condition()
        self._is_closed = False
        self.fault: str | None = None  # why it is holding faces

    def add(self, parcels: list[Parcel]) -> None:
        with self._changed:
            for parcel in parcels:
                if parcel.is_recheck and self.fault:
                    continue  # another follows in a few seconds, and new visits need the room
                if len(self._waiting) < MOST_WAITING:
                    self._waiting.append(parcel)
                    self._changed.notify()
                else:
                    self._report(f"dropped {parcel.face['id']}: {MOST_WAITING:,} faces are waiting for Kafka")

    def __len__(self) -> int:
        return len(self._waiting)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        """Until it is closed. Raises if faces are left undelivered then."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                parcels, is_closed = list(self._waiting), self._is_closed
            if not parcels:
                return
            try:
                self._deliver(parcels)
            except FaceleafError as error:
                if is_closed:
                    raise Unavailable(f"{len(self._waiting):,} faces were not sent: {error}") from None
                if not self.fault:
                    self._report(f"holding faces to send again: {error}")
                self.fault = f"its faces cannot be sent: {error}"
                time.sleep(_RETRY_SECONDS)
            else:
                if self.fault:
                    self._report(f"sent the {len(parcels):,} faces that were held")
                self.fault = None
                for _ in parcels:
                    self._waiting.popleft()


class Delivery:
    """Serves the cameras of one gallery.

    It needs no worker and no right to read, but tells the cameras of refusals where it can learn of them. Sightings and
    events have an outbox each, so that a camera which may not store its faces holds up no alert.
    """

    def __init__(self, cameras: Sequence[Camera], stop: Event, report: Report) -> None:
        topics = {topic for camera in cameras for topic in _topics_of(camera)}
        self._outboxes = {topic: Outbox(partial(self._deliver, topic), report) for topic in topics}
        self.cameras = cameras
        self._settings, self._stop, self._report = cameras[0].options.settings, stop, report
        self._is_connected = False
        self._gallery: GalleryFacts | None = None
        self._is_closed = False
        self._done = Event()

    @property
    def waiting(self) -> int:
        return sum(map(len, self._outboxes.values()))

    def add(self, parcels: list[Parcel]) -> None:
        for parcel in parcels:
            for topic in _topics_of(parcel.camera):
                if not (parcel.is_recheck and topic == "events"):
                    self._outboxes[topic].add([parcel])

    def close(self) -> None:
        self._is_closed = True
        for outbox in self._outboxes.values():
            outbox.close()

    def connect(self) -> None:
        """Raises if Kafka cannot be reached, or has no such gallery."""
        name = self._settings.gallery
        with ExitStack() as undo:
            self._client = undo.enter_context(Client(settings=self._settings))
            try:
                self._read_gallery()
            except MissingTopic:
                raise self.cameras[0].extractor.no_gallery(name) from None
            except FaceleafError as error:
                self._report(f"cannot check that the gallery {name} takes these vectors, and going on: {error}")
            undo.pop_all()
        self._is_connected = True

    def run(self) -> None:
        """Until it is closed. It waits for Kafka, unless `connect` has succeeded already."""
        if not self._await_connection():
            return
        with self._client, ThreadPoolExecutor(1 + len(self._outboxes), "delivery") as threads:
            beating = self._start(threads, self._beat)
            sending = [self._start(threads, partial(self._send, outbox)) for outbox in self._outboxes.values()]
            wait(sending)
            self._done.set()
            for task in (beating, *sending):
                task.result()

    def _send(self, outbox: Outbox) -> None:
        # The sender and the follower are one caller, so that the one hears of the other's refusals.
        with self._client.separately():
            with ThreadPoolExecutor(1, "delivery") as thread:
                following = self._start(thread, partial(self._follow, ended := Event()))
                try:
                    outbox.run()
                finally:
                    ended.set()
            following.result()
            if self._gallery:  # closing the client says so if a verdict stays unknown
                with suppress(FaceleafError):
                    self._note_rejections(self._client.sync(_VERDICT_SECONDS))

    def _start(self, threads: ThreadPoolExecutor, task: Callable[[], None]) -> Future[None]:
        """If the task fails, the cameras stop."""
        started = threads.submit(copy_context().run, task)
        started.add_done_callback(lambda ended: self._stop.set() if ended.exception() else None)
        return started

    def _await_connection(self) -> bool:
        reported = None
        while not self._is_connected:
            try:
                self.connect()
            except FaceleafError as error:
                if self._is_closed and self.waiting:
                    raise Unavailable(f"{self.waiting:,} faces were not sent: {error}") from None
                if self._is_closed:
                    return False
                if str(error) != reported:
                    self._report(f"waiting for Kafka and the gallery {self._settings.gallery}: {error}")
                reported = str(error)
                time.sleep(_RETRY_SECONDS)
        if reported:
            self._report(f"reached the gallery {self._settings.gallery}")
        return True

    def _read_gallery(self) -> None:
        """From its settings topic or from a worker, since a camera may have the right to either."""
        history = None
        with suppress(Unavailable, SetupError), Cluster(self._settings) as cluster:
            history = read_history(cluster)
        gallery = history.latest if history else replace(self._client.describe(), faces=0, generation=0, behind_ms=0)
        if gallery == self._gallery:
            return
        self._gallery = gallery
        for camera in self.cameras:
            camera.gallery, camera.refusal = gallery, None
            try:
                camera.extractor.check_fit(self._settings.gallery, gallery)
            except WrongModel as error:
                camera.refuse_all(error)

    def _deliver(self, topic: str, parcels: list[Parcel]) -> None:
        send = self._client.sight if topic == "sightings" else self._client.upsert
        for camera, face, _ in parcels:
            try:
                send(**(face if self._gallery and self._gallery.thumbnails else face | {"thumbnail": None}))
            except BadInput as error:
                self._note_refusal(camera, face["id"], error)
        self._client.flush()

    def _follow(self, ended: Event) -> None:
        """Notes the workers' rejections as they come, and keeps the gallery's settings current."""
        may_read, read_at = True, time.monotonic()
        while not ended.wait(_LOOK_SECONDS):
            if time.monotonic() - read_at >= _SETTINGS_SECONDS:
                with suppress(FaceleafError):
                    self._read_gallery()
                may_read, read_at = True, time.monotonic()
            try:
                self._note_rejections(self._client.refused() if may_read else [])
            except FaceleafError:
                may_read = False

    def _note_rejections(self, rejections: Iterable[Rejection]) -> None:
        for rejection in rejections:
            for camera in self.cameras:
                if camera.source.key in (face_id := rejection.id or ""):
                    self._note_refusal(camera, face_id, Fault(rejection.code, rejection.message).exception())

    def _note_refusal(self, camera: Camera, face_id: str, error: FaceleafError) -> None:
        ids = camera.erased if isinstance(error, Erased) else camera.refused
        if not isinstance(error, _OF_ONE_FACE):
            camera.refuse_all(error)
        elif face_id not in ids:
            self._report(f"{face_id} of the camera {camera.name} was refused: {error}")
        ids.add(face_id)

    def _fault(self, camera: Camera) -> str | None:
        return next(filter(None, (self._outboxes[topic].fault for topic in _topics_of(camera))), None)

    def _beat(self) -> None:
        """Sends the cameras' heartbeats every few seconds, when a state changes, and at the end. None is ever held."""
        sent: list[str] = []
        due, is_last, is_failing = 0.0, False, False
        while not is_last:
            is_last = self._done.wait(_LOOK_SECONDS)
            beats = {camera.name: beat for camera in self.cameras if (beat := camera.heartbeat(self._fault(camera)))}
            states = [beat["state"] for beat in beats.values()]
            if states == sent and time.monotonic() < due:
                continue
            sent, due = states, time.monotonic() + HEARTBEAT_SECONDS
            try:
                with self._client.separately():  # so that a lost heartbeat is not taken for a lost face
                    for name, beat in beats.items():
                        self._client.heartbeat(name, **beat)
                    self._client.flush()
                is_failing = False
            except FaceleafError as error:
                if not is_failing:
                    self._report(f"cannot send heartbeats: {error}")
                is_failing = True


def _topics_of(camera: Camera) -> tuple[str, ...]:
    return ("sightings", "events") if camera.options.send == "both" else (camera.options.send,)
