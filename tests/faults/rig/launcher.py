"""Runs a worker or its builder with traps wrapped around the steps of the write path and of a rebuild."""

import os
import signal
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
from redis.connection import Connection

TOMBSTONE_LIFE_MS = 0  # so that a short run also drops tombstones
FEWEST_CHANGES = 5000  # so that only a fleet with ballast spends its time on builders
STALL_SECONDS = 2  # until a partition that does not move is reported
SCAN_BLOCK_ROWS = 1024  # so that an exact search under a budget takes several


def wrap(traps, owner, name, before=None, after=None, when=lambda *_: True):
    original = getattr(owner, name)

    def trapped(*arguments, **options):
        counts = when(*arguments)
        if before and counts:
            traps.reach(before)
        result = original(*arguments, **options)
        if after and counts:
            traps.reach(after)
        return result

    setattr(owner, name, trapped)


def run_worker(traps, nursery, ports, arguments):
    from faceleaf.cli.app import main
    from faceleaf.replica.log_tailer import LogTailer
    from faceleaf.replica.replica import Replica
    from faceleaf.store.generations import Generations
    from faceleaf.store.view import ShardView
    from faceleaf.worker import subscription
    from faceleaf.worker.ingest import EventHandler
    from faceleaf.writer import expiry, writer
    from faceleaf.writer.recorder import Recorder
    from faceleaf.writer.rules import EventRules

    wrap(traps, EventHandler, "submit", "read", when=lambda _, polled: any(polled.values()))
    wrap(traps, EventRules, "run", "chosen", "decided", lambda _, events: events)
    wrap(traps, Recorder, "send", "refused", "rejection-sent", lambda _, effects: effects.refusals)
    wrap(traps, Recorder, "send", after="erasure-sent", when=lambda _, effects: effects.erasures)
    wrap(traps, writer, "commit_all", "confirmed", "stored", lambda commits, *_: any(c.changed_slots for c in commits))
    wrap(traps, ShardView, "prepare", after="prepared")
    wrap(traps, ShardView, "commit_prepared", before="half-committed")
    wrap(traps, Generations, "take_lease", before="asking-for-lease")
    wrap(traps, Replica, "carry_over", before="moving-leaves")
    wrap(traps, LogTailer, "step", before=f"following-{os.getpid()}")

    assert expiry.TOMBSTONE_LIFE_MS > TOMBSTONE_LIFE_MS
    expiry.TOMBSTONE_LIFE_MS = TOMBSTONE_LIFE_MS
    assert subscription.STALL_SECONDS > STALL_SECONDS
    subscription.STALL_SECONDS = STALL_SECONDS
    rig_elections(traps)
    restrain_rebuilds(traps)
    slow_replicas(traps)
    connect_through(ports)
    fork_builders(traps, nursery)
    signal.signal(signal.SIGUSR1, lambda *_: count_arrays())
    main(arguments)


def rig_elections(traps):
    """For a fault that only one of the workers can meet, and only as the writer."""
    from faceleaf.kafka import ElectedMember, TopicPartition

    def choose_partitions(member, choose=ElectedMember._choose_partitions):
        if pid := traps.switch("writer"):
            events = f"{os.environ['FACELEAF_GALLERY']}.events"
            member._given = [place for place in member._given if place.topic != events]
            member._given += [TopicPartition(events, number) for number in range(64) if int(pid) == os.getpid()]
        choose(member)

    ElectedMember._choose_partitions = choose_partitions


def restrain_rebuilds(traps):
    """The traffic changes and erases faces during every build, and each build would then call for another."""
    from faceleaf.store import rebuild_trigger

    progress, holds_erased = rebuild_trigger.progress, rebuild_trigger.holds_erased
    fewest_changes = rebuild_trigger._FEWEST_CHANGES

    def restrained(*arguments):
        rebuild_trigger._FEWEST_CHANGES = fewest_changes if traps.switch("usual-rebuilds") else FEWEST_CHANGES
        return progress(*arguments)

    rebuild_trigger.progress = restrained
    rebuild_trigger.holds_erased = lambda head: holds_erased(head) and bool(traps.switch("usual-rebuilds"))


def slow_replicas(traps):
    """A small gallery's loads and exact searches last as long as a large one's, and hold the same locks meanwhile."""
    from faceleaf.index import Index
    from faceleaf.query import stepwise
    from faceleaf.replica.log_tailer import _Copy

    load_some, search_rows = _Copy.load_some, Index.search_rows

    def load_slowly(*arguments):
        if traps.switch("endless-loads"):
            time.sleep(0.05)
            return False
        return load_some(*arguments)

    def scan_slowly(*arguments, **options):
        if sys._getframe(1).f_globals is vars(stepwise) and traps.switch("slow-scans"):
            print('{"event": "scanning a block slowly"}', flush=True)
            time.sleep(0.1)
        return search_rows(*arguments, **options)

    def scan(*arguments, scan=stepwise._scan):
        stepwise._BLOCK_ROWS = 12 if traps.switch("slow-scans") else SCAN_BLOCK_ROWS
        return scan(*arguments)

    assert stepwise._BLOCK_ROWS > SCAN_BLOCK_ROWS
    _Copy.load_some, Index.search_rows, stepwise._scan = load_slowly, scan_slowly, scan


def fork_builders(traps, nursery):
    """One that is short of memory is a real child, since a fork would start with all its libraries loaded."""
    from faceleaf.worker.rebuild import rebuilds

    def start(command, child=rebuilds.Child, **options):
        if room := traps.switch("builders-room"):
            return child([sys.executable, "-P", Path(__file__).with_name("cramped_builder.py"), room], **options)
        return child([sys.executable, "-IS", Path(__file__).with_name("stand_in.py"), nursery, command[-1]], **options)

    rebuilds.Child = start


def count_arrays():
    """Every second call logs the bytes of the NumPy arrays that were made since the call before, and are still held."""
    if tracemalloc.is_tracing():
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        tracemalloc.stop()
        print(f'{{"event": "counted arrays", "bytes": {sum(trace.size for trace in arrays.traces)}}}', flush=True)
    else:
        tracemalloc.start()
        print('{"event": "counting arrays"}', flush=True)


def run_builder(traps, gallery):
    from faceleaf.store.generations import Generations
    from faceleaf.worker.rebuild import builder, builder_process

    wrap(traps, builder, "build", before="building")
    wrap(traps, builder, "_sample", after="sampled")
    wrap(traps, Generations, "write_placement", after="placed")
    wrap(traps, Generations, "publish", before="publishing")
    os.nice = lambda _: 0  # or it would wait for every other test on a busy machine
    sys.argv[1:] = [gallery]
    return builder_process.main()


def connect_through(ports):
    """Cluster and Sentinel hand out the servers' own addresses, so a URL alone cannot lead through a proxy."""
    connect = Connection._connect

    def detoured(connection):
        port = connection.port
        connection.port = ports.get(port, port)
        try:
            return connect(connection)
        finally:
            connection.port = port

    Connection._connect = detoured
