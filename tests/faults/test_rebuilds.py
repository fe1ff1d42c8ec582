"""The builder dies, stalls, races another or is asked for too often, and the stored index is damaged."""

import sys
import time

import pytest

from tests.faults.rig import faults
from tests.faults.rig.events import as_vector


@pytest.fixture(scope="module")
def fleet(new_module_fleet):
    return new_module_fleet(ballast=5000).start()


@pytest.mark.parametrize(
    "fault",
    [
        lambda fleet: faults.end_builder(fleet, "placed", "die"),
        lambda fleet: faults.end_builder(fleet, "publishing", "starve"),
        faults.pause_builder,
        faults.race_builders,
        faults.damage_index,
    ],
    ids=["killed", "out-of-memory", "paused-past-its-lease", "two-at-once", "damaged-index"],
)
def test_a_rebuild_goes_wrong(fleet, fault):
    with fleet.under_traffic():
        fault(fleet)
    fleet.verify_index()


def test_alerts_go_on_through_a_rebuild(fleet):
    generation = fleet.head().generation
    fleet.traffic.write(fleet.traffic.upsert("f0"))  # from the same faces, it would build the same index
    fleet.await_ingest()
    with fleet.traps.gate("moving-leaves") as moving:
        with fleet.traps.gate("placed") as building:
            faults.ask_for_rebuild(fleet)
            fleet.eventually(building)
            fleet.probe.await_service()
        fleet.eventually(lambda: {worker.pid for worker in fleet.workers} <= set(moving()))
        fleet.probe.await_alerts()
    fleet.await_generation(generation + 1)
    fleet.probe.await_alerts()


@pytest.mark.skipif(sys.platform != "linux", reason="the builder is capped only on Linux")
def test_a_builder_that_exceeds_its_memory_limit_leaves_searches_running(fleet):
    generation, failed = fleet.head().generation, faults.expect_log(fleet, "rebuild failed", "out of memory")
    with fleet.traps.switched_on("builders-room", 2**20):
        faults.ask_for_rebuild(fleet)
        failed()
        fleet.verify()
        assert fleet.head().generation == generation
    fleet.await_generation(generation + 1)


def replace_faces(traffic):
    traffic.write(*(traffic.upsert(f"f{number}") for number in range(100)))


def erase_someone(traffic):
    traffic.write(traffic.upsert("passer-by", "passer-by") | {"readmit": True})
    traffic.write({"op": "erase", "person": "passer-by"})


@pytest.mark.parametrize(("change", "rebuild_fraction"), [(replace_faces, 0.01), (erase_someone, 1e6)])
def test_steady_changes_leave_rebuilds_at_most_a_quarter_of_the_time(fleet, change, rebuild_fraction):
    def keep_changing(until):
        fleet.eventually(lambda: change(fleet.traffic) or fleet.await_ingest() or until(), every=0.1)

    generation, usual = fleet.head().generation, fleet.head().settings.rebuild_fraction
    with fleet.traps.gate("placed") as building:
        faults.ask_for_rebuild(fleet)
        fleet.eventually(building)
        began = time.monotonic()
        fleet.gallery.run("configure", "--rebuild-fraction", rebuild_fraction)
        keep_changing(until=lambda: time.monotonic() > began + 1)
        ended = time.monotonic()
    with fleet.traps.gate("building") as building, fleet.traps.switched_on("usual-rebuilds"):
        keep_changing(until=building)
        assert time.monotonic() - ended > 3 * (ended - began)
        fleet.gallery.run("configure", "--rebuild-fraction", usual)
    fleet.await_generation(generation + 2)
    assert not fleet.head().holds_erased
    fleet.verify()


def test_a_face_deleted_during_a_rebuild_stays_gone_after_restart_and_replay(fleet):
    traffic, generation = fleet.traffic, fleet.head().generation
    doomed = traffic.upsert("doomed")
    traffic.write(doomed, partition=2)
    fleet.verify()
    assert holders(fleet, doomed["vector"])

    with fleet.traps.gate("publishing") as building:
        faults.ask_for_rebuild(fleet)
        fleet.eventually(building)  # it has read the face and chosen its leaves
        traffic.write({"op": "delete", "id": "doomed"}, partition=1)
        traffic.write(traffic.upsert("f0"), *(traffic.upsert(f"heir-{number}") for number in range(100)))
        fleet.verify()
    fleet.await_generation(generation + 1)

    for upheaval in (lambda: None, lambda: restart(fleet), lambda: faults.flush(fleet)):
        upheaval()
        fleet.verify()
        fleet.verify_index()
        assert not holders(fleet, doomed["vector"])
        replies = traffic.client.search_many([as_vector(doomed["vector"])] * 4, max_distance=1e-2)
        assert not any(reply.matches for reply in replies)


def restart(fleet):
    for worker in fleet.workers:
        worker.terminate()
    assert [worker.wait(60) for worker in fleet.workers] == [0, 0]
    fleet.replace(*fleet.workers)


def holders(fleet, vector):
    """The gallery's keys that hold these bytes anywhere."""
    redis = fleet.gallery.redis
    readers = {
        b"hash": redis.hvals,
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"stream": lambda key: [value for _, entry in redis.xrange(key) for value in entry.values()],
        b"string": lambda key: [redis.get(key) or b""],
        b"none": lambda key: [],
    }
    keys = redis.scan_iter(f"*{fleet.gallery.name}*")
    return [key for key in keys if any(vector in value for value in readers[redis.type(key)](key))]
