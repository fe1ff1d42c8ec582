"""Alerts beside a bulk load. `benchmarks.alerts` times them."""

import os
import signal

from faceleaf.protocol import codec
from tests.harness import freeze, random_faces

FACES, ARRAY = 150_000, 500
KNOWN, NEWCOMER, STRANGER = random_faces(3)


def test_an_alert_overtakes_an_unpaced_load_and_a_watch_behind_it_still_counts(new_gallery):
    gallery = new_gallery(kafka_session_timeout=30).create(partitions=1, max_distance=0.01, rebuild_fraction=1e9)
    ingest, search = [gallery.serve(role) for role in ("ingest", "search")]
    client = gallery.client(timeout=120)
    client.upsert("known", KNOWN, person="Known", tags={"watchlist": "banned"})
    client.upsert("newcomer", NEWCOMER, person="Newcomer")
    client.sync()
    alerts, vector = client.alerts(seconds=240), STRANGER.tobytes()
    freeze(ingest.pid)  # so that all of the load is still to do
    arrays = (range(first, first + ARRAY) for first in range(0, FACES, ARRAY))
    for value in [codec.encode([{"id": f"bulk-{row}", "vector": vector} for row in rows]) for rows in arrays]:
        gallery.producer.send(gallery.topics.events, value)
    gallery.send({"op": "watch", "person": "Newcomer", "watchlist": "banned"})
    client.sight("first", NEWCOMER)
    client.sight("second", KNOWN)
    client.flush()
    os.kill(ingest.pid, signal.SIGCONT)

    assert next(alerts).match.person == "Known"
    assert next(alerts).match.person == "Newcomer"
    assert sum(state.faces for state in gallery.store().states()) == FACES + 2
    assert search.metric("faceleaf_sightings_behind_total") == 2
