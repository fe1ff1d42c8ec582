"""The k-means–SVM tree as a coarse classifier: it narrows a face down to a short list of people."""

import warnings
from collections import deque
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from faceleaf.errors import BadField
from faceleaf.index.svm_tree import Floats, Plane, Sides, cut, fit_planes
from faceleaf.methods.parameters import check_choice, check_count
from faceleaf.methods.plane_tree import PlaneTree, Rows

FACES_PER_PERSON = 8  # that shape the tree, so that a much-photographed person cannot take over a split
EXAMINED_PER_CANDIDATE = 10
LEAST_EXAMINED = 1000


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
    tree_ : the planes; `tree_.leaves()` lists each leaf's people as positions in `classes_`.
    """

    def __init__(
        self, leaf_size: int = 16, *, max_redundancy: float = 0.5, metric: str = "l2", random_state: Any = 0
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
        self.tree_ = self._grow(faces, faces_of, named=y is not None)
        return self

    def _grow(self, faces: Floats, faces_of: csr_array, *, named: bool) -> PlaneTree:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        faces_of = _thinned(faces_of)
        everyone = np.arange(len(self.classes_))
        pending = deque([(everyone, len(everyone) * (1 + self.max_redundancy))])  # with the entries allowed below
        nodes: list[Plane | Rows] = []
        while pending:
            people, budget = pending.popleft()
            if len(people) <= self.leaf_size:
                nodes.append(people)
                continue
            members = faces_of[people]
            points, photos = faces[members.indices], np.diff(members.indptr)
            halfway, plane = fit_planes(points, rng, relabel=named)
            right, height = cut(plane.heights(self.means_[people]))
            plane = Plane(plane.normal, plane.offset + height)
            # Named: a face on the other side from its person's mean. Unnamed: a face that 2-means put there.
            across = (plane if named else halfway).heights(points) > 0
            torn = np.add.reduceat(across != np.repeat(right, photos), members.indptr[:-1]) / photos
            copied = _copies(torn, right, budget - len(people))
            nodes.append(plane)
            for side in (~right | copied, right | copied):
                pending.append((people[side], budget * side.sum() / (len(side) + copied.sum())))
        return PlaneTree.of(nodes, faces.shape[1])

    def candidates(self, X: ArrayLike, count: int, examined: int | None = None) -> NDArray[Any]:
        """For each face, the `count` likeliest people, nearest first; everyone, if there are fewer.

        Leaves are read until the means of `examined` people are compared: by default 10 · `count`, and at least 1,000.
        """
        check_is_fitted(self)
        check_count("count", count)
        examined = max(EXAMINED_PER_CANDIDATE * count, LEAST_EXAMINED) if examined is None else examined
        check_count("examined", examined, least=count)
        queries = self._scaled(validate_data(self, X, dtype=np.float32, reset=False))
        found, _ = self.tree_.nearest(queries, self.means_, count, examined)
        return np.asarray(self.classes_[found])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        return self.candidates(X, 1)[:, 0]

    def _scaled(self, vectors: Floats) -> Floats:
        return np.asarray(normalize(vectors)) if self.metric == "cosine" else vectors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _thinned(faces_of: csr_array) -> csr_array:
    """The same (people, faces) matrix, with at most FACES_PER_PERSON evenly spaced faces in a row."""
    photos = np.diff(faces_of.indptr)
    stride = np.repeat(-(-photos // FACES_PER_PERSON), photos)
    kept = (np.arange(faces_of.nnz) - np.repeat(faces_of.indptr[:-1], photos)) % stride == 0
    thinned = faces_of.copy()
    thinned.data *= kept
    thinned.eliminate_zeros()
    return thinned


def _copies(torn: Floats, right: Sides, spare: float) -> Sides:
    """Who goes to both children: the most torn, within the budget, and at most half a side so that both shrink."""
    copied = np.zeros(len(torn), bool)
    for side in (right, ~right):
        allowed = int(min(side.sum() / 2, max(spare, 0) * side.mean()))
        wanting = np.flatnonzero(side & (torn > 0))
        copied[wanting[np.argsort(-torn[wanting], kind="stable")[:allowed]]] = True
    return copied
