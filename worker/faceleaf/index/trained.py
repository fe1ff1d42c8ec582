"""One generation of the index: where faces go and how they are coded. It holds no face."""

import io
import zlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from faceleaf.index.arrays import Floats, Ints, spans
from faceleaf.index.metric import as_matrix, metric_named
from faceleaf.late_imports import import_lock

if TYPE_CHECKING:
    from faceleaf.index.ivf_pq import IvfPq

CHUNK = 4096  # faces worked on at once, so that temporary arrays stay small


@dataclass(frozen=True, eq=False)
class TrainedIndex:
    """What the builder publishes. Ingest assigns leaves by it, and each replica fills an `Index` under it."""

    dim: int
    metric: str
    faces: int = 0  # that it was built for
    copies: int = 1  # the most leaves that hold one face
    ivf_pq: "IvfPq | None" = field(default=None, repr=False)

    @classmethod
    def flat(cls, dim: int, metric: str) -> Self:
        """For a gallery too small to learn from. Every search is exact."""
        return cls(dim, metric_named(metric).name)

    @property
    def leaf_count(self) -> int:
        return self.ivf_pq.coarse.leaf_count if self.ivf_pq else 1

    def for_slice(self, slices: int) -> Self:
        """For an index of an even share of the faces. It would take its leaves for emptied ones, and read more."""
        if slices == 1 or not self.ivf_pq:
            return self
        sizes = -(-self.ivf_pq.sizes // slices)
        return replace(self, faces=-(-self.faces // slices), ivf_pq=self.ivf_pq._replace(sizes=sizes))

    def assign(self, vectors: ArrayLike) -> Ints:
        """Each face's nearest leaves."""
        given, metric = as_matrix(vectors), metric_named(self.metric)
        leaves = np.zeros((len(given), self.copies), np.int32)
        if self.ivf_pq:
            for span in spans(len(given), CHUNK):
                leaves[span] = self.assign_points(self.ivf_pq.space.project(metric.prepare(given[span], self.dim)))
        return leaves

    def assign_points(self, points: Floats) -> Ints:
        assert self.ivf_pq
        return self.ivf_pq.coarse.assign(points, self.copies, metric_named(self.metric).l1)

    def to_bytes(self) -> bytes:
        """A CRC-32, then an `.npz` file of plain arrays."""
        arrays = {"metric": np.array(self.metric), "numbers": np.array([self.dim, self.faces, self.copies])}
        if self.ivf_pq:
            arrays |= self.ivf_pq.to_arrays()
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        return zlib.crc32(file.getvalue()).to_bytes(4, "little") + file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if len(data) <= 4 or zlib.crc32(data[4:]).to_bytes(4, "little") != data[:4]:
            raise ValueError("the stored index is damaged")
        with np.load(io.BytesIO(data[4:])) as file:
            ivf_pq = None
            if "sizes" in file:
                with import_lock:
                    from faceleaf.index.ivf_pq import IvfPq  # imports Numba

                ivf_pq = IvfPq.from_arrays(file)
            dim, faces, copies = file["numbers"].tolist()
            return cls(dim, str(file["metric"]), faces, copies, ivf_pq)
