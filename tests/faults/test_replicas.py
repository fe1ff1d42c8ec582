"""A replica is reloaded, takes a face with many tags, and is put under a memory budget and taken out again."""

import os
import signal

import numpy as np
import pytest

from faceleaf import limits
from tests.faults.rig import faults
from tests.faults.rig.events import DIM, NEAR

BALLAST = 5000


@pytest.fixture(scope="module")
def fleet(new_module_fleet):
    return new_module_fleet(ballast=BALLAST, max_staleness=60).start()


def is_loading(worker):
    return worker.get("/readyz")[1].startswith("loading the gallery")


@pytest.mark.parametrize("place", [0, 1])
def test_a_reloading_worker_gives_up_its_requests_but_not_its_sightings(fleet, place):
    gallery, traffic, reloading, fresh = fleet.gallery, fleet.traffic, fleet.workers[place], fleet.workers[1 - place]
    fleet.probe.await_service()
    checked = faults.expect_more(fleet, "faceleaf_sightings_total", [reloading])
    with fleet.traps.switched_on("endless-loads"):
        with fleet.traps.gate(f"following-{reloading.pid}") as held:
            fleet.eventually(held)
            faults.outrun_log(fleet, followers=[fresh])
        fleet.eventually(lambda: is_loading(reloading))

        outcomes = [traffic.search(own_writes=True) for _ in traffic.partitions]
        assert {outcome.result() for outcome in outcomes} == {"ok"}
        faults.await_group(fleet, 1, gallery.topics.search)
        fleet.probe.await_alerts()
        checked()
        assert is_loading(reloading)
    fleet.verify()


def test_a_worker_with_no_gallery_in_memory_takes_no_requests_and_no_sightings(fleet):
    fleet.probe.await_service()
    with fleet.traps.switched_on("endless-loads"):
        newcomer = fleet.serve("search")
        fleet.eventually(lambda: is_loading(newcomer))
        fleet.probe.await_service()
        assert fleet.members(fleet.gallery.topics.search) == 2
        assert fleet.members(fleet.gallery.topics.sightings) == 2 + len(fleet.other_slices)
        newcomer.stop()


def test_faces_with_32_tags_widen_no_others(fleet):
    gallery, worker = fleet.gallery, fleet.workers[0]

    def count_arrays(event):
        os.kill(worker.pid, signal.SIGUSR1)
        return fleet.eventually(lambda: worker.logged(event))[0]

    def found(**wanted):
        options = {"filter": {"tags": wanted}, "max_distance": 100 * NEAR, "after": after}
        return [fleet.traffic.client.search([0] * DIM, **options).matches for _ in fleet.traffic.partitions]

    def tag(tags):  # several faces, so that a worker that holds only a slice has one
        return [gallery.send([{"op": "update", "id": f"b{BALLAST - back}", "tags": tags} for back in range(1, 5)])]

    after = tag({"k0": "v"})
    assert all(found(k0="v"))
    count_arrays("counting arrays")
    after = tag({f"k{number}": "v" for number in range(limits.MAX_TAGS)})
    assert all(found(k31="v"))
    widened = 8 * limits.MAX_TAGS * BALLAST // fleet.slices
    assert 0 < count_arrays("counted arrays")["bytes"] < widened / 4


def write_and_find(fleet):
    """A round of searches reaches every worker."""
    traffic = fleet.traffic
    traffic.write_at_random()
    outcomes = [traffic.search(own_writes=True, whole=False) for _ in traffic.partitions]
    assert {outcome.result() for outcome in outcomes} == {"ok"}


def change_budget(fleet, budget):
    """Every worker answers and alerts while all are loading, and none stops being ready at any time."""

    def counts(event):
        return np.array([len(worker.logged(event)) for worker in fleet.workers])

    generation, unready, loads = fleet.head().generation, counts("not ready"), counts("gallery loaded")
    begun = counts("loading the gallery")
    with fleet.traps.switched_on("endless-loads"):
        fleet.gallery.run("configure", "--memory-budget", budget)
        fleet.eventually(lambda: all(counts("loading the gallery") > begun))
        fleet.probe.await_service()
        fleet.eventually(fleet.every_worker_answers)
    fleet.eventually(lambda: write_and_find(fleet) or all(counts("gallery loaded") > loads))
    fleet.await_generation(generation + 1)
    fleet.probe.await_alerts()
    fleet.verify()
    assert all(counts("not ready") == unready)


@pytest.fixture
def budgeted(fleet):
    if not fleet.head().settings.memory_budget:
        change_budget(fleet, "1GiB")
    return fleet


def test_answers_go_on_while_the_budget_is_turned_on(fleet):
    change_budget(fleet, "1GiB")
    fleet.verify_index()


def test_an_exact_search_under_a_budget_does_not_stall_replication(budgeted):
    fleet, traffic = budgeted, budgeted.traffic
    with fleet.traps.switched_on("slow-scans"):
        scans = [traffic.search(own_writes=True) for _ in traffic.partitions]
        fleet.eventually(lambda: all(worker.logged("scanning a block slowly") for worker in fleet.workers))
        for _ in range(2):
            write_and_find(fleet)
        assert not any(scan.done() for scan in scans)
    assert {scan.result() for scan in scans} == {"ok"}
    fleet.verify()


def test_a_budgeted_rebuild_finishes_under_steady_ingest(budgeted):
    def ingest(until):
        fleet.eventually(lambda: fleet.traffic.write_bulk() or fleet.await_ingest() or until(), every=0.25)

    fleet, generation, failures = budgeted, budgeted.head().generation, len(budgeted.logged("rebuild failed"))
    with fleet.traps.gate("placed") as placing:
        with fleet.traps.gate("sampled") as training:
            faults.ask_for_rebuild(fleet)
            ingest(until=training)
            faults.outrun_log(fleet)
        ingest(until=placing)
        faults.outrun_log(fleet)
    ingest(until=lambda: fleet.head().generation > generation)
    fleet.await_generation(generation + 1)
    assert (fleet.head().built.memory_budget, len(fleet.logged("rebuild failed"))) == (2**30, failures)
    fleet.verify()
    fleet.verify_index()


def test_answers_go_on_while_the_budget_is_turned_off(budgeted):
    change_budget(budgeted, "off")
    budgeted.verify_index()
