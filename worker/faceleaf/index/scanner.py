"""The first step of a search: a learnt layout's leaves, a plan for each kind of request, and the scan."""

import math
from functools import lru_cache

import numpy as np

from faceleaf.index.arrays import Floats, Mask, Rows
from faceleaf.index.layout import Layout
from faceleaf.index.leaves import Leaves
from faceleaf.index.metric import metric_named
from faceleaf.index.planner import Ask, Effort
from faceleaf.index.router import ANY_SCORE, FULL
from faceleaf.index.scan import PLAIN, LeafArrays, find_and_rerank, find_candidates

_LEAST_ROOM = 8192  # for one query's hits
_LARGEST_K = 2000  # the scan keeps its best codes in a way that suits no more
_SET_UP_COST = 100_000  # of a scan, in bytes that could have been read instead
_SCATTERED_COST = 1.4  # of a code in a leaf, against one on a shelf: it is slower to fetch, and needs a wider margin
_SIZE_STEP = 1.05  # plans are made for sizes this far apart
_MOST_PLANS = 1024
_STILL_FULL = 0.9  # of the faces that a leaf was built with
_NO_MASK = np.zeros(0, bool)

Answer = tuple[Rows, Floats]
Candidates = tuple[Rows, Rows]  # all queries' rows, and where each query's end


class Scanner:
    def __init__(self, layout: Layout, vector_cost: int, least_miss: float) -> None:
        assert layout.learnt
        self._layout, self._learnt, self._vector_cost = layout, layout.learnt, vector_cost
        self._least_miss = least_miss
        space, codec, router, _, sizes = layout.learnt
        self.leaves = Leaves(sizes, layout.copies, codec.code_bytes)
        metric = metric_named(layout.metric)
        self._unit, self._room = metric.unit, _LEAST_ROOM + layout.faces // 16
        # Plain tuples, since Numba is slow to recognise named ones.
        self._arrays = space.middle, space.axes, codec[:], router.codec[:], router.blocks, metric.l1
        self._leaf_arrays: LeafArrays | None = None
        self._plans: dict[tuple[Ask, int, int, bool], Effort | None] = {}

    def add(self, rows: Rows, prepared: Floats, leaves: Rows | None) -> None:
        points = self._learnt.space.project(prepared)
        if leaves is None or leaves.max() >= self._layout.leaf_count or leaves[:, 0].min() < 0:
            leaves = self._layout.assign_points(points).astype(np.int64)
        self.leaves.add(rows, self._learnt.codec.encode(points), leaves)
        self._leaf_arrays = None

    def remove(self, rows: Rows) -> None:
        self.leaves.remove(rows)
        self._leaf_arrays = None

    def plan(self, ask: Ask, queries: Floats, faces: int, mask: Mask | None) -> Effort | None:
        """None where comparing every face costs less than a scan."""
        if mask is None:
            return self._plan(ask, faces, faces)
        passing = min(faces, int(np.count_nonzero(mask)))
        effort = self._plan(ask, faces, passing)
        if effort and effort.probes != PLAIN and effort != self._plan(ask, faces, passing, sparse=True):
            # The plan counts on neighbours that pass, but a filter may favour another region than the query's.
            return self._plan(ask, faces, passing, sparse=self._share_nearby(queries, mask) < passing / faces / 2)
        return effort

    def answer(self, queries: Floats, ask: Ask, effort: Effort, mask: Mask | None, vectors: Floats) -> Answer | None:
        """A whole search among vectors in memory. None if a query has too many candidates to do it in one go."""
        layout, allowed = self._arrays, _NO_MASK if mask is None else mask
        rows, distances, crowded = find_and_rerank(
            queries,
            layout,
            self._contents(),
            allowed,
            effort[:],
            self._room,
            vectors,
            ask.k,
            self._unit,
            ask.max_distance,
        )
        return None if crowded else (rows, distances)

    def candidates(self, queries: Floats, effort: Effort, mask: Mask | None, room: int = 0) -> Candidates:
        allowed, room = _NO_MASK if mask is None else mask, room or self._room
        rows, ends, crowded = find_candidates(queries, self._arrays, self._contents(), allowed, effort[:], room)
        if not len(crowded):
            return rows, ends
        own = np.split(rows, ends[:-1])
        for query in crowded:
            own[query] = self.candidates(queries[query : query + 1], effort, mask, 8 * room)[0]
        return np.concatenate(own), np.cumsum([len(rows) for rows in own])

    def _contents(self) -> LeafArrays:
        if self._leaf_arrays is None:
            leaves = self.leaves
            fullness = FULL * np.minimum((leaves.sizes + 1) / (_STILL_FULL * self._learnt.sizes + 1), 1)
            self._leaf_arrays = fullness.astype(np.int32), leaves.runs, leaves.codes.array, leaves.rows.array
        return self._leaf_arrays

    def _plan(self, ask: Ask, faces: int, passing: int, sparse: bool = False) -> Effort | None:
        key = ask, _rounded(faces), _rounded(passing), sparse
        try:
            return self._plans[key]
        except KeyError:
            if len(self._plans) >= _MOST_PLANS:
                self._plans = {}
            effort = self._plans[key] = self._new_plan(ask, faces, passing, sparse)
            return effort

    def _new_plan(self, ask: Ask, faces: int, passing: int, sparse: bool) -> Effort | None:
        layout = self._layout
        if ask.k > _LARGEST_K or not passing:
            return None
        # Faces that came after the build may fit it worse than any that were measured.
        ask = ask._replace(miss=max(self._least_miss, ask.miss / max(1, faces / layout.faces) ** 2))
        # Costs are in bytes read. A large leaf is near more queries, so sizes are weighted by themselves.
        sizes, code_bytes = self.leaves.sizes, self._learnt.codec.code_bytes
        plain, ranking = faces * code_bytes, _SET_UP_COST + 2 * self._learnt.router.blocks.nbytes
        usual = np.minimum(sizes, 2 * self._learnt.sizes.max() + 1)
        a_leaf = _SCATTERED_COST * code_bytes * (1 + usual @ usual) / (1 + usual.sum())
        effort = self._learnt.planner.effort(ask, passing, layout.leaf_count, (plain - ranking) / a_leaf, sparse)
        if ask.leaves:
            return effort
        cost = _SET_UP_COST + (plain if effort.probes == PLAIN else ranking + effort.probes * a_leaf)
        return None if min(effort.margin, effort.reach) == ANY_SCORE or passing * self._vector_cost < cost else effort

    def _share_nearby(self, queries: Floats, mask: Mask) -> float:
        """The lowest share, over the queries, of faces that pass in their nearest leaves."""
        nearest = self._layout.assign_points(self._learnt.space.project(queries))
        nearby = (np.concatenate([self.leaves.rows_in(leaf) for leaf in leaves]) for leaves in nearest)
        return float(min(np.count_nonzero(mask[rows[rows < len(mask)]]) / (1 + len(rows)) for rows in nearby))


@lru_cache
def _rounded(size: int) -> int:
    return int(math.log(1 + size, _SIZE_STEP))
