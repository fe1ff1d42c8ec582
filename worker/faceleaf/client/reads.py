"""A client's requests: each is checked, and waits for that client's writes."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from faceleaf.client.arguments import plain
from faceleaf.client.core import Core
from faceleaf.client.waiting import off_loop, result_of
from faceleaf.client.writes import Writes
from faceleaf.errors import FaceleafError, Stale, Timeout
from faceleaf.protocol import codec
from faceleaf.protocol.replies import Description, FacesPage, ListsPage, PeoplePage, Reply, VisitsPage, WatchedPage
from faceleaf.protocol.requests import DEFAULT_K, read_request

Answer = TypeVar("Answer")
Page = TypeVar("Page", FacesPage, ListsPage, PeoplePage, VisitsPage, WatchedPage)

_MATCHES_AN_ARRAY = 640
_BYTES_AN_ARRAY = 500_000
_ARRAYS_IN_FLIGHT = 4


class Reads:
    """Turns a caller's options into requests, and their replies into results."""

    def __init__(
        self, core: Core, writes: Writes, model: str | None, timeout: float, max_staleness_ms: float | None
    ) -> None:
        self._core = core
        self._writes = writes
        self._model = model
        self._timeout = timeout
        self._max_staleness_ms = max_staleness_ms

    async def ask(self, fields: Mapping[str, Any], kind: type[Answer]) -> Answer:
        try:
            return await result_of(await self.submit(fields, kind))
        except (Stale, Timeout):
            if not await self._forget_lost_offsets():
                raise
        return await result_of(await self.submit(fields, kind))

    async def submit(self, fields: Mapping[str, Any], kind: type[Answer]) -> Future[Answer]:
        request = self._request(fields, await self._after())
        self._writes.raise_own_failures()
        return await self._send(request, kind)

    async def probe(self, timeout: float) -> Future[Description]:
        """Answered once every write so far has taken effect."""
        return await self._send(self._request({"op": "describe", "timeout": timeout}, await self._after()), Description)

    async def pages(self, fields: dict[str, Any], kind: type[Page]) -> list[Page]:
        pages = [await self.ask(fields, kind)]
        while (cursor := pages[-1].cursor) is not None:
            pages.append(await self.ask(fields | {"cursor": cursor}, kind))
        return pages

    async def search_each(self, searches: Sequence[Mapping[str, Any]]) -> list[Reply]:
        """In arrays, which workers answer in batches. Raises the first error."""
        if not searches:
            return []
        after = await self._after()
        self._writes.raise_own_failures()
        sample = self._request(searches[0], after)
        fitting = _MATCHES_AN_ARRAY // sample.get("k", DEFAULT_K), _BYTES_AN_ARRAY // len(codec.encode(sample))
        size = max(1, min(64, *fitting))
        futures: list[Future[list[Any]]] = []
        for first in range(0, len(searches), size):
            if len(futures) >= _ARRAYS_IN_FLIGHT:  # or the last ones' timeouts would run out in the queue
                await result_of(futures[-_ARRAYS_IN_FLIGHT])
            array = [self._request(each, after) for each in searches[first : first + size]]
            futures.append(await self._send(array, Reply))
        replies = [reply for future in futures for reply in await result_of(future)]
        if error := next((reply for reply in replies if isinstance(reply, FaceleafError)), None):
            raise error
        return replies

    async def _after(self) -> list[tuple[int, int]]:
        if self._core.replies and self._core.replies.has_waited_in_vain:
            await self._forget_lost_offsets()
        return await self._writes.events.wait()

    async def _forget_lost_offsets(self) -> bool:
        """Whether requests were waiting for offsets of an events topic that has since been made again."""
        if self._core.replies:
            self._core.replies.has_waited_in_vain = False
        events = self._writes.events
        if after := events.after:
            with suppress(FaceleafError):
                return events.forget_beyond(await off_loop(self._core.ends, events.topic), after)
        return False

    def _request(self, fields: Mapping[str, Any], after: list[tuple[int, int]]) -> dict[str, Any]:
        request = plain(fields, self._model)
        request.setdefault("timeout_ms", (request.pop("timeout", None) or self._timeout) * 1000)
        if after:
            request["after"] = [*request.get("after", ()), *after]
        if self._max_staleness_ms is not None:
            request.setdefault("max_staleness_ms", self._max_staleness_ms)
        read_request(request)
        return request

    async def _send(self, message: Any, kind: type) -> Future[Any]:
        first = message[0] if isinstance(message, list) else message
        return await self._core.ask(message, kind, first["timeout_ms"] / 1000)
