"""Following faces from frame to frame, and pooling each visit's frames into one vector."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from faceleaf.vision.detector import Box, FoundFace
from faceleaf.vision.extractors import SAME_PERSON, Extractor, Vector, unit
from faceleaf.vision.photos import Picture

RECHECK_SECONDS = 5  # between the sightings of someone who stays in view

_FIRST_LOOKS = 3  # so many frames of a visit are always embedded, since pooling them averages the sensor's noise
_LOOK_SECONDS = 2  # at most, between embeddings
_BETTER = 1.1  # times the quality, which noise alone moves by a few percent
_SAME_PIXELS = 0.95  # the correlation of two sketches; at 0.9 the sharpest frames of a blurred visit are skipped
_SAME_POOL = 0.95  # the cosine similarity at which a visit's vector is not worth sending again


class Look(NamedTuple):
    """One face in one frame, embedded."""

    at: float  # seconds
    face: FoundFace
    sketch: Vector
    likeness: Vector  # SFace's, whichever extractor the gallery has
    vector: Vector  # the gallery's extractor's


class Pooled(NamedTuple):
    """A visit so far, to be sent."""

    visit: int
    vector: Vector
    best: Look
    last_seen: float
    is_recheck: bool  # it says only that the person is still there


class _Visit:
    """Sums its frames' vectors, each weighted by the square of its quality."""

    def __init__(self, number: int, first: Look) -> None:
        self.number = number
        self.best = self.last = first
        self.looks = 0
        self.seen_at, self.box = first.at, first.face.box
        self.weight, self.likenesses, self.vectors = 0.0, 0 * first.likeness, 0 * first.vector
        self.sent: Vector | None = None  # the likeness that it had then
        self.sent_at = first.at
        self.add(first)

    @property
    def likeness(self) -> Vector:
        return unit(self.likenesses)

    @property
    def has_news(self) -> bool:
        return self.sent is None or bool(self.sent @ self.likeness < _SAME_POOL)

    def add(self, look: Look) -> None:
        self.last, self.looks = look, self.looks + 1
        self.repeat(look.at, look.face)
        # A half-covered face can have a high quality, but is unlike the rest of its visit.
        old, new = (each.face.quality * float(each.likeness @ self.likeness) for each in (self.best, look))
        if new > _BETTER * old:
            self.best = look

    def repeat(self, now: float, face: FoundFace) -> None:
        """Counts a frame with the vectors of the last look."""
        weight = face.quality**2 + 1e-9
        self.seen_at, self.box, self.weight = now, face.box, self.weight + weight
        self.likenesses = self.likenesses + weight * self.last.likeness
        self.vectors = self.vectors + weight * self.last.vector

    def has_seen(self, now: float, face: FoundFace, sketch: Vector) -> bool:
        """Whether the face is so like the last look that embedding it would add nothing."""
        return (
            self.looks >= _FIRST_LOOKS
            and now - self.last.at < _LOOK_SECONDS
            and face.quality < _BETTER * self.last.face.quality
            and self.box.holds_centre_of(face.box)
            and bool(sketch @ self.last.sketch >= _SAME_PIXELS)
        )


class Visits:
    """A face joins a visit by likeness, not by place: the next person in a queue stands where the last one stood.

    A visit ends after `gap` seconds unseen. With a finite `max_wait` it is sent after that long, again when its vector
    has changed, and every few seconds while the person stays.
    """

    def __init__(self, sface: Extractor, extractor: Extractor, gap: float) -> None:
        self.count = 0
        self.max_wait = np.inf
        self._sface, self._extractor, self._gap = sface, extractor, gap
        self._open: list[_Visit] = []

    @property
    def under_way(self) -> set[int]:
        return {visit.number for visit in self._open}

    @property
    def places(self) -> list[Box]:
        return [visit.box for visit in self._open]

    def see(self, now: float, faces: Sequence[FoundFace] = ()) -> list[Pooled]:
        """Takes the faces of one frame, and returns the visits that are due."""
        ended = [visit for visit in self._open if now - visit.seen_at > self._gap]
        self._open = [visit for visit in self._open if visit not in ended]
        self._follow(now, faces)
        due = [visit for visit in ended if visit.has_news] + [visit for visit in self._open if self._is_due(visit, now)]
        return [self._pooled(visit, now) for visit in due]

    def end(self) -> list[Pooled]:
        return self.see(np.inf)

    def _follow(self, now: float, faces: Sequence[FoundFace]) -> None:
        """A visit has one face a frame."""
        free, looks = list(self._open), []
        for face in faces:
            sketch = _sketch(face.aligned)
            if visit := next((visit for visit in free if visit.has_seen(now, face, sketch)), None):
                free.remove(visit)
                visit.repeat(now, face)
            else:
                likeness = self._sface.embed(face.aligned)
                vector = likeness if self._extractor is self._sface else self._extractor.embed(face.aligned)
                looks.append(Look(now, face, sketch, likeness, vector))
        pairs = [(look.likeness @ visit.likeness, place, visit) for place, look in enumerate(looks) for visit in free]
        unclaimed = dict(enumerate(looks))
        for similarity, place, visit in sorted(pairs, key=lambda pair: -pair[0]):
            if similarity >= SAME_PERSON and place in unclaimed and visit in free:
                free.remove(visit)
                visit.add(unclaimed.pop(place))
        for look in unclaimed.values():
            self.count += 1
            self._open.append(_Visit(self.count, look))

    def _is_due(self, visit: _Visit, now: float) -> bool:
        if now - visit.sent_at < self.max_wait:
            return False
        return visit.has_news or visit.seen_at - visit.sent_at >= RECHECK_SECONDS

    def _pooled(self, visit: _Visit, now: float) -> Pooled:
        if has_news := visit.has_news:
            visit.sent = visit.likeness
        visit.sent_at = now
        vector = unit(visit.vectors) if self._extractor.is_unit else visit.vectors / visit.weight
        return Pooled(visit.number, vector, visit.best, visit.seen_at, is_recheck=not has_news)


def _sketch(aligned: Picture) -> Vector:
    """A face's coarse detail, without its lighting. It is cheap, and tells when an embedding is needed."""
    grey = cv2.cvtColor(aligned[24:104, 16:96], cv2.COLOR_BGR2GRAY)
    small = cv2.resize(grey, (12, 12), interpolation=cv2.INTER_AREA).astype(np.float32)
    return unit(np.ravel(small - cv2.GaussianBlur(small, (0, 0), 3)))
