"""A hundred galleries in one worker, and one gallery in slices. Faces are generated, and loaded straight into Redis.

python -m benchmarks.scale [galleries] [slices] [large] [--write]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import psutil
from confluent_kafka import Producer

from benchmarks import datasets
from benchmarks.echo import BareCaller
from benchmarks.report import add_write_option, figure, machine, publish, ratio, table, timed
from benchmarks.stage import ECHO, NEVER, compile_kernels, cpu_seconds, galleries, memory, rebuild, rows_of
from faceleaf.local import Child
from faceleaf.protocol import codec
from faceleaf.store import Store
from faceleaf.store.faces import StoredFace
from faceleaf.store.keyspace import delete_keys
from faceleaf.store.layouts import VERSION
from faceleaf.store.loading import Loader
from faceleaf.worker.rebuild import builder, lease
from tests.harness import wait_for

MIB = 2**20
SITE_FACES = 1000
DESCRIBE = codec.encode({"op": "describe", "timeout_ms": 60_000})


def searches(queries, timeout_ms=60_000):
    return [codec.encode({"vector": query.tobytes(), "timeout_ms": timeout_ms}) for query in queries]


def fill(gallery, vectors, max_distance):
    gallery.create(vectors.shape[1], partitions=6, max_distance=max_distance, rebuild_fraction=NEVER)
    head = gallery.store().head()
    delete_keys(gallery.redis, gallery.name)
    loader = Loader(store := Store.draft(gallery.redis, gallery.name, head.history, head.salt))
    loader.add_faces(
        StoredFace(f"face-{row:08d}", vector.tobytes(), VERSION.pack(1, 0, row, 0), f"p{row // 3}")
        for row, vector in enumerate(vectors)
    )
    loader.finish([{}])
    store.publish(head.topic_id)
    return store


def caller_of(gallery):
    return closing(BareCaller(gallery.settings.kafka, gallery.name))


def milliseconds(caller, values):
    return 1000 * np.array([timed(lambda value=value: caller.ask([value]))[1] for value in values])


def wait_until_serving(workers, count=1):
    """Until each is ready, and searches the trained index of `count` galleries."""

    def is_serving(worker):
        return worker.metric("faceleaf_ready") == worker.metric("faceleaf_index_generation") == count

    wait_for(lambda: all(worker.get("/readyz")[0] == 200 and is_serving(worker) for worker in workers), 600, every=1)


def stop(workers):
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.wait()


# Many galleries


def flood(servers, topic, values, a_second, has_begun):
    producer, started, sent = Producer({"bootstrap.servers": servers, "linger.ms": 5}), time.monotonic(), 0
    while True:
        for number in range(sent, sent := int((time.monotonic() - started) * a_second)):
            producer.produce(topic, values[number % len(values)])
        producer.poll(0)
        time.sleep(0.005)
        if sent > 2 * a_second:
            has_begun.set()


@contextmanager
def flooded(gallery, values, a_second):
    has_begun = (context := get_context("spawn")).Event()
    process = context.Process(
        target=flood, args=(gallery.settings.kafka, gallery.topics.search, values, a_second, has_begun)
    )
    process.start()
    try:
        assert has_begun.wait(60), "the flood did not begin"
        yield
        assert process.is_alive(), "the flood ended early"
    finally:
        process.kill()
        process.join()


def many_galleries(named, options):
    data = datasets.load(options.cache, "faces-128", options.galleries * SITE_FACES)
    with ExitStack() as stack:
        sites = [stack.enter_context(named(f"site-{number}")) for number in range(options.galleries)]
        for site in sites[1:]:  # or the benchmark's own connections would take a core
            site.cluster, site.redis = sites[0].cluster.for_gallery(site.name), sites[0].redis
        with ThreadPoolExecutor(8) as pool:
            parts = np.split(data.vectors, len(sites))
            stores = list(pool.map(lambda site, part: fill(site, part, data.max_distance), sites, parts))
        for store in stores:
            with lease.hold(store.generations) as token:
                builder.build(store, token)
        worker = sites[0].serve("all", "--galleries", "site-*", wait=False)
        _, start_seconds = timed(lambda: wait_until_serving([worker], len(sites)))
        rows = [["Start until ready, s", start_seconds], *when_idle(worker, options.idle_seconds)]
        rows += beside_a_flood(worker, *sites[:2], data.queries, options)
        stop([worker])
    return table([f"{len(sites)} galleries of {SITE_FACES:,} faces", "One worker"], rows)


def when_idle(worker, seconds):
    time.sleep(seconds / 3)
    before, process = cpu_seconds(worker), psutil.Process(worker.pid)
    time.sleep(seconds)
    return [
        ["Idle, % of a core", 100 * (cpu_seconds(worker) - before) / seconds],
        ["Resident memory, MiB", memory(worker) / MIB],
        ["Threads", process.num_threads()],
        ["Connections", len(process.net_connections())],
    ]


def beside_a_flood(worker, quiet, busy, queries, options):
    values = searches(np.resize(queries, (options.requests, queries.shape[1])))
    with caller_of(quiet) as caller:
        milliseconds(caller, values)  # also warms the broker's compiler
        alone = milliseconds(caller, values)
        with flooded(busy, searches(queries, timeout_ms=1000), options.flood):
            milliseconds(caller, values[:500])
            replies, started = busy.cluster.topic(busy.topics.replies), time.monotonic()
            before = sum(busy.cluster.ends(replies).values())
            beside = milliseconds(caller, values)
            replied = (sum(busy.cluster.ends(replies).values()) - before) / (time.monotonic() - started)
    worker.check_alive()
    (p50, p99), (flooded_p50, flooded_p99) = (np.percentile(each, (50, 99)) for each in (alone, beside))
    return [
        ["Search p50 and p99, ms", f"{figure(p50)} and {figure(p99)}"],
        [
            f"The same, while another gallery gets {options.flood:,} a second",
            f"{figure(flooded_p50)} and {figure(flooded_p99)}",
        ],
        ["Growth of the p99", ratio(flooded_p99 / p99)],
        ["Replies a second for that other gallery", replied],
    ]


# Slices


class Served(NamedTuple):
    """One set of slices. A worker's figure is that of the slice where it is highest."""

    slices: int
    index_mib: float
    worker_mib: float
    read_mib: float  # from Redis during the load; the slices' mean
    start_seconds: float
    cpu_alone: float  # milliseconds a search, like the next
    cpu_batched: float
    p50: float
    recall: float
    describe_p50: float

    HEADERS = (
        "Slices", "Index, MiB", "Worker, MiB", "Read from Redis, MiB", "Start, s",
        "CPU a search alone, ms", "With 200 in flight", "p50, ms", "Recall",
    )  # fmt: skip

    def row(self):
        return [*self[:-2], f"{self.recall:.4f}"]


