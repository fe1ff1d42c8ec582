"""The faults. Each runs under traffic, proves that it fired, and heals the fleet as an operator would."""

import os
import signal
from contextlib import ExitStack
from functools import partial

from faceleaf.broker.cluster import Topics
from tests.faults.rig.redises import ask
from tests.harness import wait_for

WRITE_STEPS = ["read", "refused", "rejection-sent", "confirmed", "half-stored", "stored", "half-settled"]


def members(fleet):
    """How many workers share the events, or None during a rebalance."""
    group = Topics.group(fleet.gallery.topics.events)
    described = fleet.gallery.cluster.admin.describe_groups([group])[group]
    return len(described["members"]) if described["group_state"] == "Stable" else None


def await_retry(fleet, cause, workers=None):
    """Returns a call that waits until a worker has logged one more failure with this cause."""

    def seen():
        entries = (entry for worker in workers or fleet.workers for entry in worker.logged("retrying"))
        return sum(cause in entry["cause"] for entry in entries)

    before = seen()
    return lambda: wait_for(lambda: seen() > before)


def await_errors(fleet, part, workers=None):
    """Returns a call that waits until this part of a worker has failed once more."""

    def seen():
        return sum(worker.metric("faceleaf_errors_total", part=part) for worker in workers or fleet.workers)

    before = seen()
    return lambda: wait_for(lambda: seen() > before)


def kill_worker(fleet, step):
    victim = fleet.worker(fleet.traps.spring(step, "die"))
    assert victim.wait(60) == -signal.SIGKILL
    fleet.replace(victim)


def pause_worker(fleet, step):
    """It wakes with a batch in hand that another worker has long since stored, and that later events have undone."""
    sleeper = fleet.worker(fleet.traps.spring(step, "freeze"))
    try:
        fleet.await_more("delete", 20)
        fleet.await_ingest()
        wait_for(lambda: members(fleet) == len(fleet.workers) - 1)
    finally:
        os.kill(sleeper.pid, signal.SIGCONT)
    wait_for(lambda: members(fleet) == len(fleet.workers))


def join_and_leave(fleet):
    """A new worker takes the place of an old one, which drains on SIGTERM."""
    newcomer, leaver = fleet.serve().wait_ready(), fleet.workers[-1]
    wait_for(lambda: newcomer.metric("faceleaf_events_total") > 0)
    leaver.terminate()
    assert leaver.wait(60) == 0, leaver.output()
    fleet.workers[-1] = newcomer


def roll_back(fleet, number=0):
    """Redis, or one node of a Cluster, is killed and comes back without its last writes."""
    primaries = fleet.redis.primaries
    lose = fleet.redis.mark(primaries[number % len(primaries)])
    fleet.await_more("delete", 10)
    fleet.await_ingest()
    before = len(fleet.logged("lost writes"))
    reloaded = await_loads(fleet)
    lose()
    fleet.await_ingest()
    reloaded()
    return len(fleet.logged("lost writes")) - before


def await_loads(fleet, workers=None):
    """Returns a call that waits until these workers have all read the whole gallery again."""
    before = {worker: worker.metric("faceleaf_mirror_loads_total") for worker in workers or fleet.workers}
    return lambda: wait_for(lambda: all(each.metric("faceleaf_mirror_loads_total") > n for each, n in before.items()))


def flush(fleet, number=0):
    primaries, reloaded = fleet.redis.primaries, await_loads(fleet)
    ask(primaries[number % len(primaries)], "FLUSHALL")
    wait_for(lambda: all(worker.get("/readyz")[0] == 503 for worker in fleet.workers))
    fleet.await_more("stale")
    fleet.create()
    reloaded()


def fill(fleet):
    refused = await_errors(fleet, "ingest")
    with ExitStack() as limits:
        for node in fleet.redis.primaries:
            ask(node, "CONFIG SET", "maxmemory", 1)
            limits.callback(ask, node, "CONFIG SET", "maxmemory", 0)
        refused()
        wait_for(lambda: any("Redis is full" in entry["cause"] for entry in fleet.logged("retrying")))
        wait_for(lambda: fleet.traffic.search(own_writes=False, timeout=1).exception())


def cut_off(fleet, trim_log=False):
    """The first worker's packets to Redis vanish, and the other takes over its events."""
    lonely, proxy = fleet.workers[0], fleet.proxy
    swallowed, reloaded = proxy.swallowed, await_loads(fleet, [lonely])
    refused = lonely.metric("faceleaf_requests_total", outcome="stale")
    proxy.silent = True
    try:
        wait_for(lambda: lonely.get("/readyz")[0] == 503)
        fleet.await_ingest()
        wait_for(lambda: lonely.metric("faceleaf_requests_total", outcome="stale") > refused)
        if trim_log:
            assert fleet.gallery.redis.xtrim(fleet.key("log"), maxlen=1, approximate=False)
    finally:
        proxy.silent = False
        proxy.hang_up()
    assert proxy.swallowed > swallowed
    if trim_log:
        reloaded()


def lose_replies(fleet):
    """Redis serves a batch with an upsert, then one with a label or a delete, and the worker never hears."""
    for kind in (b"u", b"l", b"d"):
        lost = fleet.proxy.replies_lost
        fleet.proxy.lose_replies_to.add(b"\r\n$1\r\n%b\r\n" % kind)
        wait_for(lambda lost=lost: fleet.proxy.replies_lost > lost)


def restart_broker(fleet, kafka, how):
    noticed = await_errors(fleet, "kafka")
    getattr(kafka, how)()
    noticed()
    kafka.start()


def ask_for_rebuild(fleet):
    """One more generation is due, and no other after it."""
    fleet.gallery.store().generations.report_damage(fleet.head().generation)


def expire_lease(fleet):
    """Spare the test most of the wait for a lease that nobody renews."""
    assert fleet.gallery.redis.pexpire(fleet.key("lease"), 200, lt=True) or not fleet.gallery.redis.exists(
        fleet.key("lease")
    )


def end_builder(fleet, step, action):
    generation, failures = fleet.await_generation(1), len(fleet.logged("rebuild failed"))
    with fleet.traps.gate("asking-for-lease"):
        ask_for_rebuild(fleet)
        fleet.traps.set(step, action)
    fleet.traps.await_sprung(step)
    wait_for(lambda: len(fleet.logged("rebuild failed")) > failures)
    expire_lease(fleet)
    fleet.await_generation(generation + 1)


BY_NAME = {f"worker killed: {step}": partial(kill_worker, step=step) for step in WRITE_STEPS}
