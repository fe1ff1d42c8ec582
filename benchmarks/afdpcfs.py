"""AFDPCFS beside all features, the Laplacian score and random choice: `python -m benchmarks.afdpcfs`."""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np
from sklearn.neighbors import kneighbors_graph
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from benchmarks.report import add_write_option, figure, interleaved, machine, publish, table, timed
from faceleaf.methods import AFDPCFS
from tests.methods.pixels import PIXEL_SETS, accuracy, knn, pixel_set, random_selections

CLASSIFIERS = {"kNN": knn(), "SVM": SVC(kernel="linear"), "CART": DecisionTreeClassifier(random_state=0)}
READINGS = {
    "Default": AFDPCFS(),
    "Published, unit axes": AFDPCFS.published(),
    "Published, raw axes": AFDPCFS.published(axes="raw"),
}


def by_laplacian_score(pixels, count):
    """The features that vary least between neighbouring samples, for their variance."""
    graph = kneighbors_graph(pixels, 5, mode="distance")
    graph.data = np.exp(-(graph.data**2) / np.mean(graph.data**2))
    graph = graph.maximum(graph.T)
    degrees = np.asarray(graph.sum(axis=1)).ravel()
    centred = pixels - degrees @ pixels / degrees.sum()
    return np.argsort(-(centred * (graph @ centred)).sum(axis=0) / (degrees @ centred**2))[:count]


def measure(name):
    """method -> column -> value"""
    pixels, labels = pixel_set(name)
    features = pixels.shape[1]
    selections, jobs = {"All features": [np.arange(features)]}, {}
    for reading, selector in READINGS.items():
        jobs[reading] = partial(selector.fit, pixels)
        chosen = jobs[reading]().get_support(indices=True)
        selections[reading] = [chosen]
        selections[f"Random, as many as {reading.lower()}"] = random_selections(features, len(chosen))
    laplacian = "Laplacian score, as many as default"
    jobs[laplacian] = partial(by_laplacian_score, pixels, len(selections["Default"][0]))
    selections[laplacian] = [jobs[laplacian]()]
    seconds = interleaved(jobs, 3, time.process_time)
    return {
        method: {kind: accuracy(classifier, pixels, labels, chosen) for kind, classifier in CLASSIFIERS.items()}
        | {"features": len(chosen[0]), "seconds": seconds.get(method)}
        for method, chosen in selections.items()
    }


def accuracy_table(results, kind):
    def row(method):
        scores = [result[method][kind] for result in results]
        return [method, *(f"{score:.3f}" for score in (*scores, np.mean(scores)))]

    return table([f"{kind} accuracy", *PIXEL_SETS, "Mean"], map(row, results[0]))


def cost_table(results):
    rows = [
        [method, *(f"{result[method]['features']} in {result[method]['seconds']:.3f} s" for result in results)]
        for method, measured in results[0].items()
        if measured["seconds"] is not None
    ]
    return table(["Features chosen, CPU time", *PIXEL_SETS], rows)


def wide_set():
    samples = np.random.default_rng(0).random((1000, 10_000))
    tracemalloc.start()
    _, seconds = timed(lambda: AFDPCFS().fit(samples), time.process_time)
    peak = tracemalloc.get_traced_memory()[1] + samples.nbytes
    return f"10,000 random features of 1,000 samples take {figure(seconds)} s and {peak / 1e6:.0f} MB of arrays."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_write_option(parser)
    write = parser.parse_args().write
    results = [measure(name) for name in PIXEL_SETS]
    parts = [*(accuracy_table(results, kind) for kind in CLASSIFIERS), cost_table(results), wide_set(), f"{machine()}."]
    publish("\n\n".join(parts), "afdpcfs", write)
