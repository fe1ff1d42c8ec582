"""The published growth: thresholds at the valleys of a histogram, then dilation within each band of density."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from faceleaf.methods.fbclus.field import BORDER, Field
from faceleaf.methods.fbclus.grid import Floats, Ints

BINS_TO_MEDIAN = 32
SMOOTHING = 1.5  # bins
CLEAR = 0.75  # a valley is at most this share of the lower peak beside it
ELEMENT_RADII = np.arange(1, 3.1, 0.25)  # in sigmas of the mask
SETTLED = 0.1  # the share by which the number of clusters may still change
FRINGE = 2.0  # sigmas over which the filter blurs a cluster's edge into the bands below


def valleys(field: Field) -> Floats:
    """The densities at the clear valleys, rising. Cells weigh as their points do, so the grid hardly matters."""
    # Even bins up to the median, and growing ones above it, where a dense cluster would spread over thousands.
    median = field.quantile(0.5)
    ratio = field.density / median
    bins = (np.where(ratio < 1, ratio, 1 + np.log(ratio)) * BINS_TO_MEDIAN).astype(np.int64)
    histogram, variance = (
        gaussian_filter1d(np.bincount(bins, weights), SMOOTHING, mode="constant")
        for weights in (field.cells.counts, field.cells.counts**2)
    )
    found, shape = find_peaks(-histogram, prominence=0)
    depth = shape["prominences"]
    peak = histogram[found] + depth
    lumpiness = variance[found] / np.maximum(histogram[found], 1e-9)  # a cell's points all land in one bin
    clear = (histogram[found] <= CLEAR * peak) & (depth**2 >= 4 * peak * np.maximum(lumpiness, 1))
    places = (found[clear] + 0.5) / BINS_TO_MEDIAN
    return np.asarray(median * np.where(places < 1, places, np.exp(places - 1)))


def grow_bands(field: Field, thresholds: Floats) -> Ints:
    """Each cell's cluster, or -1. Bands are taken densest first, each with an element of its own."""
    labels = np.full(len(field.density), -1)
    band = np.searchsorted(thresholds, field.density, side="right")
    for level in range(len(thresholds), 0, -1):
        region = (band >= level) & (labels < 0)
        if level < len(thresholds):
            fringe = field.dilated(labels, *field.links(field.element_radius(FRINGE), band >= level))
            labels[region] = fringe[region]
            region &= labels < 0
        labels[region] = _grow_until_settled(field, region)[region]
    return field.bordered(labels, *field.links(field.element_radius(BORDER), np.ones(len(labels), bool)))


def _grow_until_settled(field: Field, region: NDArray[np.bool_]) -> Ints:
    """Enlarge the element until the number of clusters settles."""
    labels, count = np.full(len(region), -1), 0
    every_link, gaps = field.links(field.element_radius(ELEMENT_RADII[-1]), region)
    for sigmas in [np.inf] if field.fixed_radius else ELEMENT_RADII:
        links = every_link[gaps <= max(1, sigmas * field.sigma)]
        graph = coo_array((np.ones(len(links), bool), links.T), shape=(len(region),) * 2)
        _, parts = connected_components(graph, directed=False)
        first_cell = np.unique(parts, return_index=True)[1]  # names a cluster uniquely over all bands
        grown = field.without_tiny(np.where(region, first_cell[parts], -1))
        found = len(np.unique(grown[grown >= 0]))
        if count and abs(found - count) <= SETTLED * count:
            break
        labels, count = grown, found
    return labels
