"""A search of a trained index: the leaves' codes, a plan for each kind of request, the scan and the re-ranking."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from faceleaf.index import routines
from faceleaf.index.arrays import Answer, Floats, Mask, Rows, RowTest
from faceleaf.index.coarse_quantizer import ANY_SCORE, FULL, Scores
from faceleaf.index.leaves import SIZE, Leaves
from faceleaf.index.metric import metric_named
from faceleaf.index.planner import ScanPlan
from faceleaf.index.scan import CROWDED, FLAT, LeafArrays, find_and_rerank, find_candidates
from faceleaf.index.second_codes import SecondCodes, shortlist
from faceleaf.index.target import ANCHOR, Target
from faceleaf.index.trained import TrainedIndex
from faceleaf.index.vectors import Fetched, Kept

_LEAST_ROOM = 8192  # for one query's hits
_MORE_ROOM = 8  # times, for a query whose hits did not fit
_LARGEST_K = 2000  # the scan keeps its best codes in a way that suits no more
_SET_UP_COST = 100_000  # of a scan, in bytes that could have been read instead
_SCATTERED_COST = 1.4  # of a code in a leaf, against a flat one: it is slower to fetch, and gives more hits
_SIZE_STEP = 1.05  # plans are made for sizes this far apart
_MOST_PLANS = 1024
_STILL_FULL = 0.9  # of the faces that a leaf was built with
_SAMPLE_STEP = 16  # runs of flat codes from one that is sampled to the next
_SAMPLED_FROM = 320  # the rank from which that sample tells its score well enough
_GIVEN_CUTS = ScanPlan(FLAT, anchor=1, margin=0, reach=0)  # asks for nothing above the least cuts
_SECOND_SHARE_OF_MISSES = 0.1  # for a face at the very edge of the answer; the others are lost far less often
_MOST_SECOND_MISS = 1e-3  # a lower recall target would gain little time here
_NO_MASK = np.zeros(0, bool)

Candidates = tuple[Rows, Rows]  # all queries' rows, and where each query's end


class Scanner:
    """Keeps the codes of an `Index`, and answers the searches that they make faster."""

    def __init__(self, trained: TrainedIndex, vectors: Kept | Fetched) -> None:
        assert trained.ivf_pq
        routines.use_kernels()
        self._trained, self._ivf_pq, self._vectors = trained, trained.ivf_pq, vectors
        space, codec, coarse, _, sizes = trained.ivf_pq
        self.leaves = Leaves(sizes, trained.copies, codec.code_bytes)
        metric = metric_named(trained.metric)
        self._metric, self._room = metric, _LEAST_ROOM + trained.faces // 16
        self._second = SecondCodes(space.middle, isinstance(vectors, Kept) and not metric.l1)
        # Plain tuples, since Numba is slow to recognise named ones.
        self._arrays = space.middle, space.axes, codec[:], coarse.codec[:], coarse.blocks, metric.l1
        self._leaf_arrays: LeafArrays | None = None
        self._plans: dict[tuple[Target, int, int, bool], ScanPlan | None] = {}

    @property
    def nbytes(self) -> int:
        return self.leaves.nbytes + self._second.nbytes

    def add(self, rows: Rows, prepared: Floats, leaves: Rows | None) -> None:
        points = self._ivf_pq.space.project(prepared)
        if leaves is None or leaves.max() >= self._trained.leaf_count or leaves[:, 0].min() < 0:
            leaves = self._trained.assign_points(points).astype(np.int64)
        self.leaves.add(rows, self._ivf_pq.codec.encode(points), leaves)
        self._second.add(rows, prepared)
        self._leaf_arrays = None

    def remove(self, rows: Rows) -> None:
        self.leaves.remove(rows)
        self._second.remove(rows)
        self._leaf_arrays = None

    def plan(self, target: Target, queries: Floats, faces: int, mask: Mask | None) -> ScanPlan | None:
        """None where comparing every face costs less than a scan."""
        if mask is None:
            return self._plan(target, faces, faces)
        passing = min(faces, int(np.count_nonzero(mask)))
        plan = self._plan(target, faces, passing)
        if plan and plan.probes != FLAT and plan != self._plan(target, faces, passing, sparse=True):
            # The plan counts on neighbours that pass, but a filter may favour another region than the query's.
            return self._plan(target, faces, passing, sparse=self._share_nearby(queries, mask) < passing / faces / 2)
        return plan

    def scans(self, target: Target, faces: int, passing: int) -> bool:
        """Whether a scan costs less than comparing the `passing` faces."""
        return self._plan(target, faces, passing) is not None

    def answer(self, queries: Floats, target: Target, plan: ScanPlan, mask: Mask | None) -> Answer:
        if not isinstance(self._vectors, Kept):
            return self._in_two_steps(queries, target, plan, mask)
        rows, distances, cuts = find_and_rerank(
            queries,
            self._arrays,
            self._contents(),
            _NO_MASK if mask is None else mask,
            plan[:],
            self._room,
            self._second.arrays,
            self._vectors.stored,
            _wanted(target, self._metric.unit),
            self._metric.unit,
            target.max_distance,
        )
        for query, cut in enumerate(cuts.tolist()):
            if cut == CROWDED:  # alone, since each needs room for many candidates
                its, room = slice(query, query + 1), _MORE_ROOM * self._room
                rows[its], distances[its] = self._in_two_steps(queries[its], target, plan, mask, room)
        return rows, distances

    def answer_passing(
        self, queries: Floats, tests: Sequence[RowTest], target: Target, faces: int, among: int
    ) -> Answer | None:
        """See `Index.search_passing`. A query that is settled gets the candidates that a mask would have given it."""
        plan = self._plan(target._replace(k=among), faces, faces)
        if plan is None:
            return None
        if plan.probes == FLAT and among >= _SAMPLED_FROM:
            found = self._scan(queries, _GIVEN_CUTS, least_cuts=self._score_at(queries, among) + plan.margin)
        else:
            found = self._scan(queries, plan)
        rows, scores, ends, cuts, own_scores = found
        own, anchor = [], max(target.k, ANCHOR)
        for passes, its_rows, its_scores, cut, own_score in zip(
            tests,
            np.split(rows, ends[:-1]),
            np.split(scores, ends[:-1]),
            cuts.tolist(),
            own_scores.tolist(),
            strict=True,
        ):
            best = np.flatnonzero(its_scores <= cut - plan.margin)
            passing = np.sort(its_scores[best[passes(its_rows[best])]])
            its_cut = max(own_score, int(passing[anchor - 1]) + plan.margin) if len(passing) >= anchor else CROWDED
            near = its_rows.compress(its_scores <= its_cut)
            own.append(near.compress(passes(near)))
        return self._rerank(queries, _joined(own), target)

    def _in_two_steps(
        self, queries: Floats, target: Target, plan: ScanPlan, mask: Mask | None, room: int = 0
    ) -> Answer:
        return self._rerank(queries, self._candidates(queries, plan, mask, room), target)

    def _rerank(self, queries: Floats, candidates: Candidates, target: Target) -> Answer:
        rows, ends = candidates
        wanted = _wanted(target, self._metric.unit)
        ends = shortlist(queries, self._second.arrays, self._vectors.stored, rows, ends, wanted)
        heaps = self._vectors.compare_own(queries, rows[: ends[-1]], ends, target.k)
        return routines.in_order(heaps, target.k, self._metric.l1, self._metric.unit, target.max_distance)

    def _candidates(self, queries: Floats, plan: ScanPlan, mask: Mask | None, room: int) -> Candidates:
        room = room or self._room
        rows, _, ends, cuts, _ = self._scan(queries, plan, mask, room)
        if not len(crowded := np.flatnonzero(cuts == CROWDED)):
            return rows, ends
        own = np.split(rows, ends[:-1])
        for query in crowded:
            own[query] = self._candidates(queries[query : query + 1], plan, mask, _MORE_ROOM * room)[0]
        return _joined(own)

    def _score_at(self, queries: Floats, rank: int) -> Rows:
        """About the score of each query's `rank`-th best code, judged on a sample of the flat codes.

        A scan that has to find so deep a cut as it goes collects several times the hits that it keeps.
        """
        fullness, runs, codes, rows = self._contents()
        sampled = np.concatenate([runs[: len(fullness)], runs[len(fullness) :: _SAMPLE_STEP]])
        share = sampled[len(fullness) :, SIZE].sum() / runs[len(fullness) :, SIZE].sum()
        plan = ScanPlan(FLAT, 1 + int(rank * share), 0, ANY_SCORE)
        return self._scan(queries, plan, leaves=(fullness, sampled, codes, rows))[3]

    def _scan(
        self,
        queries: Floats,
        plan: ScanPlan,
        mask: Mask | None = None,
        room: int = 0,
        leaves: LeafArrays | None = None,
        least_cuts: Rows | None = None,
    ) -> tuple[Rows, Scores, Rows, Rows, Rows]:
        return find_candidates(
            queries,
            self._arrays,
            leaves or self._contents(),
            _NO_MASK if mask is None else mask,
            plan[:],
            room or self._room,
            np.zeros(len(queries), np.int64) if least_cuts is None else least_cuts,
        )

    def _contents(self) -> LeafArrays:
        if self._leaf_arrays is None:
            leaves = self.leaves
            fullness = FULL * np.minimum((leaves.sizes + 1) / (_STILL_FULL * self._ivf_pq.sizes + 1), 1)
            self._leaf_arrays = fullness.astype(np.int32), leaves.runs, leaves.codes.array, leaves.rows.array
        return self._leaf_arrays

    def _plan(self, target: Target, faces: int, passing: int, sparse: bool = False) -> ScanPlan | None:
        key = target, _rounded(faces), _rounded(passing), sparse
        try:
            return self._plans[key]
        except KeyError:
            if len(self._plans) >= _MOST_PLANS:
                self._plans = {}
            plan = self._plans[key] = self._new_plan(target, faces, passing, sparse)
            return plan

    def _new_plan(self, target: Target, faces: int, passing: int, sparse: bool) -> ScanPlan | None:
        trained = self._trained
        if target.k > _LARGEST_K or not passing:
            return None
        # Faces that came after the build may fit it worse than any that were measured.
        target = target._replace(miss=max(self._vectors.least_miss, target.miss / max(1, faces / trained.faces) ** 2))
        # Costs are in bytes read. A large leaf is near more queries, so sizes are weighted by themselves.
        sizes, code_bytes = self.leaves.sizes, self._ivf_pq.codec.code_bytes
        flat, ranking = faces * code_bytes, _SET_UP_COST + 2 * self._ivf_pq.coarse.blocks.nbytes
        usual = np.minimum(sizes, 2 * self._ivf_pq.sizes.max() + 1)
        a_leaf = _SCATTERED_COST * code_bytes * (1 + usual @ usual) / (1 + usual.sum())
        plan = self._ivf_pq.planner.plan(target, passing, trained.leaf_count, (flat - ranking) / a_leaf, sparse)
        if target.leaves:
            return plan
        cost = _SET_UP_COST + (flat if plan.probes == FLAT else ranking + plan.probes * a_leaf)
        return None if min(plan.margin, plan.reach) == ANY_SCORE or passing * self._vectors.cost < cost else plan

    def _share_nearby(self, queries: Floats, mask: Mask) -> float:
        """The lowest share, over the queries, of faces that pass in their nearest leaves."""
        nearest = self._trained.assign_points(self._ivf_pq.space.project(queries))
        nearby = (np.concatenate([self.leaves.rows_in(leaf) for leaf in leaves]) for leaves in nearest)
        return float(min(np.count_nonzero(mask[rows[rows < len(mask)]]) / (1 + len(rows)) for rows in nearby))


@lru_cache
def _wanted(target: Target, unit: bool) -> tuple[int, float, float]:
    """What `shortlist` takes."""
    largest_gap = 2 * target.max_distance if unit else target.max_distance * target.max_distance
    miss = min(max(target.miss * _SECOND_SHARE_OF_MISSES, 1e-12), _MOST_SECOND_MISS)
    return target.k, largest_gap, -NormalDist().inv_cdf(miss)


def _joined(own: list[Rows]) -> Candidates:
    return np.concatenate(own), np.cumsum([len(rows) for rows in own])


@lru_cache
def _rounded(size: int) -> int:
    return int(math.log(1 + size, _SIZE_STEP))
