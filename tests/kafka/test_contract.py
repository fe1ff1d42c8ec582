"""What `faceleaf.kafka` promises, on a real broker and on both back ends."""

import logging
import os
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import confluent_kafka
import pytest
from kafka import KafkaAdminClient, KafkaProducer

from faceleaf.errors import Overloaded, TooLarge
from faceleaf.kafka import (
    Ack,
    Cluster,
    KafkaFailure,
    MissingTopic,
    OffsetOutOfRange,
    PartitionCounts,
    Refused,
    Replicas,
    TopicPartition,
    is_final,
    join_group,
    open_producer,
    partition_for,
    read_partitions,
    timeouts,
)
from tests.harness import KAFKA_CLIENTS, wait_for
from tests.kafka.raw import append_raw

# From Kafka's own test of Utils.murmur2.
JAVA_HASHES = {b"21": -973932308, b"foobar": -790332482, b"a-little-bit-long-string": -985981536, b"abc": 479470107}


def read(consumer, count):
    records = []

    def has_enough():
        records.extend(record for run in consumer.poll(0.1).values() for record in run)
        return len(records) >= count

    wait_for(has_enough, seconds=40, every=0)
    return records


def values(consumer, count):
    return [record.value for record in read(consumer, count)]


def from_start(settings, topic, **options):
    return read_partitions(settings, {TopicPartition(topic, 0): 0}, **{"fetch_wait": 0.05} | options)


def add_partitions(settings, topic, count):
    with KafkaAdminClient(bootstrap_servers=settings.kafka) as admin:
        admin.create_partitions({topic: count})


# Producing


def test_records_sent_together_arrive_in_order_with_one_outcome(settings, producer, new_topic):
    topic, outcomes = new_topic(2), []
    sent = [(b"%d" % number, [("number", b"%d" % number)] * (number % 2)) for number in range(50)]
    producer.send_together(topic, 1, sent, outcomes.append)
    assert producer.flush(60)
    assert [(ack.partition, ack.offset) for ack in outcomes] == [(1, 49)]
    with read_partitions(settings, {TopicPartition(topic, 1): 0}) as consumer:
        assert [(record.value, list(record.headers)) for record in read(consumer, 50)] == sent


def test_a_record_arrives_as_it_was_sent_and_where_its_ack_says(settings, producer, new_topic):
    topic, headers = new_topic(2), [("a", b"1"), ("é", b""), ("a", b"2")]
    with read_partitions(settings, {TopicPartition(topic, 1): 0}, fetch_wait=4) as consumer:
        ack = producer.deliver(topic, b"value", key=b"key", partition=1, headers=headers)
        (record,) = read(consumer, 1)
    assert ack == Ack(topic, 1, 0, record.timestamp) == (record.topic, record.partition, record.offset, ack.timestamp)
    assert (record.key, record.value, list(record.headers)) == (b"key", b"value", headers)
    assert abs(ack.timestamp / 1000 - time.time()) < 60


def test_keys_go_where_java_sends_them(producer, new_topic):
    topic = new_topic(7)
    for key, java_hash in JAVA_HASHES.items():
        assert partition_for(key, 2**31) == java_hash & 0x7FFFFFFF
    for key in [*JAVA_HASHES, *(bytes(range(250 - size, 250)) for size in range(1, 10))]:
        assert producer.deliver(topic, b"", key=key).partition == partition_for(key, 7)


def test_records_keep_their_order_through_a_small_buffer(settings, new_topic):
    topic, acks, sent = new_topic(), [], [b"%d" % number for number in range(300)]
    with open_producer(settings, most_unsent_bytes=20_000) as producer:
        for value in sent:
            producer.send(topic, value, done=acks.append)
        assert producer.flush(60)
    assert [ack.offset for ack in acks] == list(range(300))
    with from_start(settings, topic) as consumer:
        assert values(consumer, 300) == sent


