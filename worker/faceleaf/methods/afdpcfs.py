"""AFDPCFS: unsupervised feature selection, by clustering the features around their density peaks.

Inside this module a feature is a row. Pairs of features are visited a block at a time, so memory is linear.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import entropy
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from faceleaf.errors import BadField
from faceleaf.methods.parameters import check_choice, check_count

Floats = NDArray[np.floating[Any]]

BLOCK = 512  # features compared with all others at once
TANGENT = np.tan(np.radians(20))
CUTOFFS = np.geomspace(0.02, 1, 25)  # tried as multiples of the mean distance between features
STRONG_CORRELATION = 0.9  # a quantile


class AFDPCFS(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keep one representative of each cluster of redundant features.

    Parameters
    ----------
    n_features_to_select : int or None
        None finds the count at the bend of the sorted peak scores. Constant features are never counted or kept.
    scaling : {"standard", "range"}
        Compare features at zero mean and unit variance, or scaled to [0, 1].
    ranking : {"damped", "product"}
        Score a peak by separation² · log(1 + density), or by separation · density.
    axes : {"unit", "raw"}
        Whether the score curve is scaled to the unit square before its tangent is drawn.

    Attributes
    ----------
    support_ : whether each feature is kept.
    feature_labels_ : each feature's cluster; -1 for a constant one.
    cutoff_ : the width of the density kernel.
    """

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        scaling: str = "standard",
        ranking: str = "damped",
        axes: str = "unit",
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.scaling = scaling
        self.ranking = ranking
        self.axes = axes

    @classmethod
    def published(cls, n_features_to_select: int | None = None, *, axes: str = "unit") -> Self:
        """The reading closest to the patent's text."""
        return cls(n_features_to_select, scaling="range", ranking="product", axes=axes)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        check_choice("scaling", self.scaling, ("standard", "range"))
        check_choice("ranking", self.ranking, ("damped", "product"))
        check_choice("axes", self.axes, ("unit", "raw"))
        samples = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        varying = np.flatnonzero(np.ptp(samples, axis=0) > 0)
        if not len(varying):
            raise BadField("every feature is constant, so there is nothing to select")
        if self.n_features_to_select is not None:
            check_count("n_features_to_select", self.n_features_to_select, most=len(varying))

        ranged = samples.T[varying]
        ranged -= ranged.min(axis=1, keepdims=True)
        ranged /= ranged.max(axis=1, keepdims=True)
        spread = ranged.std(axis=1)
        standard = (ranged - ranged.mean(axis=1, keepdims=True)) / spread[:, None]
        features = standard if self.scaling == "standard" else ranged

        self.cutoff_ = _least_entropy_cutoff(features)
        centres = self._centres(features, standard)
        labels = pairwise_distances_argmin(features, features[centres])
        labels[centres] = np.arange(len(centres))  # a twin of a centre must not take its cluster

        self.feature_labels_ = np.full(self.n_features_in_, -1)
        self.feature_labels_[varying] = labels
        self.support_ = np.zeros(self.n_features_in_, dtype=bool)
        for cluster in range(len(centres)):
            members = np.flatnonzero(labels == cluster)
            self.support_[varying[members[_representative(standard[members], spread[members])]]] = True
        return self

    def _centres(self, features: Floats, standard: Floats) -> NDArray[np.intp]:
        density = np.concatenate([_density(block, self.cutoff_) for _, block in _squared_distances(features)])
        separation = _separation(features, density)
        if self.ranking == "product":
            score = density * separation
        else:
            # Density spans orders of magnitude, so undamped it puts most centres in the most redundant area.
            score = np.log1p(density) * separation**2
            if (related := _related(standard)).any():
                score *= related
        order = np.argsort(-score, kind="stable")
        return order[: self.n_features_to_select or _bend(score[order], self.axes)]

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _squared_distances(features: Floats, others: Floats | None = None) -> Iterator[tuple[slice, Floats]]:
    others = features if others is None else others
    lengths = np.square(others).sum(axis=1)
    for rows in gen_batches(len(features), BLOCK):
        block = np.square(features[rows]).sum(axis=1, keepdims=True) + lengths - 2 * features[rows] @ others.T
        yield rows, block.clip(min=0).astype(np.float32)


def _correlations(standard: Floats) -> Iterator[Floats]:
    """Blocks of absolute Pearson correlations, with 0 between a feature and itself."""
    for rows in gen_batches(len(standard), BLOCK):
        block = np.abs(standard[rows] @ standard.T) / standard.shape[1]
        np.fill_diagonal(block[:, rows], 0)
        yield block


def _density(squared: Floats, cutoff: float) -> Floats:
    # The cap keeps exp() off denormal numbers, which are many times slower.
    density: Floats = np.exp(-np.minimum(squared / cutoff**2, 50)).sum(axis=1, dtype=np.float64)
    return density


def _least_entropy_cutoff(features: Floats) -> float:
    """The kernel width under which densities differ most, judged on one block of evenly spaced features."""
    sample = features[np.linspace(0, len(features) - 1, min(BLOCK, len(features)), dtype=int)]
    _, squared = next(_squared_distances(sample, features))
    mean = float(np.sqrt(squared).mean()) or 1.0
    return min((float(share) * mean for share in CUTOFFS), key=lambda cutoff: entropy(_density(squared, cutoff)))


def _separation(features: Floats, density: Floats) -> Floats:
    """Each feature's distance to the nearest denser one. The densest gets its largest distance."""
    order = np.argsort(-density, kind="stable")
    squared = np.empty(len(features))
    for rows, block in _squared_distances(features[order]):
        denser = np.tri(len(block), len(features), k=rows.start - 1, dtype=bool)
        squared[order[rows]] = block.min(axis=1, where=denser, initial=np.inf)
        if rows.start == 0:
            squared[order[0]] = block[0].max()
    return np.sqrt(squared)


def _related(standard: Floats) -> NDArray[np.bool_]:
    """Which features correlate with some other beyond chance. Noise is far from everything, so it looks like a peak."""
    features, samples = standard.shape
    chance = np.tanh(np.sqrt(4 * np.log(features) / max(samples - 3, 1)))  # Fisher's z, the largest of all pairs
    return np.concatenate([block.max(axis=1) > chance for block in _correlations(standard)])


def _bend(scores: Floats, axes: str) -> int:
    """How many of the descending scores come before a line at -20° touches their curve."""
    slope = TANGENT * np.ptp(scores) / len(scores) if axes == "unit" else TANGENT
    return max(1, int(np.argmin(scores + slope * np.arange(len(scores)))))


def _representative(standard: Floats, spread: Floats) -> int:
    """The member of a cluster that best combines its own spread with strong correlation to the others."""
    strength = np.concatenate(
        [
            block.sum(axis=1, where=block >= np.quantile(block, STRONG_CORRELATION, axis=1, keepdims=True))
            for block in _correlations(standard)
        ]
    )
    return int(np.argmax(spread + spread.sum() * strength / (strength.sum() or 1)))
