"""From a recall target to the plan of a scan, by the tables that calibration measured."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from faceleaf.index.arrays import Floats
from faceleaf.index.coarse_quantizer import ANY_SCORE
from faceleaf.index.scan import FLAT
from faceleaf.index.target import ANCHOR, Target

SIGMAS = np.linspace(-1, 5, 25)  # the tables' columns: shares of faces found, as normal quantiles
_LEAF_SHARE_OF_MISSES = 0.75  # the rest are left to the codes, where a miss is cheaper to avoid
_FLAT_SHARE_OF_MISSES = 0.6  # the rest are for the second codes, and to spare
_MISS_IN_GIVEN_LEAVES = 1e-4
_FEWEST_PROBES = 2  # rounding may rank a stored vector's own leaf second


class Needs(NamedTuple):
    """What it took to find faces, at several levels of difficulty."""

    levels: Floats  # ascending
    probes: Floats  # (levels, SIGMAS): the logarithm of the leaves to read
    scores: Floats  # (levels, SIGMAS)

    def at(self, level: float, table: Floats, miss: float) -> float:
        if miss < NormalDist().cdf(-SIGMAS[-1]) or level > self.levels[-1]:
            return np.inf
        sigma = -NormalDist().inv_cdf(miss)
        return float(np.interp(level, self.levels, [np.interp(sigma, SIGMAS, row) for row in table]))


class ScanPlan(NamedTuple):
    """How a scan meets a `Target`. The module `scan` explains the fields."""

    probes: int
    anchor: int
    margin: int
    reach: int


class Planner(NamedTuple):
    """Tells `Scanner` how many leaves to probe and how loose a cut meets a recall target."""

    by_rank: Needs  # levels: the logarithm of `k` over the faces searched. Scores: the margin.
    by_distance: Needs  # levels: distances. Scores: the reach.

    def plan(self, target: Target, faces: int, leaf_count: int, most_probes: float, sparse: bool) -> ScanPlan:
        """`faces` is how many the search may return. They are `sparse` if none may be counted on near the query.

        From `most_probes` on, a flat scan is cheaper. Either the top `k` or everything within `max_distance` holds
        the exact answer, so the lesser need is enough.
        """
        (by_rank, by_distance), anchor = self, max(target.k, ANCHOR)
        rank, leaf_miss = float(np.log(anchor / faces)), target.miss * _LEAF_SHARE_OF_MISSES
        for_rank = np.inf if sparse else by_rank.at(rank, by_rank.probes, leaf_miss)
        probes = np.ceil(np.exp(min(for_rank, by_distance.at(target.max_distance, by_distance.probes, leaf_miss))))
        if target.leaves:  # the caller wants the best that those leaves hold
            probes, code_miss = min(target.leaves, leaf_count), min(target.miss, _MISS_IN_GIVEN_LEAVES)
        elif probes >= most_probes:
            probes, code_miss = FLAT, target.miss * _FLAT_SHARE_OF_MISSES
        else:
            probes, code_miss = max(probes, _FEWEST_PROBES), target.miss - leaf_miss
        # The best scores of a gallery larger than the one measured owe more to luck, so the margin grows.
        luck = np.sqrt(max(1, rank / min(by_rank.levels[0], -1)))
        margin = by_rank.at(min(rank, by_rank.levels[-1]), by_rank.scores, code_miss) * luck
        reach = by_distance.at(target.max_distance, by_distance.scores, code_miss)
        return ScanPlan(int(probes), anchor, *(int(np.clip(np.ceil(cut), 1, ANY_SCORE)) for cut in (margin, reach)))