def test_a_send_that_may_not_wait_is_overloaded_and_closing_fails_the_unsent(settings):
    outcomes = []
    with open_producer(settings, idempotent=False, most_unsent_bytes=1) as producer:
        for _ in range(2):
            producer.send("contract-absent", b"", done=outcomes.append, wait=False)
        assert list(map(type, outcomes)) == [Overloaded]
        producer.close(0)
    producer.send("contract-absent", b"", done=outcomes.append)
    assert list(map(type, outcomes)) == [Overloaded, KafkaFailure, KafkaFailure]
    assert not any(map(is_final, outcomes))


def test_a_write_that_fails_for_good_does_not_stop_later_ones(settings, new_topic):
    topic, compacted = new_topic(max_message_bytes=2000), new_topic(cleanup_policy="compact")
    failures = [
        (TooLarge, topic, bytes(5000), 0),  # for the broker
        (TooLarge, topic, bytes(2**20 + 1), 0),  # for the library
        (Refused, compacted, b"has no key", 0),
        (Refused, topic, b"", 5),
        (MissingTopic, "contract-absent", b"", 0),
    ]
    with open_producer(settings) as producer:
        for offset, (kind, name, value, partition) in enumerate(failures):
            with pytest.raises(kind) as failure:
                producer.deliver(name, value, partition=partition)
            assert is_final(failure.value)
            assert producer.deliver(topic, b"good").offset == offset


def test_a_callback_that_raises_is_logged_and_stops_no_other(producer, new_topic, caplog):
    topic = new_topic()
    producer.send(topic, b"", done=lambda _: 1 / 0)
    assert producer.deliver(topic, b"").offset == 1
    assert [entry.levelno for entry in caplog.records if "callback" in entry.message] == [logging.ERROR]


def test_a_topic_that_is_made_again_is_written_and_read_again(settings, cluster, new_topic):
    topic = new_topic()
    with open_producer(settings) as producer, from_start(settings, topic) as consumer:
        for _ in range(3):
            producer.deliver(topic, b"old")
        assert values(consumer, 3) == [b"old"] * 3
        old = cluster.topic(topic)
        cluster.delete_topics([topic])
        wait_for(lambda: not cluster.existing([topic]))
        with pytest.raises(MissingTopic):
            cluster.ends(old)
        new_topic(name=topic)
        assert producer.deliver(topic, b"new").offset == 0
        assert values(consumer, 1) == [b"new"]
    assert cluster.topic(topic).id != old.id
    assert cluster.ends(old) == {0: 1}


# Consuming


def test_seek_pause_and_resume_skip_and_repeat_nothing(settings, producer, new_topic):
    topic = new_topic()
    place = TopicPartition(topic, 0)
    for value in b"a", b"b", b"c":
        producer.deliver(topic, value)
    with from_start(settings, topic) as consumer:
        consumer.seek(place, 1)
        assert consumer.position(place) == 1
        assert values(consumer, 2) == [b"b", b"c"]
        assert consumer.position(place) == consumer.end(place) == 3

        consumer.pause([place])
        producer.deliver(topic, b"d")
        assert (consumer.poll(0.2), consumer.paused()) == ({}, {place})
        consumer.resume([place])
        assert (values(consumer, 1), consumer.paused()) == ([b"d"], set())

        consumer.seek(place, 2)
        consumer.pause([place])
        assert (consumer.poll(0.1), consumer.position(place)) == ({}, 2)
        consumer.resume([place])
        assert values(consumer, 2) == [b"c", b"d"]


