"""Every state that each face of a model has been in, to judge answers that were given while it changed."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tests.faults.rig.events import as_vector


class State(NamedTuple):
    ref: str
    person: str | None
    camera: str | None

    @classmethod
    def of(cls, face):
        return cls(face.ref, face.person, face.camera)


class History:
    """One thread takes steps, of one event each, while others check answers."""

    def __init__(self):
        self.steps = 0
        self._now = {}
        self._changes = defaultdict(list)  # id -> [(step, state or None)]
        self._vectors = {}  # by id and ref

    def take_step(self, faces):
        now = {face_id: State.of(face) for face_id, face in faces.items()}
        for face_id in {face_id for face_id, _ in now.items() ^ self._now.items()}:
            if face_id in now:
                self._vectors[face_id, now[face_id].ref] = as_vector(faces[face_id].vector)
            self._changes[face_id].append((self.steps + 1, now.get(face_id)))
        self._now = now
        self.steps += 1

    def faults_in(self, matches, query, first, last, whole):
        """Each face must be as it was after some step from `first` to `last`. `whole` answers leave out none."""
        shown = {match.id: State.of(match) for match in matches}
        if len(shown) < len(matches):
            yield "a face is shown twice"
        for face_id in shown.keys() | (list(self._changes) if whole else ()):
            state, allowed = shown.get(face_id), self._states(face_id, first, last)
            if state not in allowed:
                yield f"{face_id} is {state}, but from step {first} to {last} it was {allowed}"
        if known := [match for match in matches if (match.id, match.ref) in self._vectors]:
            true = np.linalg.norm([self._vectors[match.id, match.ref] - query for match in known], axis=1)
            if not np.allclose([match.distance for match in known], true, atol=1e-2):
                yield "a distance is not that of the face's vector"

    def _states(self, face_id, first, last):
        changes = self._changes.get(face_id, [])
        start, end = (bisect_right(changes, step, key=lambda change: change[0]) for step in (first, last))
        return [None] * (not start) + [state for _, state in changes[max(start - 1, 0) : end]]
