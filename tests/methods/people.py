"""Short lists of people, for the k-means–SVM tree's tests and benchmark."""

from collections import deque

import numpy as np

from faceleaf.index.svm_tree import Plane
from faceleaf.methods.plane_tree import PlaneTree


def kd_tree(points, leaf_size):
    """Median splits on the axis of most variance. As a `PlaneTree`, it is searched just as the SVM tree is."""
    axes = np.eye(points.shape[1], dtype=np.float32)
    pending, nodes = deque([np.arange(len(points))]), []
    while pending:
        rows = pending.popleft()
        if len(rows) <= leaf_size:
            nodes.append(rows)
            continue
        axis = points[rows].var(axis=0).argmax()
        nodes.append(Plane(axes[axis], float(np.median(points[rows, axis]))))
        pending += np.array_split(rows[np.argsort(points[rows, axis])], 2)
    return PlaneTree.of(nodes, points.shape[1])


def enrolled_queries(workload):
    known = workload.query_person >= 0
    queries = workload.queries[known]
    return queries / np.linalg.norm(queries, axis=1, keepdims=True), workload.query_person[known]


def hit_rate(candidates, people):
    return float((candidates == people[:, None]).any(axis=1).mean())
