"""The broker forbids topic settings as a hosted one does. It restarts, its topics change, and clients misuse them."""

import os
import time
from contextlib import closing

import psutil
import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from faceleaf.admin import continuity, topics
from faceleaf.protocol import codec
from tests.faults.rig import faults
from tests.faults.rig.fleet import PARTITIONS
from tests.faults.rig.other_kafkas import HostedKafka
from tests.harness import Gallery, random_faces, wait_for
from tests.kafka.raw import append_raw

HOUR_MS = 3_600_000
REQUEST = {"vector": random_faces(1).tobytes(), "timeout_ms": 60_000}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with HostedKafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(new_module_fleet, kafka):
    return new_module_fleet(kafka=kafka, roles=["ingest", "search"]).start()


def ask(gallery, name, reply_topic=None, **options):
    headers = [(codec.CORRELATION_ID, name), *([(codec.REPLY_TOPIC, reply_topic.encode())] if reply_topic else [])]
    gallery.send(REQUEST, topic=gallery.topics.search, headers=headers, **options)


def answered(gallery):
    """The correlation ids of the good replies."""
    records = gallery.records(gallery.topics.replies)
    good = (record for record in records if b"matches" in record.value)
    return {dict(record.headers).get(codec.CORRELATION_ID) for record in good}


def assert_stops_loudly(worker, cause):
    assert worker.wait(120) == 1
    last_words = worker.output().splitlines()[-1]
    assert cause in last_words and "faceleaf reattach" in last_words


def test_a_gallery_works_without_the_optional_settings_and_doctor_names_what_is_lost(fleet):
    gallery = fleet.gallery
    configs = gallery.cluster.configs([gallery.topics.sightings])[gallery.topics.sightings]
    assert (configs["message.timestamp.type"], configs["compression.type"]) == ("LogAppendTime", "producer")
    report = " ".join(gallery.run("doctor", status=None).output.split())
    assert "set segment.ms=150000" in report and "set compression.type=uncompressed" in report
    fleet.verify()


def test_create_says_what_it_needs_of_a_host_that_forbids_a_needed_setting(fleet):
    with Gallery(fleet.gallery.settings.model_copy(update={"gallery": "strict"}), None) as gallery:
        error = " ".join(
            gallery.run("create", "--dim", 4, "--metric", "l2", "--max-distance", 1, status=1).stderr.split()
        )
    for words in ("cannot be set on this plan", "administrator", "message.timestamp.type=LogAppendTime"):
        assert words in error


def test_the_broker_is_killed(fleet, kafka):
    with fleet.under_traffic():
        faults.restart_broker(fleet, kafka, "kill")


def test_a_broker_that_lost_its_tail_and_reused_the_offsets_stops_workers_until_reattached(fleet, kafka):
    traffic, gallery = fleet.traffic, fleet.gallery
    traffic.write(traffic.upsert("gone"), partition=0)
    traffic.write({"op": "delete", "id": "gone"}, partition=1)
    fleet.verify()
    fleet.eventually(lambda: not any(state.tombstones for state in gallery.store().states()))
    (segment,) = kafka.directory.glob(f"data/{gallery.topics.events}-0/*.log")
    size = segment.stat().st_size
    traffic.write(traffic.upsert("f1"), traffic.upsert("f2"))
    fleet.verify()
    applied = gallery.store().positions()[0].offset

    fleet.remove(*fleet.workers)
    kafka.kill()
    os.truncate(segment, size)  # as a power cut does: Kafka does not wait for the disk
    kafka.start()
    traffic.reconnect(PARTITIONS, forget=[0])
    traffic.write({"op": "delete", "id": "f1"})
    assert (0, applied - 1) in traffic.after
    traffic.write(traffic.upsert("f2"))
    for worker in [*map(fleet.serve, fleet.roles), *fleet.other_slices.values()]:
        assert_stops_loudly(worker, "has lost records of partition 0")

    gallery.run("reattach", "--yes")
    fleet.fill_places()
    fleet.verify()


def test_an_open_transaction_is_reported_and_its_marker_is_not_taken_for_a_rewritten_log(fleet):
    gallery, topic = fleet.gallery, fleet.gallery.cluster.topic(fleet.gallery.topics.events)
    with closing(KafkaProducer(bootstrap_servers=gallery.settings.kafka, transactional_id="camera")) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        aborted = producer.send(topic.name, codec.encode({"op": "delete", "id": "f2"}), partition=0).get(60).offset
        place = f"partition 0 of {topic.name} does not get past offset {aborted}"
        fleet.eventually(lambda: any(place in each["cause"] for each in fleet.workers[0].logged("is stuck")))
        producer.abort_transaction()
    fleet.eventually(lambda: fleet.has_ingested([(0, aborted + 1)]))
    positions = gallery.store().positions()
    assert gallery.cluster.first_since(topic, positions[0].time + 1)[0] < positions[0].offset
    assert not continuity.rewound(gallery.cluster, topic, positions)
    fleet.verify()


