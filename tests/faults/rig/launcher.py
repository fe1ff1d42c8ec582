"""Runs `faceleaf` or its builder with traps wrapped around the steps of the write path and of a rebuild.

Usage: python -m tests.faults.rig.launcher TRAPS_FOLDER PROXY_PORTS_JSON (builder GALLERY | FACELEAF_ARGUMENTS...)
"""

import json
import os
import sys
from pathlib import Path

from redis.connection import Connection

from tests.faults.rig.traps import Traps

MARK_LIFE_MS = 0  # so that a short run also drops deletion marks
MODULE = "tests.faults.rig.launcher"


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


def run_worker(traps):
    from faceleaf.broker.group import GroupReader
    from faceleaf.cli.app import main
    from faceleaf.service import rebuilds
    from faceleaf.service.outbox import Outbox
    from faceleaf.store import Store, shard
    from faceleaf.store.shard import Shard

    poll = GroupReader.poll

    def trapped_poll(reader, *arguments):
        if (polled := poll(reader, *arguments)) and reader.topic.endswith(".events"):
            traps.reach("read")
        return polled

    GroupReader.poll = trapped_poll
    wrap(traps, Outbox, "reject", "refused", "rejection-sent", lambda _, refused, *rest: refused)
    wrap(traps, Store, "apply", "confirmed", "stored", lambda *arguments: any(arguments[4]))
    wrap(traps, Shard, "apply", after="half-stored", when=lambda own, *rest: own.number == 0 and rest[3])
    wrap(traps, Shard, "settle", after="half-settled", when=lambda own, *_: own.number == 0)
    shard.MARK_LIFE_MS = MARK_LIFE_MS

    child = rebuilds.Child
    launch = [sys.executable, "-m", MODULE, str(traps.folder), "{}", "builder"]
    rebuilds.Child = lambda command, **options: child([*launch, command[-1]], **options)
    main()


def run_builder(traps):
    from faceleaf.service import builder_process
    from faceleaf.store.generations import Generations

    wrap(traps, Generations, "take_lease", before="asking-for-lease")
    wrap(traps, Generations, "write_placement", after="placed")
    wrap(traps, Generations, "publish", before="publishing")
    os.nice = lambda _: 0  # or it would wait for every other test on a busy machine
    del sys.argv[1]
    sys.exit(builder_process.main())


def connect_through(ports):
    """Cluster and Sentinel hand out the servers' own addresses, so a URL alone cannot lead through a proxy."""
    connect = Connection._connect

    def detoured(connection):
        port = connection.port
        connection.port = ports.get(str(port), port)
        try:
            return connect(connection)
        finally:
            connection.port = port

    Connection._connect = detoured


if __name__ == "__main__":
    folder, ports = sys.argv.pop(1), sys.argv.pop(1)
    connect_through(json.loads(ports))
    (run_builder if sys.argv[1] == "builder" else run_worker)(Traps(Path(folder)))
