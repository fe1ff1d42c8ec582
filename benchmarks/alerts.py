"""The alert path: sightings a second on one core, the delay of alerts under strain, and how soon a rule holds.

python -m benchmarks.alerts [--watched N] [--sightings N] [--load N] [--write]
"""

import argparse
import os
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, takewhile

import numpy as np
from sklearn.metrics.pairwise import cosine_distances

from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import LONG, NEVER, cpu_seconds, event, faces_in, galleries
from faceleaf.client import rules
from faceleaf.protocol import codec
from tests.harness import freeze, wait_for
from tests.shared_data import workloads

ROUNDING = 1e-5  # a face this near the threshold may fall on either side
SIGHTING_EVERY = 0.1
ARRAY = 500
OUTAGE_SECONDS = 15
CHANGES, RULE_SECONDS = 12, 0.6


def send_all(gallery, topic, messages, size):
    """As fast as Kafka takes them, `size` to a record."""
    batch = []
    for message in messages:
        batch.append(message)
        if len(batch) == size:
            gallery.producer.send(topic, codec.encode(batch if size > 1 else message))
            batch = []
    if batch:
        gallery.producer.send(topic, codec.encode(batch))
    gallery.producer.flush()


def people_within(data, queries, max_distance):
    """(query, person) pairs, by an exact scan in double precision."""
    faces, pairs = data.vectors.astype(np.float64), set()
    for first in range(0, len(queries), 250):
        asked, rows = np.nonzero(cosine_distances(queries[first : first + 250], faces) <= max_distance)
        pairs |= set(zip((first + asked).tolist(), data.person[rows].tolist(), strict=True))
    return pairs


def throughput(new_gallery, name, watched, sightings):
    data = workloads().load(name, watched)
    queries = np.concatenate([data.queries, workloads().hard_queries(data, data.max_distance)]).astype(np.float32)
    settings = {"max_distance": data.max_distance, "alert_cooldown": 0, "rebuild_fraction": NEVER}
    with new_gallery(name).create(data.vectors.shape[1], **settings) as gallery:
        worker, client = gallery.serve(), gallery.client(timeout=LONG)
        client.publish(
            {"id": row, "vector": vector, "person": int(person), "tags": {"watchlist": "wanted"}}
            for row, (vector, person) in enumerate(zip(data.vectors, data.person, strict=True))
        )
        client.sync()
        wait_for(lambda: worker.metric("faceleaf_index_generation"), LONG, 1)
        worker.stop()

        seen = ({"id": at, "vector": queries[at % len(queries)].tobytes()} for at in range(sightings))
        send_all(gallery, gallery.topics.sightings, seen, 1)
        worker = gallery.serve("search", wait=False)
        wait_for(lambda: worker.get("/metrics")[0] == 200)
        checked = wait_for(lambda: worker.metric("faceleaf_sightings_total"), LONG)
        before = cpu_seconds(worker)
        wait_for(lambda: worker.metric("faceleaf_sightings_total") >= sightings, LONG, 0.5)
        rate = (sightings - checked) / (cpu_seconds(worker) - before)

        worker.stop()
        raised = {(int(alert.sighting.id), int(alert.match.person)) for alert in client.alerts(since=0, seconds=0)}
    matches = people_within(data, queries[:sightings], data.max_distance - ROUNDING)
    expected = {(at, person) for first, person in matches for at in range(first, sightings, len(queries))}
    return [f"`{name}`", f"{watched:,}", rate, f"{len(expected):,}", len(expected - raised)]


@contextmanager
def bulk_load(gallery, vectors):
    """Gives a function that says whether all are stored."""
    store, events = gallery.store(), (event(row, vector.tobytes()) for row, vector in enumerate(vectors))
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(send_all, gallery, gallery.topics.events, events, ARRAY)
        yield lambda: loading.done() and not loading.result() and faces_in(store) > len(vectors)


@contextmanager
def frozen_redis(gallery):
    """With an event waiting, so that the worker knows that it is behind."""
    pid, until = gallery.redis.info("server")["process_id"], time.monotonic() + OUTAGE_SECONDS
    freeze(pid)
    try:
        gallery.send({"op": "delete", "id": "nobody"})
        yield lambda: time.monotonic() > until
    finally:
        os.kill(pid, signal.SIGCONT)


