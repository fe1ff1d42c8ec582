"""Passing HTTP callers' events and requests to a gallery's workers, and their answers back."""

import time
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from faceleaf.client import writer
from faceleaf.client.callers import Caller, current_caller
from faceleaf.client.core import Core
from faceleaf.client.refusals import Refusals
from faceleaf.client.waiting import result_of
from faceleaf.client.writer import Encoded, TopicSender
from faceleaf.errors import FaceleafError, Stale, Timeout
from faceleaf.gateway.throttles import Threads
from faceleaf.kafka import Ack
from faceleaf.protocol.events import Event, Rejection, as_message
from faceleaf.protocol.replies import Description
from faceleaf.protocol.requests import DEFAULT_TIMEOUT_MS, read_request
from faceleaf.settings import Settings

Answer = TypeVar("Answer")
Parcel = dict[int, Encoded]  # events, by their place in the caller's array

_EFFECT_MS = 30_000  # that events may take to be applied
_REMINDED_SECONDS = 30  # for which requests wait for this gateway's finished writes, should their worker lag


def pack(events: Sequence[tuple[int, Event]]) -> Parcel:
    """Encodes the decoded events anew, so that workers read nothing but what was judged."""
    return {place: writer.encode(as_message(event), event) for place, event in events}


class Relay:
    """The clients' core, for callers who are strangers to each other: none waits for another's unfinished writes."""

    def __init__(self, settings: Settings, threads: Threads) -> None:
        self._threads = threads
        self._core = core = Core(settings, waits_for_room=False)
        self._events, self._sightings = TopicSender(core, core.topics.events), TopicSender(core, core.topics.sightings)
        self._refusals = Refusals(core)
        self._applied: dict[int, int] = {}  # by partition, the last offset
        self._applied_at = 0.0

    def close(self) -> None:
        self._core.close()

    def applied(self) -> list[tuple[int, int]]:
        """An `after` for the events that callers were lately told have taken effect."""
        if time.monotonic() - self._applied_at > _REMINDED_SECONDS:
            self._applied.clear()
        return list(self._applied.items())

    async def ask(self, fields: dict[str, Any], kind: type[Answer]) -> Answer:
        message = {name: value for name, value in fields.items() if value is not None}
        answer: Answer = await self.forward(message, kind, read_request(message).timeout)
        return answer

    async def forward(self, message: Any, kind: Any, timeout: float = DEFAULT_TIMEOUT_MS / 1000) -> Any:
        """A checked request, or an array of them."""
        if applied := self.applied():
            for request in message if isinstance(message, list) else [message]:
                request["after"] = [*(request.get("after") or ()), *applied]
        return await result_of(await self._core.ask(message, kind, timeout))

    async def sight(self, parcel: Parcel) -> None:
        await self._send(self._sightings, parcel, current_caller())

    async def apply(self, parcel: Parcel) -> list[Rejection]:
        """Returns once the events have taken effect. A rejection's `place` is the caller's."""
        places = await self._send(self._events, parcel, caller := current_caller())
        await self._wait_for(list(places))
        await self._threads(lambda: self._refusals.collect(min(ack.timestamp for ack in places)))
        rejections = self._refusals.unreported.take(caller)  # also clears those of callers who gave up
        by_record = {(ack.partition, ack.offset): its for ack, its in places.items()}
        own = ((each, by_record.get((each.partition, each.offset))) for each in rejections)
        return [replace(each, place=its[each.place]) for each, its in own if its]

    async def _send(self, to: TopicSender, parcel: Parcel, caller: Caller) -> dict[Ack, list[int]]:
        """Returns the caller's places of the events in each record."""
        records = list(writer.pack(parcel.values(), await self._core.partitions(to.topic)))
        futures = [await to.send(record, caller) for record in records]
        places, acknowledged = list(parcel), {}
        for record, future in zip(records, futures, strict=True):
            if isinstance(outcome := await result_of(future), FaceleafError):
                raise outcome
            acknowledged[outcome] = [places[place] for place in record.places]
        return acknowledged

    async def _wait_for(self, acks: list[Ack]) -> None:
        if any(ack.offset < 0 for ack in acks):
            raise Stale("Kafka holds the events but did not say where, so their effect is unknown; send again")
        after = {ack.partition: ack.offset for ack in acks}
        try:
            await self.ask({"op": "describe", "after": list(after.items()), "timeout_ms": _EFFECT_MS}, Description)
        except FaceleafError as error:
            kind = Timeout if isinstance(error, Timeout) else Stale
            raise kind(f"Kafka holds the events, but no worker confirmed that they took effect: {error}") from None
        self._applied |= {part: max(offset, self._applied.get(part, 0)) for part, offset in after.items()}
        self._applied_at = time.monotonic()
