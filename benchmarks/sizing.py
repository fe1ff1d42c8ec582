"""Memory of Redis, a worker and the builder under a memory budget, as a gallery of 512-d faces grows.

python -m benchmarks.sizing [--sizes SMALLER LARGER] [--budget 1GiB] [--write]
"""

import argparse
from typing import NamedTuple

import numpy as np

from benchmarks.datasets import K, add_cache_option, exact, load, recall
from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import (
    NEVER,
    ask_singly,
    compile_kernels,
    fill,
    galleries,
    memory,
    peak_memory,
    rebuild,
    serve_built,
    warm_up,
)

DIM = 512
KEPT_BYTES = 2 * DIM + 2 * DIM // 4  # a 16-bit vector, and its second code in two generations
CACHED_FACES = 1_000_000  # the workload's own size
QUERIES = 1000
ESTIMATED = (5, 10, 30, 100)  # millions of faces
MIB = 2**20


class Measured(NamedTuple):
    """Sizes are in bytes."""

    faces: int
    redis: int
    worker: int
    worker_peak: int
    index: float
    builder_peak: int
    build_seconds: float
    recall: float
    p50_ms: float


def measure(gallery, data, faces):
    build_seconds, builder_peak = rebuild(gallery)
    worker, client = serve_built(gallery, "search")
    queries = data.queries[:QUERIES]
    warm_up(client, queries)
    found, milliseconds = ask_singly(client, queries, K)
    sizes = memory(worker), peak_memory(worker), worker.metric("faceleaf_index_bytes")
    worker.stop()
    truth = exact(data.vectors[:faces], queries, data.metric, data.max_distance)[0]
    redis, p50 = gallery.redis.info("memory")["used_memory"], float(np.median(milliseconds))
    return Measured(faces, redis, *sizes, builder_peak, build_seconds, recall(found, truth), p50)


def measured_table(points):
    headers = ["Faces", "Redis, MiB", "Worker, MiB", "Its peak", "Builder's peak", "Build, s", "Recall", "p50, ms"]
    rows = [
        [
            f"{point.faces:,}",
            *(size / MIB for size in (point.redis, point.worker, point.worker_peak, point.builder_peak)),
            *(point.build_seconds, f"{point.recall:.4f}", point.p50_ms),
        ]
        for point in points
    ]
    return table(headers, rows)


def estimates(smaller, larger):
    """Straight lines through the two points. During a rebuild a worker holds two generations of the index."""
    slope = Measured(*(np.subtract(larger, smaller) / (larger.faces - smaller.faces)).tolist())
    a_face = [slope.redis, slope.worker + slope.index, slope.worker + slope.index + KEPT_BYTES]
    held = [larger.redis, larger.worker + larger.index, larger.worker + larger.index + KEPT_BYTES * larger.faces]
    rows = [
        [
            "Each further million",
            *(f"{size / 1000:.2f} GB" for size in a_face),
            f"{1e6 * slope.build_seconds:.0f} s",
            f"{1e6 * slope.p50_ms:.1f} ms",
        ]
    ]
    for millions in ESTIMATED:
        more = millions * 1e6 - larger.faces
        rows.append(
            [
                f"{millions} million",
                *(f"{(size + more * each) / 1e9:.0f} GB" for size, each in zip(held, a_face, strict=True)),
                f"{(larger.build_seconds + more * slope.build_seconds) / 60:.0f} min",
                f"{larger.p50_ms + more * slope.p50_ms:.0f} ms",
            ]
        )
    return table(["512-d faces", "Redis", "Worker with a budget", "Worker without", "A build", "A search"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs=2, type=int, default=[250_000, CACHED_FACES], metavar="FACES")
    parser.add_argument("--budget", default="1GiB")
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    smaller, larger = sorted(options.sizes)
    if smaller == larger:
        parser.error("--sizes needs two different sizes")
    data, points = load(options.cache, "faces-512", None if larger == CACHED_FACES else larger), []
    compile_kernels()
    with galleries() as named, named("sizing") as gallery:
        gallery.create(DIM, max_distance=data.max_distance, rebuild_fraction=NEVER, memory_budget=options.budget)
        for held, size in [(0, smaller), (smaller, larger)]:
            fill(gallery, np.array_split(data.vectors[held:size], 1 + (size - held) // 50_000))
            points.append(measure(gallery, data, size))
    publish(f"{measured_table(points)}\n\nBudget {options.budget}. {machine()}.", "sizing", options.write)
    publish(estimates(*points), "estimates", options.write)


if __name__ == "__main__":
    main()
