"""What the gallery must hold after each step of writes. It knows nothing of stamps, partitions or shards."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

DIM = 16


class Version(NamedTuple):
    ref: str  # no two upserts share one, and it gives the vector
    person: str | None


@lru_cache(maxsize=8192)
def vector_of(ref):
    return np.random.default_rng(zlib.crc32(ref.encode())).standard_normal(DIM, np.float32)


class Model:
    """One thread takes steps, while others check answers."""

    def __init__(self):
        self.faces = {}
        self.steps = 0
        self._history = defaultdict(list)  # id -> [(step, version or None)]

    def take_step(self, events):
        for event in events:
            match event["op"]:
                case "upsert":
                    self._set(event["id"], Version(event["ref"], event.get("person")))
                case "delete":
                    self._set(event["id"], None)
                case "label" if event["id"] in self.faces:
                    self._set(event["id"], self.faces[event["id"]]._replace(person=event["person"]))
                case "erase":
                    for face_id in [key for key, face in self.faces.items() if face.person == event["person"]]:
                        self._set(face_id, None)
        self.steps += 1

    def faults_in(self, matches, query, first, last, whole):
        """Each face must be as it was after some step from `first` to `last`. `whole` answers leave out none."""
        shown = {match.id: Version(match.ref, match.person) for match in matches}
        if len(shown) < len(matches):
            yield "a face is shown twice"
        for face_id in shown.keys() | (list(self._history) if whole else ()):
            if shown.get(face_id) not in (allowed := self._versions(face_id, first, last)):
                yield f"{face_id} is {shown.get(face_id)}, but from step {first} to {last} it was {allowed}"
        if matches:
            true = np.linalg.norm([vector_of(match.ref) - query for match in matches], axis=1)
            if not np.allclose([match.distance for match in matches], true, atol=1e-2):
                yield "a distance is not that of the face's vector"

    def _set(self, face_id, version):
        self._history[face_id].append((self.steps + 1, version))
        if version:
            self.faces[face_id] = version
        else:
            self.faces.pop(face_id, None)

    def _versions(self, face_id, first, last):
        history = [(0, None), *self._history.get(face_id, ())]
        start, end = (bisect_right(history, step, key=lambda entry: entry[0]) for step in (first, last))
        return [version for _, version in history[start - 1 : end]]
