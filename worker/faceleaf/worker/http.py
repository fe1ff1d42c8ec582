"""/metrics, /healthz and /readyz."""

import errno
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Protocol
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from faceleaf.errors import SetupError
from faceleaf.telemetry.logs import log
from faceleaf.telemetry.metrics import ByGallery, Metrics


class Probed(Protocol):
    """What the pages show."""

    def metrics(self) -> Iterable[tuple[str, Metrics]]: ...

    def why_not_healthy(self) -> str | None: ...

    def why_not_ready(self, gallery: str | None = None) -> str | None: ...


class _QuietRequest(WSGIRequestHandler):
    """Answers one HTTP request, and logs no line for it."""

    timeout = 10  # so that a silent connection does not keep its thread

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingWSGIServer):
    """Sends a failed request's cause to the log rather than to standard error."""

    def handle_error(self, *_: object) -> None:
        log.debug("an HTTP request failed", cause=repr(sys.exception()))


class _Server6(_Server):
    address_family = socket.AF_INET6


@contextmanager
def serving(host: str, port: int, worker: Probed) -> Iterator[int]:
    """Yields the port."""
    registry = CollectorRegistry()
    registry.register(ByGallery(worker.metrics))
    scrape = make_wsgi_app(registry)

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        match environ["PATH_INFO"].split("/")[1:]:
            case ["metrics"]:
                page: Iterable[bytes] = scrape(environ, start_response)
                return page
            case ["healthz"] if reason := worker.why_not_healthy():
                status, text = "503 Service Unavailable", reason
            case ["readyz", *gallery] if reason := worker.why_not_ready("/".join(gallery) or None):
                status, text = "503 Service Unavailable", reason
            case ["healthz"] | ["readyz", *_]:
                status, text = "200 OK", "ok"
            case _:
                status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    try:
        server = make_server(host, port, app, _Server6 if ":" in host else _Server, _QuietRequest)
    except OSError as error:
        flag = "--metrics-port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--metrics-host"
        raise SetupError(f"cannot listen on port {port} of {host} ({error.strerror}); choose another {flag}") from None
    with server:
        Thread(target=server.serve_forever, name="http", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
