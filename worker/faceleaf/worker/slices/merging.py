"""The consumer loop's handler for the partials topic."""

import time
from collections.abc import Iterable
from math import inf

from faceleaf.kafka import Cluster, Record
from faceleaf.telemetry.logs import log_fault
from faceleaf.worker.accuracy.matching import note_searches
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import IDLE_SECONDS, Handler
from faceleaf.worker.search.counting import count_replies
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.replier import Replier
from faceleaf.worker.search.starts import recent_starts
from faceleaf.worker.slices.coverage import Coverage
from faceleaf.worker.slices.merger import Gathering, Merger
from faceleaf.worker.slices.partials import read_partials

_LOOK_SECONDS = 0.02


class MergeHandler(Handler):
    """All workers of a set share the merging. A request is committed only once it is answered."""

    fetch_bytes = 2 * 2**20

    def __init__(self, cluster: Cluster, gallery: GalleryState, coverage: Coverage, replier: Replier) -> None:
        self.topic, self.group = gallery.topics.partials, gallery.fleet.merging_group(gallery.topics)
        self._cluster = cluster
        self._gallery = gallery
        self._coverage = coverage
        self._replier = replier
        self._look_at = -inf

    def wants_partitions(self) -> bool:
        """Merging needs no faces, but a worker that is loading would be slow at it."""
        return self._gallery.log_tailer.has_loaded and self._gallery.is_ours()

    def open(self) -> None:
        self._merger = Merger(self._gallery.fleet.part.of, self._coverage, self._gallery.fleet.request_memory)
        self._read_to: dict[int, int] = {}

    def assign(self, partitions: list[int]) -> dict[int, int]:
        topic = self._cluster.topic(self.topic)
        starts = recent_starts(self._cluster, topic, self._cluster.committed(self.group, topic), partitions)
        self._read_to |= starts
        return starts

    def revoke(self, partitions: list[int]) -> None:
        self._merger.forget(partitions)
        self._read_to = {partition: end for partition, end in self._read_to.items() if partition not in partitions}

    def submit(self, polled: dict[int, list[Record]]) -> None:
        now, whole = time.monotonic(), []
        for partition, records in polled.items():
            for record in records:
                try:
                    partials = read_partials(record.value or b"")
                except Exception as error:  # msgspec also raises for bad UTF-8 and for deep nesting
                    log_fault("a record in the partials topic is no slice's answer", error)
                else:
                    whole += [self._merger.add(record, partial, now) for partial in partials]
            self._read_to[partition] = records[-1].offset + 1
        self._reply(filter(None, whole))

    def poll(self, now: float) -> float:
        if not self._merger:
            return IDLE_SECONDS
        if now >= self._look_at:
            self._reply(self._merger.errors_due(now))
            self._look_at = time.monotonic() + _LOOK_SECONDS
            if self._merger.needs_view:
                self._coverage.look_wanted.set()
        return self._look_at - now

    def committable(self) -> dict[int, int]:
        return self._read_to | self._merger.first_offsets()

    def _reply(self, replies: Iterable[tuple[Gathering, Job]]) -> None:
        if due := list(replies):
            jobs, started, metrics = [job for _, job in due], time.monotonic(), self._gallery.metrics
            self._replier.send(jobs)
            count_replies(metrics, jobs, started, time.monotonic())
            note_searches(metrics, [best for gathering, _ in due for best in gathering.best_distances()])
