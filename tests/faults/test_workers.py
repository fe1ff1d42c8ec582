"""Workers killed, paused, added and stopped, while events and searches flow."""

import pytest

from tests.faults.rig import faults


@pytest.mark.parametrize("step", faults.WRITE_STEPS)
def test_a_worker_killed_on_the_write_path(fleet, step):
    with fleet.under_traffic():
        faults.kill_worker(fleet, step)


def test_a_worker_paused_until_its_partitions_move(fleet):
    with fleet.under_traffic():
        faults.pause_worker(fleet, "half-stored")


def test_workers_joining_and_leaving(fleet):
    with fleet.under_traffic():
        faults.join_and_leave(fleet)


def test_sigterm_leaves_no_request_unanswered_and_no_event_behind(fleet):
    traffic, leaver = fleet.traffic, fleet.workers[0]
    with fleet.traps.gate("confirmed") as holding:
        while leaver.pid not in holding():  # until it has a batch in hand
            traffic.random_step()
        waiting = [traffic.search(own_writes=True) for _ in range(20)]
        leaver.terminate()
        fleet.eventually(lambda: leaver.get("/readyz")[0] == 503)
    assert leaver.wait(60) == 0 and leaver.logged("stopped"), leaver.output()
    assert {outcome.result() for outcome in waiting} == {"ok"}
    fleet.replace(leaver)
    fleet.verify()
