"""A real Kafka from before topic ids, with ZooKeeper. It runs only with `--old-kafka VERSION`."""

import pytest

from faceleaf.kafka.records import NO_TOPIC_ID
from tests.faults.rig import faults
from tests.faults.rig.other_kafkas import old_kafka


@pytest.fixture(scope="module")
def kafka(request, tmp_path_factory):
    if not (version := request.config.getoption("--old-kafka")):
        pytest.skip("needs --old-kafka VERSION")
    with old_kafka(tmp_path_factory.mktemp("old-kafka"), version) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(kafka, new_module_fleet):
    return new_module_fleet(kafka=kafka, max_staleness=20).start()


def test_it_serves_and_doctor_says_that_it_has_no_topic_ids(fleet):
    gallery = fleet.gallery
    assert gallery.cluster.topic(gallery.topics.events).id == NO_TOPIC_ID
    with fleet.under_traffic():
        fleet.probe.await_service()
    assert "topic ids" in gallery.run("doctor", status=None).output
    gallery.run("status")


@pytest.mark.parametrize(
    "fault",
    [
        lambda fleet, _: faults.kill_worker(fleet, "stored"),
        lambda fleet, _: faults.join_and_leave(fleet, place=1),
        lambda fleet, _: faults.flush(fleet),
        lambda fleet, kafka: faults.restart_broker(fleet, kafka, "stop"),
    ],
    ids=["worker-killed", "workers-join-and-leave", "redis-flushed", "broker-restarted"],
)
def test_a_fault_heals(fleet, kafka, fault):
    with fleet.under_traffic():
        fault(fleet, kafka)


def test_a_gallery_is_exported_restored_and_dropped(fleet, tmp_path):
    gallery, snapshot = fleet.gallery, tmp_path / "snapshot"
    gallery.run("export", snapshot)
    gallery.run("restore", snapshot, "--replace", "--yes")
    fleet.verify()
    fleet.remove(*fleet.workers)
    gallery.run("drop", "--yes")
    assert not gallery.cluster.existing([gallery.topics.events])