def with_cpu(workers, work, count):
    """The result, and the busiest worker's milliseconds for each of `count` searches."""
    before, result = [cpu_seconds(worker) for worker in workers], work()
    return result, 1000 * max(cpu_seconds(worker) - was for worker, was in zip(workers, before, strict=True)) / count


def recall_of(replies, data):
    ids = [[match["id"] for match in codec.decode(reply).messages[0]["matches"]] for reply in replies]
    return datasets.recall(rows_of(ids, datasets.K), data.truth)


def serve_in_slices(gallery, slices, data):
    earlier = gallery.cluster.topic(gallery.topics.search)
    gallery.cluster.delete_records(earlier.name, gallery.cluster.ends(earlier))  # or a new set would answer them again
    sent = gallery.redis.info("stats")["total_net_output_bytes"]
    workers = [gallery.serve("search", "--slice", f"{number}/{slices}", wait=False) for number in range(1, slices + 1)]
    _, start_seconds = timed(lambda: wait_until_serving(workers))
    read = (gallery.redis.info("stats")["total_net_output_bytes"] - sent) / slices
    values = searches(data.queries)
    with caller_of(gallery) as caller:
        recall = recall_of(caller.ask(values), data)
        times, alone = with_cpu(workers, lambda: milliseconds(caller, values), len(values))
        replies, batched = with_cpu(workers, lambda: caller.ask(values * 10, in_flight=200), 10 * len(values))
        describe = np.median(milliseconds(caller, [DESCRIBE] * 500))
    assert all("matches" in codec.decode(reply).messages[0] for reply in replies)
    sizes = max(worker.metric("faceleaf_index_bytes") for worker in workers), max(map(memory, workers)), read
    stop(workers)
    return Served(
        slices, *(size / MIB for size in sizes), start_seconds, alone, batched, np.median(times), recall, describe
    )


