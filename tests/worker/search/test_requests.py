"""Requests that must not harm a worker, and the choices that a request can make."""

import sys
import time
from collections import Counter

import numpy as np
import pytest

from faceleaf.protocol import codec
from faceleaf.store import registry
from tests.harness import random_faces, wait_for
from tests.kafka.raw import append_batch, append_raw, connect_raw, record_batch
from tests.worker.search.caller import Caller, code
from tests.worker.search.rigged import POISON, SLOW_K, SLOW_SECONDS

FACES = random_faces(20)


def search(row, **options):
    return {"vector": FACES[row].tobytes(), **options}


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(partitions=1, max_distance=0.3)
    gallery.serve(launcher=(sys.executable, "-m", "tests.worker.search.rigged"))
    client = gallery.client()
    client.publish({"id": row, "vector": face} for row, face in enumerate(FACES))
    client.sync()
    return gallery


@pytest.fixture
def caller(gallery):
    with Caller(gallery) as caller:
        yield caller
    gallery.workers[0].check_alive()


def test_a_request_that_makes_the_search_raise_fails_alone(gallery, caller):
    poison = {"vector": [POISON, *range(15)], "timeout_ms": 60_000}
    good = search(3, timeout_ms=60_000)
    answers = caller.reply(caller.send([good, poison, good]))
    assert list(map(code, answers)) == [None, "internal", None]
    assert answers[2]["matches"][0]["id"] == "3"
    assert "IndexError" in answers[1]["error"]["message"]
    assert code(caller.ask(poison)) == "internal"
    assert code(caller.ask(good)) is None

    worker = gallery.workers[0]
    (entry,) = worker.logged("a request failed")
    assert "rigged_search" in entry["traceback"]
    assert "1.2345" not in worker.output() + str(answers), "the error's text, with the vector, was given out"
    assert worker.get("/healthz")[0] == 200


def test_odd_headers_and_keys_block_no_topic(gallery, caller):
    def append(topic, message, *headers):
        odd = [(b"\xff\xfe", b"x"), (b"", None), (b"kafka_replyTopic", None), *headers]
        return append_raw(gallery.settings, topic, [(b"\xff\0", codec.encode(message), odd)])

    vector, worker = random_faces(1, seed=1).tobytes(), gallery.workers[0]
    after = [(0, append(gallery.topics.events, {"id": "odd", "vector": vector}))]
    request = {"vector": vector, "after": after, "timeout_ms": 60_000}
    for address in [(b"kafka_replyTopic", b"\xff"), (b"kafka_replyPartition", b"\xff" * 4)]:
        append(gallery.topics.search, request, address)
    append(gallery.topics.search, request, (b"kafka_correlationId", b"odd"))
    assert caller.reply(b"odd")["matches"][0]["id"] == "odd"
    wait_for(lambda: worker.metric("faceleaf_replies_dropped_total", cause="address") == 2)

    append(gallery.topics.sightings, {"id": "seen", "vector": vector})
    wait_for(lambda: worker.metric("faceleaf_sightings_total") == 1)


def test_similarity_is_taken_and_given_under_cosine(caller):
    query = FACES[0] + 0.5 * FACES[1]
    cosine = float(query @ FACES[0] / np.linalg.norm(query) / np.linalg.norm(FACES[0]))
    reply = caller.ask({"vector": query.tobytes(), "min_similarity": cosine - 0.01})
    assert [(match["id"], match["similarity"]) for match in reply["matches"]] == [("0", pytest.approx(cosine, 1e-5))]
    assert reply["min_similarity"] == pytest.approx(cosine - 0.01)
    assert reply["max_distance"] == pytest.approx(1.01 - cosine)
    assert caller.ask({"vector": query.tobytes(), "min_similarity": cosine + 0.01})["matches"] == []
    assert caller.ask({"op": "describe"})["min_similarity"] == 0.7


def test_a_request_can_demand_every_write_that_came_before_it(gallery, caller):
    for number, vector in enumerate(random_faces(5, seed=2)):
        gallery.send({"id": f"new-{number}", "vector": vector.tobytes()})
        reply = caller.ask({"vector": vector.tobytes(), "k": 1, "max_staleness_ms": 0})
        assert (reply["matches"][0]["id"], reply["behind_ms"]) == (f"new-{number}", 0)


