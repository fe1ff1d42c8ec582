"""Measures how many leaves and how loose a cut it takes to find a face, for the planner.

A gallery may hold no matching pair, or hold pairs far closer than a camera's, and its own faces fit the tree better
than later ones will. So every need is measured on stored faces and on made-up strangers, and the greater counts.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from faceleaf.index.arrays import Bytes, Floats, Ints, Rows, spans
from faceleaf.index.coarse_quantizer import ANY_SCORE, CoarseQuantizer, score_all
from faceleaf.index.codec import Codec, in_blocks
from faceleaf.index.compiling import kernel
from faceleaf.index.exact import nearest, replace_largest
from faceleaf.index.metric import Metric
from faceleaf.index.planner import SIGMAS, Needs, Planner
from faceleaf.index.population import Population, scaled
from faceleaf.index.space import Space
from faceleaf.index.target import ANCHOR
from faceleaf.index.widths import BLOCK, GROUP_BYTES

RANK_QUERIES = 400
_LEVEL_STEP = 4  # from one gallery size to the next
_SMALLEST_GALLERY = 40
_PAIRS = (1500, 8000)  # the fewest and the most planted pairs at each distance
_RADII = np.array([0.1, 0.3, 0.45, 0.58, 0.68, 0.76, 0.82, 0.88, 0.94, 1.0])  # of the distance to a near stranger
_OUTER_RIM = 0.9  # planted pairs lie between this share of the radius and the radius, as if every match were hard
_STRANGERS_TO_CHOOSE_FROM = 64
_FEWEST_MISSES = 6  # a rarer miss is extrapolated rather than counted

Need = tuple[Floats, Floats]  # leaves and scores, a pair each


@dataclass(frozen=True)
class Calibration:
    """The last step of training: measures the planner's tables on the sample."""

    metric: Metric
    space: Space
    codec: Codec
    coarse: CoarseQuantizer
    faces: Floats  # prepared, in random order
    leaves: Ints
    population: Population
    rng: np.random.Generator

    def planner(self, held_out: Rows) -> Planner:
        codes = np.concatenate([self._codes(self.faces[span]) for span in spans(len(self.faces), 8192)])
        return Planner(self._by_rank(codes, held_out), self._by_distance(codes))

    def _by_rank(self, codes: Bytes, own: Rows) -> Needs:
        """The true top ten in ever smaller galleries, which stand for a larger `k` or a narrower filter."""
        # Half stay in the gallery, since faces that the codes were not fitted to are harder to find.
        own = own[::2]
        others = np.delete(np.arange(len(self.faces)), own)
        # Where a top ten is ten frames of one visit, they are found or lost together, so it takes more queries.
        count = int(RANK_QUERIES * (1 + 6 * self.population.unknown))
        groups = self.faces[own], self.population.strangers(count, self.rng)
        sizes = [len(others)]
        while sizes[-1] // _LEVEL_STEP >= _SMALLEST_GALLERY:
            sizes.append(sizes[-1] // _LEVEL_STEP)
        levels = []
        for size in sizes:
            gallery, needs = others[:size], []
            for queries in groups:
                truth = nearest(queries, self.faces, gallery, ANCHOR, self.metric.l1)[0]
                probes, scores, tables = self._needs(queries, codes[truth], self.leaves[truth])
                needs.append((probes, scores - _anchor_scores(tables, in_blocks(codes[gallery]), size)[:, None]))
            levels.append(needs)
        # The faces of one top ten are not independent, so their scores get a second standard error.
        return _tabulate(np.log(ANCHOR / np.array(sizes)), levels, score_errors=2)

    def _by_distance(self, codes: Bytes) -> Needs:
        """Queries planted at each distance from a face, on the way to a stranger."""
        count = int(np.clip(len(self.faces) // 8, *_PAIRS))
        own, strangers = self.rng.choice(self.population.typical, count), self.population.strangers(count, self.rng)
        placed = self.coarse.assign(self.space.project(strangers), self.leaves.shape[1], self.metric.l1)
        groups = [(self.faces[own], codes[own], self.leaves[own]), (strangers, self._codes(strangers), placed)]
        others = self.population.training(self.population.typical[:2048], self.rng)
        ways = [self._ways_out(faces, others) for faces, _, _ in groups]
        radii = _RADII * float(np.median(ways[0][1]))
        levels = [
            [
                self._needs(self._planted(faces, way, radius), its_codes[:, None], leaves[:, None])[:2]
                for (faces, its_codes, leaves), (way, _) in zip(groups, ways, strict=True)
            ]
            for radius in radii
        ]
        return _tabulate(radii**2 / 2 if self.metric.unit else radii, levels, score_errors=1)

    def _ways_out(self, faces: Floats, others: Floats) -> tuple[Floats, Floats]:
        """For each face, a step of length 1 towards a stranger, and how far a near stranger is.

        Under cosine it is any stranger, since the way to a near one stays closer to the face's own leaves.
        """
        targets, distances = np.empty_like(faces), np.empty(len(faces), np.float32)
        for span in spans(len(faces), 32):
            choice = self.rng.choice(len(others), _STRANGERS_TO_CHOOSE_FROM, replace=False)
            rows, found = nearest(faces[span], others, choice, 2, self.metric.l1)
            targets[span], distances[span] = others[rows[:, 1]], found[:, 1]  # the first may be the face itself
        ways = (others[self.rng.integers(len(others), size=len(faces))] if self.metric.unit else targets) - faces
        if self.metric.unit:
            ways -= faces * np.einsum("ij,ij->i", ways, faces)[:, None]
        return scaled(ways, 1, order=1 if self.metric.l1 else 2), distances

    def _planted(self, faces: Floats, ways: Floats, radius: float) -> Floats:
        radii = (radius * self.rng.uniform(_OUTER_RIM, 1, (len(faces), 1))).astype(np.float32)
        angles = 2 * np.arcsin(np.minimum(1, radii / 2))
        planted: Floats = faces * np.cos(angles) + ways * np.sin(angles) if self.metric.unit else faces + ways * radii
        return planted

    def _codes(self, faces: Floats) -> Bytes:
        return self.codec.encode(self.space.project(faces))

    def _needs(self, queries: Floats, codes: Bytes, leaves: Ints) -> tuple[Floats, Floats, Bytes]:
        """`codes` and `leaves` are those of the faces that each query should find."""
        points, coarse = self.space.project(queries), self.coarse
        tables = self.codec.tables(points, self.metric.l1)
        probes = _probes_needed(coarse.codec.tables(points, self.metric.l1), coarse.blocks, coarse.leaf_count, leaves)
        return probes, _own_scores(tables, codes), tables


def _tabulate(levels: Floats, needs: list[list[Need]], score_errors: int) -> Needs:
    probes = np.array([np.max([_quantiles(np.log(probes), 1) for probes, _ in groups], axis=0) for groups in needs])
    scores = np.array([np.max([_quantiles(scores, score_errors) for _, scores in groups], axis=0) for groups in needs])
    return Needs(*(table.astype(np.float32) for table in (levels, np.maximum.accumulate(probes), scores)))


def _quantiles(needs: Floats, errors: int) -> Floats:
    """The need that covers each share of faces, so many standard errors to the safe side."""
    misses = np.array([NormalDist().cdf(-sigma) for sigma in SIGMAS]) * needs.size
    counted = misses[misses >= _FEWEST_MISSES]
    known = np.quantile(needs, 1 - (counted - errors * np.sqrt(counted)) / needs.size)
    slope = (known[-1] - known[-5]) / 4
    table: Floats = np.r_[known, known[-1] + slope * np.arange(1, len(SIGMAS) - len(known) + 1)]
    return table


@kernel
def _probes_needed(tables: Bytes, centres: Bytes, leaf_count: int, leaves: Ints) -> Floats:
    needed, scores = np.empty(leaves.shape[:2], np.float32), np.empty(len(centres) * BLOCK, np.int16)
    for query in range(len(tables)):
        score_all(tables, query, centres, scores)
        for face in range(leaves.shape[1]):
            best, nearer = ANY_SCORE, 0
            for leaf in leaves[query, face]:
                best = min(best, scores[leaf]) if leaf >= 0 else best
            for leaf in range(leaf_count):
                nearer += scores[leaf] < best
            needed[query, face] = nearer + 1
    return needed


@kernel
def _own_scores(tables: Bytes, codes: Bytes) -> Floats:
    scores = np.zeros(codes.shape[:2], np.float32)
    for query, face in np.ndindex(scores.shape):
        for first in range(0, codes.shape[2], GROUP_BYTES):
            group = 0
            for byte in range(first, first + GROUP_BYTES):
                group += tables[query, 2 * byte, codes[query, face, byte] & 15]
                group += tables[query, 2 * byte + 1, codes[query, face, byte] >> 4]
            scores[query, face] += min(group, 255)
    return scores


@kernel
def _anchor_scores(tables: Bytes, blocks: Bytes, count: int) -> Rows:
    heaps, scores = np.full((len(tables), ANCHOR), ANY_SCORE), np.empty(len(blocks) * BLOCK, np.int16)
    for query in range(len(tables)):
        score_all(tables, query, blocks, scores)
        for face in range(count):
            if scores[face] < heaps[query, 0]:
                replace_largest(heaps, query, np.int64(scores[face]), ANCHOR)
    return heaps[:, 0]
