"""What a client does with Kafka alone, when no worker runs."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from faceleaf import AsyncClient, Client, errors
from faceleaf.client import UnconfirmedWarning, checks, pacing, writes
from faceleaf.client.writer import TopicSender
from faceleaf.kafka import Producer, timeouts
from faceleaf.kafka.kafka_python.administrator import Administrator
from faceleaf.local import Child, KafkaServer
from faceleaf.protocol import codec
from tests.harness import KAFKA_CLIENTS, freeze, random_faces, wait_for

(FACE,) = random_faces(1)


@pytest.fixture(scope="module")
def guarded(new_module_gallery):
    return new_module_gallery().create(model="m1", min_quality=0.5, max_distance=0.4)


@pytest.mark.parametrize(
    ("vector", "fields", "error"),
    [
        (FACE[:8], {}, errors.BadVector),
        (FACE, {"model": "m2"}, errors.WrongModel),
        (FACE, {"quality": 0.1}, errors.LowQuality),
    ],
)
def test_what_the_gallery_would_refuse_raises_at_the_call(guarded, vector, fields, error):
    client = guarded.client(model="m1")
    for write in (client.upsert, client.sight):
        with pytest.raises(error):
            write("f", vector, **fields)
    with pytest.raises(error):
        client.publish([{"id": "f", "vector": vector, **fields}])
    assert client.flush() == []


def test_a_long_lived_client_follows_changed_settings(new_gallery, monkeypatch):
    monkeypatch.setattr(checks, "_REREAD_SECONDS", 0)
    gallery = new_gallery().create(partitions=1)
    client = gallery.client()
    with pytest.raises(errors.BadField, match="no threshold"):
        client.sight("s", FACE)
    gallery.run("configure", "--max-distance", 0.4)
    client.sight("s", FACE)
    with pytest.raises(errors.BadVector, match="NaN"):
        client.sight("s", FACE * np.nan)
    client.flush()
    assert len(gallery.records(gallery.topics.sightings)) == 1


def test_without_a_worker_publish_goes_on_and_closing_warns_once(guarded, monkeypatch):
    monkeypatch.setattr(writes, "_NO_WORKER_SECONDS", 0.1)
    monkeypatch.setattr(pacing, "_PROBE_SECONDS", 0.1)
    before = len(guarded.messages(guarded.topics.events))
    with pytest.warns(UnconfirmedWarning, match="unconfirmed") as caught, Client(settings=guarded.settings) as client:
        client.publish({"op": "delete", "id": number} for number in range(7000))
    assert [warning.category for warning in caught].count(UnconfirmedWarning) == 1
    assert len(guarded.messages(guarded.topics.events)) == before + 7000


def test_an_id_goes_where_a_producer_that_keys_by_id_sends_it(new_gallery):
    gallery, ids = new_gallery().create(partitions=5), [*(f"face-{'x' * size}" for size in range(8)), "Zoë", "41"]
    client = gallery.client()
    theirs = {each: gallery.send(b"[]", partition=None, key=each.encode())[0] for each in ids}
    client.publish({"op": "delete", "id": each} for each in ids)
    client.delete(41)
    client.flush()
    records = gallery.records(gallery.topics.events)
    ours = {(str(event["id"]), record.partition) for record in records for event in codec.decode(record.value).messages}
    assert ours == set(theirs.items())
    assert {record.key for record in records if record.value == codec.encode({"op": "delete", "id": 41})} == {b"41"}


def test_events_that_reach_other_faces_are_appended_strictly_in_order(new_gallery):
    gallery = new_gallery().create(partitions=5)
    client = gallery.client()
    for step in range(0, 30, 3):
        client.label(step, step)
        client.rename(step + 1, "x")
        client.unwatch(step + 2)
    client.flush()
    times = {}
    for record in gallery.records(gallery.topics.events):
        (event,) = codec.decode(record.value).messages
        times[event.get("id", event.get("person"))] = record.timestamp
    assert all(times[step] < times[step + 1] for step in range(29))


@pytest.mark.parametrize("kafka_client", KAFKA_CLIENTS)
def test_a_failed_write_reaches_its_own_thread_and_spoils_no_later_one(new_gallery, kafka_client):
    gallery = new_gallery(kafka_client=kafka_client).create(partitions=1)
    topic, client = gallery.topics.events, gallery.client()
    gallery.kafka_admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": "1000"})])
    wait_for(lambda: gallery.cluster.configs([topic])[topic]["max.message.bytes"] == "1000")
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(client.upsert, "large", FACE, ref="x" * 2000).result()
        with pytest.raises(errors.Timeout):
            client.search(FACE, timeout=0.01)
        client.upsert("small", FACE)
        client.flush()
        with pytest.raises(errors.TooLarge, match=r"max\.message\.bytes"):
            other_thread.submit(client.flush).result()
        other_thread.submit(client.upsert, "later", FACE).result()
        other_thread.submit(client.flush).result()
    assert [event["id"] for event in gallery.messages(topic)] == ["small", "later"]


def test_requests_wait_for_a_write_that_kafka_acknowledges_without_an_offset(new_gallery, monkeypatch):
    """As it can after a change of leader."""
    note = TopicSender._note
    monkeypatch.setattr(TopicSender, "_note", lambda writer, ack: note(writer, ack._replace(offset=-1)))
    client = new_gallery().create(partitions=1).client()
    for offset in range(2):
        client.upsert("f", FACE)
        assert client.flush() == [(0, offset)]


def test_requests_spread_over_added_partitions(new_gallery, monkeypatch):
    monkeypatch.setattr(timeouts, "METADATA_AGE", 0.2)
    gallery = new_gallery().create(partitions=1)
    client, topic = gallery.client(), gallery.topics.search
    client.submit(FACE)
    gallery.kafka_admin.create_partitions({topic: 3})

    def reaches_all():
        client.submit(FACE)
        ends = gallery.cluster.ends(gallery.cluster.topic(topic))
        return len(ends) == 3 and all(ends.values())

    wait_for(reaches_all)


def test_a_client_that_keeps_writing_opens_no_further_admin_connection(guarded, monkeypatch):
    monkeypatch.setattr(timeouts, "METADATA_AGE", 0)
    client, askers, describe = guarded.client(model="m1"), [], Administrator.describe
    client.sight("s", FACE)
    monkeypatch.setattr(Administrator, "describe", lambda admin, names: askers.append(admin) or describe(admin, names))

    def has_asked_often():
        client.sight("s", FACE)
        client.delete("none")
        return len(askers) >= 6

    wait_for(has_asked_often)
    assert len(set(askers)) == 1


def test_the_asyncio_client_waits_for_room_without_blocking_the_loop(guarded, monkeypatch):
    async def use():
        async with AsyncClient(settings=guarded.settings) as client:
            await client.delete("connecting")
            with monkeypatch.context() as patch:
                patch.setattr(Producer, "is_full", True)
                cancelled, waiting = (asyncio.create_task(client.delete(each)) for each in ("cancelled", "waiting"))
                await asyncio.sleep(0.05)
                assert not waiting.done()
                cancelled.cancel()
            await waiting
            await client.close(confirm=False)

    asyncio.run(use())
    ids = [event["id"] for event in guarded.messages(guarded.topics.events)]
    assert "waiting" in ids and "cancelled" not in ids


@pytest.mark.parametrize("writes_again", [False, True])
def test_requests_stop_waiting_for_offsets_of_a_topic_that_was_made_again(new_gallery, writes_again):
    gallery = new_gallery().create(partitions=1)
    client, topic = gallery.client(), gallery.topics.events
    for number in range(3):
        client.delete(number)
    assert client.flush() == [(0, 2)]
    gallery.cluster.delete_topics([topic])
    wait_for(lambda: not gallery.cluster.existing([topic]))
    gallery.cluster.create_topic(topic, 1, None, {})
    if writes_again:
        client.delete("new")
    with pytest.raises(errors.Timeout):
        client.search(FACE, timeout=0.01)
    assert gallery.messages(gallery.topics.search)[-1].get("after") == ([[0, 0]] if writes_again else None)


ENDING = """
import sys, time
from faceleaf import Client
from faceleaf.client import core, shutdown
core.DELIVERY_SECONDS, shutdown._SIGTERM_SECONDS = map(float, sys.argv[2:])
client = Client()
client.delete("first")
client.flush()
print("connected", flush=True)
input()
client.delete(sys.argv[1])
print("written", flush=True)
input()
"""


def test_a_program_that_ends_with_writes_unsent_sends_them_or_says_so_and_fails(new_gallery, tmp_path):
    with KafkaServer(tmp_path) as kafka, new_gallery(kafka=kafka.bootstrap) as gallery, ExitStack() as stack:
        gallery.cluster.create_topic(gallery.topics.events, 1, None, {})
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"env": os.environ | gallery.env}
        ends, lost, sent = programs = [
            stack.enter_context(Child([sys.executable, "-c", ENDING, *arguments], bufsize=0, **options))
            for arguments in (("ends", "4", "60"), ("lost", "60", "0.2"), ("sent", "60", "60"))
        ]
        assert [program.stdout.readline() for program in programs] == [b"connected\n"] * 3
        freeze(kafka.pid)
        try:
            for program in programs:
                program.stdin.write(b"\n")
                assert program.stdout.readline() == b"written\n"
            ends.stdin.write(b"\n")
            lost.terminate()
            sent.terminate()
            assert (ends.wait(60), lost.wait(60)) == (1, -signal.SIGTERM)
            time.sleep(0.1)
            assert sent.poll() is None
        finally:
            os.kill(kafka.pid, signal.SIGCONT)
        assert all(b"did not acknowledge 1 records" in program.stderr.read() for program in (ends, lost))
        assert (sent.wait(60), sent.stderr.read()) == (-signal.SIGTERM, b"")
        assert "sent" in [event["id"] for event in gallery.messages(gallery.topics.events)]
