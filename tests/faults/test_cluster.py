"""Faults on a three-node Redis Cluster, and failovers. `--redis` runs the whole suite on any of these set-ups."""

import pytest

from tests.faults.rig import faults
from tests.faults.rig.redises import ask


@pytest.fixture(scope="module")
def fleet(new_module_fleet):
    return new_module_fleet("cluster").start()


def node_without_the_head(fleet):
    port = fleet.gallery.redis.get_node_from_key(fleet.key("gallery")).port
    return next(number for number, node in enumerate(fleet.redis.nodes) if node.port != port)


def test_every_node_holds_faces(fleet):
    assert all(ask(node, "KEYS", "*:faces") for node in fleet.redis.nodes)


@pytest.mark.parametrize("fault", [faults.roll_back, faults.flush])
def test_one_node_loses_writes(fleet, fault):
    with fleet.under_traffic():
        fault(fleet, node_without_the_head(fleet))


def test_a_conflict_with_a_watch_that_has_ended_stays_refused_when_one_node_is_replayed(fleet):
    traffic, ids = fleet.traffic, [f"f{number}" for number in range(12)]  # some on every node
    traffic.write(*(traffic.upsert(face_id, "Once watched") for face_id in ids))
    traffic.write({"op": "watch", "person": "Once watched", "watchlist": "banned"})
    traffic.write(*(traffic.upsert(face_id) | {"replace": False} for face_id in ids))
    traffic.write({"op": "unwatch", "person": "Once watched"})
    fleet.verify()
    faults.flush(fleet, node_without_the_head(fleet))
    fleet.verify()
    assert {traffic.model.faces[face_id].person for face_id in ids} == {"Once watched"}


def test_a_node_fails_over_to_a_replica_that_missed_writes(fleet):
    with fleet.under_traffic():
        faults.roll_back(fleet, mark=fleet.redis.mark_for_failover)


@pytest.mark.parametrize("setup", ["sentinel", "managed"])
def test_a_primary_fails_over_to_a_replica_that_missed_writes(new_fleet, setup):
    fleet = new_fleet(setup, roles=["all"]).start()
    before = fleet.redis.primaries
    with fleet.under_traffic():
        faults.roll_back(fleet)
    assert fleet.redis.primaries != before


def test_slices_outlive_a_killed_worker_and_a_node_that_loses_writes(new_fleet):
    fleet = new_fleet("cluster", slices=2, ballast=5000).start()
    with fleet.under_traffic():
        fleet.replace(fleet.workers[1])
        faults.roll_back(fleet, node_without_the_head(fleet))
    fleet.verify_index()