def test_the_position_passes_markers_and_aborted_records(settings, cluster, new_topic):
    topic = new_topic()
    place = TopicPartition(topic, 0)
    writer = confluent_kafka.Producer({"bootstrap.servers": settings.kafka, "transactional.id": topic, "log_level": 0})
    writer.list_topics(topic)
    writer.init_transactions()
    for value, finish in (b"kept", writer.commit_transaction), (b"aborted", writer.abort_transaction):
        writer.begin_transaction()
        writer.produce(topic, value)
        writer.flush()
        finish()
    for start, expected in (0, [b"kept"]), (1, []):
        with read_partitions(settings, {place: start}, fetch_wait=0.05) as consumer:
            seen, deadline = [], time.monotonic() + 40
            while consumer.position(place) != 4 and time.monotonic() < deadline:
                seen += [record.value for record in consumer.poll(0.1).get(place, [])]
            assert (seen, consumer.position(place)) == (expected, 4)
    assert cluster.holds_later(cluster.topic(topic), 0, range(4), 0)
    assert not cluster.holds_later(cluster.topic(topic), 0, range(1, 4), 0)


def test_a_gap_is_skipped_or_raised_as_asked(settings, cluster, producer, new_topic):
    topic = new_topic()
    for value in b"gone", b"kept":
        producer.deliver(topic, value)
    cluster.delete_records(topic, {0: 1})
    with from_start(settings, topic) as consumer:
        assert values(consumer, 1) == [b"kept"]
    with from_start(settings, topic, skip_gaps=False) as consumer, pytest.raises(OffsetOutOfRange):
        read(consumer, 1)


def test_nulls_and_header_names_that_are_not_utf8_block_nothing(settings, new_topic):
    topic = new_topic()
    odd = [(b"\xff\xfe", b"x"), (b"kept", b"y"), (b"\xed\xa0\x80", None), (b"null", None), (b"", b"")]
    append_raw(
        settings, topic, [(None, None, []), (b"k", b"odd", odd), (b"", b"", [(b"\x80", b"")]), (None, b"last", [])]
    )
    with from_start(settings, topic) as consumer:
        assert [(record.key, record.value, list(record.headers)) for record in read(consumer, 4)] == [
            (None, None, []),
            (b"k", b"odd", [("kept", b"y"), ("null", None), ("", b"")]),
            (b"", b"", []),
            (None, b"last", []),
        ]


def test_every_compression_of_both_libraries_is_read(settings, new_topic):
    topic, codecs = new_topic(compression_type="producer"), ["gzip", "snappy", "lz4", "zstd"]
    value = bytes(1_500_000)  # more than a fetch, once unpacked
    for codec in codecs:
        options = {"compression.type": codec, "message.max.bytes": 2**21}
        writer = confluent_kafka.Producer({"bootstrap.servers": settings.kafka, **options})
        writer.produce(topic, value)
        writer.flush()
        options = {"compression_type": codec, "max_request_size": 2**21, "enable_idempotence": False}
        with KafkaProducer(bootstrap_servers=settings.kafka, **options) as other:
            other.send(topic, value).get(60)
    with from_start(settings, topic, fetch_bytes=2**20) as consumer:
        assert values(consumer, 8) == [value] * 8


# Groups


class Member:
    """Polls on a thread of its own, since a rebalance waits for every member."""

    def __init__(self, stack, settings, group, topics):
        self.assigned, self.revoked, self.values, self.topics = [], [], [], None
        self._stop = Event()
        self.consumer = join_group(settings, group, topics, self._assign, self._revoke, fetch_wait=0.05)
        self._run = stack.enter_context(ThreadPoolExecutor(1)).submit(self._poll)
        stack.callback(self.leave)

    def _assign(self, added):
        self.assigned += added
        return {}

    def _revoke(self, revoked):
        self.revoked += revoked
        self.consumer.pause(revoked)  # which must not outlast the revocation
        positions = {place: self.consumer.position(place) for place in self.consumer.partitions}
        self.consumer.commit({place: positions[place] for place in revoked})

    def _poll(self):
        with self.consumer:
            while not self._stop.is_set():
                if self.topics:
                    self.consumer.subscribe(self.topics)
                    self.topics = None
                for records in self.consumer.poll(0.1).values():
                    self.values += [record.value for record in records]

    def leave(self):
        self._stop.set()
        self._run.result()


