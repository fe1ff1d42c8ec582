"""Workers killed, paused, added and stopped, while events and searches flow."""

import pytest

from tests.faults.rig import faults
from tests.harness import KAFKA_CLIENTS


@pytest.mark.parametrize("step", faults.WRITE_STEPS)
def test_a_worker_killed_on_the_write_path(fleet, step):
    with fleet.under_traffic():
        faults.kill_worker(fleet, step)


@pytest.mark.parametrize("place", range(len(KAFKA_CLIENTS)), ids=KAFKA_CLIENTS)
def test_a_worker_takes_over_from_one_that_was_killed(fleet, place):
    survivor, victim = fleet.workers[place], fleet.workers[1 - place]
    with fleet.under_traffic():
        fleet.remove(victim)
        fleet.await_more("delete", 5)
        fleet.await_ingest()
        fleet.eventually(lambda: fleet.all_answer([survivor]))
        fleet.fill_places()


@pytest.mark.parametrize("step", ["half-committed", "prepared"])
def test_a_worker_paused_until_its_partitions_move(fleet, step):
    with fleet.under_traffic():
        faults.pause_worker(fleet, step)


def test_workers_joining_and_leaving(fleet):
    with fleet.under_traffic():
        faults.join_and_leave(fleet, place=1)


def test_sigterm_leaves_no_request_unanswered_and_no_event_behind(fleet):
    traffic = fleet.traffic
    with fleet.traps.gate("confirmed") as holding:
        while not holding():  # until the writer has a commit in hand
            traffic.write_at_random()
        leaver = fleet.worker(*holding())
        waiting = [traffic.search(own_writes=True) for _ in range(20)]
        leaver.terminate()
        fleet.eventually(lambda: leaver.get("/readyz")[0] == 503)
    assert leaver.wait(60) == 0 and leaver.logged("stopped"), leaver.output()
    assert {outcome.result() for outcome in waiting} == {"ok"}
    fleet.replace(leaver)
    fleet.verify()
