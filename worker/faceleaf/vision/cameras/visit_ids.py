"""The ids of a camera's faces. One id must never stand for two people, since names and watches stay with it."""

from collections.abc import Collection

import numpy as np

from faceleaf.vision.cameras.visits import Look
from faceleaf.vision.extractors import GalleryFacts, Vector, unit

_USUAL_COSINE_DISTANCE = 0.5  # for a camera that cannot ask the gallery for its threshold
_MARGIN = 0.95  # of the threshold, since a worker rounds in its own way


def recorded_id(key: str, look: Look) -> str:
    """From the face's moment and place, since a run with other options would number the visits otherwise."""
    x, y = (max(0, round(side)) for side in look.face.box[:2])
    return f"visit-{key}-{round(look.at * 1000):09}-{x:04}-{y:04}"


def visit_of(face_id: str) -> str:
    return face_id.partition(".")[0]


class LiveIds:
    """A visit's newer vector replaces the last one, if the gallery would take the two for one person.

    Otherwise it is a face of its own. The gallery would refuse it as a conflict, had the last one been named meanwhile.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._last: dict[int, tuple[int, Vector]] = {}  # by visit: which of its faces, and that face's vector

    def id_for(self, visit: int, vector: Vector | None, gallery: GalleryFacts | None) -> str:
        """Without a vector, the id that the visit last had."""
        number, last = self._last.get(visit, (1, None))
        if vector is not None:
            number += last is not None and not _are_one_person(vector, last, gallery)
            self._last[visit] = number, vector
        return f"visit-{self._key}-{visit}" + (f".{number}" if number > 1 else "")

    def keep_only(self, visits: Collection[int]) -> None:
        self._last = {visit: last for visit, last in self._last.items() if visit in visits}


def _are_one_person(this: Vector, that: Vector, gallery: GalleryFacts | None) -> bool:
    if gallery is None or gallery.metric == "cosine":
        distance = 1 - float(unit(this) @ unit(that))
    else:
        distance = float(np.linalg.norm(this - that, 1 if gallery.metric == "l1" else 2))
    return distance <= _MARGIN * ((gallery.max_distance or 0) if gallery else _USUAL_COSINE_DISTANCE)
