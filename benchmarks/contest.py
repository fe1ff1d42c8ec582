"""Time Faceleaf and the tuned peers on one workload, taking turns."""

import statistics
import time
import zlib
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.datasets import K, recall
from benchmarks.prepare import finalists, prepared
from benchmarks.report import timed
from benchmarks.tuning import BATCHES, in_batches
from faceleaf import Index
from faceleaf import index as index_package
from faceleaf.index import TrainedIndex, train_index, warm_up

FACELEAF = "Faceleaf"
ROUNDS = 9
TURN_SECONDS = 0.06
LEAST_TURNS = 2
TARGET_SECONDS, CURVE_SECONDS = 0.8, 0.15  # after which an entry sits out the remaining rounds


@dataclass
class Entry:
    """One index at one setting and batch size."""

    point: dict  # name, family, level, mode and recall; a peer's also has its settings
    searcher: object  # applies the settings, and returns a function from queries to rows
    queries: np.ndarray
    allowance: float
    turns: list = field(default_factory=list)  # (queries answered, seconds)

    def __post_init__(self):
        self.size = size = BATCHES[self.point["mode"]]
        self.batches = cycle([self.queries[at : at + size] for at in range(0, len(self.queries) - size + 1, size)])

    def take_turn(self, clock):
        if len(self.turns) >= LEAST_TURNS and sum(seconds for _, seconds in self.turns) > self.allowance:
            return
        search = self.searcher()
        if self.point["ms"] * self.size < 4000 * TURN_SECONDS:
            self.run(search, TURN_SECONDS / 4)  # The last index's turn has emptied the caches.
        self.turns.append(timed(lambda: self.run(search, TURN_SECONDS), clock))
        self.point["ms"] = statistics.median(1000 * seconds / answered for answered, seconds in self.turns)

    def run(self, search, seconds):
        answered, end = 0, time.perf_counter() + seconds
        while not answered or time.perf_counter() < end:
            answered += len(search(next(self.batches)))
        return answered

    def measure_recall(self, truth):
        self.point["recall"] = recall(np.concatenate(in_batches(self.searcher(), self.queries, self.size)), truth)


def faceleaf_search(index, data, level, **options):
    return lambda queries: index.search(queries, k=K, max_distance=data.max_distance, recall=level, **options)[0]


def training_path(data):
    """Named by the index's source, so that a change to it trains again."""
    sources = sorted(Path(index_package.__file__).parent.glob("*.py"))
    edition = zlib.crc32(b"".join(path.read_bytes() for path in sources))
    return data.peers_folder / f"{FACELEAF}-{data.max_distance:g}-{edition:x}.npz"


def train(data):
    warm_up()
    (trained, leaves), seconds = timed(
        lambda: train_index(data.vectors, data.metric, max_distance=data.max_distance, recall=data.target),
        time.process_time,
    )
    np.savez(training_path(data), trained=np.frombuffer(trained.to_bytes(), np.uint8), leaves=leaves, seconds=seconds)


def built(data, afresh=False):
    """Faceleaf's index, and the CPU seconds to its first answer, so that work put off until a search counts too."""
    if afresh or not training_path(data).exists():
        train(data)
    warm_up()

    def fill():
        index = Index(TrainedIndex.from_bytes(stored["trained"].tobytes()))
        index.put(np.arange(len(data.vectors)), data.vectors, stored["leaves"])
        faceleaf_search(index, data, data.target)(data.queries[:1])
        return index

    with np.load(training_path(data)) as stored:
        index, seconds = timed(fill, time.process_time)
        return index, seconds + float(stored["seconds"])


def allowance(level, data):
    return TARGET_SECONDS if level == data.target else CURVE_SECONDS


def faceleaf_entries(index, data):
    for level in data.levels:
        search = faceleaf_search(index, data, level)
        reached = recall(search(data.queries), data.truth)
        for mode, size in BATCHES.items():
            point = {"name": FACELEAF, "family": FACELEAF, "level": level, "mode": mode, "recall": reached, "ms": 0.0}
            entry = Entry(point, lambda search=search: search, data.queries, allowance(level, data))
            if level == data.target and size == 1:  # batching changes no answer, but the headline should show that
                entry.measure_recall(data.truth)
            yield entry


def peer_entries(ground):
    for index, points in finalists(prepared(ground), ground.data).items():
        index.load()
        for point in points:

            def searcher(index=index, point=point):
                return index.searcher(point["effort"], point["depth"], point["kernel"])

            yield Entry(point, searcher, ground.queries, allowance(point["level"], ground.data))


def contest(index, ground, clock):
    """Each entry's point, with its milliseconds a query."""
    data = ground.data
    peers = list(peer_entries(ground))
    entries = [*faceleaf_entries(index, data), *peers]
    for _ in range(ROUNDS):
        for entry in entries:
            entry.take_turn(clock)
    # Tuning counts recall step by step, so the peers that the ratios rest on answer every query once more.
    for mode in BATCHES:
        at_target = [entry for entry in peers if (entry.point["level"], entry.point["mode"]) == (data.target, mode)]
        reaching = [entry for entry in at_target if entry.point["recall"] >= data.target]
        min(reaching, key=lambda entry: entry.point["ms"]).measure_recall(data.truth)
    return [entry.point for entry in entries]
