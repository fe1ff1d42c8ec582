"""One generation of the index."""

import json
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faceleaf.index.metric import metric_named


@dataclass(frozen=True)
class Build:
    layout: "Layout"
    leaves: NDArray[np.int32]


@dataclass(frozen=True)
class Layout:
    dim: int
    metric: str
    leaf_count: int = 1
    copies: int = 1

    @classmethod
    def flat(cls, dim: int, metric: str) -> "Layout":
        return cls(dim, metric_named(metric).name)

    @classmethod
    def fit(
        cls,
        vectors: ArrayLike,
        metric: str,
        *,
        tree: str = "lk",
        seed: int = 0,
        faces: int | None = None,
        max_bytes_per_face: int | None = None,
    ) -> Build:
        layout = cls.flat(np.shape(vectors)[1], metric)
        return Build(layout, layout.assign(vectors))

    def assign(self, vectors: ArrayLike) -> NDArray[np.int32]:
        return np.zeros((len(metric_named(self.metric).prepare(vectors, self.dim)), 1), np.int32)

    def to_bytes(self) -> bytes:
        body = json.dumps([self.dim, self.metric]).encode()
        return zlib.crc32(body).to_bytes(4, "little") + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "Layout":
        if len(data) < 5 or zlib.crc32(data[4:]).to_bytes(4, "little") != data[:4]:
            raise ValueError("the stored index is damaged")
        return cls.flat(*json.loads(data[4:]))
