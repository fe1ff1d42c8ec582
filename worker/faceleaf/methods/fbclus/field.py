"""The filtered grid, and the steps that every way of growing clusters on it shares."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faceleaf.methods.fbclus.grid import Cells, Floats, Ints, Stencil

Links = NDArray[np.int32]

BORDER = 1.0  # sigmas; the filter halves the density at an edge, so cells this near a cluster rejoin it


@dataclass(frozen=True)
class Field:
    """Lengths are in cells, and densities in points a cell."""

    cells: Cells
    density: Floats
    sigma: float
    shape: str
    fixed_radius: int | None  # of the structuring element, where the caller chose it
    min_cluster_size: int
    walls: Floats  # (walls, 2 ends, 2 axes)

    def quantile(self, share: float) -> float:
        """Of the density, over points."""
        return float(np.quantile(self.density, share, weights=self.cells.counts, method="inverted_cdf"))

    def element_radius(self, sigmas: float) -> int:
        return self.fixed_radius or max(1, round(sigmas * self.sigma))

    def links(self, radius: int, region: NDArray[np.bool_]) -> tuple[Links, Floats]:
        """The pairs of the region's cells that an element joins without meeting a wall, and the gap in each."""
        chosen = np.flatnonzero(region & ~self._walled()).astype(np.int32)
        places = self.cells.places
        links = chosen[self.cells[chosen].links(Stencil.of(self.shape, radius, places.shape[1]))]
        if len(self.walls):
            links = links[~_cross(places[links[:, 0]], places[links[:, 1]], self.walls)]
        return links, self.cells.gaps(links)

    def dilated(self, labels: Ints, links: Links, gaps: Floats) -> Ints:
        """One step of dilation: a cell without a cluster takes that of its nearest linked cell."""
        edge = (labels[links[:, 0]] < 0) != (labels[links[:, 1]] < 0)
        links = links[edge][np.argsort(gaps[edge], kind="stable")]
        loose = np.where(labels[links[:, 0]] < 0, links[:, 0], links[:, 1])
        cells, nearest = np.unique(loose, return_index=True)
        grown = labels.copy()
        grown[cells] = labels[links[nearest]].max(axis=1)
        return grown

    def bordered(self, labels: Ints, links: Links, gaps: Floats) -> Ints:
        near = gaps <= BORDER * self.sigma
        return self.dilated(labels, links[near], gaps[near])

    def without_tiny(self, labels: Ints) -> Ints:
        sizes = np.bincount(labels + 1, self.cells.counts)
        return np.where(sizes[labels + 1] >= self.min_cluster_size, labels, -1)

    def _walled(self) -> NDArray[np.bool_]:
        """The obstacle cells. A wall that passes through a cell crosses one of its diagonals."""
        if not len(self.walls):
            return np.zeros(len(self.density), bool)
        corner = np.floor(self.cells.places)
        right, up = np.eye(2)
        return _cross(corner, corner + 1, self.walls) | _cross(corner + right, corner + up, self.walls)


def _cross(starts: Floats, ends: Floats, walls: Floats) -> NDArray[np.bool_]:
    """Which segments meet a wall."""

    def side(start: Floats, end: Floats, point: Floats) -> Floats:
        along, towards = end - start, point - start
        return np.asarray(np.sign(along[..., 0] * towards[..., 1] - along[..., 1] * towards[..., 0]))

    crossed = np.zeros(len(starts), bool)
    for one, other in walls:
        straddling = np.flatnonzero(side(one, other, starts) != side(one, other, ends))
        start, end = starts[straddling], ends[straddling]
        crossed[straddling] |= side(start, end, one) != side(start, end, other)
    return crossed