def test_only_the_partitions_that_move_stop_also_between_back_ends(settings, cluster, producer, new_topic):
    topic, group = new_topic(4), secrets.token_hex(4)
    (other,) = set(KAFKA_CLIENTS) - {settings.kafka_client}
    for partition in range(4):
        producer.deliver(topic, b"before", partition=partition)
    with ExitStack() as stack:
        first = Member(stack, settings, group, [topic])
        wait_for(lambda: len(first.values) == 4)
        second = Member(stack, settings.model_copy(update={"kafka_client": other}), group, [topic])
        wait_for(lambda: len(second.consumer.partitions) == 2)
        assert first.revoked == second.assigned == second.consumer.partitions
        assert len(first.assigned) == 4
        assert cluster.group_members(group) == 2
        assert cluster.committed(group, cluster.topic(topic)) == {place.partition: 1 for place in first.revoked}

        for partition in range(4):
            producer.deliver(topic, b"after", partition=partition)
        wait_for(lambda: len(first.values) + len(second.values) >= 8)
        assert (first.values[4:], second.values) == ([b"after"] * 2, [b"after"] * 2)
        second.leave()
        wait_for(lambda: len(first.values) == 8)  # nothing was committed after those
        assert len(first.consumer.partitions) == 4
        assert (first.consumer.joined, second.consumer.joined, second.revoked) == (True, False, [])


def test_added_partitions_and_topics_are_read(settings, cluster, producer, new_topic, monkeypatch):
    monkeypatch.setattr(timeouts, "METADATA_AGE", 0.5)
    topic, later = new_topic(), new_topic()
    producer.deliver(topic, b"first")
    counts = PartitionCounts(lambda: cluster)
    assert counts.look_up(topic) == 1
    with ExitStack() as stack:
        member = Member(stack, settings, secrets.token_hex(4), [topic])
        wait_for(lambda: member.values)
        first_client = member.consumer._client
        add_partitions(settings, topic, 2)
        wait_for(lambda: len(member.consumer.partitions) == 2)
        wait_for(lambda: counts.known(topic) == 2)
        producer.deliver(topic, b"second", partition=1)
        producer.deliver(later, b"third")
        member.topics = [topic, later]
        wait_for(lambda: set(member.values) == {b"first", b"second", b"third"})
        if member.consumer._client is first_client:  # one whose join got stuck is replaced, and reads again
            assert (len(member.values), member.revoked) == (3, [])


@pytest.mark.parametrize("partitions_left", [0, 1])
def test_a_deleted_topic_does_not_end_a_membership(partitions_left, settings, cluster, new_topic, monkeypatch):
    monkeypatch.setattr(timeouts, "METADATA_AGE", 0.5)
    kept, deleted, group = new_topic(), new_topic(), secrets.token_hex(4)
    with ExitStack() as stack:
        if not partitions_left:
            other = Member(stack, settings, group, [kept])
            wait_for(lambda: other.consumer.partitions)
        member = stack.enter_context(join_group(settings, group, [kept, deleted], lambda _: {}, fetch_wait=0.05))
        wait_for(lambda: member.poll(0.05) or len(member.partitions) == partitions_left + 1, every=0)
        cluster.delete_topics([deleted])

        def has_let_go():
            member.poll(0.001)
            assert member.joined
            return len(member.partitions) == partitions_left

        wait_for(has_let_go, every=0)


def test_a_member_that_stopped_polling_knows_that_it_is_out(settings, cluster, new_topic, monkeypatch):
    monkeypatch.setattr(timeouts, "MAX_POLL_INTERVAL", 0)
    settings, group, joined = settings.model_copy(update={"kafka_session_timeout": 6}), secrets.token_hex(4), []
    with join_group(settings, group, [new_topic()], lambda _: {}, lambda _: joined.append(member.joined)) as member:
        wait_for(lambda: member.poll(0.05) or member.joined, every=0)
        wait_for(lambda: cluster.group_members(group) == 0)
        wait_for(lambda: member.poll(0.05) or joined, every=0)
        assert joined[0] is False


