"""Recognising an enrolled photo whose file has changed.

A face's id comes from its file's bytes, which an edited caption or rating changes too. Its vector stays.
"""

from collections.abc import Sequence

import numpy as np

from faceleaf.client import Client
from faceleaf.protocol.replies import Description
from faceleaf.vision.extractors import Vector

# As shares of the vector's length. Two photos of one person are about 0.8 apart.
_SAME_PIXELS = 0.02  # allows for another processor's rounding
_SAVED_AGAIN = 0.35  # at the same path, by an editor that compresses anew
_CANDIDATES = 20


def stored_twins(client: Client, gallery: Description, vector: Vector, ref: str | None, model: str) -> Sequence[str]:
    """The ids of enrolled faces that came from this photo, nearest first."""
    farthest = _as_distance(_SAVED_AGAIN, vector, gallery.metric)
    matches = client.search(vector, k=_CANDIDATES, max_distance=farthest, model=model).matches
    same = _as_distance(_SAME_PIXELS, vector, gallery.metric)
    near = (match for match in matches if match.distance <= same or (ref and match.ref == ref))
    return [match.id for match in near if is_enrolled(match.id)]


def is_enrolled(face_id: str) -> bool:
    return face_id.startswith("photo-")


def _as_distance(share: float, vector: Vector, metric: str) -> float:
    return share**2 / 2 if metric == "cosine" else share * float(np.linalg.norm(vector, 1 if metric == "l1" else 2))
