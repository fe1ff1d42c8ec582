"""A real worker, driven as an outsider would: the command line, confluent-kafka, msgpack and schemas/."""

import os
import random
import secrets
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.protocol import contract
from tests.protocol.contract import ENCODINGS, decode, encode, golden, validator

FACELEAF = [sys.executable, "-m", "faceleaf"]
CREATE = "create --dim 4 --metric cosine --model example-4 --max-distance 0.5 --min-quality 0.25 --partitions 2"
VARYING = ("took_ms", "generation", "alert_id", "message", "topic", "behind_ms", "at", "as_of", "checksums")
PATIENT = {"timeout_ms": 60_000}


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([*FACELEAF, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def servers(request, tmp_path_factory):
    if given := request.config.getoption("--servers"):
        yield dict(zip(("FACELEAF_KAFKA", "FACELEAF_REDIS"), given.split(","), strict=True))
        return
    kafka, redis = free_ports(2)
    flags = "--dir", tmp_path_factory.mktemp("servers"), "--kafka-port", kafka, "--redis-port", redis
    with running("local", *flags, stdout=subprocess.PIPE, text=True) as local:
        assert local.stdout.readline().startswith("ready")
        yield {"FACELEAF_KAFKA": f"127.0.0.1:{kafka}", "FACELEAF_REDIS": f"redis://127.0.0.1:{redis}"}


class Outsider:
    """Speaks one encoding, and checks all that it hears against the schemas."""

    def __init__(self, bootstrap, gallery, encoding, worker):
        self.connection = {"bootstrap.servers": bootstrap}
        self.gallery, self.encoding = gallery, encoding
        self._producer = Producer(self.connection)
        self._consumer = Consumer(
            self.connection | {"group.id": gallery, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        )
        self._heard = {}
        self._worker = worker
        for kind, partitions in (("reply", 2), ("rejection", 1), ("alert", 1)):
            self.listen(contract.topic(kind, gallery), partitions)

    def close(self):
        self._consumer.close()
        del self._producer

    def listen(self, topic, partitions):
        self._consumer.incremental_assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in range(partitions)])

    def send(self, kind, message, partition=0, **headers):
        """Returns the record's correlation id, and its [partition, offset]."""
        value = message if isinstance(message, bytes) else encode(message, self.encoding)
        correlation, outcomes = b"\xff\x00" + secrets.token_bytes(8), []
        self._producer.produce(
            contract.topic(kind, self.gallery),
            value,
            partition=partition,
            headers={"kafka_correlationId": correlation, **headers},
            on_delivery=lambda *outcome: outcomes.append(outcome),
        )
        self._producer.flush(60)
        ((error, sent),) = outcomes
        assert error is None
        return correlation, [sent.partition(), sent.offset()]

    def record(self, correlation, seconds=60):
        deadline = time.monotonic() + seconds
        while correlation not in self._heard:
            assert self._worker.poll() is None, "the worker exited"
            if time.monotonic() > deadline:
                raise TimeoutError("the worker sent nothing with this correlation id")
            if (record := self._consumer.poll(0.1)) is not None and not record.error():
                self._heard[dict(record.headers())["kafka_correlationId"]] = record
        return self._heard[correlation]

    def hear(self, kind, correlation, seconds=60):
        record = self.record(correlation, seconds)
        assert record.topic() == contract.topic(kind, self.gallery)
        validator(kind).validate(message := decode(record.value(), self.encoding))
        return message

    def ask(self, request, seconds=60):
        return self.hear("reply", self.send("request", request)[0], seconds)

    def insist(self, request):
        """For a request with a short timeout, which a worker that is starting or busy may drop."""
        for _ in range(40):
            with suppress(TimeoutError):
                return self.ask(request, seconds=6)
        raise TimeoutError("the worker never answered")


@pytest.fixture(scope="module", params=ENCODINGS)
def outsider(request, servers):
    """Of a gallery that has had the golden events, and no others."""
    gallery = f"wire-{secrets.token_hex(4)}"
    env = os.environ | servers | {"FACELEAF_GALLERY": gallery}
    subprocess.run([*FACELEAF, *CREATE.split()], env=env, check=True)
    with (
        running("serve", "--metrics-port", 0, env=env) as worker,
        closing(Outsider(servers["FACELEAF_KAFKA"], gallery, request.param, worker)) as outsider,
    ):
        for value in golden("event", outsider.encoding).values():
            outsider.last_event, position = outsider.send("event", value)
        deadline = time.monotonic() + 240
        while "error" in outsider.insist({"op": "describe", "after": [position]}):
            assert time.monotonic() < deadline, "the worker never caught up"
        yield outsider


def steady(message):
    """Without what differs from run to run."""
    if isinstance(message, list):
        return [steady(each) for each in message]
    if isinstance(message, dict):
        return {name: "…" if name in VARYING else steady(value) for name, value in message.items()}
    return round(message, 5) if isinstance(message, float) else message


def expected(kind, name):
    return steady(decode(golden(kind, "json")[name], "json"))


def test_golden_requests_get_the_golden_replies(outsider):
    for name, value in golden("request", outsider.encoding).items():
        assert steady(outsider.insist(value)) == expected("reply", name), name


def test_the_golden_rejection_and_alert(outsider):
    rejection = outsider.hear("rejection", outsider.last_event)
    assert steady(rejection) == expected("rejection", "refused")
    assert rejection["topic"] == contract.topic("event", outsider.gallery)
    correlation, _ = outsider.send("sighting", golden("sighting", outsider.encoding)["watched"])
    assert steady(outsider.hear("alert", correlation)) == expected("alert", "watched")


def test_a_cursor_leads_through_the_pages(outsider):
    first = outsider.ask({"op": "faces", "person": "Zoë", "limit": 1, **PATIENT})
    second = outsider.ask({"op": "faces", "person": "Zoë", "limit": 1, "cursor": first["cursor"], **PATIENT})
    assert sorted(face["id"] for page in (first, second) for face in page["faces"]) == ["f1", "f3"]
    assert second["cursor"] is None


def test_the_headers_choose_the_reply_topic_and_partition(outsider):
    topic, admin = contract.topic("reply", outsider.gallery) + ".mine", AdminClient(outsider.connection)
    admin.create_topics([NewTopic(topic, 3)])[topic].result(60)
    while len(admin.list_topics(topic, 60).topics[topic].partitions) < 3:
        time.sleep(0.05)
    outsider.listen(topic, 3)
    for partition in (2, 1):
        address = {"kafka_replyTopic": topic, "kafka_replyPartition": struct.pack(">i", partition)}
        record = outsider.record(outsider.send("request", {"op": "describe", **PATIENT}, **address)[0])
        assert (record.topic(), record.partition()) == (topic, partition)


def test_each_error_has_its_documented_code(outsider):
    face = {"vector": [1, 0, 0, 0], "model": "example-4"}
    requests = {
        "bad_field": {"id": "f1", "filter": {"cameras": ["door"]}},
        "wrong_model": face | {"model": "other"},
        "too_large": {"id": "f1", "k": 1001},
        "malformed": 5,
    }
    replies = outsider.ask([*requests.values(), {"id": "f1", **PATIENT}])
    assert [reply["error"]["code"] for reply in replies[:-1]] == list(requests) and replies[-1]["matches"]
    assert outsider.insist({"id": "f1", "after": [[0, 10**9]], "timeout_ms": 500})["error"]["code"] == "stale"
    correlation, _ = outsider.send("event", face | {"id": "blurred", "quality": 0.1})
    assert outsider.hear("rejection", correlation)["code"] == "low_quality"


def test_after_gives_read_your_writes_on_every_partition(outsider):
    rng = random.Random(0)
    for number in range(10):
        face = {"vector": [0, 0, -rng.random(), -rng.random()], "model": "example-4"}
        _, added = outsider.send("event", face | {"id": f"new{number}"}, number % 2)
        assert outsider.ask(face | {"after": [added], **PATIENT})["matches"][0]["id"] == f"new{number}"
        _, deleted = outsider.send("event", {"op": "delete", "id": f"new{number}"}, number % 2)
        assert outsider.ask(face | {"after": [deleted], **PATIENT})["matches"] == []
