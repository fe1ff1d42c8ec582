"""The default growth: lower the threshold steadily, so that each cluster finds a threshold of its own."""

import numpy as np
from numba import njit

from faceleaf.methods.fbclus.field import Field, Links
from faceleaf.methods.fbclus.grid import Floats, Ints
from faceleaf.methods.fbclus.masks import design
from faceleaf.methods.fbclus.survey import ball_density

ELEMENT_RADIUS = 2.0  # the largest, in sigmas of the mask
ELEMENT_SHARE = 0.3  # the element covers this share of the mask's points at each threshold
ELEMENT_POINTS = 9  # and no fewer than these
VALLEY = 0.8  # clusters stay apart if they meet below this share of the thinner one's mean bulk
CONFIDENCE = 0.5  # and the square roots of those counts differ by more than their standard error
BULK_VOLUME = 4  # times the mask's
BULK_RADIUS = 2.0  # in sigmas of that wider mask
THIN = 2.25  # a cell this many deviations below its cluster's median density is dropped
NOISY = 20  # unless it is this many times denser than the background
RIBBON = 0.6  # a ribbon's bulk over its density; on a line, every cluster is one
STEPS_PER_DOUBLING = 64


def flood(field: Field, floor: float, background: float, point_density: float, covered: float) -> Ints:
    """Each cell's cluster, or -1.

    `floor` is the lowest threshold. A density over `point_density` counts the points that it rests on.
    """
    links, gaps = field.links(field.element_radius(ELEMENT_RADIUS), np.ones(len(field.density), bool))
    level = np.minimum(field.density[links[:, 0]], field.density[links[:, 1]])
    dense = np.flatnonzero(level >= floor)
    level = level[dense]
    if field.shape == "box" and field.fixed_radius is None:
        # The element widens as the threshold falls: a gap is bridged only at densities that could leave it by chance.
        points = max(ELEMENT_POINTS, ELEMENT_SHARE * covered)
        level = np.minimum(level, ball_density(points, gaps[dense], field.cells.places.shape[1]))
    order = np.argsort((-np.log2(level) * STEPS_PER_DOUBLING).astype(np.int16), kind="stable")  # a radix sort
    labels = _merge(
        links[dense[order]],
        level[order] / point_density,
        _bulk(field) / point_density,
        field.cells.counts,
        field.min_cluster_size,
    )
    labels = _without_thin(field, field.without_tiny(np.where(field.density >= floor, labels, -1)), background)
    return field.bordered(labels, links, gaps)


def _bulk(field: Field) -> Floats:
    """The density under a wider mask. It is low along a ribbon, so that a chance dip there is not taken for a neck."""
    dim = field.cells.places.shape[1]
    sigma = field.sigma * BULK_VOLUME ** (1 / max(dim, 2))
    bulk = field.cells.convolve(*design("gaussian", sigma, field.shape, max(1, round(BULK_RADIUS * sigma)), dim))
    return bulk * RIBBON if dim == 1 else bulk


def _without_thin(field: Field, labels: Ints, background: float) -> Ints:
    """Drop the noise that clings to an even cluster. A bell-shaped one varies too much to lose its tails."""
    order = np.lexsort((field.density, labels))
    _, starts, cluster = np.unique(labels[order], return_index=True, return_inverse=True)
    density, counts = field.density[order], field.cells.counts[order]
    running, sizes = np.cumsum(counts), np.add.reduceat(counts, starts)
    before = running[starts] - counts[starts]
    median, upper = (density[np.searchsorted(running, before + share * sizes)] for share in (0.5, 0.84))
    lowest = np.minimum(median - THIN * (upper - median), median / 2).clip(max=NOISY * background)
    kept = labels.copy()
    kept[order[density < lowest[cluster]]] = -1
    return kept


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _root(parent: Ints, cell: int) -> int:
    while parent[cell] != cell:
        parent[cell] = parent[parent[cell]]
        cell = parent[cell]
    return cell


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _merge(links: Links, levels: Floats, bulk: Floats, counts: Ints, min_size: int) -> Ints:
    """Join cells along the links, densest first, but never two clusters with a clear valley between them."""
    parent = np.arange(len(counts))
    size, mass = counts.copy(), bulk * counts
    for link in range(len(links)):
        one, other = _root(parent, links[link, 0]), _root(parent, links[link, 1])
        if one == other:
            continue
        thinner = min(mass[one] / size[one], mass[other] / size[other])
        valley = levels[link] < VALLEY * thinner and np.sqrt(thinner) - np.sqrt(levels[link]) > CONFIDENCE
        if not valley or min(size[one], size[other]) < min_size:
            parent[other] = one
            size[one] += size[other]
            mass[one] += mass[other]
    for cell in range(len(parent)):
        parent[cell] = _root(parent, cell)
    return parent
