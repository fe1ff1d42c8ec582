"""Ingest through Kafka until the faces are searchable, against a bare loop on the same records.

python -m benchmarks.ingest [--write]
"""

import argparse
import statistics
import time
from contextlib import closing

import msgspec
from confluent_kafka import Consumer, TopicPartition

from benchmarks.datasets import add_cache_option, load
from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import LONG, NEVER, event, faces_in, fill, galleries, rebuild
from faceleaf.protocol import codec
from tests.harness import wait_for

FACES = 100_000
PARTITIONS = 6
ROUNDS = 3
WARM = 0.1  # the share of a backlog that is not timed


def produce(gallery, vectors, first, size):
    """Returns where the new records start and end."""
    topic = gallery.cluster.topic(gallery.topics.events)
    starts = gallery.cluster.ends(topic)
    for number, start in enumerate(range(0, len(vectors), size)):
        events = [event(first + start + row, v.tobytes()) for row, v in enumerate(vectors[start : start + size])]
        value = codec.encode(events if size > 1 else events[0])
        gallery.producer.send(gallery.topics.events, value, partition=number % PARTITIONS)
    gallery.producer.flush()
    return starts, gallery.cluster.ends(topic)


def bare_rate(gallery, starts):
    """librdkafka and hiredis: decode each face, and store its vector in one field."""
    options = {"bootstrap.servers": gallery.settings.kafka, "group.id": "bare", "enable.auto.commit": False}
    with closing(Consumer(options | {"fetch.queue.backoff.ms": 10})) as consumer:
        consumer.assign([TopicPartition(gallery.topics.events, part, at) for part, at in starts.items()])
        progress, done = [], 0
        while done < FACES:
            first = consumer.poll(1)
            messages = (msgspec.msgpack.decode(each.value()) for each in [first, *consumer.consume(200, 0)] if each)
            faces = (face for message in messages for face in (message if isinstance(message, list) else [message]))
            if fields := {face["id"]: face["vector"] for face in faces}:
                gallery.redis.hset("bare", mapping=fields)
                done += len(fields)
                progress.append((time.perf_counter(), done))
    gallery.redis.delete("bare")
    started, before = next(point for point in progress if point[1] >= WARM * FACES)
    return (done - before) / (progress[-1][0] - started)


def worker_rate(gallery, client, ends):
    """From when an ingest worker is under way until a search worker, already running, answers for the last face."""
    store = gallery.store()
    before, worker = faces_in(store), gallery.serve("ingest", wait=False)
    done = wait_for(lambda: (count := faces_in(store) - before) >= WARM * FACES and count, LONG, every=0.02)
    started = time.perf_counter()
    client.search(id=event(before + FACES - 1, None)["id"], after=[(part, end - 1) for part, end in ends.items()])
    seconds = time.perf_counter() - started
    worker.terminate()
    worker.wait()
    return (FACES - done) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    vectors, rows = load(options.cache, "faces-128", FACES).vectors, []
    with galleries() as named, named("ingest") as gallery:
        gallery.create(128, partitions=PARTITIONS, max_distance=0.5, rebuild_fraction=NEVER, max_staleness=LONG)
        fill(gallery, [vectors])
        rebuild(gallery)
        gallery.serve("search")
        client = gallery.client()
        for size in (1, 64):
            rounds = []
            for _ in range(ROUNDS):
                starts, ends = produce(gallery, vectors, faces_in(gallery.store()), size)
                bare = bare_rate(gallery, starts)
                rounds.append([worker_rate(gallery, client, ends), bare])
            ours, bare = map(statistics.median, zip(*rounds, strict=True))
            rows.append([size, ours, bare, f"{ours / bare:.2f}×"])
    headers = ["Faces a record", "Faceleaf, faces/s", "Bare loop, faces/s", "Ratio"]
    publish(f"{table(headers, rows)}\n\n{machine()}.", "ingest", options.write)


if __name__ == "__main__":
    main()
