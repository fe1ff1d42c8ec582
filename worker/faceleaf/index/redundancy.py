"""The paper's redundancy: each leaf also holds its faces' near neighbours from other leaves.

The default is simpler, and can place a face as it arrives: a copy in each of its nearest few leaves.
"""

import math
from dataclasses import dataclass

import numpy as np

from faceleaf.index.arrays import Floats, Ints, Rows
from faceleaf.index.exact import nearest
from faceleaf.index.metric import Metric
from faceleaf.index.tree import Tree, members


@dataclass(frozen=True)
class Redundancy:
    neighbours: int = 6  # the paper's N
    scope: int = 0  # R, as the depth of the ancestor under which neighbours are sought; 0 is the root
    within: float = math.inf  # T
    most_copies: int = 16  # of one face in an index; those nearest to their leaves stay


def neighbours(prepared: Floats, tree: Tree, metric: Metric, rule: Redundancy) -> tuple[Rows, Floats]:
    """Each face's nearest others within its scope, exactly, and their distances. -1 and infinity pad."""
    ancestors = {path[: rule.scope]: number for number, path in enumerate(tree.paths)}
    scopes = np.array([ancestors[path[: rule.scope]] for path in tree.paths], np.int32)[tree.labels]
    rows = np.empty((len(prepared), rule.neighbours + 1), np.int64)
    distances = np.empty(rows.shape, np.float32)
    for scope in members(scopes):
        for part in np.array_split(scope, 1 + len(scope) // 256):
            rows[part], distances[part] = nearest(prepared[part], prepared, scope, rows.shape[1], metric.l1)
    if metric.unit:
        distances *= distances / 2
    return rows[:, 1:], distances[:, 1:]


def copies(labels: Ints, rows: Rows, distances: Floats, within: float) -> tuple[Rows, Rows]:
    """The extra entries as (faces, leaves): by face, and each face's closest tie to a leaf first."""
    hosts = np.broadcast_to(labels[:, None], rows.shape)
    outside = (distances < within) & (labels[rows] != hosts)
    order = np.lexsort((distances[outside], rows[outside]))
    faces, leaves = rows[outside][order], hosts[outside][order].astype(np.int64)
    first = np.sort(np.unique(faces << 32 | leaves, return_index=True)[1])
    return faces[first], leaves[first]


def placed(prepared: Floats, tree: Tree, metric: Metric, rule: Redundancy) -> Ints:
    """Each face's own leaf, then those that copy it. -1 pads."""
    faces, leaves = copies(tree.labels, *neighbours(prepared, tree, metric, rule), rule.within)
    columns = 1 + np.arange(len(faces)) - np.searchsorted(faces, faces)
    table = np.full((len(prepared), min(rule.most_copies, columns.max(initial=0) + 1)), -1, np.int32)
    fitting = columns < table.shape[1]
    table[:, 0], table[faces[fitting], columns[fitting]] = tree.labels, leaves[fitting]
    return table
