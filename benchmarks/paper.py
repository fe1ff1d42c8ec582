"""The tables of the L-K means paper, with its parameters, on `paper-120`.

python -m benchmarks.paper [--write]
"""

import argparse

import numpy as np

from benchmarks.datasets import K, add_cache_option, load, recall
from benchmarks.report import add_write_option, machine, publish, table, timed
from faceleaf.index import Redundancy, TreeLimits
from faceleaf.index.exact import nearest
from faceleaf.index.metric import metric_named
from faceleaf.index.redundancy import copies, neighbours
from faceleaf.index.tree import centres_of, grow, members

L1 = metric_named("l1")
QUERIES = 1000
BY_SIZE = {1200: (0.77, 0.66, 1.49), 2000: (0.80, 1.05, 1.31), 3500: (0.83, 1.72, 1.10), 5000: (0.86, 2.47, 0.95)}
BY_LEAVES = {1: 0.77, 2: 0.86, 3: 0.91, 4: 0.93, 5: 0.95}
BY_SCOPE = {0: ("Everything", 0.80, 1.31, "11 h"), 1: ("Top-level subtree", 0.62, 0.73, "1.5 h")}
OURS = ["Accuracy: outside", "inside", "published"]


class Trial:
    """The method as published: float vectors in the leaves, no codes and no planner."""

    def __init__(self, faces, max_size):
        limits = TreeLimits(max_size, 200, 10, max_rounds=1000, max_reclusterings=10, sample=len(faces))
        self.faces = faces
        self.tree, self.seconds = timed(lambda: grow(faces, L1, limits, np.random.default_rng(0)))
        self.centres = centres_of(faces, self.tree.labels, L1)

    def copy(self, near, within):
        """Fill the leaves; returns the redundancy rate."""
        faces, leaves = copies(self.tree.labels, *near, within)
        rows = np.r_[np.arange(len(self.faces)), faces]
        self.leaves = [rows[places] for places in members(np.r_[self.tree.labels, leaves])]
        return len(faces) / len(self.faces)

    def search(self, query, count):
        chosen = nearest(query[None], self.centres, np.arange(len(self.centres)), count, True)[0][0]
        rows = (
            np.unique(np.concatenate([self.leaves[leaf] for leaf in chosen])) if count > 1 else self.leaves[chosen[0]]
        )
        return nearest(query[None], self.faces, rows, K, True)[0][0]

    def score(self, asked, count=1):
        """Accuracy for each kind of query, and milliseconds a search."""
        runs = [timed(lambda qs=qs: np.array([self.search(query, count) for query in qs])) for qs, _ in asked]
        accuracies = [f"{recall(rows, truth):.2f}" for (rows, _), (_, truth) in zip(runs, asked, strict=True)]
        return accuracies, 1000 * runs[0][1] / QUERIES


def threshold_for(trial, near, rate):
    low, high = 0.0, float(near[1].max()) + 1
    while high - low > 1:
        middle = (low + high) / 2
        low, high = (middle, high) if trial.copy(near, middle) < rate else (low, middle)
    return high


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    data = load(options.cache, "paper-120")
    faces, outside = (L1.prepare(vectors, 120) for vectors in (data.vectors, data.queries[:QUERIES]))
    asked = [(qs, nearest(qs, faces, np.arange(len(faces)), K, True)[0]) for qs in (outside, faces[:QUERIES])]
    trials = {size: Trial(faces, size) for size in BY_SIZE}
    near = {
        scope: timed(lambda s=scope: neighbours(faces, trials[2000].tree, L1, Redundancy(6, s))) for scope in BY_SCOPE
    }
    everywhere = near[0][0]
    within = threshold_for(trials[1200], everywhere, BY_SIZE[1200][2])

    sizes, leaves, scopes = [], [], []
    for size, (accuracy, seconds, published_rate) in BY_SIZE.items():
        rate = trials[size].copy(everywhere, within)
        accuracies, ms = trials[size].score(asked)
        sizes.append(
            [size, *accuracies, f"{accuracy:.2f}", ms, seconds * 1000, rate, published_rate, trials[size].seconds]
        )
    for count, accuracy in BY_LEAVES.items():
        accuracies, ms = trials[1200].score(asked, count)
        leaves.append([count, *accuracies, f"{accuracy:.2f}", ms])
    for scope, (name, accuracy, published_rate, hours) in BY_SCOPE.items():
        rate = trials[2000].copy(near[scope][0], within)
        scopes.append(
            [name, *trials[2000].score(asked)[0], f"{accuracy:.2f}", rate, published_rate, near[scope][1], hours]
        )
    parts = [
        table(
            ["`MAX_PER_CLUSTER`", *OURS, "ms a search", "published", "Redundancy", "published", "Clustering, s"], sizes
        ),
        table(["Leaves read, at 1200", *OURS, "ms a search"], leaves),
        table(["Scope R, at 2000", *OURS, "Redundancy", "published", "Finding neighbours, s", "published"], scopes),
        f"T is {within:,.0f}. {machine()}.",
    ]
    publish("\n\n".join(parts), "paper", options.write)


if __name__ == "__main__":
    main()
