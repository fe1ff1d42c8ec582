"""Measures one database. It runs as a process of its own, so that a crash or a time limit costs no other's figures.

python -m benchmarks.databases.trial NAME CACHE FACES RESULT_FILE
"""

import json
import signal
import sys
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier

import numpy as np

from benchmarks.databases.faceleaf_system import Faceleaf
from benchmarks.databases.faiss_graph import FaissGraph
from benchmarks.databases.milvus import MilvusLite
from benchmarks.databases.postgres import Pgvector
from benchmarks.databases.vector_sets import VectorSets
from benchmarks.datasets import K, load, recall, unit
from benchmarks.report import machine, timed
from benchmarks.stage import event, rows_of

DATABASES = {"faceleaf": Faceleaf, "pgvector": Pgvector, "redis": VectorSets, "milvus": MilvusLite, "faiss": FaissGraph}
CALLERS = 8
BATCH = 64
EF_STEP = 1.07
WARM_UP = 10  # searches on a new connection
FEWEST_TIMED = 200  # single searches
LATENCY_SECONDS = 20
RATE_SECONDS = 8


def from_each_caller(database, ef, work):
    """Run `work(search, caller)` on a thread for each caller. Returns the results, and the seconds once connected."""
    started = []
    connected = Barrier(CALLERS, action=lambda: started.append(time.perf_counter()), timeout=120)

    def call(caller):
        with database.searcher(ef) as search:
            connected.wait()
            return work(search, caller)

    with ThreadPoolExecutor(CALLERS) as pool:
        results = list(pool.map(call, range(CALLERS)))
    return results, time.perf_counter() - started[0]


def tune(database, queries):
    """The least ef that reaches the target, to within a step, or else the greatest; and its recall."""
    data = database.data
    matched = np.flatnonzero(data.truth[:, 0] >= 0)  # the other queries have no bearing on recall
    shares = np.array_split(queries[matched], CALLERS)

    @cache
    def recall_at(ef):
        answers, _ = from_each_caller(database, ef, lambda search, caller: search(shares[caller]))
        found = recall(rows_of([ids for share in answers for ids in share], K), data.truth[matched])
        print(f"ef {ef}: recall {found:.4f}", flush=True)
        return found

    if not database.max_ef:
        return None, recall_at(None)
    steps = round(np.emath.logn(EF_STEP, database.max_ef / K))
    ladder = np.unique(np.geomspace(K, database.max_ef, steps + 1).round().astype(int)).tolist()
    ef = ladder[bisect_left(ladder, data.target, hi=len(ladder) - 1, key=recall_at)]
    return ef, recall_at(ef)


def latency(database, ef, queries):
    """The p50 and p99 of one caller's searches, in milliseconds."""
    seconds = []
    with database.searcher(ef) as search:
        for query in queries[-WARM_UP:]:
            search([query])
        deadline = time.perf_counter() + LATENCY_SECONDS
        for query in queries:
            seconds.append(timed(lambda query=query: search([query]))[1])
            if len(seconds) >= FEWEST_TIMED and time.perf_counter() > deadline:
                break
    return (1000 * np.percentile(seconds, [50, 99])).tolist()


def rate(database, ef, queries, batch):
    """Searches a second, when each caller sends its next batch as soon as it has the last one's answers."""

    def keep_asking(search, caller):
        first, asked, deadline = caller * len(queries) // CALLERS, 0, time.perf_counter() + RATE_SECONDS
        while time.perf_counter() < deadline:
            asked += len(search(queries.take(range(first + asked, first + asked + batch), axis=0, mode="wrap")))
        return asked

    counts, seconds = from_each_caller(database, ef, keep_asking)
    return sum(counts) / seconds


def measure(database):
    """Yields the figures as they become known."""
    faces = [event(row, vector) for row, vector in enumerate(unit(database.data.vectors))]
    queries = unit(database.data.queries)
    yield {"version": database.start(), "machine": machine()}
    started = time.perf_counter()
    database.write(faces)
    yield {"searchable": time.perf_counter() - started}
    database.build_index()
    yield {"indexed": time.perf_counter() - started}
    del faces
    ef, found = tune(database, queries)
    yield {"ef": ef, "recall": found}
    rate(database, ef, queries, 1)  # warms up caches, and Kafka's JIT compiler
    p50, p99 = latency(database, ef, queries)
    yield {"p50": p50, "p99": p99}
    yield {"single_rate": rate(database, ef, queries, 1)}
    yield {"batch_rate": rate(database, ef, queries, BATCH)}
    yield {"memory": database.memory()}


def main(name, cache_folder, faces, result_file):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that servers stop and their files go
    data, figures = load(Path(cache_folder), "faces-512", int(faces)), {}
    with TemporaryDirectory(prefix="faceleaf-bench-") as folder, DATABASES[name](data, Path(folder)) as database:
        for more in measure(database):
            figures |= more
            print(more, flush=True)
            Path(result_file).write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
