"""The three distances, and the checks that every vector passes on its way in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faceleaf.errors import BadField, BadVector

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Metric:
    name: str

    def prepare(self, vectors: ArrayLike, dim: int | None = None) -> Floats:
        found = np.atleast_2d(np.asarray(vectors, np.float32))
        if found.ndim != 2 or found.shape[1] != (dim or found.shape[1]):
            raise BadVector(f"expected vectors of {dim} numbers, got shape {found.shape}")
        if not np.isfinite(found).all():
            raise BadVector("a vector holds NaN or infinity")
        if self.name == "cosine":
            norms = np.linalg.norm(found, axis=1, keepdims=True)
            if not norms.all():
                raise BadVector("a vector of zeros has no direction under cosine")
            found = found / norms
        return found

    def distances(self, query: Floats, vectors: Floats) -> Floats:
        gap = vectors - query
        if self.name == "l1":
            return np.abs(gap).sum(axis=1)  # type: ignore[no-any-return]
        squares = np.einsum("ij,ij->i", gap, gap)
        return squares / 2 if self.name == "cosine" else np.sqrt(squares)  # type: ignore[no-any-return]


def metric_named(name: str) -> Metric:
    if name not in ("cosine", "l2", "l1"):
        raise BadField(f"the metric must be cosine, l2 or l1, not {name!r}")
    return Metric(str(name))
