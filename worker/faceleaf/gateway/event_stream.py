"""The response that carries server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, aclosing

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

EVENT_STREAM = "text/event-stream"
_CHECK_SECONDS = 0.5


class EventStream(StreamingResponse):
    """Holds a slot while it runs. It gives up on a caller who is no longer allowed, even one who reads nothing."""

    def __init__(
        self, events: AsyncGenerator[bytes, None], slot: AbstractContextManager[None], is_allowed: Callable[[], bool]
    ) -> None:
        super().__init__(events, headers={"X-Accel-Buffering": "no"}, media_type=EVENT_STREAM)
        self._events, self._slot, self._is_allowed = events, slot, is_allowed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_while_allowed(message: Message) -> None:
            sending = asyncio.ensure_future(send(message))
            try:
                while not (await asyncio.wait([sending], timeout=_CHECK_SECONDS))[0]:
                    if not self._is_allowed():
                        raise ClientDisconnect
                sending.result()
            finally:
                sending.cancel()

        with self._slot:
            async with aclosing(self._events):
                await super().__call__(scope, receive, send_while_allowed)
