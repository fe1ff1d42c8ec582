"""Packing events into records, sending those in an order that workers keep, and noting where Kafka put them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from enum import Enum, auto
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import msgspec

from faceleaf import limits
from faceleaf.client.callers import Caller
from faceleaf.client.core import Core, check_size
from faceleaf.client.waiting import off_loop, pause, result_of, running_future
from faceleaf.errors import FaceleafError, Unavailable
from faceleaf.kafka import Ack, AckOrError, partition_for
from faceleaf.protocol import codec
from faceleaf.protocol.cameras import Heartbeat
from faceleaf.protocol.events import Unwatch

_ARRAY_BYTES = 200_000
_CLOCK_TICK_SECONDS = 0.002
_encode = msgspec.msgpack.Encoder().encode


class _Reach(Enum):
    """What an event can affect. Those of one reach keep their order by their partition, or need none."""

    FACE = auto()
    WATCHES_OF_ITS_PERSON = auto()
    PERSON = auto()


_Route = tuple[_Reach, int]  # with the number of partitions, since added ones move faces elsewhere


class Encoded(NamedTuple):
    """One event. Its key is the id of its face, if it has one."""

    value: bytes
    key: bytes | None
    reach: _Reach

    def partition(self, partitions: int) -> int:
        return 0 if self.key is None else partition_for(self.key, partitions)

    def alone(self, partitions: int) -> "Packed":
        """What `pack` would make of this event alone, at less cost."""
        return Packed(self.value, self.key, self.partition(partitions), (self.reach, partitions), [0])


class Packed(NamedTuple):
    """One record. `places` says which of the events given to `pack` it holds."""

    value: bytes
    key: bytes | None
    partition: int
    route: _Route
    places: list[int]


def encode(message: Mapping[str, Any], event: object) -> Encoded:
    """`event` is what `read_event` makes of the message."""
    check_size(value := _encode(message))
    if (face_id := getattr(event, "id", None)) is None:
        return Encoded(value, None, _Reach.PERSON)
    return Encoded(value, face_id.encode(), _Reach.WATCHES_OF_ITS_PERSON if type(event) is Unwatch else _Reach.FACE)


def encode_heartbeat(heartbeat: Heartbeat) -> Encoded:
    """Keyed by its camera, whose heartbeats then keep their order."""
    return Encoded(_encode(heartbeat), str(heartbeat.camera).encode(), _Reach.FACE)


def pack(events: Iterable[Encoded], partitions: int) -> Iterator[Packed]:
    """Puts each event in an array for the partition of its key. If `events` raises, those before are still given."""
    arrays: dict[int, dict[int, Encoded]] = defaultdict(dict)  # by partition, and then by place
    sizes: dict[int, int] = defaultdict(int)
    reach = _Reach.FACE

    def finished(*these: int) -> Iterator[Packed]:
        for partition in these:
            del sizes[partition]
            array = arrays.pop(partition)
            value, key, _ = next(iter(array.values()))
            if len(array) > 1:
                value, key = _encode([msgspec.Raw(event.value) for event in array.values()]), None
            yield Packed(value, key, partition, (reach, partitions), list(array))

    try:
        for place, event in enumerate(events):
            if event.reach is not reach:
                yield from finished(*arrays)
                reach = event.reach
            partition = event.partition(partitions)
            if partition in arrays and sizes[partition] + len(event.value) > _ARRAY_BYTES:
                yield from finished(partition)
            arrays[partition][place] = event
            sizes[partition] += len(event.value)
            if len(arrays[partition]) == limits.MAX_ARRAY:
                yield from finished(partition)
    except Exception:
        yield from finished(*arrays)
        raise
    yield from finished(*arrays)


class TopicSender:
    """Sends the records of one topic. It tells `on_failure` the number of the caller whose record failed, and why."""

    def __init__(self, core: Core, topic: str, on_failure: Callable[[int, FaceleafError], None] | None = None) -> None:
        self.topic = topic
        self.sent = 0  # records
        self.first_append_ms: int | None = None
        self._core = core
        self._on_failure = on_failure
        self._lock = Lock()
        self._under_way: dict[_Route, set[Future[AckOrError]]] = defaultdict(set)
        self._answered_at: dict[_Route, float] = defaultdict(float)
        self._acknowledged: dict[int, int] = {}  # the last offset, by partition
        self._after: dict[int, int] = {}
        self._unplaced: dict[int, Ack] = {}  # partitions whose last acknowledgement had no offset

    @property
    def after(self) -> list[tuple[int, int]]:
        """A request's `after` for the records that Kafka has acknowledged."""
        with self._lock:
            return sorted(self._after.items())

    def under_way(self) -> list[Future[AckOrError]]:
        with self._lock:
            return [future for futures in self._under_way.values() for future in futures]

    async def send(self, record: Packed, caller: Caller) -> Future[AckOrError]:
        if self.topic == self._core.topics.events:  # sightings need no order
            await self.let_clock_pass(record.route)
        future = running_future()
        with self._lock:
            self.sent += 1
            self._under_way[record.route].add(future)
        headers = [(codec.CORRELATION_ID, self._core.token + caller.number.to_bytes(8))]
        done = partial(self._done, future, record.route)
        try:
            await self._core.send(
                self.topic, record.value, record.partition, record.key, headers, partial(done, caller)
            )
        except BaseException:
            done(None, Unavailable("the write was interrupted"))
            raise
        return future

    async def wait(self) -> list[tuple[int, int]]:
        """Waits until the records so far are acknowledged or have failed, and returns `after`."""
        for future in self.under_way():
            await result_of(future)
        if unplaced := self._unplaced.copy():
            ends = await off_loop(self._core.ends, self.topic)
            self.include({partition: ends[partition] for partition in unplaced})
            with self._lock:
                self._unplaced = {part: ack for part, ack in self._unplaced.items() if ack is not unplaced.get(part)}
        return self.after

    async def let_clock_pass(self, own_route: _Route | None = None) -> None:
        """Waits until a record that is sent next is sure to count as later than those of every other route.

        Those may concern the same face from another partition, and append times order partitions to the millisecond.
        """
        for route, futures in self._under_way.copy().items():
            if route != own_route and (futures or time.monotonic() < self._answered_at[route] + _CLOCK_TICK_SECONDS):
                for future in futures.copy():
                    await result_of(future)
                await pause(_CLOCK_TICK_SECONDS)

    def include(self, ends: Mapping[int, int]) -> None:
        """Have requests wait for all records below these offsets."""
        with self._lock:
            for partition, end in ends.items():
                if end:
                    self._after[partition] = max(end - 1, self._after.get(partition, 0))

    def forget_beyond(self, ends: Mapping[int, int], after: Iterable[tuple[int, int]]) -> bool:
        """Whether the topic was made again: `after`, though noted before `ends`, lies beyond them."""
        if all(offset < ends.get(partition, 0) for partition, offset in after):
            return False
        with self._lock:
            self._after = {partition: end - 1 for partition, end in ends.items() if end}
            self._acknowledged.clear()
        return True

    def _done(self, future: Future[AckOrError], route: _Route, caller: Caller | None, outcome: AckOrError) -> None:
        with self._lock:
            if future not in self._under_way[route]:  # its send was interrupted after the record was queued
                return
            if isinstance(outcome, Ack):
                self._note(outcome)
            elif caller and self._on_failure:
                self._on_failure(caller.number, outcome)
            self._answered_at[route] = time.monotonic()
            self._under_way[route].remove(future)
        future.set_result(outcome)

    def _note(self, ack: Ack) -> None:
        partition, offset = ack.partition, ack.offset
        self.first_append_ms = min(ack.timestamp, self.first_append_ms or ack.timestamp)
        if offset < 0:
            self._unplaced[partition] = ack
            return
        self._unplaced.pop(partition, None)
        if offset <= self._acknowledged.get(partition, -1):  # the topic was made again
            self._acknowledged.clear()
            self._after.clear()
        self._acknowledged[partition] = offset
        self._after[partition] = max(offset, self._after.get(partition, 0))