@pytest.mark.parametrize("searches", [1, 12], ids=["singly", "in-costly-arrays"])
def test_six_times_too_many_requests_are_answered_in_time_or_refused(caller, searches):
    timeout, seconds, capacity = 3, 5, 1 / (searches * SLOW_SECONDS)
    tickets = caller.send_steadily([search(0, k=SLOW_K, timeout_ms=1000 * timeout)] * searches, 6 * capacity, seconds)
    codes = {ticket: code(caller.reply(ticket)[-1]) for ticket in tickets}
    counts = Counter(codes.values())
    assert counts.keys() == {None, "overloaded"}
    took = {ticket: caller.replied_at[ticket] - caller.sent_at[ticket] for ticket in tickets}
    in_time = sum(took[ticket] < timeout for ticket in tickets if not codes[ticket])
    assert in_time > 0.8 * max(counts[None], capacity * seconds)
    assert np.median([took[ticket] for ticket in tickets if codes[ticket]]) < timeout
    assert code(caller.ask(search(0))) is None


def test_a_flood_too_large_to_refuse_is_skipped_and_its_newest_requests_are_answered(gallery, caller):
    def outcomes():
        """The first is the sum of all."""
        labels = [{}, *({"outcome": name} for name in ("ok", "overloaded", "shed"))]
        return np.array([gallery.workers[0].metric("faceleaf_requests_total", **each) for each in labels])

    before, batches, size = outcomes(), 100, 4000
    batch = record_batch([(None, codec.encode(search(0, k=SLOW_K, timeout_ms=5000)), [])] * size)
    with connect_raw(gallery.settings) as connection:
        for _ in range(batches):
            append_batch(connection, gallery.topics.search, batch)
    assert code(caller.ask(search(0))) is None
    wait_for(lambda: (outcomes() - before)[0] == batches * size + 1, every=0.2)
    assert all(outcomes() - before > 10)


def test_a_patient_burst_that_overfills_the_queue_waits_in_kafka_and_is_answered_once(gallery, caller):
    def counted(**labels):
        return gallery.workers[0].metric("faceleaf_requests_total", **labels)

    before, ok_before, batches, size = counted(), counted(outcome="ok"), 10, 2000
    slow, quick = (codec.encode(search(0, k=k, timeout_ms=60_000)) for k in (SLOW_K, 1))
    # The slow ones keep the worker busy, and make it read only a little ahead.
    batch = record_batch([(None, slow, [])] * 5 + [(None, quick, [])] * (size - 5))
    with connect_raw(gallery.settings) as connection:
        for _ in range(batches):
            append_batch(connection, gallery.topics.search, batch)
    assert code(caller.ask(search(0))) is None
    wait_for(lambda: counted() - before > batches * size, every=0.2)
    assert counted(outcome="ok") - ok_before == counted() - before == batches * size + 1


def test_a_request_can_accept_an_older_answer_than_the_gallery_would(new_gallery):
    gallery = new_gallery().create(partitions=1, metric="l2", max_staleness=1)
    worker = gallery.serve("search")
    gallery.send({"id": "unstored", "vector": FACES[0].tobytes()})
    sent_at = time.monotonic()
    wait_for(lambda: worker.get("/readyz") == (503, "waiting for ingest to store what Kafka holds\n"))
    with Caller(gallery) as caller:
        behind_ms = 1000 * (time.monotonic() - sent_at)
        reply = caller.ask(search(0, max_staleness_ms=600_000))
        assert reply["matches"] == []
        assert behind_ms <= reply["behind_ms"] <= 600_000
        assert behind_ms <= caller.ask({"op": "people", "max_staleness_ms": 600_000})["behind_ms"]

        for refused in [search(0), search(0, max_staleness_ms=500)]:
            error = caller.ask(refused | {"timeout_ms": 2000})["error"]
            assert (error["code"], "waiting for ingest" in error["message"]) == ("stale", True)
        error = caller.ask(search(0, min_similarity=0.5, max_staleness_ms=600_000))["error"]
        assert (error["code"], "cosine" in error["message"]) == ("bad_field", True)
    assert worker.get("/healthz")[0] == 200
    assert [entry["cause"] for entry in worker.logged("not ready")] == ["waiting for ingest to store what Kafka holds"]
    (report,) = registry.workers(gallery.store())
    assert (report.ready, report.doing) == (False, "waiting for ingest to store what Kafka holds")