def delays_during(gallery, disturbance, sighted):
    """Seconds in all, and from each sighting to its alert. `sighted` gives the vectors."""
    client, sent, delays = gallery.client(timeout=LONG), {}, {}
    alerts = client.alerts(seconds=LONG)

    def listen():
        for alert in takewhile(lambda alert: alert.sighting.id != "last", alerts):
            delays.setdefault(alert.sighting.id, time.perf_counter() - sent[alert.sighting.id])

    with ThreadPoolExecutor() as pool:
        listening, started = pool.submit(listen), time.perf_counter()
        with disturbance as is_over:
            while not is_over():
                sent[name := secrets.token_hex(8)] = time.perf_counter()
                client.sight(name, next(sighted))
                time.sleep(SIGHTING_EVERY)
            seconds = time.perf_counter() - started
        wait_for(lambda: len(delays) == len(sent), 120)
        client.sight("last", next(sighted))
        listening.result()
    return [seconds, len(sent), float(np.median(list(delays.values()))), max(delays.values())]


def delays_under_rules(new_gallery, faces):
    """A listed person under a rule with a rate takes turns with strangers."""
    rng = np.random.default_rng(1)
    wanted = rng.standard_normal(128, np.float32)
    sighted = (wanted if turn % 2 else rng.standard_normal(128, np.float32) for turn in count())
    with new_gallery("load").create(128, max_distance=0.1, alert_cooldown=0) as gallery:
        gallery.serve()
        client = gallery.client(timeout=LONG)
        client.apply([{"id": "wanted", "vector": wanted, "person": "Wanted", "tags": {"watchlist": "wanted"}}])
        client.add_rule("rated", watchlist="wanted", false_alert_rate=0.001)
        client.add_rule("strangers", unknown_to=["wanted"])
        load = bulk_load(gallery, workloads().load("faces-128", faces).vectors)
        return [
            [f"{faces:,} faces published at once", *delays_during(gallery, load, sighted)],
            ["Redis frozen", *delays_during(gallery, frozen_redis(gallery), sighted)],
        ]


def rule_changes(new_gallery, sites):
    """A stranger comes soon after each change of a rule, to a worker that is not the gallery's writer."""
    with new_gallery(f"of{sites}-0").create(128, max_distance=0.1) as gallery:
        for number in range(1, sites):
            other = new_gallery(f"of{sites}-{number}")
            other.cluster, other.redis = gallery.cluster.for_gallery(other.name), gallery.redis
            other.create(128, partitions=1)
        for role in ("ingest", "search"):
            gallery.serve(role, "--galleries", f"of{sites}-*")
        client, rng = gallery.client(timeout=LONG), np.random.default_rng(0)
        for name in map(str, range(CHANGES)):
            time.sleep(rng.uniform(1, 3))
            rules.add(gallery.cluster, gallery.store(), {"name": "new", "unknown_to": ["staff"], "cameras": [name]})
            time.sleep(RULE_SECONDS)
            client.sight(name, rng.standard_normal(128, np.float32), camera=name)
        time.sleep(3)
        followed = {alert.alert_id for alert in client.alerts(since=0, seconds=0)}
    return [sites, f"{len(followed)} of {CHANGES}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--watched", type=int, default=50_000)
    parser.add_argument("--sightings", type=int, default=40_000)
    parser.add_argument("--load", type=int, default=600_000)
    add_write_option(parser)
    options = parser.parse_args()
    with galleries() as new_gallery:
        rates = [
            throughput(new_gallery, name, options.watched, options.sightings) for name in ("faces-128", "faces-512")
        ]
        delays = delays_under_rules(new_gallery, options.load)
        changes = [rule_changes(new_gallery, sites) for sites in (1, 100)]
    tables = [
        table(["Generated faces", "Watched", "Sightings a second of the worker's CPU", "Matches", "Missed"], rates),
        table(["Meanwhile", "Seconds", "Alerts", "Median delay, s", "Longest, s"], delays),
        table(["Galleries a worker", f"Sightings that met a rule added {RULE_SECONDS} s before"], changes),
    ]
    publish("\n\n".join([*tables, machine()]), "alerts", options.write)


if __name__ == "__main__":
    main()
