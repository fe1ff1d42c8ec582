"""A request's way from its Kafka record to its reply."""

import time
from concurrent.futures import Executor

from faceleaf.kafka import Cluster, Record
from faceleaf.worker.fleet import earlier_offsets
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import IDLE_SECONDS, Handler
from faceleaf.worker.search.answering import Answerer, LongScans
from faceleaf.worker.search.costs import BATCH_COST, LONG_SCAN, time_cost
from faceleaf.worker.search.intake import Intake, recent_starts
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.queue import DeadlineQueue
from faceleaf.worker.search.standby import Standby
from faceleaf.worker.search.waiting import WaitingList

_TURN_SECONDS = 0.005  # of answering, before the thread fetches again and serves the other galleries
_DRAIN_SECONDS = 5.0


class RequestHandler(Handler):
    """Answers one gallery's requests. Each record becomes a `Job`, which `poll` takes to its reply."""

    # A flood comes in small pieces, so that other galleries' requests are fetched between them.
    fetch_bytes, partition_bytes = 2 * 2**20, 32 * 1024

    def __init__(
        self, cluster: Cluster, gallery: GalleryState, standby: Standby, answerer: Answerer, executor: Executor
    ) -> None:
        self.topic = gallery.topics.search
        self.group = gallery.fleet.requests_group(gallery.topics)
        self._cluster = cluster
        self._gallery = gallery
        self._standby = standby
        self._answerer = answerer
        self._fetched: dict[int, list[Record]] = {}
        self._intake = Intake(gallery)
        self._waiting = WaitingList(gallery)
        self._queue = DeadlineQueue(gallery.fleet.request_memory)
        self._scans = LongScans(gallery, answerer, executor)

    def submit(self, polled: dict[int, list[Record]]) -> None:
        self._fetched = polled

    def poll(self, now: float) -> float:
        queue, answerer = self._queue, self._answerer

        # 1. Decode the new records into jobs. When the queue is full, the consumer pauses and the rest stay in Kafka.
        fetched, self._fetched = self._fetched, {}
        jobs = self._intake.read(fetched, queue.room, self.partitions) if fetched else []

        # 2. Hold back the jobs for which the replica is too old, and take up those for which it has caught up.
        jobs = self._waiting.release(now) + self._waiting.hold_back(jobs)

        # 3. Reply at once to the jobs that have only errors. Judge what the others cost.
        answerer.reply([job for job in jobs if not job.open])
        jobs = [job for job in jobs if job.open]
        settings, replica = self._gallery.metadata.settings, self._gallery.replica
        for job in jobs:
            job.cost = time_cost(job, settings, replica)

        # 4. Queue them by deadline. Long scans take steps 5 to 7 on the executor, so that they hold up nothing here.
        queued_at = time.monotonic()
        queue.add([job for job in jobs if job.cost < LONG_SCAN], queued_at)
        if long_scans := [job for job in jobs if job.cost >= LONG_SCAN]:
            self._scans.add(long_scans, queued_at)

        # Answering gets at least twice the time that reading took, so that a flood cannot crowd it out.
        turn_ends = queued_at + max(_TURN_SECONDS, 2 * (queued_at - now))
        while queue and (now := time.monotonic()) < turn_ends:
            # 5. Take the most urgent batch. A job that has waited too long is refused as `overloaded`.
            cost = max(BATCH_COST, min(queue.cost_within(_TURN_SECONDS), LONG_SCAN))
            batch, late = queue.take(cost, now)
            # 6. Search the replica.
            answerer.answer(batch)
            # 7. Reply.
            answerer.reply(batch + late)
            queue.note_answered(batch, time.monotonic() - now)
            self._intake.note_outcomes(batch, late)

        # 8. A consumer that was paused goes on once the queue is half empty.
        self._intake.before_fetch(self.partitions, has_room=queue.room >= queue.memory.held_bytes)
        return 0 if queue else min(self._waiting.next_look(now), IDLE_SECONDS)

    def wants_partitions(self) -> bool:
        return not self._standby.is_active and self._gallery.is_ours()

    def assign(self, partitions: list[int]) -> dict[int, int]:
        topic = self._cluster.topic(self.topic)
        committed = earlier_offsets(self._cluster, self._gallery, topic, self.group)
        starts = recent_starts(self._cluster, topic, committed, partitions)
        self._intake.assign(starts)
        return starts

    def revoke(self, partitions: list[int]) -> None:
        self._intake.revoke(partitions)

    def committable(self) -> dict[int, int]:
        """Up to the first unanswered request, so that another worker answers it if this one dies."""
        offsets = dict(self._intake.read_to)
        for job in self._unanswered():
            if job.record.offset < offsets.get(job.record.partition, 0):
                offsets[job.record.partition] = job.record.offset
        return offsets

    def drain(self) -> None:
        """A worker that stands by answers only what is in its queue, and leaves the rest to the next."""
        until, is_standing_by = time.monotonic() + _DRAIN_SECONDS, not self.wants_partitions()
        while (self._queue or (not is_standing_by and self._unanswered())) and (now := time.monotonic()) < until:
            time.sleep(min(self.poll(now), _TURN_SECONDS))

    def close(self) -> None:
        """Unanswered requests were not committed, so the partitions' next owner reads them again."""
        self._fetched, self._intake = {}, Intake(self._gallery)
        self._waiting.clear()
        self._queue.clear()
        self._scans.clear()

    def _unanswered(self) -> list[Job]:
        return [*self._waiting, *self._queue, *self._scans.unanswered()]
