"""What a sample of the points says about their scale, before any grid is laid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import gammaln

from faceleaf.methods.fbclus.grid import Floats

NEIGHBOURS = 30
FULL_SAMPLE = 10_000  # points; past it the sample grows as a cube root, so the mask covers ever more points
PROBES = 300
EMPTIER = 0.9  # a quantile over random spots in the data's box, of the distance to the points
BACKGROUND_NEIGHBOURS = 4


@dataclass(frozen=True)
class Survey:
    middle: Floats
    radius: float  # from a typical point to its last neighbour
    covered: float  # points within that radius
    void_radius: float  # from an emptier spot of the data's box to its last neighbour
    void_covered: float

    @classmethod
    def of(cls, points: Floats) -> Self:
        sampled, weight = _sample(points)
        low, middle, high = np.quantile(sampled, [0.01, 0.5, 0.99], axis=0)
        tree = KDTree(sampled, balanced_tree=False, compact_nodes=False, leafsize=32)
        # On a line, a chance gap cuts a cluster in two, so the mask must be wider.
        most = NEIGHBOURS * (3 if points.shape[1] == 1 else 1)
        neighbours = min(round(0.8 * len(sampled) ** 0.5), most, len(sampled) - 1)
        radius = np.median(tree.query(sampled[:PROBES], k=[neighbours + 1])[0])
        spots = np.random.default_rng(0).uniform(low, high, (PROBES, len(low)))
        void_radius = np.quantile(tree.query(spots, k=[min(BACKGROUND_NEIGHBOURS, len(sampled))])[0], EMPTIER)
        return cls(
            middle, float(radius) or 1.0, neighbours * weight, float(void_radius), BACKGROUND_NEIGHBOURS * weight
        )

    def background(self, side: float) -> float:
        """Points a cell where there is only noise."""
        return float(ball_density(self.void_covered, np.asarray(self.void_radius / side), len(self.middle)))


def ball_density(points: float, radius: Floats, dim: int) -> Floats:
    """The density at which a ball holds so many points; infinite for a ball of no size."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(points * np.exp(gammaln(dim / 2 + 1) - dim * np.log(np.sqrt(np.pi) * radius)))


def _sample(points: Floats) -> tuple[Floats, float]:
    """Distinct points in random order, and how many each stands for.

    They are picked by a hash of their values, so the order of the input cannot matter.
    """
    digest = np.zeros(len(points), np.uint64)
    for column in points.view(np.uint64).T:
        digest ^= column
        for _ in range(2):
            digest ^= digest >> np.uint64(32)
            digest *= np.uint64(0x9E3779B97F4A7C15)
    share = min(1.0, (FULL_SAMPLE / len(points)) ** (2 / 3))
    chosen = np.flatnonzero(digest <= int(share * 2**64) - 1)
    _, first, repeats = np.unique(digest[chosen], return_index=True, return_counts=True)
    if share < 1 and len(first) < FULL_SAMPLE // 10:  # mostly repeats: keep every distinct point
        share, chosen = 1.0, np.arange(len(points))
        _, first, repeats = np.unique(digest, return_index=True, return_counts=True)
    return points[chosen[first]], float(np.median(repeats)) / share
