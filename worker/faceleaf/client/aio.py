"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from faceleaf.client.arguments import Time
from faceleaf.client.feeds import Feed, Message
from faceleaf.client.operations import Operations
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.events import Rejection


class AsyncClient(Operations):
    """`Client`'s arguments and methods, as coroutines. A write or request holds no thread while it waits.

    It connects on first use. End it with `async with`, or `await close()`. Each task learns of its own failed writes.
    """

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._core.producer)  # a wrong address or password shows here
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.close(confirm=kind not in (KeyboardInterrupt, asyncio.CancelledError))

    async def close(self, confirm: bool = True) -> None:
        """As `Client.close`. A later call connects again."""
        writes = self._writes
        self._prepare()
        await writes.close(confirm)

    def alerts(self, since: Time | None = None, seconds: float | None = None) -> AsyncIterator[Alert]:
        """For `async for`. Without `since`, it starts when the loop does."""
        return _follow(lambda: self._alert_feed(since, seconds))

    def rejections(self, since: Time | None = None, seconds: float | None = None) -> AsyncIterator[Rejection]:
        return _follow(lambda: self._rejection_feed(since, seconds))


async def _follow(open_feed: Callable[[], Feed[Message]]) -> AsyncIterator[Message]:
    feed = await asyncio.to_thread(open_feed)
    reader = ThreadPoolExecutor(1)  # its own thread, so that after a cancellation the close follows the poll
    try:
        while feed.is_open:
            for entry in await asyncio.wrap_future(reader.submit(feed.poll)):
                yield entry
    finally:
        closed = reader.submit(feed.close)
        reader.shutdown(wait=False)
        await asyncio.wrap_future(closed)
