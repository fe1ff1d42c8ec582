"""Redis loses writes, is flushed, fills up, and goes out of reach."""

import time

import pytest

from faceleaf.errors import Stale
from faceleaf.store.connect import REDIS_IS_FULL
from tests.faults.rig import faults


def test_redis_loses_its_last_writes_on_a_busy_topic(fleet):
    with fleet.under_traffic():
        faults.roll_back(fleet)


def test_a_deleted_face_that_redis_brings_back_is_not_served_on_an_idle_topic(fleet):
    traffic = fleet.traffic
    doomed = [f"doomed-{number}" for number in range(40)]  # some on every shard
    traffic.write(*map(traffic.upsert, doomed))
    fleet.verify()
    lose = fleet.redis.mark(fleet.redis.primaries[0])
    traffic.write(*({"op": "delete", "id": face_id} for face_id in doomed), partition=1)
    fleet.verify()

    reloaded = faults.expect_reload(fleet)
    with fleet.traps.gate("read") as replaying:
        lose()
        reloaded()
        fleet.eventually(replaying)  # with no new event to prompt it
        assert fleet.stored().keys() & doomed
        outcomes = [traffic.search(own_writes=False, timeout=1) for _ in range(8)]
        assert "stale" in (codes := {outcome.result() for outcome in outcomes}) and "ok" not in codes
    fleet.verify()


def test_redis_is_flushed(fleet):
    with fleet.under_traffic():
        faults.flush(fleet)


def test_redis_is_full(fleet):
    with fleet.under_traffic():
        faults.fill(fleet)


def test_a_full_redis_still_deletes_erases_and_expires_and_every_message_says_that_it_is_full(fleet):
    traffic, gallery = fleet.traffic, fleet.gallery
    traffic.write(traffic.upsert("deleted"), traffic.upsert("erased", "someone"), traffic.upsert("expired"))
    fleet.verify()
    with faults.redis_full(fleet):
        traffic.write({"op": "delete", "id": "deleted"}, partition=1)
        traffic.write({"op": "erase", "person": "someone"}, partition=2)
        fleet.verify()

        traffic.write({"op": "update", "id": "expired", "expires_at": time.time() * 1000 + 2000})
        fleet.await_ingest()
        traffic.write(traffic.upsert("late"), partition=1)
        fleet.eventually(lambda: "expired" not in fleet.stored())
        assert "late" not in fleet.stored()

        for worker in fleet.workers:
            fleet.eventually(lambda each=worker: each.get("/readyz") == (503, f"{REDIS_IS_FULL}\n"))
            assert worker.get("/healthz")[0] == 200
        with pytest.raises(Stale, match="Redis is full: raise its `maxmemory`"):
            traffic.client.search(id="f0", timeout=3)
        for command in ("status", "doctor"):
            assert REDIS_IS_FULL in gallery.run(command, status=None).output
    traffic.write({"op": "delete", "id": "expired"})  # for the model, which has no clock
    fleet.verify()


def test_one_of_two_workers_is_cut_off_until_the_change_log_has_moved_on(fleet):
    with fleet.under_traffic():
        faults.cut_off(fleet, trim_log=True)


@pytest.mark.parametrize("script", ["upserts", "prepare", "commit"])
def test_the_reply_to_a_write_is_lost(fleet, script):
    with fleet.under_traffic():
        faults.lose_reply(fleet, script)


def test_an_upsert_whose_reply_is_lost_is_applied_once(fleet):
    def changes():
        return sum(state.changes for state in fleet.gallery.store().states())

    traffic, before, lost, sent = fleet.traffic, changes(), fleet.proxy.replies_lost, 0
    faults.doom_reply(fleet, "upserts")
    with fleet.writing(fleet.workers[0]):
        while fleet.proxy.replies_lost == lost:  # until one goes to the worker behind the proxy
            traffic.write(traffic.upsert("f0"), partition=sent % len(traffic.partitions))
            sent += 1
            fleet.await_ingest()
    fleet.verify()
    assert changes() - before == sent
