"""Listening for HTTP, in the clear only where nobody can listen in."""

import asyncio
import ipaddress
import socket
import ssl
from contextlib import ExitStack
from math import inf
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import msgspec
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from faceleaf.errors import SetupError, TooLarge
from faceleaf.gateway import limits
from faceleaf.gateway.app import application
from faceleaf.gateway.gateway import Gateway, Options
from faceleaf.protocol.replies import Failure
from faceleaf.settings import Settings
from faceleaf.telemetry.logs import log

_DRAIN_SECONDS = 15
_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep an idle connection
_TOO_LONG = msgspec.json.encode(Failure.of(TooLarge(f"the address and headers are over {limits.HEAD_BYTES:,} bytes")))
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_TOO_LONG), _TOO_LONG)
)


class Listener(NamedTuple):
    host: str
    port: int
    cert_file: Path | None = None
    key_file: Path | None = None


class _Server(uvicorn.Server):
    """Tells the gateway when it is asked to stop."""

    gateway: Gateway

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Streams end too, and the signal is not raised again: the gateway has its connections still to close."""
        self.force_exit = self.should_exit
        self.should_exit = True
        self.gateway.stopping.set()


def serve(settings: Settings, listener: Listener, options: Options) -> None:
    """Until SIGINT or SIGTERM."""
    with ExitStack() as held:
        bound = held.enter_context(_bind(listener, options.is_behind_proxy))
        gateway = Gateway(settings, options, held)
        config = uvicorn.Config(
            application(gateway),
            interface="asgi3",
            http=_BoundedProtocol,
            ws="none",
            log_config=None,
            access_log=False,  # a query may hold a person's name
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            ssl_certfile=listener.cert_file,
            ssl_keyfile=listener.key_file,
        )
        server = _Server(config)
        server.gateway = gateway
        host, scheme = (
            f"[{listener.host}]" if ":" in listener.host else listener.host,
            "https" if config.is_ssl else "http",
        )
        log.info("listening", url=f"{scheme}://{host}:{bound.getsockname()[1]}/")
        server.run([bound])


def check_listener(listener: Listener, address: str, is_behind_proxy: bool) -> None:
    if listener.cert_file:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(listener.cert_file, listener.key_file, lambda: b"")
        except OSError as error:
            raise SetupError(f"--tls-cert and --tls-key must be a PEM certificate and its key: {error}") from None
    elif listener.key_file:
        raise SetupError("--tls-key needs --tls-cert")
    elif not (is_behind_proxy or ipaddress.ip_address(address).is_loopback):
        raise SetupError(
            f"{listener.host} is beyond loopback, where keys and faces must not travel in the clear: "
            "give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS"
        )


def _bind(listener: Listener, is_behind_proxy: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(listener.host, listener.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])  # IPv4, if the name has both
        check_listener(listener, str(address[0]), is_behind_proxy)
        # With its protocol named, since only then does asyncio turn off Nagle's delay.
        return socket.socket(family, kind, protocol, socket.create_server(address, family=family).detach())
    except OSError as error:
        raise SetupError(f"cannot listen on {listener.host}:{listener.port}: {error.strerror}") from None


class _BoundedProtocol(HttpToolsProtocol):
    """Closes a connection whose head is too long or too slow, or whose caller has stopped reading.

    Uvicorn sets neither limit, and a request's head is read before any key.
    """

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
