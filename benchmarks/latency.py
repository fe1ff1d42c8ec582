"""A worker on each Kafka back end beside a bare echo: request to reply, CPU in a flood, and CPU when idle.

python -m benchmarks.latency [--requests N] [--idle-seconds S] [--write]
"""

import argparse
import time
from contextlib import ExitStack, closing
from itertools import cycle, islice

import numpy as np
import psutil

from benchmarks.datasets import add_cache_option, load
from benchmarks.echo import BareCaller
from benchmarks.report import add_write_option, machine, publish, ratio, table, timed
from benchmarks.stage import ECHO, NEVER, compile_kernels, cpu_seconds, fill, galleries, memory, rebuild, serve_built
from faceleaf.local import Child
from faceleaf.protocol import codec
from tests.harness import KAFKA_CLIENTS

IN_FLIGHT = 500
FLOOD_TIMES = 30  # as many requests as are timed one by one
WARM_UP = 100


def p50s(askers, queries):
    """Milliseconds. The askers take turns."""
    seconds = [[timed(lambda ask=ask, query=query: ask(query))[1] for ask in askers] for query in queries]
    return (1000 * np.median(seconds[WARM_UP:], axis=0)).tolist()


def flood(caller, process, values):
    """Microseconds of the process's CPU a request."""
    before = cpu_seconds(process)
    replies = caller.ask(values, IN_FLIGHT)
    spent = cpu_seconds(process) - before
    assert all("matches" in codec.decode(reply).messages[0] for reply in replies)
    return 1e6 * spent / len(values)


def idle(worker, seconds):
    """Per cent of a core."""
    before = cpu_seconds(worker)
    time.sleep(seconds)
    return 100 * (cpu_seconds(worker) - before) / seconds


def measure(gallery, echoed, echo, queries, idle_seconds):
    worker, client = serve_built(gallery, "all")
    idling, memory_mib = idle(worker, idle_seconds), memory(worker) / 2**20
    threads = psutil.Process(worker.pid).num_threads()

    values = [codec.encode({"vector": query.tobytes()}) for query in queries]
    with ExitStack() as stack:
        callers = [
            stack.enter_context(closing(BareCaller(each.settings.kafka, each.name))) for each in (gallery, echoed)
        ]
        bare = p50s([lambda value, caller=caller: caller.ask([value]) for caller in callers], values)
        cpu = [flood(*pair, values * FLOOD_TIMES) for pair in zip(callers, (worker, echo), strict=True)]
        echo_caller = callers[1]
        with_client = p50s([client.search, lambda _: echo_caller.ask(values[:1])], queries)
    worker.terminate()
    worker.wait()
    rows = [
        ("Request to reply, bare caller, p50 ms", *bare),
        ("Request to reply, `Client`, p50 ms", *with_client),
        (f"CPU a request with {IN_FLIGHT} in flight, µs", *cpu),
    ]
    return [
        *([name, own, other, ratio(own / other)] for name, own, other in rows),
        ["Idle, % of a core", idling, None, None],
        [f"Memory with {threads} threads, MiB", memory_mib, None, None],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--idle-seconds", type=float, default=15)
    parser.add_argument("--kafka-client", choices=KAFKA_CLIENTS, help="default: both")
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    data, rows = load(options.cache, "real-128"), []
    queries = list(islice(cycle(data.queries), WARM_UP + options.requests))
    compile_kernels()
    with galleries() as named, named("latency") as filled, named("echo") as echoed:
        for each in (filled, echoed):
            each.create(data.vectors.shape[1], partitions=6, max_distance=data.max_distance, rebuild_fraction=NEVER)
        fill(filled, [data.vectors])
        rebuild(filled)
        with Child(ECHO, env=echoed.env) as echo:
            for backend in [options.kafka_client] if options.kafka_client else KAFKA_CLIENTS:
                with named("latency", kafka_client=backend) as gallery:
                    rows += [[backend, *row] for row in measure(gallery, echoed, echo, queries, options.idle_seconds)]
    headers = ["Back end", f"{data.label}, {len(data.vectors):,} faces", "Worker", "Bare librdkafka echo", "Ratio"]
    publish(f"{table(headers, rows)}\n\n{machine()}.", "latency", options.write)


if __name__ == "__main__":
    main()
