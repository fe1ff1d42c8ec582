"""Batches that no Kafka library writes, and that brokers accept all the same."""

import secrets
import time
from collections import defaultdict

import pytest

from faceleaf.kafka import TopicPartition, join_group, read_partitions
from tests.harness import wait_for
from tests.kafka.raw import Overlong, append_raw

A, B, C = ((None, value, []) for value in (b"a", b"b", b"c"))
NEGATIVE_KEY = (-2, b"b", [])
# Each is its records, and the offset deltas that it gives them.
WRONG_LENGTHS = [
    ([A, NEGATIVE_KEY, C], None),
    ([A, (Overlong(b"key"), b"b", []), C], None),
    ([A, B, (None, Overlong(b"c"), [])], None),
    ([A, (None, b"b", [(Overlong(b"name"), Overlong(b"x")), (b"null", -2)]), C], None),
]
WRONG_NUMBERS = [([A, B, C], numbers) for numbers in ([0, 0, 0], [1, 2, 3], [0, 1, 1000], [0, 2, 1])]


def read(consumer, count):
    """Each partition's (offset, value) pairs."""
    found = defaultdict(list)

    def has_enough():
        for place, records in consumer.poll(0.1).items():
            found[place.partition] += [(record.offset, record.value) for record in records]
        return sum(map(len, found.values())) >= count

    wait_for(has_enough, seconds=90, every=0)
    return found


@pytest.mark.parametrize(("followed", "skip_gaps"), [(False, False), (False, True), (True, False)])
def test_every_record_is_read_once_at_its_true_offset(settings, new_topic, followed, skip_gaps):
    batches = WRONG_LENGTHS + WRONG_NUMBERS
    topic, values = new_topic(len(batches)), [b"first", b"a", b"b", b"c", b"next"]
    places = [TopicPartition(topic, partition) for partition in range(len(batches))]

    def append(records, numbers=None, only=None):
        for place in [only] if only else places:
            append_raw(settings, topic, records, place.partition, numbers)

    append([(None, b"first", [])])
    for place, batch in zip(places, batches, strict=True):
        append(*batch, only=place)
    if followed:
        append([(None, b"next", [])])
    with read_partitions(settings, dict.fromkeys(places, 0), skip_gaps=skip_gaps, fetch_wait=0.05) as consumer:
        time.sleep(0.5)  # for librdkafka to fetch ahead, past the end
        expected = list(enumerate(values[: 4 + followed]))
        assert read(consumer, len(expected) * len(places)) == {place.partition: expected for place in places}
        append([(None, b"later", [])])
        assert read(consumer, len(places)) == {place.partition: [(len(expected), b"later")] for place in places}


@pytest.mark.parametrize(("second", "numbers"), [(NEGATIVE_KEY, None), (B, [0, 1000])], ids=["length", "numbers"])
def test_a_member_whose_group_stopped_just_before_one_goes_on(settings, cluster, new_topic, second, numbers):
    topic, group = new_topic(), secrets.token_hex(4)
    append_raw(settings, topic, [A])
    with join_group(settings, group, [topic], lambda _: {}) as member:
        read(member, 1)
        member.commit({TopicPartition(topic, 0): 1})
        wait_for(lambda: not member.poll(0.05) and cluster.committed(group, cluster.topic(topic)))
    append_raw(settings, topic, [second, C], numbers=numbers)
    with join_group(settings, group, [topic], lambda _: {}, skip_gaps=False) as member:
        assert read(member, 2) == {0: [(1, b"b"), (2, b"c")]}
