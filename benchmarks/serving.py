"""A worker on a large gallery: start-up, memory, latency, and latency during a rebuild.

python -m benchmarks.serving [--workload NAME] [--faces N] [--write]
"""

import argparse
import statistics
import subprocess
import sys
import time
from itertools import count, cycle

import numpy as np

from benchmarks.datasets import add_cache_option, load
from benchmarks.report import add_write_option, machine, publish, ratio, table, timed
from benchmarks.stage import ECHO, NEVER, event, fill, galleries, memory, rebuild
from faceleaf.index import Index, TrainedIndex
from faceleaf.local import Child

BARE = [sys.executable, "-m", "benchmarks.bare"]
OFFERED = 100  # searches a second
CALM_SECONDS = 30
MEMORY_GOALS = {"faces-128": 2, "faces-512": 1.3}


def start_up(gallery):
    """Median seconds from the launch of a process, until it is ready or has read every face. One worker stays."""
    read = [*BARE, "read", gallery.env["FACELEAF_REDIS"], gallery.store().shards[0].keys["faces"]]
    rounds = []
    for _ in range(3):
        gallery.workers[-1].terminate()
        gallery.workers[-1].wait()
        bare = timed(lambda: subprocess.run(read, check=True))[1]
        rounds.append((timed(gallery.serve)[1], bare))
    return map(statistics.median, zip(*rounds, strict=True))


def latencies(gallery, echoed, data):
    """Median milliseconds of the worker, of a bare echo, and of the same index in this process; taking turns."""
    store = gallery.store()
    index = Index(TrainedIndex.from_bytes(store.generations.trained_index(store.head().built.checksum)))
    index.put(np.arange(len(data.vectors)), data.vectors)
    with Child(ECHO, env=echoed.env):
        askers = gallery.client().search, echoed.client().search, lambda q: index.search(q, 10, data.max_distance)
        seconds = [[timed(lambda ask=ask, query=query: ask(query))[1] for ask in askers] for query in data.queries]
    return 1000 * np.median(seconds[200:], axis=0)


def p99_while(client, queries, going_on):
    """Milliseconds, at a fixed offered rate, counted from when each request was due."""
    started, seconds, futures, generation = time.perf_counter(), [], [], [0]

    def note(future, due):
        seconds.append(time.perf_counter() - due)
        generation[0] = future.result().generation

    for number, query in zip(count(), cycle(queries)):
        due = started + number / OFFERED
        time.sleep(max(0, due - time.perf_counter()))
        futures.append(client.submit(query))
        futures[-1].add_done_callback(lambda future, due=due: note(future, due))
        if not going_on(due - started, generation[0]):
            break
    for future in futures:
        future.result()
    return 1000 * float(np.percentile(seconds, 99))


def during_rebuild(gallery, data):
    """From the moment a rebuild falls due until the worker searches the new generation; and without one."""
    client = gallery.client()
    client.publish(event(len(data.vectors) + row, vector) for row, vector in enumerate(data.queries[:100]))
    old = client.describe().generation
    calm = p99_while(client, data.queries, lambda seconds, _: seconds < CALM_SECONDS)
    gallery.run("configure", "--rebuild-fraction", 1e-9)
    return p99_while(client, data.queries, lambda _, generation: generation <= old), calm


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", choices=MEMORY_GOALS, default="faces-128")
    parser.add_argument("--faces", type=int, help="default: 1,000,000")
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    data = load(options.cache, options.workload, options.faces)
    with galleries() as named, named("serving") as gallery, named("echo") as echoed:
        for each in (gallery, echoed):
            each.create(data.vectors.shape[1], partitions=6, max_distance=data.max_distance, rebuild_fraction=NEVER)
        fill(gallery, np.array_split(data.vectors, 1 + len(data.vectors) // 50_000))
        rebuild(gallery)
        ready, read = start_up(gallery)
        worker, echo, own = latencies(gallery, echoed, data)
        used, floats = memory(gallery.workers[-1]) / 2**20, data.vectors.nbytes / 2**20
        busy, calm = during_rebuild(gallery, data)
    rows = [
        ("Start-up, s", ready, "reading the faces from Redis", read, 3),
        ("Memory, MiB", used, "the float32 vectors", floats, MEMORY_GOALS[data.name]),
        ("Request to reply, p50 ms", worker, f"a bare echo ({echo:.2f}) plus the index ({own:.2f})", echo + own, 1.5),
        ("Search p99 during a rebuild, ms", busy, f"no rebuild, both at {OFFERED} a second", calm, 3),
    ]
    headers = [f"{data.label}, {len(data.vectors):,} faces", "Worker", "Against", "Its figure", "Ratio"]
    text = table(headers, [[*row, ratio(row[1] / row[3])] for *row, _ in rows])
    publish(f"{text}\n\n{machine()}.", "benchmarks.md", f"serving {data.name}", options.write)


if __name__ == "__main__":
    main()
