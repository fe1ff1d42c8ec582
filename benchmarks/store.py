"""What one face costs in the store, without Kafka: in the worker's process and in Redis's.

python -m benchmarks.store [--write]
"""

import argparse
import time
from tempfile import TemporaryDirectory

import numpy as np
from faceleaf.store.ordering.sequencer import Progress, Sequencer
from redis import Redis

from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import event
from faceleaf.local import RedisServer
from faceleaf.protocol import codec
from faceleaf.protocol.events import check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.store import Store, writes
from faceleaf.store.erasures import Digests
from faceleaf.store.layouts import VERSION
from faceleaf.store.shard import Position

FACES, BATCH, DIM = 100_000, 1000, 128


def cpu(redis):
    """Seconds so far, here and in Redis."""
    used = redis.info("cpu")
    return np.array([time.process_time(), used["used_cpu_sys"] + used["used_cpu_user"]])


def cost(store, events):
    """Microseconds an event, until it has passed the barrier."""
    sequencer, digests, spent = Sequencer(store, print), Digests(store.salt), np.zeros(2)
    for first in range(0, len(events), BATCH):
        checked = check_records([codec.encode(events[first : first + BATCH])], store.settings)
        offset, now_ms = store.positions().get(0, Position()).offset, int(time.time() * 1000)
        before = cpu(store.redis)
        versioned = ((VERSION.pack(now_ms, 0, offset, place), each) for _, place, each in checked.accepted)
        store.apply(0, offset, Position(offset + 1, now_ms), writes.Packer(store.history, digests).events(versioned))
        while sequencer.step({0: offset + 1}.copy) is Progress.MORE:
            pass
        spent += cpu(store.redis) - before
    return (spent / len(events) * 1e6).round(1).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_write_option(parser)
    options = parser.parse_args()
    vectors = np.random.default_rng(0).standard_normal((FACES, DIM), np.float32)
    upserts = [event(row, vector.tobytes()) for row, vector in enumerate(vectors)]
    loads = {
        "A new face": upserts,
        "A stored face, sent again": upserts,
        "A label": [{"op": "label", "id": each["id"], "person": "named " + each["person"]} for each in upserts],
        "A delete": [{"op": "delete", "id": each["id"]} for each in upserts],
    }
    with TemporaryDirectory() as folder, RedisServer(folder) as server, Redis.from_url(server.url, protocol=2) as redis:
        history = SettingsHistory.of(GallerySettings(dim=DIM, metric="cosine", max_distance=0.5))
        store = Store.draft(redis, "cost", history, b"salt")
        store.shards[0].start({})
        store.publish("no topic")
        rows = [[name, *cost(store, events)] for name, events in loads.items()]
    headers = ["Event", "Worker, µs", "Redis, µs"]
    publish(f"{table(headers, rows)}\n\n{machine()}.", "benchmarks.md", "store", options.write)


if __name__ == "__main__":
    main()
