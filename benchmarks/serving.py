"""A worker on a large gallery: start-up, memory, latency, and latency during a rebuild.

python -m benchmarks.serving [--workload NAME] [--faces N] [--write]
"""

import argparse
import subprocess
import sys
import time
from itertools import count, cycle

import numpy as np

from benchmarks.datasets import K, add_cache_option, load, recall
from benchmarks.report import add_write_option, machine, publish, table, timed
from benchmarks.stage import (
    NEVER,
    ask_singly,
    compile_kernels,
    event,
    fill,
    galleries,
    memory,
    rebuild,
    serve_built,
    warm_up,
)

BARE = [sys.executable, "-m", "benchmarks.bare"]
OFFERED = 100  # searches a second
CALM_SECONDS = 15
REBUILD_LIMIT = 1200  # seconds


def bare_read(gallery):
    """Seconds for a process that only fetches every face from Redis."""
    command = [*BARE, "read", gallery.env["FACELEAF_REDIS"], gallery.store().shards[0].keys["faces"]]
    return timed(lambda: subprocess.run(command, check=True))[1]


def p99_while(client, queries, going_on):
    """Milliseconds, at a fixed offered rate, counted from when each request was due."""
    started, seconds, futures, generation = time.perf_counter(), [], [], [0]

    def note(future, due):
        seconds.append(time.perf_counter() - due)
        generation[0] = future.result().generation

    for number, query in zip(count(), cycle(queries)):
        due = started + number / OFFERED
        assert due - started < REBUILD_LIMIT, "the worker never searched a new generation"
        time.sleep(max(0, due - time.perf_counter()))
        futures.append(client.submit(query))
        futures[-1].add_done_callback(lambda future, due=due: note(future, due))
        if not going_on(due - started, generation[0]):
            break
    for future in futures:
        future.result()
    return 1000 * float(np.percentile(seconds, 99))


def during_rebuild(gallery, client, data):
    """The p99 from when the worker starts a rebuild until it searches the new generation."""
    store, old, faces = gallery.store(), client.describe().generation, len(data.vectors)
    client.apply(event(faces + row, vector) for row, vector in enumerate(data.queries[:100]))  # for a different index
    assert store.generations.report_damage(store.head().built)  # changes alone would wait out the last build's rest
    return p99_while(client, data.queries, lambda _, generation: generation <= old)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", choices=["faces-128", "faces-512"], default="faces-512")
    parser.add_argument("--faces", type=int, help="default: 1,000,000")
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    data = load(options.cache, options.workload, options.faces)
    compile_kernels()
    with galleries() as named, named("serving") as gallery:
        gallery.create(data.vectors.shape[1], partitions=6, max_distance=data.max_distance, rebuild_fraction=NEVER)
        fill(gallery, np.array_split(data.vectors, 1 + len(data.vectors) // 50_000))
        build, builder = rebuild(gallery)
        read = bare_read(gallery)
        (worker, client), ready = timed(lambda: serve_built(gallery, "all"))
        warm_up(client, data.queries)
        found, milliseconds = ask_singly(client, data.queries, K)
        used, held = memory(worker), worker.metric("faceleaf_index_bytes")
        calm = p99_while(client, data.queries, lambda seconds, _: seconds < CALM_SECONDS)
        busy = during_rebuild(gallery, client, data)
    rows = [
        ["One search, p50 ms", float(np.median(milliseconds))],
        ["Recall", f"{recall(found, data.truth):.4f}"],
        [f"p99 at {OFFERED} searches a second, ms", calm],
        ["The same during a rebuild, ms", busy],
        ["Start-up, until it answers, s", ready],
        ["For comparison, only reading the faces from Redis, s", read],
        ["Worker's memory, MiB", used / 2**20],
        ["Of that, the index with its vectors, MiB", held / 2**20],
        ["A build, s", build],
        ["Builder's peak memory, MiB", builder / 2**20],
    ]
    text = table([f"{data.label}, {len(data.vectors):,} faces", "Measured"], rows)
    publish(f"{text}\n\n{machine()}.", "serving", options.write)


if __name__ == "__main__":
    main()