def test_a_member_starts_where_it_says_and_commits(settings, cluster, producer, new_topic):
    topic, group = new_topic(), secrets.token_hex(4)
    for value in b"a", b"b":
        producer.deliver(topic, value)
    with join_group(settings, group, [topic], lambda added: dict.fromkeys(added, 1), skip_gaps=False) as member:
        assert values(member, 1) == [b"b"]
        member.commit({TopicPartition(topic, 0): 2, TopicPartition("of-another", 0): 1})
        wait_for(lambda: cluster.committed(group, cluster.topic(topic)) == {0: 2})
    wait_for(lambda: cluster.group_members(group) == 0)


def test_a_member_whose_start_cannot_be_chosen_reads_nothing(settings, producer, new_topic):
    topic = new_topic()
    producer.deliver(topic, b"a")
    with join_group(settings, secrets.token_hex(4), [topic], lambda _: 1 / 0) as member:
        for _ in range(2):
            with pytest.raises(ZeroDivisionError):
                read(member, 1)


# The cluster


def test_offsets_by_time(cluster, producer, new_topic):
    name = new_topic(2)
    first = producer.deliver(name, b"", partition=0)
    time.sleep(0.01)
    second = producer.deliver(name, b"", partition=0)
    topic = cluster.topic(name)
    assert (cluster.starts(topic), cluster.ends(topic)) == ({0: 0, 1: 0}, {0: 2, 1: 0})
    times = [-1, 0, first.timestamp, first.timestamp + 1, second.timestamp + 1]
    assert [cluster.first_since(topic, at)[0] for at in times] == [0, 0, 0, 1, 2]


def test_both_back_ends_describe_a_topic_alike(settings, cluster, new_topic):
    name = new_topic(3)
    with KafkaAdminClient(bootstrap_servers=settings.kafka) as admin:
        (described,) = admin.describe_topics([name])
    wait_for(lambda: cluster.topic(name) == (name, str(described["topic_id"]), [0, 1, 2], [0, 0, 0]), seconds=10)
    assert list(cluster.existing([name, "contract-absent", "not a name", name])) == [name]
    assert cluster.existing([]) == {}
    with pytest.raises(MissingTopic, match="faceleaf create"):
        cluster.topic("contract-absent")


def test_administration(cluster, new_topic):
    name = new_topic(retention_ms=123_456)
    new_topic(name=name, retention_ms=1)
    (broker,) = cluster.replicas(name)[0].assigned
    assert cluster.replicas(name) == {0: Replicas(broker, [broker], [broker])}
    assert cluster.configs([name])[name]["retention.ms"] == "123456"
    assert name in cluster.topic_names()
    assert (cluster.broker_count(), len(cluster.id()), cluster.group_members("nobody")) == (1, 22, 0)
    with pytest.raises(Refused, match=r"no\.such\.setting"):
        cluster.create_topic("contract-refused", 1, 1, {"no.such.setting": "1"})
    with pytest.raises(Refused, match="replication factor"):
        cluster.create_topic("contract-refused", 1, 3, {})
    cluster.delete_topics(["contract-absent"])


def test_a_closed_cluster_says_so(settings):
    with Cluster(settings) as cluster:
        pass
    with pytest.raises(KafkaFailure, match="closed"):
        cluster.existing(["any"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_ends_though_it_inherited_clients(settings):
    program = f"""
import os
from faceleaf.kafka import Cluster
from faceleaf.settings import Settings
cluster = Cluster(Settings(kafka={settings.kafka!r}, kafka_client={settings.kafka_client!r}))
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
    cluster.close()
del cluster
"""
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", program], timeout=60, check=True).returncode == 0
