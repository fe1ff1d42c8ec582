"""One worker takes all of these with little memory to spare. If it runs out it stops, and the test fails."""

import secrets
from contextlib import closing

import psutil
import pytest
from kafka import KafkaProducer
from kafka.errors import MessageSizeTooLargeError

from faceleaf import limits
from faceleaf.client.feeds import Tail
from faceleaf.protocol import codec
from tests.harness import random_faces, wait_for
from tests.limits.cases import DIM, ENCODERS, EVENTS, OUTSIZED, REQUESTS, SEARCH

SPARE_BYTES = 400 * 2**20
FACES = random_faces(1000, DIM)
HEAVY = 1000  # faces with 18 KB of text each
PATIENT = {"timeout_ms": limits.LONGEST_WAIT_MS}

pytestmark = pytest.mark.skipif(not hasattr(psutil, "RLIMIT_DATA"), reason="this system cannot cap a process's memory")


@pytest.fixture(scope="module")
def capped(new_module_gallery):
    gallery = new_module_gallery().create(dim=DIM, metric="l2", partitions=1)
    gallery.store().generations.take_lease(3600)  # so that no builder starts, and inherits the cap
    worker, client = gallery.serve(), gallery.client()
    text = {"tags": {f"{tag:k>256}": "v" * 256 for tag in range(limits.MAX_TAGS)}, "ref": "r" * limits.MAX_REF}
    client.publish({"id": row, "vector": face} for row, face in enumerate(FACES))
    client.publish({"id": f"heavy-{row}", "vector": FACES[row] + 100, **text} for row in range(HEAVY))
    assert client.sync() == []
    process = psutil.Process(worker.pid)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES, psutil.RLIM_INFINITY))
    return gallery


@pytest.fixture
def ask(capped):
    """Sends records to one partition. Returns their replies by place, in the order in which they were answered."""
    worker = capped.workers[0]

    def ask(*records, awaited=None, id_bytes=8):
        places = {secrets.token_bytes(id_bytes): place for place in range(len(records))}
        for correlation, record in zip(places, records, strict=True):
            value = record if isinstance(record, bytes) else codec.encode(record)
            capped.producer.send(capped.topics.search, value, headers=[(codec.CORRELATION_ID, correlation)])
        replies = {}

        def answered():
            worker.check_alive()
            for reply in tail.poll():
                if (place := places.get(dict(reply.headers)[codec.CORRELATION_ID])) is not None:
                    replies[place] = codec.decode(reply.value).messages
            return replies.keys() >= set(awaited or places.values())

        wait_for(answered, every=0)
        return replies

    with closing(Tail(capped.cluster, capped.topics.replies)) as tail:
        yield ask
    worker.check_alive()


def codes(reply):
    return {answer.get("error", {}).get("code") for answer in reply}


def past_limits(cases):
    return [encode(make(limit + 1)) for limit, make, _ in cases.values() for encode in ENCODERS.values()]


def test_every_event_past_a_limit_is_listed_and_ingest_goes_on(capped):
    expected = dict.fromkeys(past_limits(EVENTS), "too_large") | {value: code for value, code, _ in OUTSIZED.values()}
    by_offset = {capped.send(value)[1]: code for value, code in expected.items()}
    client = capped.client()
    client.upsert("later", FACES[0] * 2)
    assert client.search(FACES[0] * 2).matches[0].id == "later"
    assert {notice["offset"]: notice["code"] for notice in capped.messages(capped.topics.rejected)} == by_offset


def test_every_request_past_a_limit_gets_an_error(ask):
    expected = dict.fromkeys(past_limits(REQUESTS), "too_large") | {value: code for value, code, _ in OUTSIZED.values()}
    for value, code in expected.items():  # one at a time, since one that cannot be read waits only 5 s
        assert codes(ask(value)[0]) == {code}
    assert codes(ask(SEARCH | PATIENT)[0]) == {None}


def test_a_reply_too_large_for_kafka_becomes_an_error(ask):
    heavy = {"id": "heavy-0", **PATIENT}
    most = [heavy | {"k": HEAVY}] * (limits.MAX_MATCHES // HEAVY)  # over a gigabyte, if it were all put together
    replies = ask(heavy | {"k": 50}, heavy | {"k": 60}, most, ENCODERS["json"]([heavy] * 6))
    assert len(replies[0][0]["matches"]) == 50
    for place, count in {1: 1, 2: len(most), 3: 6}.items():
        assert (len(replies[place]), codes(replies[place])) == (count, {"too_large"})
        assert "lower `k`" in replies[place][0]["error"]["message"]


def test_a_long_correlation_id_counts_toward_the_reply(ask):
    assert codes(ask({"id": "heavy-0", "k": 50, **PATIENT}, id_bytes=200_000)[0]) == {"too_large"}


def test_many_large_replies_are_not_held_at_once(ask):
    replies = ask(*[{"id": "heavy-0", "k": HEAVY, **PATIENT}] * 24)
    assert [codes(reply) for reply in replies.values()] == [{"too_large"}] * 24


def test_a_costly_request_does_not_hold_up_the_next(ask):
    costly = [{"id": row, "k": 1, "exact": True, "filter": {"named": False}, **PATIENT} for row in range(1000)]
    replies = ask(costly, {"id": 7, "k": 1, **PATIENT})
    assert list(replies) == [1, 0]
    assert [answer["matches"][0]["id"] for answer in replies[0]] == [str(row) for row in range(1000)]


def test_waiting_requests_do_not_hold_up_the_next_and_are_bounded(ask):
    waiting = codec.encode([{"id": 0, "after": [[9, 0]], **PATIENT}] * 4000)  # small on the wire, large in memory
    flood = [waiting] * 15
    replies = ask(*flood, {"id": 7, "k": 1, **PATIENT}, awaited=[len(flood) - 1, len(flood)])
    assert replies.pop(len(flood))[0]["matches"][0]["id"] == "7"
    assert 0 not in replies
    assert [codes(reply) for reply in replies.values()] == [{"overloaded"}] * len(replies)


def test_kafka_refuses_a_batch_that_would_unpack_past_the_limit(capped):
    producer = KafkaProducer(bootstrap_servers=capped.settings.kafka, compression_type="zstd", max_request_size=2**26)
    try:
        producer.send(capped.topics.events, codec.encode({"op": "delete", "id": "none"} | {"pad": bytes(9999)})).get(60)
        with pytest.raises(MessageSizeTooLargeError):
            producer.send(capped.topics.events, bytes(2**24)).get(60)
    finally:
        producer.close()
