"""What the photo processes do. Needs the `vision` extra."""

from functools import cache, partial
from typing import Any

import cv2

from faceleaf.client import Client
from faceleaf.errors import FaceleafError, TooLarge
from faceleaf.gateway import limits
from faceleaf.gateway.photos import Enrolled, EnrolmentOrder, PhotoSetup, Preview, SeenFace, Upload
from faceleaf.protocol import vectors
from faceleaf.protocol.replies import Fault
from faceleaf.settings import Settings
from faceleaf.vision import photos
from faceleaf.vision.enrolment import Enrolment, require_same_person
from faceleaf.vision.models import load
from faceleaf.vision.thumbnails import thumbnail_of

_PREVIEW_SIDE, _PREVIEW_QUALITY = 1600, 85


class _Reader:
    """The models, loaded once a process."""

    def __init__(self, setup: PhotoSetup) -> None:
        cv2.setNumThreads(1)
        photos.limit_pixels(limits.PHOTO_PIXELS)
        self._models, self._extractor = load(setup.models)

    def faces_in(self, uploads: list[Upload]) -> list[SeenFace]:
        try:
            found = self._models.detector.in_photo(uploads[0].path)
        except photos.NoFace:
            return []
        if len(found) > limits.PHOTO_FACES:
            raise TooLarge(f"the photo has {len(found):,} faces; the limit is {limits.PHOTO_FACES:,}")
        return [
            SeenFace(
                list(map(round, face.box)),
                vectors.to_bytes(self._extractor.embed(face.aligned)),
                face.quality,
                thumbnail_of(face.aligned),
                self._extractor.model,
            )
            for face in sorted(found, key=lambda face: face.box.x)
        ]

    def preview_of(self, uploads: list[Upload]) -> Preview:
        photo = photos.open_photo(uploads[0].path, _PREVIEW_SIDE)
        height, width = (round(side / photo.scale) for side in photo.picture.shape[:2])
        _, jpeg = cv2.imencode(".jpg", photo.picture, [cv2.IMWRITE_JPEG_QUALITY, _PREVIEW_QUALITY])
        return Preview(jpeg.tobytes(), width, height)

    def enroll(self, uploads: list[Upload], settings: Settings, order: EnrolmentOrder) -> Enrolled:
        person = order.person
        notes: list[str] = []
        with Client(settings=settings, timeout=30) as client:
            run = Enrolment(
                client,
                self._models,
                self._extractor,
                {},
                notes.append,
                readmit=order.readmit,
                with_refs=False,
                gateway_key=order.gateway_key,
            )
            check = partial(require_same_person, client, person, self._extractor.model, order.may_learn_names)
            run.add(person, [upload.path for upload in uploads], None if order.confirm else check)
            run.finish()
        counts, notes = run.counts, [_as_uploaded(note, uploads) for note in notes]
        return Enrolled(
            person, counts.new, counts.changed, counts.unchanged, counts.erased, run.skipped, run.refused, notes
        )


_reader = cache(_Reader)


def work(setup: PhotoSetup, task: str, uploads: list[Upload], *arguments: Any) -> Any:
    """An error comes back as a `Fault`, since not every one can be pickled."""
    try:
        return getattr(_reader(setup), task)(uploads, *arguments)
    except FaceleafError as error:
        return Fault(error.code, _as_uploaded(str(error), uploads))


def _as_uploaded(message: str, uploads: list[Upload]) -> str:
    for upload in uploads:
        message = message.replace(str(upload.path), upload.name)
    return message
