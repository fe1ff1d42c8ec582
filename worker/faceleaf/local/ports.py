"""Loopback ports for servers to listen on."""

import errno
import itertools
import os
import secrets
import socket

from faceleaf.errors import SetupError

HOST = "127.0.0.1"

# Below the ports that systems lend to outgoing connections, one of which could take a restarting server's port.
_PORTS = range(12_000, 32_000)
_turns = itertools.count(secrets.randbelow(len(_PORTS)))


def free_port() -> int:
    """A port that nothing listens on. Successive calls give different ones."""
    for turn in itertools.islice(_turns, len(_PORTS)):
        port = _PORTS[turn % len(_PORTS)]
        if _refusal(port) is None:
            return port
    raise SetupError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free on {HOST}")


def require_free(port: int, server: str) -> None:
    if refusal := _refusal(port):
        cause = "it is already in use" if refusal == errno.EADDRINUSE else os.strerror(refusal).lower()
        raise SetupError(f"{server} cannot listen on port {port}: {cause}; choose another port")


def _refusal(port: int) -> int | None:
    """It does not listen: a child that another thread is just starting would keep the port for a moment."""
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
    except OSError as error:
        return error.errno
    return None