@pytest.mark.parametrize("skew_ms", [HOUR_MS, -HOUR_MS])
def test_clocks_that_are_an_hour_off_have_no_effect(fleet, skew_ms):
    traffic, now = fleet.traffic, int(time.time() * 1000)
    traffic.write(traffic.upsert("f1"), traffic.upsert("f2"), partition=1, timestamp_ms=now + skew_ms)
    traffic.write({"op": "delete", "id": "f1"}, traffic.upsert("f2"), partition=0, timestamp_ms=now - skew_ms)
    fleet.verify()
    ask(fleet.gallery, name := b"skew %d" % skew_ms, timestamp_ms=now + skew_ms)
    wait_for(lambda: name in answered(fleet.gallery))


def test_a_reply_goes_to_no_topic_but_an_existing_reply_topic(fleet):
    def count_dropped():  # under slices, by whichever worker merges the request
        searchers = fleet.workers[1], *fleet.other_slices.values()
        return sum(each.metric("faceleaf_replies_dropped_total", cause="address") for each in searchers)

    gallery = fleet.gallery
    events = gallery.cluster.topic(gallery.topics.events)
    ends, dropped = gallery.cluster.ends(events), count_dropped()
    missing = [f"{gallery.topics.replies}.missing-{number}" for number in range(50)]
    for topic in [events.name, f"{gallery.name}-elsewhere", *missing]:
        ask(gallery, b"misdirected", topic)
    # It waits on the same partition, and would be shed if each of those held the worker up for a second.
    gallery.send(
        REQUEST | {"timeout_ms": 20_000}, topic=gallery.topics.search, headers=[(codec.CORRELATION_ID, b"next")]
    )

    wait_for(lambda: b"next" in answered(gallery))
    wait_for(lambda: count_dropped() == dropped + 52)
    assert gallery.cluster.ends(events) == ends
    assert not gallery.cluster.existing([f"{gallery.name}-elsewhere", *missing])
    assert b"misdirected" not in answered(gallery)


def test_a_delete_that_waits_for_ingest_makes_answers_stale_and_its_backlog_stays_in_kafka(fleet):
    traffic, gallery = fleet.traffic, fleet.gallery
    traffic.write(traffic.upsert("f3"))
    fleet.verify()
    fleet.workers[0].stop()
    fleet.remove(fleet.workers[0])
    traffic.write({"op": "delete", "id": "f3"})
    overdue = time.monotonic() + traffic.max_staleness

    backlog_bytes = 240 * 900_000
    for number in range(240):
        traffic.write(traffic.upsert("f4") | {"ignored": bytes(900_000)}, partition=number % PARTITIONS)
    time.sleep(max(0, overdue - time.monotonic()))
    assert "f3" in gallery.stored()
    too_late = {"timeout", "unavailable"} if fleet.other_slices else {"timeout"}  # the merger names a late slice
    assert fleet.eventually(lambda: {traffic.search(own_writes=False, timeout=1).result()} - too_late) == {"stale"}

    with fleet.traps.gate("read") as holding:
        fleet.fill_places()
        ingester = psutil.Process(*fleet.eventually(holding))
        sizes = [ingester.memory_info().rss]
    fleet.eventually(lambda: sizes.append(ingester.memory_info().rss) or fleet.has_ingested(traffic.after))
    assert max(sizes) - sizes[0] < backlog_bytes / 2
    fleet.verify()


def test_an_hours_backlog_of_requests_is_shed(fleet):
    gallery, now = fleet.gallery, int(time.time() * 1000)
    topic = gallery.topics.search

    def probe():
        return gallery.producer.send(topic, b"[]", partition=1, timestamp_ms=now - HOUR_MS).get(60)

    def stamp_by(clock):
        configs = {"message.timestamp.type": clock, "retention.ms": str(2 * HOUR_MS)}
        gallery.kafka_admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, configs)])
        wait_for(lambda: (probe().timestamp == now - HOUR_MS) == (clock == "CreateTime"))

    def flood(request, times):
        value, headers = codec.encode(request), [(codec.CORRELATION_ID, b"expired")]
        sent = [gallery.producer.send(topic, value, headers=headers, partition=0, timestamp_ms=at) for at in times]
        return [future.get(60) for future in sent]

    fleet.workers[1].stop()
    fleet.remove(fleet.workers[1])
    gallery.kafka_admin.delete_records({TopicPartition(topic, 0): -1})  # other tests' requests are not as old
    stamp_by("CreateTime")  # the only way to date requests back
    assert flood(REQUEST, range(now - HOUR_MS, now - 120_000, 1000))[0].timestamp == now - HOUR_MS
    stamp_by("LogAppendTime")
    flood(REQUEST | {"timeout_ms": 1}, [now] * 500)
    ask(gallery, b"fresh")

    fleet.fill_places()
    if fleet.other_slices:  # they have already answered that a slice is missing
        fleet.eventually(fleet.every_worker_answers)
        ask(gallery, b"fresh")
    wait_for(lambda: b"fresh" in answered(gallery), every=0.5)
    assert b"expired" not in answered(gallery)
    assert 0 < fleet.workers[1].metric("faceleaf_requests_total", outcome="shed") < 1000, "old ones go unread"


