"""The alert path: sightings a second on one core, and the delay of alerts during an unpaced bulk load.

python -m benchmarks.alerts [--watched N] [--sightings N] [--load N] [--write]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import psutil
from sklearn.metrics.pairwise import cosine_distances

from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import LONG, NEVER, event, faces_in, galleries
from faceleaf.protocol import codec
from tests.harness import wait_for
from tests.shared_data import workloads

ROUNDING = 1e-5  # a face this near the threshold may fall on either side
SIGHTING_EVERY = 0.1
ARRAY = 500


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


def cpu_seconds(worker):
    return sum(psutil.Process(worker.pid).cpu_times()[:2])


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


def delay_under_load(new_gallery, faces):
    data = workloads().load("faces-128", faces)
    wanted = np.random.default_rng(1).standard_normal(128, np.float32)
    with new_gallery("load").create(128, max_distance=0.1, alert_cooldown=0) as gallery, ThreadPoolExecutor() as pool:
        gallery.serve()
        client, store = gallery.client(timeout=LONG), gallery.store()
        client.upsert("wanted", wanted, person="Wanted", tags={"watchlist": "wanted"})
        client.sync()
        alerts, sent, delays = client.alerts(seconds=LONG), {}, []

        def listen():
            for alert in alerts:
                if alert.sighting.id == "last":
                    return
                delays.append(time.perf_counter() - sent[alert.sighting.id])

        listening, started = pool.submit(listen), time.perf_counter()
        events = (event(row, vector.tobytes()) for row, vector in enumerate(data.vectors))
        loading = pool.submit(send_all, gallery, gallery.topics.events, events, ARRAY)
        for number in map(str, count()):
            sent[number] = time.perf_counter()
            client.sight(number, wanted)
            time.sleep(SIGHTING_EVERY)
            if loading.done() and not loading.result() and faces_in(store) > faces:
                break
        seconds = time.perf_counter() - started
        wait_for(lambda: len(delays) == len(sent), 120)
        client.sight("last", wanted)
        listening.result()
    return [f"{faces:,}", seconds, len(sent), float(np.median(delays)), max(delays)]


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
        delays = delay_under_load(new_gallery, options.load)
    tables = [
        table(["Generated faces", "Watched", "Sightings a second of the worker's CPU", "Matches", "Missed"], rates),
        table(
            ["Faces published at once", "Seconds to store them", "Alerts", "Median delay, s", "Longest, s"], [delays]
        ),
    ]
    publish("\n\n".join([*tables, machine()]), "alerts", options.write)


if __name__ == "__main__":
    main()
