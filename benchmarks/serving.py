"""A worker on a large gallery: start-up, memory, latency, and latency during a rebuild.

python -m benchmarks.serving [--workload NAME] [--faces N] [--write]
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import cycle

import numpy as np

from benchmarks.datasets import K, add_cache_option, load, recall
from benchmarks.echo import BareCaller
from benchmarks.report import add_write_option, figure, machine, publish, ratio, table, timed
from benchmarks.stage import (
    ECHO,
    NEVER,
    ask_singly,
    compile_kernels,
    cpu_seconds,
    event,
    fill,
    galleries,
    memory,
    rebuild,
    serve_built,
    warm_up,
)
from faceleaf.local import Child
from faceleaf.protocol import codec

BARE = [sys.executable, "-m", "benchmarks.bare"]
OFFERED = 100  # searches a second
CALM_SECONDS, CALM_TURNS = 10, 3
REBUILD_LIMIT = 1200  # seconds


def bare_read(gallery):
    """Seconds for a process that only fetches every face from Redis."""
    command = [*BARE, "read", gallery.env["FACELEAF_REDIS"], gallery.store().shards[0].keys["faces"]]
    return timed(lambda: subprocess.run(command, check=True))[1]


def p99_while(ask, queries, going_on):
    """Milliseconds, at a fixed offered rate, counted from when each request was due. `ask` waits for its reply."""
    started, seconds = time.perf_counter(), []
    for number, query in enumerate(cycle(queries)):
        due = started + number / OFFERED
        assert due - started < REBUILD_LIMIT, "the worker never searched a new generation"
        time.sleep(max(0, due - time.perf_counter()))
        reply = ask(query)
        seconds.append(time.perf_counter() - due)
        if not going_on(due - started, reply):
            break
    return 1000 * float(np.percentile(seconds, 99))


def calm_p99s(gallery, echoed, queries):
    """The worker's and the echo's, from the same bare caller. They take turns, and each figure is a median."""
    values = [[codec.encode({"vector": query.tobytes()})] for query in queries]
    with Child(ECHO, env=echoed.env), ExitStack() as stack:
        callers = [
            stack.enter_context(closing(BareCaller(each.settings.kafka, each.name))) for each in (gallery, echoed)
        ]
        for caller in callers:
            caller.ask(values[0] * 2000)
        turns = [
            [p99_while(caller.ask, values, lambda seconds, _: seconds < CALM_SECONDS) for caller in callers]
            for _ in range(CALM_TURNS)
        ]
    return np.median(turns, axis=0).tolist()


def costs(worker, work, searches):
    """Milliseconds a search: of the worker's CPU, and of its time in the index stage."""

    def read():
        return np.array([cpu_seconds(worker), worker.metric("faceleaf_search_stage_seconds_sum", stage="index")])

    before = read()
    work()
    return (1000 * (read() - before) / searches).tolist()


def during_rebuild(gallery, client, data):
    """The p99 from when the worker starts a rebuild until it searches the new generation."""
    store, old, faces = gallery.store(), client.describe().generation, len(data.vectors)
    client.apply(event(faces + row, vector) for row, vector in enumerate(data.queries[:100]))  # for a different index
    assert store.generations.report_damage(store.head().built)  # changes alone would wait out the last build's rest
    return p99_while(client.search, data.queries, lambda _, reply: reply.generation <= old)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", choices=["faces-128", "faces-512"], default="faces-512")
    parser.add_argument("--faces", type=int, help="default: 1,000,000")
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    data = load(options.cache, options.workload, options.faces)
    compile_kernels()
    with galleries() as named, named("serving") as gallery, named("echo").create(partitions=6) as echoed:
        gallery.create(data.vectors.shape[1], partitions=6, max_distance=data.max_distance, rebuild_fraction=NEVER)
        fill(gallery, np.array_split(data.vectors, 1 + len(data.vectors) // 50_000))
        build, builder = rebuild(gallery)
        read = bare_read(gallery)
        (worker, client), ready = timed(lambda: serve_built(gallery, "all"))
        warm_up(client, data.queries)
        found, milliseconds = ask_singly(client, data.queries, K)
        used, held = memory(worker), worker.metric("faceleaf_index_bytes")
        lone = costs(worker, lambda: ask_singly(client, data.queries, K), len(data.queries))
        batched = costs(worker, lambda: client.search_many(data.queries, k=K), len(data.queries))
        calm, echo = calm_p99s(gallery, echoed, data.queries)
        busy = during_rebuild(gallery, client, data)
    rows = [
        ["One search, p50 ms", float(np.median(milliseconds))],
        ["Recall", f"{recall(found, data.truth):.4f}"],
        ["A lone search: the worker's CPU, and the index's part, ms", " and ".join(map(figure, lone))],
        ["The same for each of many at once, ms", " and ".join(map(figure, batched))],
        [f"p99 at {OFFERED} searches a second, bare caller, ms", calm],
        ["The same for a bare echo, ms", f"{figure(echo)}, so {ratio(calm / echo)}"],
        ["The same through `Client`, during a rebuild, ms", busy],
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
