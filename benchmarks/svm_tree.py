"""The k-means–SVM tree beside a KD-tree and the L-K tree, at equal work: `python -m benchmarks.svm_tree`."""

import argparse
import heapq
import time
from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks.report import add_write_option, interleaved, machine, publish, table, timed
from faceleaf import Index
from faceleaf.index import tree as lk
from faceleaf.index.metric import metric_named
from faceleaf.methods import KMeansSVMTree
from tests.methods.people import enrolled_queries, hit_rate, kd_tree
from tests.shared_data import workloads

COUNTS = (200, 300, 400, 500)


def lk_search(means, leaf_size):
    """The L-K tree without copies, read best first by the distance to each node's centre."""
    grown = lk.grow(means, metric_named("cosine"), lk.TreeLimits(leaf_size, 2), np.random.default_rng(0))
    below, children = defaultdict(list), defaultdict(list)
    for path, rows in zip(grown.paths, lk.members(grown.labels), strict=True):
        for depth in range(len(path) + 1):
            below[path[:depth]] += rows.tolist()
    for path in filter(None, below):
        children[path[:-1]].append(path)
    centres = {path: np.array([means[below[child]].mean(axis=0) for child in each]) for path, each in children.items()}

    def one(query, examined):
        pending, met, compared = [(0.0, ())], [], 0
        while len(met) < examined:
            _, path = heapq.heappop(pending)
            if path not in centres:
                met += below[path]
                continue
            compared += len(centres[path])
            for entry in zip(np.square(centres[path] - query).sum(axis=1).tolist(), children[path], strict=True):
                heapq.heappush(pending, entry)
        return met[:examined], compared

    return lambda queries, examined: map(np.array, zip(*(one(query, examined) for query in queries), strict=True))


def candidate_table(workload):
    queries, people = enrolled_queries(workload)
    svm = KMeansSVMTree(metric="cosine").fit(workload.vectors, workload.person)
    means, kd = svm.means_, kd_tree(svm.means_, svm.leaf_size)
    # Each gives the means that it examined, and how many other vectors it compared with the query on the way.
    searches = {
        "k-means–SVM": lambda queries, count: svm.tree_.nearest(queries, means, count, count),
        "KD": lambda queries, count: (kd.nearest(queries, means, count, count)[0], 0),
        "L-K": lk_search(means, svm.leaf_size),
    }

    def shown(found):
        return f"{hit_rate(svm.classes_[found], people):.3f}"

    def within(search, work):
        examined = work
        for _ in range(6):  # a fixed point: the detour shrinks with the means examined
            examined = round(examined * work / (examined + np.mean(list(search(queries, examined))[1])))
        return next(iter(search(queries, examined)))

    rows = [
        [f"{name} tree", "N means", *(shown(next(iter(search(queries, count)))) for count in COUNTS)]
        for name, search in searches.items()
    ]
    rows += [
        [f"{name} tree", "N means, planes and centres", *(shown(within(searches[name], count)) for count in COUNTS)]
        for name in ("k-means–SVM", "L-K")
    ]
    default = (f"{hit_rate(svm.candidates(queries, count), people):.3f}" for count in COUNTS)
    ranked = np.argsort(-queries @ means.T, axis=1)
    rows.append(["`candidates` by default", "10 N means", *default])
    rows.append(["Exact", f"All {len(means):,} means", *(shown(ranked[:, :count]) for count in COUNTS)])
    return table(["Search", "Compared with the query", *(f"N = {count}" for count in COUNTS)], rows)


def index_table(workload):
    """The two trees behind the worker's index, at its default recall target."""
    build = partial(Index.build, workload.vectors, "cosine", max_distance=workload.max_distance)
    asked = {"queries": workload.queries, "max_distance": workload.max_distance}
    exact = build(tree="svm").search(**asked, exact=True)[0]
    built = {tree: timed(partial(build, tree=tree), time.process_time) for tree in ("lk", "svm")}
    searches = {tree: partial(index.search, **asked) for tree, (index, _) in built.items()}
    seconds = interleaved(searches, 9, time.process_time)

    def row(tree):
        found = (searches[tree]()[0][:, :, None] == exact[:, None]).any(axis=1)[exact >= 0]
        return [f"`--tree {tree}`", built[tree][1], f"{found.mean():.3f}", 1e6 * seconds[tree] / len(exact)]

    return table(["The worker's index", "CPU seconds to build", "Recall", "µs a query"], map(row, built))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_write_option(parser)
    write, real = parser.parse_args().write, workloads().load("real-128")
    publish("\n\n".join([candidate_table(real), index_table(real), f"{machine()}."]), "svm-tree", write)
