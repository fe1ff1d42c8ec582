"""The faults. Each runs under traffic, proves that it fired, and heals the fleet as an operator would."""

import os
import signal
import time
from contextlib import ExitStack, contextmanager
from operator import ne

from faceleaf.store import view
from tests.faults.rig.redises import ask

WRITE_STEPS = ["read", "chosen", "decided", "refused", "rejection-sent", "erasure-sent"]
WRITE_STEPS += ["confirmed", "prepared", "half-committed", "stored"]
SCRIPTS = {
    "upserts": view._commit[False],
    "prepare": view._prepare[False],
    "commit": view._commit[True],  # of the other shards, and of the first if there is no upsert
}


def expect_more(fleet, metric, workers=None, of=all, **labels):
    """Returns a call that waits until the counter has grown on `all` or `any` of these workers."""
    before = {worker: worker.metric(metric, **labels) for worker in workers or fleet.workers}
    return lambda: fleet.eventually(lambda: of(each.metric(metric, **labels) > old for each, old in before.items()))


def expect_reload(fleet, workers=None):
    return expect_more(fleet, "faceleaf_mirror_loads_total", workers)


def expect_log(fleet, event, cause=""):
    def seen():
        return sum(cause in entry.get("cause", "") for entry in fleet.logged(event))

    before = seen()
    return lambda: fleet.eventually(lambda: seen() > before)


def await_group(fleet, size, topic=None):
    fleet.eventually(lambda: fleet.members(topic or fleet.gallery.topics.events) == size, every=0.25)


def await_replicas(fleet, workers=None):
    """Until every replica holds all that is acknowledged now, however far it lags behind the traffic."""
    now = time.monotonic()
    for worker in workers or fleet.workers:
        fleet.eventually(lambda each=worker: time.monotonic() - now > each.metric("faceleaf_mirror_staleness_seconds"))


# Workers


def kill_worker(fleet, step):
    victim = fleet.worker(fleet.traps.spring(step, "die"))
    assert victim.wait(60) == -signal.SIGKILL
    fleet.replace(victim)


def pause_worker(fleet, step):
    """It wakes with a batch in hand that another worker has long since stored, and that later events have undone."""
    sleeper = fleet.traps.spring(step, "freeze")
    try:
        await_group(fleet, len(fleet.workers) - 1)
        fleet.await_more("delete", 20)
        fleet.await_ingest()
    finally:
        os.kill(sleeper, signal.SIGCONT)
    await_group(fleet, len(fleet.workers))


def join_and_leave(fleet, place):
    """A new worker takes the events and a share of the requests. Then an old one drains on SIGTERM."""
    newcomer, leaver = fleet.serve_at(place).wait_ready(), fleet.workers[place]
    with fleet.writing(newcomer):
        fleet.eventually(lambda: newcomer.metric("faceleaf_events_total"))
    fleet.eventually(lambda: newcomer.metric("faceleaf_requests_total", outcome="ok"))
    leaver.terminate()
    assert leaver.wait(60) == 0, leaver.output()
    fleet.workers[place] = newcomer


# Redis


def roll_back(fleet, node=0, mark=None):
    """A primary is killed, and it or its replica comes back without its last writes."""
    primaries = fleet.redis.primaries
    lose = (mark or fleet.redis.mark)(primaries[node % len(primaries)])
    fleet.await_more("delete", 10)
    await_replicas(fleet)
    reloaded = expect_reload(fleet)  # a replica reloads only if Redis has lost what it showed
    lose()
    reloaded()


def flush(fleet, node=0):
    primaries, reloaded = fleet.redis.primaries, expect_reload(fleet)
    ask(primaries[node % len(primaries)], "FLUSHALL")
    fleet.eventually(lambda: all(worker.get("/readyz")[0] == 503 for worker in fleet.workers))
    fleet.eventually(lambda: fleet.traffic.search(own_writes=False, timeout=0.5).result() == "stale")
    fleet.gallery.run("create")  # with no settings: Kafka has them
    reloaded()
    fleet.await_ingest()
    if len(fleet.ballast):
        fleet.await_generation(1)


@contextmanager
def redis_full(fleet):
    with ExitStack() as limits:
        for node in fleet.redis.primaries:
            ask(node, "CONFIG SET", "maxmemory", 1)
            limits.callback(ask, node, "CONFIG SET", "maxmemory", 0)
        yield


def fill(fleet):
    refused = expect_log(fleet, "upserts wait in Kafka", "Redis is full")
    with redis_full(fleet):
        refused()
        fleet.eventually(lambda: fleet.traffic.search(own_writes=False, timeout=0.5).result() == "stale")


def hang_up(fleet):
    for node in fleet.redis.primaries:
        assert ask(node, "CLIENT", "KILL", "TYPE", "normal") >= len(fleet.workers)


