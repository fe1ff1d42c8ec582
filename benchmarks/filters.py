"""Recall and time of filtered searches against unfiltered ones, from a request to its answer, without servers.

    python -m benchmarks.filters [--faces N] [--write]

Faces are put in a random order, and a filter of any kind passes the first so many. Half of the queries' true matches
come early in that order, or a narrow filter would leave no answer to measure recall on.
"""

import argparse
import time
from functools import partial

import numpy as np

from benchmarks import datasets, report
from tests.replica.replicas import Replicated, search_request

SHARES = (0.0001, 0.001, 0.003, 0.01, 0.02, 0.04, 0.1, 0.5, 1)
TAGGED_SHARES = (0.0001, 0.001, 0.01, 0.1, 1)
FACES_A_PERSON = 10
START = 1_700_000_000_000
BATCH = 64


def ranks_of(data):
    rng = np.random.default_rng(0)
    matched = rng.permutation(np.unique(data.truth[data.truth >= 0]))
    lots = rng.random(len(data.vectors))
    lots[matched[::2]] *= len(matched) / len(lots)
    return np.argsort(np.argsort(lots))


def fields(rank, faces):
    return {
        "person": rank // FACES_A_PERSON,
        "camera": next(f"c{share}" for share in SHARES if rank < share * faces),
        "seen_at": START + rank,
        "tags": {f"t{share}": "yes" for share in TAGGED_SHARES if rank < share * faces},
    }


def filters(share, faces, number):
    """Every kind that can pass this share. As with "the last hour", no two requests have the same time window."""
    passing = round(share * faces)
    camera = {"camera": [f"c{each}" for each in SHARES if each <= share]}
    window = {"since": START - number, "until": START + passing - 1}
    people = {"person": list(range(passing // FACES_A_PERSON))} if passing <= 100 * FACES_A_PERSON else None
    return {
        "camera": camera,
        "time": window,
        "tag": {"tags": {f"t{share}": "yes"}} if share in TAGGED_SHARES else None,
        "person": {"named": True} if share == 1 else people,
        "camera and time": camera | window,
    }


def answer(replicated, requests, batch):
    return [reply for at in range(0, len(requests), batch) for reply in replicated.answer(requests[at : at + batch])]


def recall(replies, truth):
    rows = np.full(truth.shape, -1)
    for found, reply in zip(rows, replies, strict=True):
        found[: len(reply.matches)] = [int(match.id) for match in reply.matches]
    return datasets.recall(rows, truth)


def ratio(replicated, requests, plain, batch, clock):
    jobs = {name: partial(answer, replicated, these, batch) for name, these in (("own", requests), ("plain", plain))}
    seconds = report.interleaved(jobs, 3, clock)
    return seconds["own"] / seconds["plain"]


def measure(replicated, data, ranks, max_distance, count, timed, clock):
    faces, queries = len(ranks), data.queries[:count]
    plain = [search_request(query, max_distance=max_distance) for query in queries[:timed]]
    answer(replicated, plain, BATCH)
    alone, batched = (report.timed(partial(answer, replicated, plain, size), clock)[1] for size in (1, BATCH))
    lines = []
    for share in SHARES:
        passing = np.flatnonzero(ranks < round(share * faces))
        truth = datasets.exact(data.vectors[passing], queries, data.metric, max_distance)[0]
        truth = np.where(truth >= 0, passing[truth], -1)
        wanted = [filters(share, faces, number) for number in range(count)]
        recalls, cells = [], []
        for kind, example in wanted[0].items():
            if example is None:
                cells.append(None)
                continue
            requests = [
                search_request(query, max_distance=max_distance, filter=its[kind])
                for query, its in zip(queries, wanted, strict=True)
            ]
            recalls.append(recall(answer(replicated, requests, BATCH), truth))
            cells.append(
                "{:.2f} ({:.2f})".format(
                    *(ratio(replicated, requests[:timed], plain, size, clock) for size in (1, BATCH))
                )
            )
        lines.append([f"{100 * share:g}%", f"{(truth >= 0).sum():,}", f"{min(recalls):.3f}", *cells])
    title = "With no threshold" if max_distance == np.inf else f"Within {max_distance:g}"
    return (
        f"{title}: an unfiltered search takes {report.figure(1000 * alone / timed)} ms alone, and "
        f"{report.figure(1000 * batched / timed)} ms in a batch.\n\n"
        + report.table(["Faces that pass", "True matches", "Lowest recall", *map(str.capitalize, wanted[0])], lines)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faces", type=int, help="resize the workload")
    parser.add_argument("--cpu-time", action="store_true", help="time this process's CPU, for a busy machine")
    datasets.add_cache_option(parser)
    report.add_write_option(parser)
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    data = datasets.load(options.cache, "faces-128", options.faces)
    ranks = ranks_of(data)
    replicated = Replicated(data.vectors, lambda row: fields(int(ranks[row]), len(ranks)), data.metric)
    parts = [
        f"{data.label}, {len(ranks):,} faces, top {datasets.K}. A cell is the time of a filtered search over that of "
        f"an unfiltered one: alone, and (in batches of {BATCH}). {report.machine()}.",
        measure(replicated, data, ranks, data.max_distance, len(data.queries), 2 * BATCH, clock),
        measure(replicated, data, ranks, np.inf, 4 * BATCH, BATCH, clock),
    ]
    report.publish("\n\n".join(parts), "filters", options.write)


if __name__ == "__main__":
    main()
