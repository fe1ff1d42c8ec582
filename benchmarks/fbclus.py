"""FBCLUS's quality, its dependence on the grid, and its speed beside DBSCAN: `python -m benchmarks.fbclus`."""

import argparse
import time
from functools import partial

import numpy as np
from sklearn.cluster import DBSCAN

from benchmarks.report import add_write_option, interleaved, machine, publish, table
from faceleaf.methods import FBCLUS
from tests.methods.shapes import CHAMELEON_TARGETS, GENERATED, ari, chameleon, discs

GRIDS = (50, 100, 200, 300, 500, 1000)
VARIANTS = {
    "Default": {},
    "Butterworth filter": {"filter": "butterworth"},
    "Ideal filter": {"filter": "ideal"},
    "Cross": {"shape": "cross"},
    "Published: single threshold": {"thresholds": "single"},
    "Published: multiple thresholds": {"thresholds": "multiple"},
} | {f"Grid of {size:,}": {"grid_size": size} for size in GRIDS}
GENERATED_SIZES = (300, 3000, 30_000)
TIMED_SIZES = (10**5, 10**6, 10**7)
DBSCAN_SETTINGS = [(0.015, 4), (0.02, 5), (0.025, 8), (0.03, 10), (0.04, 15)]  # eps and min_samples


def row(name, scores):
    return [name, *(f"{score:.2f}" for score in scores)]


def turned(points, angle):
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def chameleon_table():
    sets = [chameleon(name) for name in CHAMELEON_TARGETS]
    rows = [row(name, (ari(FBCLUS(**options), *each) for each in sets)) for name, options in VARIANTS.items()]
    angles = np.radians(range(10, 90, 10))
    worst = (min(ari(FBCLUS(), turned(points, angle), labels) for angle in angles) for points, labels in sets)
    rivals = [DBSCAN(eps, min_samples=least) for eps in range(6, 15) for least in (4, 8, 12, 16, 20)]
    tuned = (max(ari(rival, *each) for rival in rivals) for each in sets)
    rows += [row("Default, worst of 8 rotations", worst), row("DBSCAN, best of 45 settings by the labels", tuned)]
    return table(["ARI", *CHAMELEON_TARGETS], rows)


def generated_table():
    def mean_ari(make, size):
        return np.mean([ari(FBCLUS(), *make(size, seed=seed)) for seed in range(10, 15)])

    rows = [row(name, (mean_ari(make, size) for size in GENERATED_SIZES)) for name, make in GENERATED.items()]
    return table(["Generated; mean ARI of 5", *(f"{size:,} points" for size in GENERATED_SIZES)], rows)


def speed_table():
    sets = {size: discs(size) for size in TIMED_SIZES}
    smallest = sets[TIMED_SIZES[0]]
    rivals = (DBSCAN(eps, min_samples=least) for eps, least in DBSCAN_SETTINGS)
    rival = next(rival for rival in rivals if ari(rival, *smallest) >= 0.9)  # the smallest radius is the fastest
    runs = {(f"DBSCAN, eps {rival.eps}", TIMED_SIZES[0]): rival} | {("FBCLUS", size): FBCLUS() for size in sets}
    jobs = {(name, size): partial(clusterer.fit, sets[size][0]) for (name, size), clusterer in runs.items()}
    seconds = interleaved(jobs, 5, time.process_time)
    rows = [
        [name, f"{size:,}", spent, 1e6 * spent / size, f"{ari(runs[name, size], *sets[size]):.2f}"]
        for (name, size), spent in seconds.items()
    ]
    ratio = rows[0][2] / rows[1][2]
    speeds = table(["Five discs in 10% noise", "Points", "CPU seconds", "µs a point", "ARI"], rows)
    return f"{speeds}\n\nAt {TIMED_SIZES[0]:,} points FBCLUS is {ratio:.1f} times as fast as DBSCAN."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_write_option(parser)
    write = parser.parse_args().write
    parts = [chameleon_table(), generated_table(), speed_table(), f"{machine()}."]
    publish("\n\n".join(parts), "fbclus", write)