def outrun_log(fleet, followers=None):
    """As after millions of changes, the log loses what was its newest entry. Only the `followers` have read on."""
    logs = [shard.keys["log"] for shard in fleet.gallery.store().shards]
    redis = fleet.gallery.redis

    def newest():
        return [redis.xrevrange(log, count=1)[0][0] for log in logs]

    lost = newest()
    fleet.eventually(lambda: fleet.gallery.send({"op": "delete", "id": "nobody"}) and all(map(ne, lost, newest())))
    fleet.await_ingest()
    kept = newest()
    await_replicas(fleet, [*(followers or fleet.workers), *fleet.other_slices.values()])
    for log, first in zip(logs, kept, strict=True):
        assert redis.xtrim(log, minid=first, approximate=False)


def cut_off(fleet, trim_log=False):
    """The first worker's packets to Redis vanish, and the other takes over its events and its requests."""
    lonely, proxy = fleet.workers[0], fleet.proxy
    swallowed, reloaded = proxy.swallowed, expect_reload(fleet, [lonely])
    said_stale = expect_more(fleet, "faceleaf_requests_total", [lonely], outcome="stale")
    proxy.silent = True
    try:
        fleet.eventually(lambda: lonely.metric("faceleaf_mirror_staleness_seconds") > fleet.traffic.max_staleness)
        assert lonely.get("/readyz")[0] == 503
        said_stale()
        fleet.await_ingest()
        await_group(fleet, len(fleet.workers) - 1, fleet.gallery.topics.search)
        expect_more(fleet, "faceleaf_requests_total", fleet.workers[1:], outcome="ok")()
        if trim_log:
            assert fleet.gallery.redis.xtrim(fleet.gallery.store().shards[0].keys["log"], maxlen=1, approximate=False)
    finally:
        proxy.silent = False
        proxy.hang_up()
    assert proxy.swallowed > swallowed
    if trim_log:
        reloaded()


def doom_reply(fleet, script):
    fleet.proxy.lose_replies_to.add(SCRIPTS[script]._digest.encode())


def lose_reply(fleet, script):
    """Redis runs one of the scripts that write, and the worker never hears."""
    lost = fleet.proxy.replies_lost
    with fleet.writing(fleet.workers[0]):
        doom_reply(fleet, script)
        fleet.eventually(lambda: fleet.proxy.replies_lost > lost)


# Kafka


def restart_broker(fleet, kafka, how):
    noticed = expect_more(fleet, "faceleaf_errors_total", of=any, part="kafka")
    getattr(kafka, how)()
    noticed()
    kafka.start()


# The builder


def ask_for_rebuild(fleet):
    """One more generation is due, and no other after it."""
    assert fleet.gallery.store().generations.report_damage(fleet.head().built)


def expire_lease(fleet):
    """Spare the test the wait for a lease that nobody renews."""
    assert fleet.gallery.redis.pexpire(fleet.key("lease"), 1, xx=True)


def end_builder(fleet, step, action):
    generation = fleet.head().generation
    failed = expect_log(fleet, "rebuild failed", "out of memory" if action == "starve" else "killed")
    fleet.traps.spring(step, action, lambda: ask_for_rebuild(fleet))
    if action == "die":
        expire_lease(fleet)
    failed()
    fleet.await_generation(generation + 1)


def pause_builder(fleet):
    """It wakes about to publish, after another builder has."""
    generation, fenced = fleet.head().generation, expect_log(fleet, "rebuild failed", "lost its lease")
    sleeper = fleet.traps.spring("publishing", "freeze", lambda: ask_for_rebuild(fleet))
    try:
        expire_lease(fleet)
        fleet.await_generation(generation + 1)
        built = fleet.head().built
    finally:
        os.kill(sleeper, signal.SIGCONT)
    fenced()
    assert (fleet.head().generation, fleet.head().built) == (generation + 1, built)


def race_builders(fleet):
    """Every worker is about to take the lease, and only one may start a builder."""
    generation = fleet.head().generation
    with fleet.traps.gate("building") as builders:
        with fleet.traps.gate("asking-for-lease") as asking:
            ask_for_rebuild(fleet)
            fleet.eventually(lambda: len(asking()) == len(fleet.workers))
        fleet.eventually(builders)
    fleet.await_generation(generation + 1)
    assert len(builders()) == 1
    assert fleet.head().generation == generation + 1


def damage_index(fleet):
    """Garbage in the stored tree and in the faces' stored leaves, found by the next worker to load them."""
    redis, generation = fleet.gallery.redis, fleet.head().generation
    noticed = expect_log(fleet, "stored index is damaged")
    places = [(fleet.key("gallery"), "layout")]
    places += [(fleet.key("placements"), field) for field in redis.hkeys(fleet.key("placements"))]
    for key, field in places:
        stored = bytearray(redis.hget(key, field))
        stored[len(stored) // 2] ^= 0x40
        redis.hset(key, field, bytes(stored))
    fleet.workers[-1].stop()
    fleet.replace(fleet.workers[-1])
    noticed()
    fleet.await_generation(generation + 1)
    assert fleet.gallery.store().generations.trained_index(fleet.head().built.checksum)
