"""Three brokers with stock settings. The long run has the slower cases."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from faceleaf.errors import Timeout
from tests.faults.rig import broker_faults
from tests.faults.rig.brokers import SESSION_TIMEOUT, Brokers
from tests.faults.rig.events import DIM


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with Brokers(tmp_path_factory.mktemp("brokers")) as brokers:
        yield brokers


@pytest.fixture(scope="module")
def fleet(brokers, new_module_fleet):  # in this order, so that the brokers outlive it
    return new_module_fleet(kafka=brokers, session_timeout=SESSION_TIMEOUT, max_staleness=30).start()


def test_create_gives_every_topic_three_copies_of_which_two_must_confirm(fleet, brokers):
    cluster = fleet.gallery.cluster
    names = [name for name in cluster.topic_names() if name.startswith(fleet.gallery.name)]
    assert len(names) == (10 if fleet.other_slices else 9)
    for name, configs in cluster.configs(names).items():
        assert {len(partition.replicas) for partition in brokers.partitions(name).values()} == {3}
        assert configs["min.insync.replicas"] == "2"


def test_no_reply_is_lost_when_its_partition_gets_another_leader(fleet, brokers):
    client, replies = fleet.gallery.client(), []
    with ThreadPoolExecutor(1) as pool:
        moves = pool.submit(lambda: [broker_faults.move_leaders(fleet, brokers) for _ in range(3)])
        while not moves.done():
            replies.append(client.submit([0] * DIM, timeout=30))
            time.sleep(0.003)
    moves.result()
    assert [error for reply in replies if isinstance(error := reply.exception(), Timeout)] == []
    assert any(reply.exception() is None for reply in replies)


def test_the_coordinator_of_the_requests_is_killed_and_the_groups_rebalance(fleet, brokers):
    coordinator = brokers.coordinator(fleet.group(fleet.gallery.topics.search))
    with fleet.under_traffic():
        fleet.probe.await_service()
        brokers.nodes[coordinator].kill()
        broker_faults.rebalance_without(fleet, brokers, coordinator, newcomer="librdkafka")