def test_added_partitions_are_read(fleet):
    gallery, traffic = fleet.gallery, fleet.traffic
    gallery.cluster.ends(gallery.cluster.topic(gallery.topics.events))  # so that it knows the old partitions
    gallery.kafka_admin.create_partitions(
        {gallery.topics.events: PARTITIONS + 2, gallery.topics.search: PARTITIONS + 2}
    )
    wait_for(lambda: len(gallery.cluster.topic(gallery.topics.search).partitions) > PARTITIONS)
    assert len(gallery.cluster.ends(gallery.cluster.topic(gallery.topics.events))) == PARTITIONS + 2
    traffic.reconnect(PARTITIONS + 2)
    traffic.write(traffic.upsert("f5"), partition=PARTITIONS + 1)
    traffic.client = gallery.client()
    with fleet.under_traffic():
        ask(gallery, b"on a new partition", partition=PARTITIONS + 1)
    wait_for(lambda: b"on a new partition" in answered(gallery))
    assert gallery.store().positions()[PARTITIONS + 1].offset


def test_records_that_kafka_dropped_unread_stop_ingest_until_reattached(fleet):
    gallery, ingester = fleet.gallery, fleet.workers[0]
    with fleet.traps.gate("read") as holding:
        fleet.traffic.write(fleet.traffic.upsert("f6"))
        fleet.eventually(holding)
        # More than a consumer fetches ahead. They change nothing, so the model still holds.
        for _ in range(24):
            _, offset = gallery.send({"op": "delete", "id": "nobody", "ignored": bytes(900_000)})
        gallery.kafka_admin.delete_records({TopicPartition(gallery.topics.events, 0): offset + 1})
    assert_stops_loudly(ingester, "no longer holds")

    gallery.run("reattach", "--yes")
    fleet.replace(ingester)
    fleet.verify()


def test_malformed_batches_hold_up_no_worker(fleet):
    gallery, nothing = fleet.gallery, codec.encode({"op": "delete", "id": "nobody"})
    append_raw(gallery.settings, gallery.topics.events, [(-2, nothing, [])], partition=1)
    append_raw(gallery.settings, gallery.topics.events, [(None, nothing, [])] * 2, partition=2, numbers=[0, 1000])
    append_raw(gallery.settings, gallery.topics.search, [(-2, codec.encode(REQUEST), [])])
    for partition in (1, 2):
        fleet.traffic.write(fleet.traffic.upsert(f"f{partition}"), partition=partition)
    ask(gallery, b"after a malformed batch")
    fleet.verify()
    wait_for(lambda: b"after a malformed batch" in answered(gallery))


def test_a_damaged_batch_is_reported_until_it_is_deleted(fleet, kafka):
    gallery, topic, value = fleet.gallery, fleet.gallery.topics.events, codec.encode({"op": "delete", "id": "damaged"})
    fleet.workers[0].stop()
    fleet.remove(fleet.workers[0])
    offset = append_raw(gallery.settings, topic, [(None, value, [])], partition=2)
    (segment,) = kafka.directory.glob(f"data/{topic}-2/*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().rindex(value))
        file.write(b"\0")
    fleet.fill_places()
    ingester, place = fleet.workers[0], f"partition 2 of {topic}"

    def reported():
        causes = [entry["cause"] for entry in ingester.logged("") if entry["level"] != "info"]
        return any(place in each and f"offset {offset}" in each for each in causes)

    fleet.eventually(reported, every=0.2)
    assert ingester.metric("faceleaf_errors_total", part="ingest")
    fleet.eventually(lambda: fleet.traffic.search(own_writes=False, timeout=1).result() == "stale")

    gallery.kafka_admin.delete_records({TopicPartition(topic, 2): offset + 1})
    assert_stops_loudly(ingester, "no longer holds")
    gallery.run("reattach", "--yes")
    fleet.replace(ingester)
    fleet.verify()


def test_a_topic_that_was_made_again_stops_workers_until_reattached(fleet):
    gallery, admin = fleet.gallery, fleet.gallery.kafka_admin
    old = gallery.cluster.topic(gallery.topics.events)
    admin.delete_topics([old.name])
    wait_for(lambda: not gallery.cluster.existing([old.name]))
    topics.create_missing(gallery.cluster, topics.plans(gallery.name, PARTITIONS))
    assert gallery.cluster.topic(old.name).id != old.id
    late = fleet.serve("search")
    for worker in (*fleet.workers, *fleet.other_slices.values()):
        assert_stops_loudly(worker, "was deleted")
    assert_stops_loudly(late, "made again")

    gallery.run("reattach", "--yes")
    fleet.traffic.reconnect(PARTITIONS, forget=range(PARTITIONS + 2))
    fleet.replace(*fleet.workers)
    fleet.verify()
    with fleet.under_traffic():
        pass
