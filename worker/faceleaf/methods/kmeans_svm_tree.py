"""The k-means–SVM tree as a coarse classifier: it narrows a face down to a short list of people."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from faceleaf.errors import BadField
from faceleaf.index.svm_tree import Floats, Plane, Sides, cut, fit_planes
from faceleaf.methods.parameters import check_choice, check_count

Rows = NDArray[np.intp]

QUERY_BLOCK = 256
EXAMINED_PER_CANDIDATE = 8
LEAST_EXAMINED = 1000


@dataclass(frozen=True)
class _Node:
    people: Rows
    budget: float  # entries that the leaves below may hold
    path: tuple[int, ...]  # 2 · plane, plus 1 for a right turn


class KMeansSVMTree(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary tree of SVM planes whose leaves hold people's mean vectors.

    Parameters
    ----------
    leaf_size : int
        The most people in a leaf.
    max_redundancy : float
        The most extra entries in the leaves, over people.
    metric : {"l2", "cosine"}
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : the people; row numbers, if `fit` had none.
    means_ : each one's mean vector.
    leaves_ : for each leaf, its people as positions in `classes_`.
    """

    def __init__(
        self, leaf_size: int = 32, *, max_redundancy: float = 2.0, metric: str = "l2", random_state: Any = 0
    ) -> None:
        self.leaf_size = leaf_size
        self.max_redundancy = max_redundancy
        self.metric = metric
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Grow the tree on faces `X` of people `y`. Without `y`, each face stands alone."""
        check_count("leaf_size", self.leaf_size)
        check_choice("metric", self.metric, ("l2", "cosine"))
        if not self.max_redundancy >= 0:
            raise BadField(f"max_redundancy must be at least 0, not {self.max_redundancy!r}")
        if y is None:
            faces = validate_data(self, X, dtype=np.float32)
            names = np.arange(len(faces))
        else:
            faces, names = validate_data(self, X, y, dtype=np.float32)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # one photo a person is normal
                check_classification_targets(names)
        faces = self._scaled(faces)
        self.classes_, person, photos = np.unique(names, return_inverse=True, return_counts=True)
        faces_of = csr_array((1 / photos[person], (person, np.arange(len(faces)))))
        self.means_ = self._scaled((faces_of @ faces).astype(np.float32))
        self._grow(faces, faces_of, named=y is not None)
        return self

    def _grow(self, faces: Floats, faces_of: csr_array, *, named: bool) -> None:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        everyone = np.arange(len(self.classes_))
        pending = [_Node(everyone, len(everyone) * (1 + self.max_redundancy), ())]
        planes: list[Plane] = []
        leaves: list[_Node] = []
        while pending:
            node = pending.pop()
            if len(node.people) <= self.leaf_size:
                leaves.append(node)
                continue
            members = faces_of[node.people]
            points = faces[members.indices]
            halfway, plane = fit_planes(points, rng, relabel=named)
            right, height = cut(plane.heights(self.means_[node.people]))
            plane = Plane(plane.normal, plane.offset + height)
            # Named: a face on the other side from its person's mean. Unnamed: a face that 2-means put there.
            across = (plane if named else halfway).heights(points) > 0
            torn = np.add.reduceat(across != np.repeat(right, np.diff(members.indptr)), members.indptr[:-1])
            copied = _copies(torn, right, node.budget - len(node.people))
            for turn, side in enumerate((~right | copied, right | copied)):
                share = side.sum() / (len(side) + copied.sum())
                pending.append(_Node(node.people[side], node.budget * share, (*node.path, 2 * len(planes) + turn)))
            planes.append(plane)

        self.leaves_ = [leaf.people for leaf in leaves]
        self.normals_ = np.array([plane.normal for plane in planes]).reshape(-1, faces.shape[1])
        self.offsets_ = np.array([plane.offset for plane in planes])
        self.paths_ = path_matrix([leaf.path for leaf in leaves], len(planes))

    def candidates(self, X: ArrayLike, count: int, examined: int | None = None) -> NDArray[Any]:
        """For each face, the `count` likeliest people, nearest first; everyone, if there are fewer.

        Leaves are read until the means of `examined` people are compared: by default 8 · `count`, and at least 1,000.
        """
        check_is_fitted(self)
        check_count("count", count)
        examined = max(EXAMINED_PER_CANDIDATE * count, LEAST_EXAMINED) if examined is None else examined
        check_count("examined", examined, least=count)
        queries = self._scaled(validate_data(self, X, dtype=np.float32, reset=False))
        found = np.empty((len(queries), min(count, len(self.classes_))), np.intp)
        for block in gen_batches(len(queries), QUERY_BLOCK):
            costs = detours(queries[block] @ self.normals_.T - self.offsets_, self.paths_)
            found[block] = [
                nearest_in_leaves(query, self.means_, self.leaves_, cost, examined)[:count]
                for query, cost in zip(queries[block], costs, strict=True)
            ]
        return np.asarray(self.classes_[found])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self.candidates(X, 1)[:, 0]

    def _scaled(self, vectors: Floats) -> Floats:
        return np.asarray(normalize(vectors)) if self.metric == "cosine" else vectors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _copies(torn: Rows, right: Sides, spare: float) -> Sides:
    """Who goes to both children: the most torn, within the budget, and at most half a side so that both shrink."""
    copied = np.zeros(len(torn), bool)
    for side in (right, ~right):
        allowed = int(min(side.sum() / 2, max(spare, 0) * side.mean()))
        wanting = np.flatnonzero(side & (torn > 0))
        copied[wanting[np.argsort(-torn[wanting], kind="stable")[:allowed]]] = True
    return copied


def path_matrix(paths: list[tuple[int, ...]], planes: int) -> csr_array:
    """(leaves, 2 · planes): the turns that lead to each leaf."""
    turns = np.array([turn for path in paths for turn in path], np.intp)
    starts = np.cumsum([0, *map(len, paths)])
    return csr_array((np.ones(len(turns)), turns, starts), shape=(len(paths), 2 * planes))


def detours(heights: Floats, paths: csr_array) -> Floats:
    """(queries, leaves): the summed distance to the planes that a query must cross to reach each leaf."""
    wrong_side = np.stack([heights, -heights], axis=2).clip(min=0).reshape(len(heights), -1)
    return np.asarray(wrong_side @ paths.T)


def nearest_in_leaves(query: Floats, means: Floats, leaves: list[Rows], costs: Floats, examined: int) -> Rows:
    """The first `examined` people met in the cheapest leaves, nearest first."""
    met: dict[int, None] = {}
    for leaf in np.argsort(costs):
        met.update(dict.fromkeys(leaves[leaf].tolist()))
        if len(met) >= examined:
            break
    people = np.array(list(met)[:examined])
    return people[np.argsort(np.square(means[people] - query).sum(axis=1), kind="stable")]
