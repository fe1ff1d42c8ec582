"""Seeded random events: a few faces that meet every rule about people and decisions, and a bulk load beside them."""

import random
from collections import deque
from itertools import count

import numpy as np

DIM = 16
THRESHOLD = 1.0  # two unrelated vectors are about 5.6 apart
NEAR = 50  # every face of `IDS` is this close to every query, and no other face is

IDS = [f"f{number}" for number in range(200)]
PEOPLE = [f"p{number}" for number in range(20)]
WATCHLISTS = ["banned", "staff", "guests"]
BAD = {"op": "bad"}


def as_vector(stored):
    return np.frombuffer(stored, np.float32)


class Decisions:
    """Events about `IDS` and `PEOPLE`. No two upserts or updates share a `ref`, unless one is the other sent again."""

    def __init__(self, seed):
        self._rng, self._vectors = random.Random(seed), np.random.default_rng(seed)
        self._refs = count()
        self._recent = deque(maxlen=100)  # upserts
        self._last = {}  # id -> the vector of its last upsert

    def upsert(self, face_id, person=None):
        """One that is stored whatever came before."""
        return self._noted(face_id, self._noise(), person=person, replace=True)

    def record(self):
        kinds = {
            self._new_face: 20,
            self._better_frame: 10,
            self._same_vector: 4,
            self._sent_again: 10,
            self._delete: 16,
            self._label: 16,
            self._update: 6,
            self._watch: 6,
            self._unwatch: 4,
            self._rename: 1,
            self._erase: 2,
            BAD.copy: 2,
        }
        return [make() for make in self._rng.choices(list(kinds), kinds.values(), k=self._rng.randint(1, 5))]

    def _new_face(self):
        return self._noted(self._id(), self._noise(), **self._upsert_fields())

    def _better_frame(self):
        face_id = self._id()
        vector = self._last[face_id] + 0.02 * self._noise() if face_id in self._last else self._noise()
        return self._noted(face_id, vector, **self._upsert_fields())

    def _same_vector(self):
        vector = as_vector(self._rng.choice(self._recent)["vector"]) if self._recent else self._noise()
        return self._noted(self._id(), vector, **self._upsert_fields())

    def _sent_again(self):
        if not self._recent:
            return self._new_face()
        return self._rng.choice(self._recent) | ({"readmit": True} if self._rng.random() < 0.2 else {})

    def _delete(self):
        return {"op": "delete", "id": self._id()}

    def _label(self):
        return {"op": "label", "id": self._id(), "person": self._rng.choice([None, *PEOPLE])}

    def _update(self):
        changes = [
            {"ref": f"u{next(self._refs)}"},
            {"camera": self._rng.choice(["door", "gate"])},
            {"clear": ["camera"]},
        ]
        return {"op": "update", "id": self._id(), **self._rng.choice(changes)}

    def _watch(self):
        return {"op": "watch", **self._subject(), "watchlist": self._rng.choice(WATCHLISTS)}

    def _unwatch(self):
        return {"op": "unwatch", **self._subject(), "watchlist": self._rng.choice([*WATCHLISTS * 2, None])}

    def _rename(self):
        return {"op": "rename", "person": self._rng.choice(PEOPLE), "to": self._rng.choice(PEOPLE)}

    def _erase(self):
        similar = {"similar": [self._id() for _ in range(3)]} if self._rng.random() < 0.5 else {}
        return {"op": "erase", "person": self._rng.choice(PEOPLE), **similar}

    def _upsert_fields(self):
        rng = self._rng
        return {
            "person": rng.choice(PEOPLE) if rng.random() < 0.5 else None,
            "tags": {"watchlist": rng.choice(WATCHLISTS)} if rng.random() < 0.15 else None,
            "replace": rng.random() < 0.1 or None,
            "readmit": rng.random() < 0.05 or None,
        }

    def _subject(self):
        return {"id": self._id()} if self._rng.random() < 0.5 else {"person": self._rng.choice(PEOPLE)}

    def _id(self):
        """Half of all events fall on ten faces, so that those overtake each other on different partitions."""
        return self._rng.choice(IDS[:10] if self._rng.random() < 0.5 else IDS)

    def _noise(self):
        return self._vectors.standard_normal(DIM, np.float32)

    def _noted(self, face_id, vector, **fields):
        event = {"op": "upsert", "id": face_id, "vector": vector.tobytes(), "ref": f"v{next(self._refs)}"}
        event |= {name: value for name, value in fields.items() if value is not None}
        self._last[face_id] = vector
        self._recent.append(event)
        return event


class Bulk:
    """Large arrays of events about faces and people of their own, far from every query."""

    ARRAY = 250
    _FACES = 6000
    _PEOPLE = 1000

    def __init__(self, seed):
        self._rng, self._vectors = random.Random(seed), np.random.default_rng([seed, 1])
        self._refs = count()

    def record(self):
        vectors = self._vectors.standard_normal((self.ARRAY, DIM), np.float32) + NEAR
        ops = self._rng.choices(["upsert", "delete", "label", "update", "erase"], [550, 350, 60, 39, 1], k=self.ARRAY)
        return [self._event(op, vector) for op, vector in zip(ops, vectors, strict=True)]

    def _event(self, op, vector):
        rng = self._rng
        face_id, person = f"k{rng.randrange(self._FACES)}", f"q{rng.randrange(self._PEOPLE)}"
        match op:
            case "upsert":
                fields = {"vector": vector.tobytes(), "ref": f"k{next(self._refs)}", "replace": rng.random() < 0.8}
            case "label":
                fields = {"person": person}
            case "update":
                fields = {"ref": f"k{next(self._refs)}"}
            case "erase":
                return {"op": op, "person": person}
            case _:
                fields = {}
        return {"op": op, "id": face_id, **fields}
