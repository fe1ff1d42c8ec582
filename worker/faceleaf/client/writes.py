"""A client's writes, from the call until their fate is known."""

import time
import warnings
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from itertools import islice
from typing import Any

from faceleaf.client import shutdown
from faceleaf.client.callers import Unreported, current_caller
from faceleaf.client.checks import Checks
from faceleaf.client.core import Core
from faceleaf.client.pacing import Pacer, Probe
from faceleaf.client.refusals import Refusals, refusal_error
from faceleaf.client.waiting import off_loop, pause, result_of, retried, run_blocking
from faceleaf.client.writer import Encoded, Packed, TopicSender, pack
from faceleaf.errors import BadInput, FaceleafError, Unavailable
from faceleaf.protocol.events import Rejection

Message = Mapping[str, Any]
OnRefused = Callable[[Message, BadInput], None]

_NO_WORKER_SECONDS = 3  # without a reply by then, a closing client takes it that none runs
_BEHIND_SECONDS = 30  # that it waits for a worker that says it is behind
_REJECTION_SECONDS = 1  # that it allows for a rejection which it cannot wait for with a request


class UnconfirmedWarning(UserWarning):
    """Kafka holds a client's writes, but it closed without learning whether the workers accept them."""


class Writes:
    """Checks and sends events and sightings, and gives each failure or refusal to the caller whose write it was."""

    def __init__(self, core: Core, model: str | None, probe: Probe) -> None:
        self.checks = Checks(core, model)
        self._core = core
        self._failures = Unreported[FaceleafError]()
        self.events = TopicSender(core, core.topics.events, self._failures.add)
        self._sightings = TopicSender(core, core.topics.sightings, self._failures.add)
        self._refusals = Refusals(core)
        self._probe = probe
        self._pacer = Pacer(probe)
        self._confirmed = 0  # records of events whose rejections, if any, have been read
        self._written_at = 0.0
        self._is_closing = False

    async def write(self, message: Message, is_sighting: bool = False) -> None:
        writer = self._sightings if is_sighting else self.events
        event = await self.checks.checked(message, is_sighting)
        await self._send(writer, event.alone(await self._core.partitions(writer.topic)))
        self.raise_own_failures()
        await pause(0)  # or a loop of writes would keep every other task waiting

    async def publish(self, messages: Iterable[Message], paced: bool, on_refused: OnRefused | None) -> None:
        events = self._checked(messages, on_refused)
        while True:
            window = islice(events, self._pacer.room) if paced else events
            records, count = pack(window, await self._core.partitions(self.events.topic)), 0
            while record := await off_loop(next, records, None):  # the caller's iterator may block
                await self._send(self.events, record)
                count += len(record.places)
            self.raise_own_failures()
            if not (paced and count):
                return
            await self._pacer.sent(count)

    def raise_own_failures(self) -> None:
        _raise_undelivered(self._failures.take_own(current_caller()))

    async def flush(self) -> list[tuple[int, int]]:
        await self._sightings.wait()
        after = await self.events.wait()
        _raise_undelivered(self._failures.take(current_caller()))
        return after

    async def sync(self, wait_until_applied: Callable[[], Awaitable[object]]) -> list[Rejection]:
        sent = self.events.sent
        await self.flush()
        await wait_until_applied()
        rejections = await self.refused()
        self._confirmed = max(self._confirmed, sent)
        return rejections

    async def refused(self) -> list[Rejection]:
        await self._collect_refusals()
        return self._refusals.unreported.take(current_caller())

    def unsent_after(self, seconds: float) -> FaceleafError | None:
        """What to report if the program must end in this time."""
        unsent = futures.wait(self.events.under_way() + self._sightings.under_way(), max(0, seconds)).not_done
        failures = self._failures.take_untold() + [Unavailable("the program was told to end")] * len(unsent)
        return _undelivered(failures) if failures else None

    async def close(self, confirm: bool = True) -> None:
        """Raises every failure or refusal that no caller has been told of, and closes the core in any case."""
        if self._is_closing:
            return
        self._is_closing = True
        try:
            await self._sightings.wait()
            await self.events.wait()
            _raise_undelivered(self._failures.take_own(current_caller()) + self._failures.take_untold())
            if confirm:
                await self._confirm()
        finally:
            await off_loop(self._core.close)
            shutdown.forget(self)

    async def _confirm(self) -> None:
        doubt = await self._read_all_rejections()
        if rejections := self._refusals.unreported.take_untold():
            raise refusal_error(rejections)
        if doubt:
            message = f"Kafka holds the writes, but they are unconfirmed, so a worker may yet refuse them: {doubt}"
            warnings.warn(message, UnconfirmedWarning, stacklevel=1)

    async def _read_all_rejections(self) -> Exception | None:
        """Returns why some may be missing."""
        has_events = self.events.first_append_ms and self.events.sent > self._confirmed
        if not (has_events or self._sightings.first_append_ms):
            return None
        try:
            await self._collect_refusals()  # first, since without the right to read them no wait is of use
            doubt = await self._wait_for_worker()
            if doubt or (self._sightings.sent and not self.checks.knows_gallery):
                await pause(self._written_at + _REJECTION_SECONDS - time.monotonic())
            await self._collect_refusals()
        except (FaceleafError, RuntimeError) as error:  # Python 3.12.0 to 3.12.2 start no thread at exit
            return error
        return doubt

    async def _wait_for_worker(self) -> FaceleafError | None:
        async def probe() -> None:
            await result_of(await self._probe(_NO_WORKER_SECONDS))

        try:
            await retried(probe, _BEHIND_SECONDS)
        except FaceleafError as error:
            return error
        return None

    async def _collect_refusals(self) -> None:
        if firsts := [first for writer in (self.events, self._sightings) if (first := writer.first_append_ms)]:
            await off_loop(self._refusals.collect, min(firsts))

    def _checked(self, messages: Iterable[Message], on_refused: OnRefused | None) -> Iterator[Encoded]:
        for message in messages:
            try:
                yield run_blocking(self.checks.checked(message))
            except BadInput as error:
                if on_refused is None:
                    raise
                on_refused(message, error)

    async def _send(self, writer: TopicSender, record: Packed) -> None:
        caller = current_caller()
        self._failures.note_writer(caller)
        self._refusals.unreported.note_writer(caller)
        try:
            await writer.send(record, caller)
        finally:
            self._written_at = time.monotonic()
            shutdown.track(self)


def _undelivered(failures: Sequence[FaceleafError]) -> FaceleafError:
    first = failures[0]
    return (Unavailable if isinstance(first, Unavailable) else type(first))(
        f"Kafka did not acknowledge {len(failures):,} records of this client ({first}); "
        "send again all since the last flush"
    )


def _raise_undelivered(failures: Sequence[FaceleafError]) -> None:
    if failures:
        raise _undelivered(failures) from failures[0]
