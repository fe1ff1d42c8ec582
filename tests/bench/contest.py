"""Time Faceleaf and the tuned peers on one workload, taking turns."""

import statistics
import time
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

from faceleaf import Index
from tests.bench.datasets import K, recall
from tests.bench.peer_indexes import peer
from tests.bench.prepare import records
from tests.bench.report import timed
from tests.bench.tuning import BATCHES, in_batches, levels

FACELEAF = "Faceleaf"
ROUNDS = 7
TURN_SECONDS = 0.1
LEAST_TURNS = 2
ENTRY_SECONDS = 2.0


@dataclass
class Entry:
    """One index at one setting and batch size."""

    name: str
    family: str
    level: float
    mode: str
    searcher: object  # applies the setting, and returns a function from queries to rows
    queries: np.ndarray
    recall: float
    setting: dict
    turns: list = field(default_factory=list)  # (queries answered, seconds)

    def __post_init__(self):
        size = BATCHES[self.mode]
        self.batches = cycle([self.queries[at : at + size] for at in range(0, len(self.queries) - size + 1, size)])

    def take_turn(self, clock):
        if len(self.turns) >= LEAST_TURNS and sum(seconds for _, seconds in self.turns) > ENTRY_SECONDS:
            return
        search = self.searcher()
        if not self.turns or self.ms * BATCHES[self.mode] < 1000 * TURN_SECONDS:
            search(next(self.batches))  # The last index's turn has emptied the caches.
        answered, start, end = 0, clock(), time.perf_counter() + TURN_SECONDS
        while not answered or time.perf_counter() < end:
            answered += len(search(next(self.batches)))
        self.turns.append((answered, clock() - start))

    @property
    def ms(self):
        return statistics.median(1000 * seconds / answered for answered, seconds in self.turns)


def faceleaf_search(index, data, level, **options):
    return lambda queries: index.search(queries, k=K, max_distance=data.max_distance, recall=level, **options)[0]


def faceleaf_entries(index, data):
    for level in levels(data):
        search = faceleaf_search(index, data, level)
        for mode, size in BATCHES.items():
            found = recall(np.concatenate(in_batches(search, data.queries, size)), data.truth)
            yield Entry(FACELEAF, FACELEAF, level, mode, lambda search=search: search, data.queries, found, {})


def peer_entries(name, record, ground):
    index = peer(name, ground)
    index.load()
    for level, tuned in record["tuned"].items():
        for mode, point in tuned.items():

            def searcher(point=point):
                return index.searcher(point["effort"], point["depth"], point["kernel"])

            setting = {"effort": point["effort"] if index.most_effort > 1 else None}
            setting["depth"] = point["depth"] if index.reranks else None
            yield Entry(name, index.family, float(level), mode, searcher, ground.queries, point["recall"], setting)


def contest(ground, clock):
    """The timed entries, and the CPU seconds of each build."""
    data = ground.data
    index, build_seconds = timed(lambda: Index.build(data.vectors, data.metric), time.process_time)
    builds = {FACELEAF: build_seconds}
    entries = list(faceleaf_entries(index, data))
    for name, record in records(data).items():
        builds[name] = record["build_seconds"]
        entries += peer_entries(name, record, ground)
    for _ in range(ROUNDS):
        for entry in entries:
            entry.take_turn(clock)
    return entries, builds
