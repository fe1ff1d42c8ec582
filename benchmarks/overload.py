"""One search worker under several times the requests that it can answer.

python -m benchmarks.overload [--faces N] [--seconds S] [--times 5 7] [--only KIND] [--write]

At least 60% of capacity must be answered in time, service must be normal 2 s after the flood, and memory bounded.
"""

import argparse
import time
from contextlib import closing
from itertools import cycle, islice

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from benchmarks.report import add_write_option, machine, publish, ratio, table
from benchmarks.stage import NEVER, compile_kernels, fill, galleries, peak_memory, rebuild, serve_built
from faceleaf.protocol import codec
from tests.kafka.raw import CHECKED_FROM, append_batch, connect_raw, record_batch, sealed
from tests.shared_data import workloads

TIMEOUT = 2
TICK_SECONDS = 0.01
RECOVERY_SECONDS = 2
PROBES_A_SECOND = 20
BATCH_BYTES = 512 * 1024
NO_TIME = b"no time!"
KINDS = {  # searches in a record, and their options
    "Single searches": (1, {}),
    "Single searches by person, k = 20": (1, {"by": "person", "k": 20}),
    "Single exact searches": (1, {"exact": True}),
    "Arrays of 16": (16, {}),
}


class Flood:
    """Sends ready-made batches, and reads the replies only afterwards, so that it leaves the cores to the worker."""

    def __init__(self, gallery):
        self._gallery = gallery
        self._connection = connect_raw(gallery.settings)
        self._consumer = Consumer({"bootstrap.servers": gallery.settings.kafka, "group.id": "unused"})
        self._consumer.assign([TopicPartition(gallery.topics.replies, 0, self._replies_end())])

    def close(self):
        self._consumer.close()
        self._connection.close()

    def send(self, values, a_second, seconds):
        """Returns how many went. Each carries its time as its correlation id."""
        size = max(1, min(int(a_second * TICK_SECONDS), BATCH_BYTES // len(values[0])))
        headers = [(codec.CORRELATION_ID.encode(), NO_TIME), (codec.REPLY_PARTITION.encode(), bytes(4))]
        asked = ((None, value, headers) for value in cycle(values))
        batches = cycle([record_batch(list(islice(asked, size)))[CHECKED_FROM:] for _ in range(20)])
        started, sent = time.time(), 0
        while (now := time.time()) < started + seconds:
            batch = sealed(next(batches).replace(NO_TIME, int(now * 1000).to_bytes(8)))
            append_batch(self._connection, self._gallery.topics.search, batch)
            sent += size
            time.sleep(max(0, started + sent / a_second - time.time()))
        return sent

    def replies(self):
        """Once they have stopped coming: when each was asked, when it came, and whether it is `overloaded`."""
        end, found = -1, []
        while end < (end := self._replies_end()):
            time.sleep(1)
        while messages := self._consumer.consume(10_000, 0.5):
            for message in messages:
                asked, came = int.from_bytes(message.headers()[0][1]), message.timestamp()[1]
                is_refused = b"overloaded" in message.value()
                assert is_refused or b"error" not in message.value(), message.value()
                found.append((asked / 1000, came / 1000, is_refused))
        asked, came, is_refused = np.transpose(found)
        return asked, came, is_refused.astype(bool)

    def _replies_end(self):
        return self._consumer.get_watermark_offsets(TopicPartition(self._gallery.topics.replies, 0))[1]


def records(queries, searches, options, timeout):
    asked = [{"vector": query.tobytes(), "timeout_ms": 1000 * timeout, **options} for query in queries]
    starts = range(0, len(asked) - searches, searches)
    return [codec.encode(asked[at : at + searches] if searches > 1 else asked[at]) for at in starts]


def capacity_of(flood, patient, guess=20):
    """Records a second, from a backlog that takes some seconds."""
    while True:
        flood.send(patient, 10 * guess, 0.5)
        _, came, is_refused = flood.replies()
        assert not is_refused.any()
        # The first answers share the cores with the sending.
        if len(later := came[came > came.min() + 1]) and np.ptp(later) > 2:
            return len(later) / (later.max() - came[came < later.min()].max())
        guess = len(came) / np.ptp(came) * (1 if len(later) else 3)


def measure(flood, queries, kind, seconds, loads):
    """A row for each flood. Capacity drifts, so it is the mean of that just before and just after."""
    patient, values = (records(queries, *KINDS[kind], timeout) for timeout in (60, TIMEOUT))
    after = capacity_of(flood, patient)
    for times in loads:
        flood.send(values, PROBES_A_SECOND, 1)
        asked, came, _ = flood.replies()
        usual_ms, before, began = 1000 * np.median(came - asked), after, time.time()
        sent = flood.send(values, times * before, seconds)
        flood.send(values, PROBES_A_SECOND, RECOVERY_SECONDS)
        recovered_at, probes = int(1000 * time.time()) / 1000, flood.send(values, PROBES_A_SECOND, 1)
        asked, came, is_refused = flood.replies()
        after = capacity_of(flood, patient, before)
        capacity = (before + after) / 2
        # The answers that come after the flood has ended would flatter it.
        in_time = np.count_nonzero(~is_refused & (came - asked < TIMEOUT) & (came <= began + seconds))
        later = ~is_refused & (asked >= recovered_at)
        later_ms = 1000 * np.median((came - asked)[later]) if later.any() else np.inf
        load, share = ratio(sent / seconds / capacity), f"{in_time / seconds / capacity:.0%}"
        yield [kind, capacity, load, share, float(usual_ms), float(later_ms), f"{later.sum()} of {probes}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faces", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--times", type=float, nargs="+", default=[6], help="the capacity")
    parser.add_argument("--only", choices=KINDS, action="append")
    add_write_option(parser)
    options = parser.parse_args()
    data, rows = workloads().load("faces-128", options.faces), []
    queries = data.queries.astype(np.float32)
    compile_kernels()
    with galleries() as named, named("overload") as gallery:
        gallery.create(128, partitions=1, max_distance=data.max_distance, rebuild_fraction=NEVER)
        fill(gallery, [data.vectors])
        rebuild(gallery)
        worker, _ = serve_built(gallery, "all")
        at_rest = peak_memory(worker)
        with closing(Flood(gallery)) as flood:
            for kind in options.only or KINDS:
                rows += measure(flood, queries, kind, options.seconds, options.times)
        memory = f"The worker's peak memory rose from {at_rest / 2**20:.0f} to {peak_memory(worker) / 2**20:.0f} MiB."
    headers = [
        f"{options.faces:,} generated 128-d faces",
        "Capacity, records/s",
        "Sent",
        "Of capacity, answered in time",
    ]
    headers += ["Median before, ms", "In the third second after, ms", "Answered in that second"]
    publish(f"{table(headers, rows)}\n\n{memory} {machine()}.", "overload", options.write)


if __name__ == "__main__":
    main()
