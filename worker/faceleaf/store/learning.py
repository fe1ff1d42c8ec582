"""What rules with a false-alert rate have learnt, kept so that a restart loses none of it.

Only sums over many faces are stored, never a sighting's vector. Each run of a worker has its own record for each rule.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from faceleaf.store import keys
from faceleaf.store.connect import redis_errors
from faceleaf.store.history import AlertFilter, History
from faceleaf.store.store import Store

Doubles = NDArray[np.float64]

WINDOW = 1000  # the different faces that a rule learns from
FEWEST_IN_A_SUM = 20  # a sum over fewer faces would still resemble each of them, so it is not stored


@dataclass(frozen=True, eq=False)
class Totals:
    """Sums over some faces, and over their pairs with a list's looks. Those of several workers can be added."""

    faces: float
    sum: Doubles
    cameras: Mapping[str, tuple[float, Doubles]]  # the same two for each camera
    counts: Doubles  # of the pairs, by score
    pairs: float = 0
    squares: float = 0  # of the pairs' cosines

    @classmethod
    def empty(cls, dim: int, bins: int) -> Self:
        return cls(0, np.zeros(dim), {}, np.zeros(bins))

    @classmethod
    def of_faces(cls, vectors: NDArray[np.float32], cameras: Sequence[str], bins: int) -> Self:
        sums = {camera: np.zeros(vectors.shape[1]) for camera in cameras}
        for camera, vector in zip(cameras, vectors, strict=True):
            sums[camera] += vector
        by_camera = {camera: (float(faces), sums[camera]) for camera, faces in Counter(cameras).items()}
        return cls(len(vectors), vectors.sum(axis=0, dtype=np.float64), by_camera, np.zeros(bins))

    @property
    def spread(self) -> float:
        """The standard deviation of the pairs' cosines."""
        return max(1e-6, float(np.sqrt(self.squares / max(self.pairs, 1))))

    def with_cosines(self, cosines: NDArray[np.float32]) -> Self:
        return replace(self, pairs=cosines.size, squares=float(np.square(cosines).sum()))

    def with_counts(self, counts: NDArray[Any]) -> Self:
        return replace(self, counts=counts.astype(np.float64))

    def filled_up(self, others: Iterable["Totals"]) -> "Totals":
        """With as much of each of `others` in turn as it takes to make a whole window."""
        whole: Totals = self
        for other in others:
            if (share := min(1.0, (WINDOW - whole.faces) / max(other.faces, 1))) > 0:
                whole = whole._plus(other, share)
        return whole

    def _plus(self, other: "Totals", share: float) -> "Totals":
        cameras = dict(self.cameras)
        for camera, (faces, total) in other.cameras.items():
            own_faces, own_total = cameras.get(camera, (0, 0))
            cameras[camera] = own_faces + share * faces, own_total + share * total
        added = ("faces", "sum", "counts", "pairs", "squares")
        return Totals(cameras=cameras, **{name: getattr(self, name) + share * getattr(other, name) for name in added})


class Learnt(msgspec.Struct, frozen=True):
    """One worker's record for one rule."""

    rule: str
    at: int  # when it was saved, in epoch milliseconds
    learnt_at: int  # when its last sighting came
    faces: int  # that its threshold rests on, those of other records included
    threshold: float | None
    totals: bytes  # of its own faces alone; empty while they are too few


def pack(totals: Totals) -> bytes:
    if totals.faces < FEWEST_IN_A_SUM:
        return b""
    cameras = {name: each for name, each in totals.cameras.items() if each[0] >= FEWEST_IN_A_SUM}
    # The sum of all, less those of the stored cameras, would give away the few faces of the others.
    counted = sum(faces for faces, _ in cameras.values())
    if 0 < totals.faces - counted < FEWEST_IN_A_SUM:
        totals = replace(totals, sum=np.sum([total for _, total in cameras.values()], axis=0) * totals.faces / counted)
    fields = totals.faces, totals.sum, cameras, totals.counts, totals.pairs, totals.squares
    return msgspec.msgpack.encode(fields, enc_hook=lambda array: array.astype("<f4").tobytes())


def unpack(packed: bytes) -> Totals:
    def array(numbers: bytes) -> Doubles:
        return np.frombuffer(numbers, "<f4").astype(np.float64)

    faces, total, cameras, counts, pairs, squares = msgspec.msgpack.decode(packed)
    by_camera = {name: (its_faces, array(its_total)) for name, (its_faces, its_total) in cameras.items()}
    return Totals(faces, array(total), by_camera, array(counts), pairs, squares)


def read(store: Store) -> dict[str, Learnt]:
    """By the name under which each was saved."""
    with redis_errors():
        stored = store.redis.hgetall(_key(store))
    return {name.decode(): msgspec.msgpack.decode(value, type=Learnt) for name, value in stored.items()}


def write(store: Store, saved: Mapping[str, Learnt], outdated: Sequence[str]) -> None:
    store.head()  # so that a dropped gallery gets no key
    with redis_errors():
        if outdated:
            store.redis.hdel(_key(store), *outdated)
        if saved:
            store.redis.hset(_key(store), mapping={name: msgspec.msgpack.encode(each) for name, each in saved.items()})


def marked_wrong(store: Store, rule: str) -> tuple[int, float | None]:
    """How many of the rule's alerts the history holds, and the share of them with the verdict `wrong`."""
    history = History(store)
    alerts = history.count(AlertFilter(rule=rule))
    return alerts, history.count(AlertFilter(rule=rule, verdict="wrong")) / alerts if alerts else None


def _key(store: Store) -> str:
    return keys.key(store.gallery, "learning")
