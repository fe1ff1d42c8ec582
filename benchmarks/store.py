"""What one event costs from its record to its commit, without Kafka: in the worker's process and in Redis's.

python -m benchmarks.store [--write]
"""

import argparse
import time
from tempfile import TemporaryDirectory

import numpy as np
from redis import Redis

from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import event
from faceleaf.local import RedisServer
from faceleaf.protocol import codec
from tests.store.feed import Feed

BATCH, DIM = 64, 128


def cpu(redis):
    """Seconds so far, here and in Redis."""
    used = redis.info("cpu")
    return np.array([time.process_time(), used["used_cpu_sys"] + used["used_cpu_user"]])


def cost(feed, events):
    """Microseconds an event."""
    now_ms = int(time.time() * 1000)
    feed.events[0] += ((now_ms, codec.encode(events[first : first + BATCH])) for first in range(0, len(events), BATCH))
    before = cpu(feed.store.redis)
    feed.finish()
    return (cpu(feed.store.redis) - before) / len(events) * 1e6


def one_person(redis, vectors):
    """A row for each event about a person who has all these faces."""
    feed = Feed(redis, dim=DIM, metric="cosine")
    cost(feed, [event(row, vector.tobytes()) | {"person": "a"} for row, vector in enumerate(vectors)])
    redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 10_000)
    for name, message in {"rename": {"person": "a", "to": "b"}, "erase": {"person": "b"}}.items():
        redis.execute_command("SLOWLOG RESET")
        feed.append(0, name, **message)
        feed.read()
        started, used = time.perf_counter(), [redis.info("memory")["used_memory"]]
        while feed.step():
            used.append(redis.info("memory")["used_memory"])
        longest = max(entry["duration"] for entry in redis.slowlog_get(10_000))
        yield [name, time.perf_counter() - started, longest / 1000, (max(used) - used[0]) / 2**20]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faces", type=int, default=100_000)
    add_write_option(parser)
    options = parser.parse_args()
    vectors = np.random.default_rng(0).standard_normal((options.faces, DIM), np.float32)
    upserts = [event(row, vector.tobytes()) for row, vector in enumerate(vectors)]
    loads = {
        "A new face": upserts,
        "A stored face, sent again": upserts,
        "A stored face, with another `ref`": [each | {"ref": "moved"} for each in upserts],
        "A label": [{"op": "label", "id": each["id"], "person": "named " + each["person"]} for each in upserts],
        "A delete": [{"op": "delete", "id": each["id"]} for each in upserts],
    }
    with TemporaryDirectory() as folder, RedisServer(folder) as server, Redis.from_url(server.url, protocol=2) as redis:
        feed = Feed(redis, dim=DIM, metric="cosine")
        costs = {name: cost(feed, events) for name, events in loads.items()}
        large = list(one_person(redis, vectors))
    new = costs["A new face"].sum()
    rows = [[name, *each.round(1).tolist(), f"{each.sum() / new:.2f}×"] for name, each in costs.items()]
    headers = ["Event", "Worker, µs", "Redis, µs", "Against a new face"]
    about_one = [f"One person's {options.faces:,} faces", "Seconds", "Longest Redis call, ms", "Redis grew by, MiB"]
    publish(f"{table(headers, rows)}\n\n{table(about_one, large)}\n\n{machine()}.", "store", options.write)


if __name__ == "__main__":
    main()
