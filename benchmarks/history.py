"""The cost of a page of alerts in a large history against a small one, and the Redis memory of an alert.

    python -m benchmarks.history [--alerts N] [--people N] [--write]

It starts a Redis of its own, and fills both histories with generated alerts of 20 cameras, 3 lists and 2 rules over a
week. One person has a tenth of them, and a tenth have a verdict. A page has 50 alerts and their total.
"""

import argparse
import random
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

from redis import Redis

from benchmarks import report
from faceleaf.local import RedisServer
from faceleaf.local.ports import free_port
from faceleaf.protocol.events import VERDICTS, GiveVerdict
from faceleaf.store.history import AlertFilter, filing
from faceleaf.store.history.decisions import HistoryChanges
from faceleaf.store.history.tables import tables_of
from tests.history.stored import START, StoredHistory, alert, version

SMALL, PAGE, WEEK_MS = 1000, 50, 7 * 86_400_000
MIDDLE = {"since": START + WEEK_MS // 4, "until": START + 3 * WEEK_MS // 4}
FILTERS = {
    "None": {},
    "Time": MIDDLE,
    "Camera": {"camera": "camera-0"},
    "List and rule": {"watchlist": "list-0", "rule": "night"},
    "Unhandled": {"verdict": "none"},
    "Person": {"person": "Person 0"},
    "All at once": {"person": "Person 0", "camera": "camera-0", "watchlist": "list-0", "verdict": "none", **MIDDLE},
}


def fill(history, alerts, people):
    rng = random.Random(0)
    for first in range(0, alerts, 10_000):
        part, changes = [], HistoryChanges(tables_of(history.store))
        for number in range(first, min(first + 10_000, alerts)):
            person, alert_id = 0 if rng.random() < 0.1 else rng.randrange(people), rng.randbytes(16).hex()
            # The busiest camera has a third of the alerts, so that the small history fills a page of it too.
            camera = f"camera-{0 if rng.random() < 0.3 else rng.randrange(20)}"
            fields = {"camera": camera, "watchlist": f"list-{person % 3}", "rule": rng.choice([None, "night"])}
            part.append(alert(alert_id, number * WEEK_MS // alerts, f"Person {person}", f"face-{person}", **fields))
            if rng.random() < 0.1:
                changes.give_verdict(GiveVerdict(alert_id, rng.choice(VERDICTS), by="front desk"), version(number))
        with history.store.redis.pipeline(transaction=False) as pipeline:
            for command in changes.commands():
                pipeline.execute_command(*command)
            pipeline.execute()
        history.add(part)
        history.update()


def redis_cpu(redis):
    used = redis.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def cpu_clock(redis):
    return time.process_time() + redis_cpu(redis)


def pages(history, wanted, count=20):
    return [history.page(wanted, PAGE) for _ in range(count)]


def longest_step_ms(history, change):
    """Redis's CPU time for the dearest step until the alerts are up to date. A step is several calls."""
    redis = history.store.redis
    times = [redis_cpu(redis)]
    change()
    while filing.update_some(history.store):
        times.append(redis_cpu(redis))
    return 1000 * max(after - before for before, after in pairwise(times))


def measure(redis, alerts, people):
    clock = partial(cpu_clock, redis)
    with closing(StoredHistory(redis)) as small, closing(StoredHistory(redis)) as large:
        fill(small, SMALL, SMALL // 5)
        before = redis.info("memory")["used_memory"]
        fill(large, alerts, people)
        size = (redis.info("memory")["used_memory"] - before) / alerts
        rows = []
        for name, given in FILTERS.items():
            wanted = AlertFilter(**given)
            seconds = report.interleaved({each: partial(pages, each, wanted) for each in (small, large)}, clock=clock)
            totals = (f"{each.count(wanted):,}" for each in (small, large))
            rows.append(
                [name, *totals, 50 * seconds[small], 50 * seconds[large], report.ratio(seconds[large] / seconds[small])]
            )
        moved = large.count(AlertFilter(person="Person 0"))
        changes = (
            partial(large.event, "rename", "Person 0", "Ada", version(WEEK_MS)),
            partial(large.erase, "Ada", WEEK_MS + 1),
        )
        (renaming, rename_seconds), (erasing, erase_seconds) = (
            report.timed(partial(longest_step_ms, large, change), clock) for change in changes
        )
    headers = ["Filter", f"Total among {SMALL:,}", f"Among {alerts:,}", "CPU ms a page, small", "Large", "Ratio"]
    return (
        f"{report.table(headers, rows)}\n\nAn alert takes {size:,.0f} bytes of Redis's memory. Renaming someone with "
        f"{moved:,} alerts takes {rename_seconds:.1f} CPU seconds and erasing them {erase_seconds:.1f}; "
        f"no step takes Redis over {max(renaming, erasing):.0f} CPU ms. {report.machine()}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--alerts", type=int, default=1_000_000)
    parser.add_argument("--people", type=int, default=200_000)
    report.add_write_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder), port := free_port(), options={"appendonly": "no", "save": ""})
        server.start()
        try:
            text = measure(Redis(port=port, protocol=2), options.alerts, options.people)
        finally:
            server.kill()
    report.publish(text, "history", options.write)


if __name__ == "__main__":
    main()
