import socket

import pytest

from faceleaf.errors import SetupError
from faceleaf.local.ports import HOST, free_port, require_free


def test_a_copy_of_the_probe_in_a_starting_child_does_not_take_the_port(monkeypatch):
    copies, close = [], socket.socket.close
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "close", lambda probe: (copies.append(probe.dup()), close(probe)))
        port = free_port()
    with copies[-1]:
        require_free(port, "Redis")
        with socket.create_server((HOST, port)), pytest.raises(SetupError, match="already in use"):
            require_free(port, "Redis")
