"""A real Kafka from before topic ids, with ZooKeeper. It runs only with `--old-kafka VERSION`."""

import pytest

from faceleaf.kafka.records import NO_TOPIC_ID
from tests.faults.rig import faults
from tests.faults.rig.brokers import ask_kafka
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


def test_workers_outlast_a_restarted_broker_that_knows_of_no_topic_at_first(fleet, kafka):
    faults.restart_broker(fleet, kafka, "stop")
    fleet.eventually(lambda: ask_kafka(kafka.bootstrap, lambda admin: admin.list_topics()))
    fleet.verify()


@pytest.mark.parametrize(
    "fault",
    [lambda fleet: faults.kill_worker(fleet, "stored"), lambda fleet: faults.join_and_leave(fleet, 1), faults.flush],
    ids=["worker-killed", "workers-join-and-leave", "redis-flushed"],
)
def test_a_fault_heals(fleet, fault):
    with fleet.under_traffic():
        fault(fleet)


def test_a_gallery_is_exported_restored_and_dropped(fleet, tmp_path):
    gallery, snapshot = fleet.gallery, tmp_path / "snapshot"
    gallery.run("export", snapshot)
    gallery.run("restore", snapshot, "--replace")
    fleet.verify()
    fleet.remove(*fleet.workers)
    gallery.run("drop", "--yes")
    assert not gallery.cluster.existing([gallery.topics.events])
