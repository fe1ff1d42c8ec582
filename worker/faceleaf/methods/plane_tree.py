"""A binary tree of planes, searched best first under a limit on the work."""

import heapq
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from faceleaf.index.svm_tree import Floats, Plane

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class PlaneTree:
    """Node 0 is the root. A node has a plane and two children, or else members."""

    normals: Floats  # (nodes, dim)
    offsets: Floats
    left: Rows  # 0 for a leaf; the right child is the next node
    starts: Rows  # (nodes + 1,) into `members`
    members: Rows

    @classmethod
    def of(cls, nodes: list[Plane | Rows], dim: int) -> Self:
        """From the nodes in breadth-first order: a plane for a fork, and its members for a leaf."""
        forks = np.array([isinstance(node, Plane) for node in nodes])
        planes = [node if isinstance(node, Plane) else Plane(np.zeros(dim, np.float32), 0) for node in nodes]
        held = [np.empty(0, np.intp) if isinstance(node, Plane) else node for node in nodes]
        return cls(
            np.array([plane.normal for plane in planes], np.float32),
            np.array([plane.offset for plane in planes], np.float32),
            np.where(forks, 2 * np.cumsum(forks) - 1, 0),
            np.cumsum([0, *map(len, held)]),
            np.concatenate(held),
        )

    def leaves(self) -> list[Rows]:
        return [self.members[self.starts[node] : self.starts[node + 1]] for node in np.flatnonzero(self.left == 0)]

    def nearest(self, queries: Floats, points: Floats, count: int, examined: int) -> tuple[Rows, Rows]:
        """For each query, the nearest `count` of the first `examined` points met, and how many planes it took."""
        queries, points = (np.require(array, np.float32, ["C", "W"]) for array in (queries, points))
        tree = (self.normals, self.offsets, self.left, self.starts, self.members)
        found: tuple[Rows, Rows] = _nearest(*tree, queries, points, min(count, len(points)), min(examined, len(points)))
        return found


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _nearest(
    normals: Floats,
    offsets: Floats,
    left: Rows,
    starts: Rows,
    members: Rows,
    queries: Floats,
    points: Floats,
    count: int,
    examined: int,
) -> tuple[Rows, Rows]:
    found, planes = np.empty((len(queries), count), np.intp), np.zeros(len(queries), np.intp)
    met_by = np.full(len(points), -1)  # a point may lie in several leaves
    met, squares = np.empty(examined, np.intp), np.empty(examined, np.float32)
    for row, query in enumerate(queries):
        pending, filled = [(0.0, 0)], 0  # by the summed distance to the planes crossed on the way
        while filled < examined:
            detour, node = heapq.heappop(pending)
            while left[node]:
                height = -offsets[node]
                for axis in range(len(query)):
                    height += normals[node, axis] * query[axis]
                planes[row] += 1
                heapq.heappush(pending, (detour + abs(height), left[node] + (height <= 0)))
                node = left[node] + (height > 0)
            for member in members[starts[node] : starts[node + 1]]:
                if met_by[member] != row and filled < examined:
                    square = np.float32(0)
                    for axis in range(len(query)):
                        square += (points[member, axis] - query[axis]) ** 2
                    met_by[member], met[filled], squares[filled] = row, member, square
                    filled += 1
        for rank, place in enumerate(np.argsort(squares)[:count]):
            found[row, rank] = met[place]
    return found, planes
