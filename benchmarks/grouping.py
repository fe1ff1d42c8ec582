"""How well `faceleaf group` finds people, and how its time grows.

python -m benchmarks.grouping [--sizes N ...] [--write]
"""

import argparse
import math
import time
from functools import partial

import numpy as np

from benchmarks import report
from faceleaf.analysis.grouping import group_faces
from faceleaf.index import warm_up
from tests.analysis.scores import pairwise_scores
from tests.shared_data import shared_path, workloads

HEADERS = ["Faces", "Max distance", "Precision", "Recall", "F-score", "Seconds", "Growth exponent"]


def run(label, vectors, people, max_distance, clock):
    groups, seconds = report.timed(partial(group_faces, vectors, "cosine", max_distance), clock)
    scores = (f"{score:.3f}" for score in pairwise_scores(people, groups))
    return [f"{len(vectors):,} {label}", f"{max_distance:g}", *scores, seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[12_500, 50_000, 200_000])
    parser.add_argument("--cpu-time", action="store_true", help="time this process's CPU, for a busy machine")
    report.add_write_option(parser)
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    warm_up()
    with np.load(shared_path("lfw/sface128.npz")) as real:
        lines = [[*run("real", real["vectors"], real["person"], cut, clock), None] for cut in (0.45, 0.5, 0.6)]
    for before, size in zip([None, *options.sizes], options.sizes, strict=False):
        made = workloads().load("faces-128", size)
        line = run("generated", made.vectors, made.person, made.max_distance, clock)
        lines.append([*line, before and math.log(line[-1] / lines[-1][-2], size / before)])
    note = f"Scores are over pairs of faces. An exponent of 2 would be quadratic. {report.machine()}."
    report.publish(f"{report.table(HEADERS, lines)}\n\n{note}", "grouping", options.write)


if __name__ == "__main__":
    main()
