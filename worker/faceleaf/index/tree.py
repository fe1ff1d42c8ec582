"""The L-K means tree of Liu, Zhou, Zhang, Sheng and Li (2010)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from faceleaf.index.arrays import Floats, Ints, Rows
from faceleaf.index.exact import nearest_centre
from faceleaf.index.metric import Metric


@dataclass(frozen=True)
class TreeLimits:
    max_size: int  # the paper's MAX_PER_CLUSTER
    min_size: int  # MIN_PER_CLUSTER
    max_children: int = 10  # MAX_CHILD
    max_rounds: int = 6  # MAX_ITERATION
    max_reclusterings: int = 2  # MAX_NUM_CLUSTER
    one_step_above: int = 500_000  # a larger node gets a one-step split
    sample: int = 2000  # k-means runs on at most so many of a node's faces


class Tree(NamedTuple):
    labels: Ints  # each point's leaf
    paths: list[tuple[int, ...]]  # each leaf's way down from the root


def grow(points: Floats, metric: Metric, limits: TreeLimits, rng: np.random.Generator) -> Tree:
    labels, paths = np.empty(len(points), np.int32), list[tuple[int, ...]]()
    pending: list[tuple[tuple[int, ...], Rows]] = [((), np.arange(len(points)))]
    while pending:
        path, rows = pending.pop()
        if len(rows) <= limits.max_size:
            labels[rows] = len(paths)
            paths.append(path)
        else:
            children = members(_split(points[rows], metric, limits, rng))
            pending += [((*path, number), rows[child]) for number, child in enumerate(children)]
    return Tree(labels, paths)


def members(labels: Ints) -> list[Rows]:
    """The rows of each label that is in use."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def centres_of(points: Floats, labels: Ints, metric: Metric) -> Floats:
    return np.array([metric.centre(points[rows]) for rows in members(labels)])


def _split(node: Floats, metric: Metric, limits: TreeLimits, rng: np.random.Generator) -> Ints:
    count = int(np.clip(np.ceil(1.25 * len(node) / limits.max_size), 2, limits.max_children))
    if len(node) <= limits.one_step_above:
        sample = node[rng.choice(len(node), min(len(node), limits.sample), replace=False)]
        centres = sample[:count]
        for attempt in range(limits.max_reclusterings + 1):
            centres = _k_means(sample, centres, metric, limits.max_rounds)
            labels = nearest_centre(node, centres, metric.l1)[0]
            large = np.bincount(labels, minlength=len(centres)) >= limits.min_size
            if large.sum() < 2:
                break
            if large.all():
                return labels
            centres = centres[large]
            if attempt == limits.max_reclusterings:
                return nearest_centre(node, centres, metric.l1)[0]
    return one_step_split(node, count, metric, limits.min_size)


def _k_means(points: Floats, centres: Floats, metric: Metric, rounds: int) -> Floats:
    labels = None
    for _ in range(rounds):
        previous, labels = labels, nearest_centre(points, centres, metric.l1)[0]
        if previous is not None and (previous == labels).all():
            break
        centres = centres_of(points, labels, metric)
    return centres


def one_step_split(node: Floats, count: int, metric: Metric, min_size: int) -> Ints:
    """Assign once, to centres that are far from the centroid and from each other.

    Where that leaves fewer than two children of `min_size`, as among identical vectors, the node is cut into equal
    parts by distance from the first centre. So every split makes progress.
    """
    chosen = [int(nearest_centre(node, metric.centre(node)[None], metric.l1)[1].argmax())]
    while len(chosen) < count:
        chosen.append(int(nearest_centre(node, node[chosen], metric.l1)[1].argmax()))
    centres = node[chosen]
    large = np.bincount(nearest_centre(node, centres, metric.l1)[0], minlength=count) >= max(min_size, len(node) // 100)
    if large.sum() >= 2:
        return nearest_centre(node, centres[large], metric.l1)[0]
    labels = np.empty(len(node), np.int32)
    labels[np.argsort(nearest_centre(node, centres[:1], metric.l1)[1])] = np.arange(len(node)) * count // len(node)
    return labels
