"""The background builder's entry point. It reads a pickled `BuildOrder` on standard input.

Its argument is only for `ps`.
It prints the new generation's number, the cause of a failure, or nothing if there turned out to be no work.
"""

import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from faceleaf.settings import Settings

OUTAGE_STATUS = os.EX_TEMPFAIL  # the builder was not at fault, and the next may well succeed


class BuildOrder(NamedTuple):
    """What a worker hands to its builder, through a pipe: on a command line, `ps` would show the passwords."""

    settings: "Settings"
    token: str  # of the lease, which the worker took for it
    started: float  # on the monotonic clock, which all processes of a machine share


def main() -> int:
    # Searches come first: for the processor, and when the kernel must choose a process to kill for memory.
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")

    from threadpoolctl import threadpool_limits

    from faceleaf.errors import FaceleafError
    from faceleaf.store import Store, rebuild_trigger
    from faceleaf.worker.rebuild import builder, lease, memory

    order: BuildOrder = pickle.load(sys.stdin.buffer)
    room = None
    try:
        store = Store.open(order.settings)
        with threadpool_limits(1), lease.hold(store.generations, order.token) as token:
            # After a start so slow that the lease expired, another builder may have done the work.
            if token == order.token or (token and rebuild_trigger.is_due(store, store.head())):
                if (room := memory.room()) is not None:
                    memory.cap(room)
                print(builder.build(store, token, room=room, started=order.started))
    except MemoryError:
        print("out of memory" if room is None else f"out of memory: the container's limit left it {room >> 20} MiB")
        return 1
    except FaceleafError as error:
        print(error)
        return OUTAGE_STATUS
    return 0


if __name__ == "__main__":
    sys.exit(main())
