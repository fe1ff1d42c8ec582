"""The estimator: chooses the sizes, filters the grid and hands it to one way of growing clusters."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import validate_data

from faceleaf.errors import BadField, TooLarge
from faceleaf.methods.fbclus.field import Field
from faceleaf.methods.fbclus.flood import flood
from faceleaf.methods.fbclus.grid import Floats, Ints, count_points
from faceleaf.methods.fbclus.masks import RESPONSES, design
from faceleaf.methods.fbclus.survey import Survey
from faceleaf.methods.fbclus.thresholds import grow_bands, valleys
from faceleaf.methods.parameters import check_choice, check_count

MASK_RADIUS = 2.5  # in sigmas
MAX_BOX_DIM = 3
MAX_MASK_CELLS = 1_000_000
SIGMA_IN_CELLS = {"box": 1.0, "cross": 0.4}  # a cross sees only along the axes, so its cells must be fuller


class FBCLUS(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Find clusters of any shape among noise, in time linear in the number of points.

    Every size left at None is chosen from the data.

    Parameters
    ----------
    grid_size : int or None
        Cells along the data's longest side. Cells are square.
    mask_size, element_size : odd int or None
        Cells across the low-pass mask, and across the structuring element.
    filter : {"gaussian", "butterworth", "ideal"}
    thresholds : {"adaptive", "single", "multiple"} or rising numbers
        One for each cluster, the first valley of the density histogram, all its valleys, or these densities, in
        points a cell.
    shape : {"auto", "box", "cross"}
        Of the mask and the element; "auto" is a box in up to three dimensions.
    min_cluster_size : int or None
        In points.
    obstacles : array of shape (walls, 2, 2) or None
        The two ends of each straight wall that no cluster may cross. For two-dimensional data.

    Attributes
    ----------
    labels_ : each point's cluster, numbered from the largest; -1 is noise.
    density_ : the filtered count of each point's cell.
    thresholds_ : the densities that bound the bands; the first is the noise threshold.
    cell_size_, mask_size_, min_cluster_size_ : the sizes used.
    """

    def __init__(
        self,
        grid_size: int | None = None,
        *,
        mask_size: int | None = None,
        element_size: int | None = None,
        filter: str = "gaussian",
        thresholds: str | Sequence[float] = "adaptive",
        shape: str = "auto",
        min_cluster_size: int | None = None,
        obstacles: ArrayLike | None = None,
    ) -> None:
        self.grid_size = grid_size
        self.mask_size = mask_size
        self.element_size = element_size
        self.filter = filter
        self.thresholds = thresholds
        self.shape = shape
        self.min_cluster_size = min_cluster_size
        self.obstacles = obstacles

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self._check_parameters()
        points = np.require(validate_data(self, X, dtype=np.float64), requirements=["C", "W"])
        dim = points.shape[1]
        walls = self._walls(dim)
        shape = self.shape if self.shape != "auto" else "box" if dim <= MAX_BOX_DIM else "cross"
        survey = Survey.of(points)
        origin, side, sigma = self._lay_grid(points, survey, shape)
        radius = self.mask_size // 2 if self.mask_size else max(1, round(MASK_RADIUS * sigma))
        width = max(2 * radius + 1, self.element_size or 0)
        if (width**dim if shape == "box" else width * dim) > MAX_MASK_CELLS:
            raise TooLarge(
                f"a {shape} {width} cells across in {dim} dimensions has over {MAX_MASK_CELLS:,} cells; "
                "use a coarser grid, a smaller size or a cross"
            )
        self.cell_size_, self.mask_size_ = side, 2 * radius + 1
        self.min_cluster_size_ = self.min_cluster_size or max(2, round(1.5 * survey.covered))

        cells, cell_of = count_points(points, origin, side)
        stencil, weights = design(self.filter, sigma, shape, radius, dim)
        element_radius = self.element_size // 2 if self.element_size else None
        density = cells.convolve(stencil, weights)
        field = Field(cells, density, sigma, shape, element_radius, self.min_cluster_size_, (walls - origin) / side)

        if isinstance(self.thresholds, str) and self.thresholds == "adaptive":
            # Twice the background, on top of a point's own weight. The cap is for data that fills its box.
            background = survey.background(side)
            floor = min(2 * background + weights.max(), 0.4 * field.quantile(0.9))
            self.thresholds_ = np.array([floor])
            labels = flood(field, floor, background, float(np.square(weights).sum()), survey.covered)
        else:
            self.thresholds_ = self._band_thresholds(field)
            labels = grow_bands(field, self.thresholds_)
        self.labels_ = _by_size(labels, cells.counts)[cell_of]
        self.density_ = density[cell_of]
        return self

    def _band_thresholds(self, field: Field) -> Floats:
        if not isinstance(self.thresholds, str):
            return np.asarray(self.thresholds, dtype=np.float64)
        found = valleys(field)[: 1 if self.thresholds == "single" else None]
        return found if len(found) else np.array([field.quantile(0.5) / 2])  # the density at an even cluster's edge

    def _check_parameters(self) -> None:
        check_choice("filter", self.filter, RESPONSES)
        if isinstance(self.thresholds, str):
            check_choice("thresholds", self.thresholds, ("adaptive", "single", "multiple"))
        elif np.ndim(self.thresholds) != 1 or not len(self.thresholds) or not all(np.diff([0, *self.thresholds]) > 0):
            raise BadField(f"thresholds must be a name or a list of rising positive numbers, not {self.thresholds!r}")
        check_choice("shape", self.shape, ("auto", "box", "cross"))
        for name in ("grid_size", "min_cluster_size"):
            if (count := getattr(self, name)) is not None:
                check_count(name, count)
        for name in ("mask_size", "element_size"):
            if (size := getattr(self, name)) is not None:
                check_count(name, size, least=3)
                if size % 2 == 0:
                    raise BadField(f"{name} must be odd, so that it has a middle cell, not {size}")

    def _walls(self, dim: int) -> Floats:
        if self.obstacles is None:
            return np.empty((0, 2, dim))
        walls = np.asarray(self.obstacles, dtype=np.float64)
        if dim != 2 or walls.shape[1:] != (2, 2) or not np.isfinite(walls).all():
            raise BadField("obstacles must be finite, of shape (walls, 2, 2), and the data two-dimensional")
        return walls

    def _lay_grid(self, points: Floats, survey: Survey, shape: str) -> tuple[Floats, float, float]:
        """The grid's origin, a cell's side, and the mask's sigma in cells."""
        width = survey.radius / 2
        sigma = self.mask_size // 2 / MASK_RADIUS if self.mask_size else None
        if self.grid_size is None:
            sigma = sigma or SIGMA_IN_CELLS[shape]
            return survey.middle, width / sigma, sigma
        low = points.min(axis=0)
        extent = float((points.max(axis=0) - low).max()) or 1.0
        side = extent / self.grid_size * (1 + 1e-9)  # the last point falls inside the last cell
        return low, side, sigma or width / side


def _by_size(labels: Ints, counts: Ints) -> Ints:
    """Number the clusters from 0, largest first."""
    clustered = labels >= 0
    _, cluster = np.unique(labels[clustered], return_inverse=True)
    numbered = labels.copy()
    numbered[clustered] = np.argsort(np.argsort(-np.bincount(cluster, counts[clustered]), kind="stable"))[cluster]
    return numbered
