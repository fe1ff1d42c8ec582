"""Limits that uvicorn does not set: on a request's head, which is read before any key, and on a caller's reading."""

import asyncio
from math import inf

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from faceleaf.errors import TooLarge
from faceleaf.gateway import limits
from faceleaf.protocol.replies import Failure

_BODY = msgspec.json.encode(Failure.of(TooLarge(f"the address and headers are over {limits.HEAD_BYTES:,} bytes")))
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_BODY), _BODY)
)


class BoundedProtocol(HttpToolsProtocol):
    """Closes a connection whose head is too long or too slow, or whose caller has stopped reading."""

    _held = 0  # bytes that came since the parser last handed anything over
    _timer: asyncio.TimerHandle | None = None
    _stall_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        self._stop_stall_timer()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._abort_if_stalled()

    def resume_writing(self) -> None:
        self._stop_stall_timer()
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > limits.HEAD_BYTES and not self.transport.is_closing():
            self.transport.write(_REFUSAL)
            self.transport.close()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._start_timer()

    def on_headers_complete(self) -> None:
        self._held = 0
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(limits.HEAD_SECONDS, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _abort_if_stalled(self, unsent_before: float = inf) -> None:
        if (unsent := self.transport.get_write_buffer_size()) < unsent_before:
            self._stall_timer = self.loop.call_later(limits.STALLED_SECONDS, self._abort_if_stalled, unsent)
        else:
            self.transport.abort()  # `close` would wait to send the rest

    def _stop_stall_timer(self) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()
