"""A grid that stores only its occupied cells, so that neither dimensions nor far outliers cost memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit, types
from numba.typed import Dict
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]

FARTHEST = 2.0**40  # cells from the origin; anything beyond shares the last cell
SUBSTEPS = 256  # places within a cell are summed as integers, so the order of the points cannot matter
KEY_OF_ORIGIN = np.uint64(2**63)  # far from where keys wrap


def strides(dim: int) -> Keys:
    """A cell's key is its coordinates times these, modulo 2⁶⁴: a hash under which offsets add.

    The last stride is 1, so that a row of cells is a run of keys.
    """
    return np.append(np.random.default_rng(0).integers(2**64, size=dim - 1, dtype=np.uint64), np.uint64(1))


def key_shifts(offsets: Ints) -> Keys:
    return offsets.astype(np.uint64) @ strides(offsets.shape[1])


@dataclass(frozen=True)
class Stencil:
    """A box or cross of cells, as rows along the last axis."""

    offsets: Ints  # (rows, dim): the middle of each row
    reach: Ints  # (rows,): cells on either side of the middle
    radius: int

    @classmethod
    def of(cls, shape: str, radius: int, dim: int) -> Self:
        if shape == "box" or dim == 1:
            offsets = np.indices((2 * radius + 1,) * (dim - 1) + (1,)).reshape(dim, -1).T
            offsets[:, :-1] -= radius
            return cls(offsets, np.full(len(offsets), radius), radius)
        steps = np.setdiff1d(np.arange(-radius, radius + 1), 0)
        arms = np.kron(np.eye(dim - 1, dim, dtype=np.int64), steps[:, None])
        return cls(np.pad(arms, ((1, 0), (0, 0))), np.pad([radius], (0, len(arms))), radius)


@dataclass(frozen=True)
class Cells:
    """The occupied cells, sorted by key."""

    keys: Keys
    counts: Ints
    places: Floats  # (cells, dim): the mean of each cell's points, in cells from the origin

    def __getitem__(self, chosen: NDArray[np.int32]) -> "Cells":
        return Cells(self.keys[chosen], self.counts[chosen], self.places[chosen])

    def convolve(self, stencil: Stencil, weights: Floats) -> Floats:
        """The filtered count of each cell. `weights` is (rows of the stencil, 2 · radius + 1)."""
        filtered: Floats = _convolve(self.keys, self.counts, key_shifts(stencil.offsets), stencil.reach, weights)
        return filtered

    def links(self, stencil: Stencil) -> NDArray[np.int32]:
        """(links, 2): each pair of cells that the stencil joins, once."""
        links: NDArray[np.int32] = _links(self.keys, key_shifts(stencil.offsets), stencil.reach)
        return links

    def gaps(self, links: NDArray[np.int32]) -> Floats:
        """About how far apart the nearest points of each pair of cells are."""
        gaps: Floats = _gaps(self.places, (1 - 1 / self.counts) / 2, links)
        return gaps


def count_points(points: Floats, origin: Floats, side: float) -> tuple[Cells, Ints]:
    """The occupied cells, and each point's cell."""
    keys, counts, places, cell_of = _count(points, origin, side, strides(points.shape[1]))
    order = np.argsort(keys)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return Cells(keys[order], counts[order], places[order]), rank[cell_of]


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _place(value: float, origin: float, side: float) -> float:
    return min(max((value - origin) / side, -FARTHEST), FARTHEST)


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _count(points: Floats, origin: Floats, side: float, stride: Keys) -> tuple[Keys, Ints, Floats, Ints]:
    size, dim = points.shape
    number = Dict.empty(types.uint64, types.int64)
    cell_of = np.empty(size, np.int64)
    for point in range(size):
        key = KEY_OF_ORIGIN
        for axis in range(dim):
            key += np.uint64(np.int64(np.floor(_place(points[point, axis], origin[axis], side)))) * stride[axis]
        cell_of[point] = number.get(key, -1)
        if cell_of[point] < 0:
            cell_of[point] = number[key] = len(number)

    keys = np.empty(len(number), np.uint64)
    for key, cell in number.items():
        keys[cell] = key
    counts = np.bincount(cell_of)
    corners = np.empty((len(keys), dim))
    substeps = np.zeros((len(keys), dim))
    for point in range(size):
        for axis in range(dim):
            place = _place(points[point, axis], origin[axis], side)
            corners[cell_of[point], axis] = np.floor(place)
            substeps[cell_of[point], axis] += np.floor((place - np.floor(place)) * SUBSTEPS)
    return keys, counts, corners + substeps / SUBSTEPS / counts.reshape(-1, 1), cell_of


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _spans(keys: Keys, shift: np.uint64, reach: int) -> tuple[Ints, Ints]:
    """For each cell, the range of cells in one row of the stencil around it. One sweep, as the keys are sorted."""
    starts, stops = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    start = stop = 0
    previous = np.uint64(0)
    for cell in range(len(keys)):
        low = keys[cell] + shift - np.uint64(reach)
        if low < previous:  # the shifted keys wrapped
            start = stop = 0
        previous = low
        while start < len(keys) and keys[start] < low:
            start += 1
        while stop < len(keys) and keys[stop] <= low + np.uint64(2 * reach):
            stop += 1
        starts[cell], stops[cell] = start, stop
    return starts, stops


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _convolve(keys: Keys, counts: Ints, shifts: Keys, reach: Ints, weights: Floats) -> Floats:
    filtered = np.zeros(len(keys))
    radius = np.uint64(weights.shape[1] // 2)
    for row in range(len(shifts)):
        starts, stops = _spans(keys, shifts[row], reach[row])
        for cell in range(len(keys)):
            first_key = keys[cell] + shifts[row] - radius
            total = 0.0
            for other in range(starts[cell], stops[cell]):
                total += counts[other] * weights[row, keys[other] - first_key]
            filtered[cell] += total
    return filtered


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _links(keys: Keys, shifts: Keys, reach: Ints) -> NDArray[np.int32]:
    total = 0
    for row in range(len(shifts)):
        starts, stops = _spans(keys, shifts[row], reach[row])
        for cell in range(len(keys)):
            total += max(0, stops[cell] - max(starts[cell], cell + 1))
    links = np.empty((total, 2), np.int32)
    for row in range(len(shifts)):
        starts, stops = _spans(keys, shifts[row], reach[row])
        for cell in range(len(keys)):
            for other in range(max(starts[cell], cell + 1), stops[cell]):
                total -= 1
                links[total, 0], links[total, 1] = cell, other
    return links


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _gaps(places: Floats, spread: Floats, links: NDArray[np.int32]) -> Floats:
    gaps = np.empty(len(links))
    for link in range(len(links)):
        one, other = links[link, 0], links[link, 1]
        squared = 0.0
        for axis in range(places.shape[1]):
            squared += (places[one, axis] - places[other, axis]) ** 2
        gaps[link] = max(np.sqrt(squared) - spread[one] - spread[other], 0.0)
    return gaps