def round_trip(gallery):
    """Milliseconds for a request and its reply through the broker, with nothing to do in between."""
    with Child(ECHO, env=gallery.env) as echo, caller_of(gallery) as caller:
        p50 = np.median(milliseconds(caller, [DESCRIBE] * 4000)[-1000:])
        echo.kill()
    return p50


@contextmanager
def built(named, data):
    """The gallery, and a line about it."""
    with named(data.name) as gallery:
        # Rewrites of the append-only file would take a core from the measurements.
        gallery.redis.config_set("save", "86400 1", "appendonly", "no")
        fill(gallery, data.vectors, data.max_distance)
        seconds, _ = rebuild(gallery)
        held, (faces, dim) = gallery.redis.info("memory")["used_memory"] / MIB, data.vectors.shape
        yield (
            gallery,
            f"{faces:,} generated {dim}-d faces. Redis held {held:,.0f} MiB, and the build took {seconds:.0f} s.",
        )


def two_slices(named, options):
    data = datasets.load(options.cache, "faces-512", options.faces)
    with built(named, data) as (gallery, about):
        trip = round_trip(gallery)
        whole, half = (serve_in_slices(gallery, slices, data) for slices in (1, 2))
    merge = half.describe_p50 - whole.describe_p50
    shares = [
        ["Index memory", ratio(half.index_mib / whole.index_mib)],
        ["Bytes read from Redis", ratio(half.read_mib / whole.read_mib)],
        ["CPU a search, alone", ratio(half.cpu_alone / whole.cpu_alone)],
        ["CPU a search, with 200 in flight", ratio(half.cpu_batched / whole.cpu_batched)],
        ["Time that the merge adds", f"{figure(merge)} ms, or {figure(merge / trip)} round trips of {figure(trip)} ms"],
    ]
    tables = table(Served.HEADERS, [whole.row(), half.row()]), table(["One of two slices", "Against the whole"], shares)
    return "\n\n".join([about, *tables])


def four_slices(named, options):
    data = datasets.load(options.cache, "faces-128", options.large_faces)
    with built(named, data) as (gallery, about):
        return f"{about}\n\n{table(Served.HEADERS, [serve_in_slices(gallery, 4, data).row()])}"


PARTS = {"galleries": many_galleries, "slices": two_slices, "large": four_slices}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--galleries", type=int, default=100)
    parser.add_argument("--faces", type=int, help="in two slices; a million by default")
    parser.add_argument("--large-faces", type=int, default=4_000_000, help="in four slices")
    parser.add_argument("--requests", type=int, default=3000, help="timed beside the flood, and without it")
    parser.add_argument("--flood", type=int, default=20_000, help="requests a second")
    parser.add_argument("--idle-seconds", type=float, default=30)
    datasets.add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    compile_kernels()
    for name in options.parts or PARTS:
        with galleries() as named:  # new servers, so that one part's topics do not slow the next
            text = PARTS[name](named, options)
        publish(f"{text}\n\n{machine()}.", f"scale-{name}", options.write)


if __name__ == "__main__":
    main()
