"""Replaying mixed events into an empty Redis, as after a flush, against the last release on the same records.

python -m benchmarks.replay [--events N] [--write]
"""

import argparse
import random
import time

import numpy as np

from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import LONG, NEVER, galleries
from faceleaf.protocol import codec
from faceleaf.store import keys
from faceleaf.store.keyspace import delete_keys
from tests.admin.migration.released import Released
from tests.harness import wait_for

DIM, PARTITIONS, ARRAY = 128, 6, 20
SHARES = {"upsert": 600, "again": 100, "delete": 130, "label": 100, "update": 40, "watch": 15, "unwatch": 9}
SHARES |= {"rename": 5, "erase": 1}


def mixed_events(count):
    rng, vectors, faces = random.Random(0), np.random.default_rng(0), []
    for kind in rng.choices(list(SHARES), list(SHARES.values()), k=count):
        if kind == "upsert" or not faces:
            vector = vectors.standard_normal(DIM, np.float32).tobytes()
            faces.append({"id": f"face-{len(faces)}", "vector": vector, "person": f"p{len(faces) // 3}"})
            yield faces[-1]
            continue
        face, other = rng.choice(faces), rng.choice(faces)["person"]
        yield {
            "again": face,
            "delete": {"op": kind, "id": face["id"]},
            "label": {"op": kind, "id": face["id"], "person": other},
            "update": {"op": kind, "id": face["id"], "ref": other},
            "rename": {"op": kind, "person": other, "to": other + "+"},
            "erase": {"op": kind, "person": other},
        }.get(kind) or {"op": kind, "person": other, "watchlist": "staff"}


def replay(gallery, ends, serve):
    """The seconds from the first stored event to the last, and the faces that are then stored."""
    redis, name = gallery.redis, lambda key: keys.shard_key(gallery.name, key, 0)

    def is_done():  # the release counts an event as stored once it is in its queue
        offsets = redis.hmget(name("state"), [f"offset:{partition}" for partition in ends])
        return [int(offset or 0) for offset in offsets] == list(ends.values()) and not redis.exists(name("queue"))

    gallery.redis.set(keys.key(gallery.name, "lease"), "no rebuild meanwhile")
    worker = serve()
    wait_for(lambda: redis.exists(name("faces")), LONG, every=0.02)
    started = time.perf_counter()
    wait_for(is_done, LONG, every=0.1)
    seconds = time.perf_counter() - started
    worker.stop()
    return seconds, redis.hlen(name("faces"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    add_write_option(parser)
    options = parser.parse_args()
    with galleries() as named, named("replay") as gallery:
        released = Released(gallery.folder / "released", 2)
        settings = "--dim", DIM, "--metric", "cosine", "--max-distance", 0.5, "--rebuild-fraction", NEVER
        released.run(gallery, "create", *settings, "--partitions", PARTITIONS)
        events = mixed_events(options.events)
        for number, array in enumerate(zip(*[events] * ARRAY, strict=False)):
            gallery.producer.send(gallery.topics.events, codec.encode(array), partition=number % PARTITIONS)
        gallery.producer.flush()
        ends = gallery.cluster.ends(gallery.cluster.topic(gallery.topics.events))
        theirs = replay(gallery, ends, lambda: released.serve(gallery, "from faceleaf.cli.app import main; main()"))
        delete_keys(gallery.redis, gallery.name)
        gallery.cluster.delete_topics([gallery.topics.erasures])  # so that both start without erasure hashes
        wait_for(lambda: not gallery.cluster.existing([gallery.topics.erasures]))
        gallery.run("create")
        ours = replay(gallery, ends, lambda: gallery.serve("ingest", wait=False))
    rows = [["0.2.0", *theirs, "1.00×"], ["This version", *ours, f"{ours[0] / theirs[0]:.2f}×"]]
    headers = ["Version", f"Seconds for {options.events:,} events", "Faces at the end", "Time against 0.2.0"]
    publish(f"{table(headers, rows)}\n\n{machine()}.", "replay", options.write)


if __name__ == "__main__":
    main()
