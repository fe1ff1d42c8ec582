"""A slice's answers, as they travel through the partials topic.

A record there holds the answers to a run of neighbouring requests, since it costs more to send than they do to merge.
Its key names the run, so every slice's answer to a request reaches the same partition.
"""

import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isfinite
from typing import get_args

import msgspec
from msgspec import Raw, Struct

from faceleaf import limits
from faceleaf.errors import FaceleafError
from faceleaf.kafka import AckOrError, Producer
from faceleaf.protocol import codec
from faceleaf.protocol.replies import Answer, Failure, Fault
from faceleaf.query.failures import failure_of
from faceleaf.query.merging import PASSING_CODES, Asked
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.search.jobs import REPLY_TOO_LARGE, Job

_ADDRESS = (codec.REPLY_TOPIC, codec.REPLY_PARTITION, codec.CORRELATION_ID)
_REQUEST = struct.Struct(">iqq")  # its partition, offset and time
_RUN = struct.Struct(">iq")
_RUN_OFFSETS = 64
_RECORD_BYTES = 128 * 1024  # or one partial
_MERGING_SECONDS = 0.1

_encode = msgspec.msgpack.Encoder().encode
_DECODERS = {kind.__name__: msgspec.msgpack.Decoder(kind).decode for kind in get_args(Answer)}


class PartialAnswer(Struct, array_like=True, gc=False):
    kind: str
    packed: Raw
    asked: Asked

    def answer(self) -> Answer:
        decoded: Answer = _DECODERS[self.kind](self.packed)
        return decoded


class Partial(Struct, array_like=True, gc=False):
    """One slice's answers to one record of requests."""

    request: bytes
    address: list[tuple[str, bytes]]  # those of its headers that say where the reply goes
    slice: int
    slices: int
    took: float  # seconds, like the next
    time_left: float
    is_array: bool
    as_json: bool
    answers: list[PartialAnswer]

    @property
    def size(self) -> int:
        """Roughly, in memory."""
        return 1024 + sum([2 * len(part.packed) for part in self.answers] + [len(value) for _, value in self.address])

    def has_shape_of(self, other: "Partial") -> bool:
        return (self.is_array, len(self.answers)) == (other.is_array, len(other.answers))


_decode_partials = msgspec.msgpack.Decoder(list[Partial]).decode


def read_partials(value: bytes) -> list[Partial]:
    """Raises unless the merger can rely on them."""
    partials = _decode_partials(value)
    for partial in partials:
        _check(partial)
    return partials


def _check(partial: Partial) -> None:
    if not 1 <= partial.slice <= partial.slices:
        raise ValueError("there is no such slice")
    if not partial.is_array and len(partial.answers) != 1:
        raise ValueError("a lone request has one answer")
    if not (isfinite(partial.took) and isfinite(partial.time_left)):
        raise ValueError("its times are not finite")
    for part in partial.answers:
        if part.kind == "Failure":  # these are read even if no merge comes about
            part.answer()


def prepare_for_merging(job: Job) -> None:
    """A slice must give up a little sooner, so that its reason still reaches the caller."""
    job.requests, job.merge_by = dict(job.open), job.answer_by
    job.answer_by -= min(_MERGING_SECONDS, max(0, job.answer_by - job.read_at) / 10)


class PartialSender:
    """A slice sends its answers through this, in the replier's place. `send` never waits."""

    def __init__(self, gallery: GalleryState, producer: Producer) -> None:
        self._topic, self._part = gallery.topics.partials, gallery.fleet.slice
        self._producer = producer
        self._undelivered = gallery.metrics.replies_dropped.labels("kafka")

    def send(self, jobs: Sequence[Job]) -> None:
        now, runs = time.monotonic(), defaultdict[tuple[int, int], list[bytes]](list)
        for job in jobs:
            try:
                value = self._packed(job, job.answers, now)
            except Exception as error:
                value = self._packed(job, [failure_of(error)] * len(job.answers), now)
            if len(value) > limits.MAX_RECORD_BYTES:
                value = self._packed(job, [REPLY_TOO_LARGE] * len(job.answers), now)
            runs[job.record.partition, job.record.offset // _RUN_OFFSETS].append(value)
        for run, partials in runs.items():
            for value in _record_values(partials):
                self._producer.send(self._topic, value, key=_RUN.pack(*run), done=self._note, wait=False)

    def _packed(self, job: Job, answers: Sequence[Answer | None], now: float) -> bytes:
        record, requests = job.record, job.requests or {}
        packed = [
            PartialAnswer(type(answer).__name__, Raw(_encode(self._named(answer))), Asked.of(requests.get(at), answer))
            for at, answer in enumerate(answers)
        ]
        request, given = _REQUEST.pack(record.partition, record.offset, record.timestamp), dict(record.headers)
        address = [(name, value) for name in _ADDRESS if (value := given.get(name)) is not None]
        times, as_json = (now - job.read_at, job.merge_by - now), codec.is_json(record.value)
        return _encode(Partial(request, address, *self._part, *times, job.is_array, as_json, packed))

    def _named(self, answer: Answer | None) -> Answer | None:
        if isinstance(answer, Failure) and answer.error.code in PASSING_CODES:
            return Failure(Fault(answer.error.code, f"slice {self._part}: {answer.error.message}"))
        return answer

    def _note(self, outcome: AckOrError) -> None:
        if isinstance(outcome, FaceleafError):
            self._undelivered.inc()


def _record_values(partials: list[bytes]) -> Iterator[bytes]:
    together, size = list[Raw](), 0
    for partial in partials:
        if together and size + len(partial) > _RECORD_BYTES:
            yield _encode(together)
            together, size = [], 0
        together.append(Raw(partial))
        size += len(partial)
    yield _encode(together)
