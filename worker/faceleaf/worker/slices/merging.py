"""Gathers the slices' answers to each request from the partials topic, and sends the one reply."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from faceleaf.errors import Unavailable
from faceleaf.kafka import Cluster, Record
from faceleaf.protocol.replies import Answer, Failure, Reply
from faceleaf.query.failures import failure_of
from faceleaf.query.merging import PASSING_CODES, merge
from faceleaf.telemetry.logs import log_fault
from faceleaf.worker.accuracy.matching import note_searches
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.handler import IDLE_SECONDS, Handler
from faceleaf.worker.request_memory import Allowance, RequestMemory
from faceleaf.worker.search.intake import recent_starts
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.replier import Replier
from faceleaf.worker.slices.coverage import Coverage
from faceleaf.worker.slices.partials import Partial, read_partials

_LOOK_SECONDS = 0.02
_MOST_REMEMBERED = 20_000
_PATIENCE_SECONDS = 0.25  # for a slice that the registry does not know yet
_VIEW_HOLDS_SECONDS = 1.5
_MOST_NAMED = 8


class View(Protocol):
    """As `Coverage`."""

    looked_at: float
    absent: frozenset[int]
    is_whole: bool
    another_set_serves: bool


@dataclass(eq=False, slots=True)
class Gathering:
    """One record of requests, from its first partial to its reply."""

    first: Record  # where its first partial was, with the request's address for headers
    read_at: float
    deadline: float
    partials: dict[int, Partial] = field(default_factory=dict)  # by slice
    size: int = 0
    answers: list[Answer] | None = None  # once every slice has answered

    def job(self, answers: list[Answer], now: float) -> Job:
        partials = list(self.partials.values())
        read_at = self.read_at - partials[0].took
        for answer in answers:
            if isinstance(answer, Reply):
                answer.took_ms = round((now - read_at) * 1000, 3)
        return Job(self.first, read_at, list(answers), {}, partials[0].is_array, as_json=partials[0].as_json)

    def best_distances(self) -> list[float | None]:
        """Of the searches by vector."""
        parts = next(iter(self.partials.values())).answers
        return [
            answer.matches[0].distance if answer.matches else None
            for part, answer in zip(parts, self.answers or (), strict=False)
            if part.asked.by_vector and isinstance(answer, Reply)
        ]


class Merger:
    """A reply is whole or an error. Callers take the first reply, so an error waits if another set can do better."""

    def __init__(self, slices: int, view: View, memory: RequestMemory) -> None:
        self._memory = Allowance(memory)
        self.needs_view = False  # a newer one, to decide on some request
        self._slices = slices
        self._view = view
        self._open: dict[bytes, Gathering] = {}  # by key, the oldest first
        self._finished: OrderedDict[bytes, None] = OrderedDict()  # so that a late partial starts no second gathering

    def __bool__(self) -> bool:
        return bool(self._open)

    def first_offsets(self) -> dict[int, int]:
        """By partition, of the requests that are not answered yet."""
        return {each.first.partition: each.first.offset for each in reversed(self._open.values())}

    def forget(self, partitions: list[int]) -> None:
        self._open = {key: each for key, each in self._open.items() if each.first.partition not in partitions}
        self._memory.add(sum(each.size for each in self._open.values()) - self._memory.held_bytes)

    def add(self, record: Record, partial: Partial, now: float) -> tuple[Gathering, Job] | None:
        """The reply, if this completes one that need not wait."""
        if partial.slices != self._slices or (key := partial.request) in self._finished:
            return None
        if (gathering := self._open.get(key)) is None:
            first = Record(record.topic, record.partition, record.offset, record.timestamp, key, None, partial.address)
            gathering = self._open[key] = Gathering(first, now, now + partial.time_left)
        elif not partial.has_shape_of(next(iter(gathering.partials.values()))):
            return None
        # A second answer comes from the slice's next worker, which may do better.
        gathering.partials[partial.slice] = partial
        gathering.size += (size := partial.size)
        self._memory.add(size)
        if len(gathering.partials) < self._slices:
            return None
        gathering.answers = answers = _merged([gathering.partials[number] for number in sorted(gathering.partials)])
        if any(isinstance(answer, Failure) and answer.error.code in PASSING_CODES for answer in answers):
            return None
        self._finish(key)
        return gathering, gathering.job(answers, now)

    def errors_due(self, now: float) -> Iterator[tuple[Gathering, Job]]:
        """Replies that hold an error because a slice failed, or is missing."""
        view, self.needs_view = self._view, False
        for key, each in list(self._open.items()):
            is_over = now >= each.deadline or self._memory.room < 0
            view_due = each.read_at + (-_VIEW_HOLDS_SECONDS if each.answers else _PATIENCE_SECONDS)
            if not is_over and view.looked_at < view_due:
                self.needs_view |= now >= view_due
            elif view.another_set_serves and not view.is_whole:
                if is_over or each.answers or view.absent - each.partials.keys():
                    self._finish(key)
            elif is_over or (not view.another_set_serves and (each.answers or view.absent - each.partials.keys())):
                self._finish(key)
                yield each, each.job(each.answers or self._incomplete(each), now)

    def _incomplete(self, gathering: Gathering) -> list[Answer]:
        silent = set(range(1, self._slices + 1)) - gathering.partials.keys()
        absent = silent & self._view.absent
        names = [f"{number}/{self._slices}" for number in sorted(absent or silent)]
        listed = ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")
        if absent:
            cause = f"no worker is ready for slice {listed}; start `faceleaf serve --slice {names[0]}`, or let it load"
        else:
            cause = f"slice {listed} did not answer in time; its worker may be gone or overloaded"
        failure = Failure.of(Unavailable(cause))
        # A request that one slice refuses is refused by all.
        known = (
            part.answer() if part.kind == "Failure" else None
            for part in next(iter(gathering.partials.values())).answers
        )
        return [own if isinstance(own, Failure) and own.error.code not in PASSING_CODES else failure for own in known]

    def _finish(self, key: bytes) -> None:
        self._memory.add(-self._open.pop(key).size)
        self._finished[key] = None
        if len(self._finished) > _MOST_REMEMBERED:
            self._finished.popitem(last=False)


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
        self._merger = Merger(self._gallery.fleet.slice.of, self._coverage, self._gallery.fleet.request_memory)
        self._read_to: dict[int, int] = {}

    def close(self) -> None:
        self.revoke(list(self._read_to))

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
            self._replier.send([job for _, job in due])
            note_searches(self._gallery.metrics, [best for each, _ in due for best in each.best_distances()])


def _merged(partials: list[Partial]) -> list[Answer]:
    answers: list[Answer] = []
    for parts in zip(*(partial.answers for partial in partials), strict=False):
        try:
            answers.append(merge([part.asked for part in parts], [part.answer() for part in parts]))
        except Exception as error:
            answers.append(failure_of(error))
    return answers
