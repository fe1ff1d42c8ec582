"""A TCP proxy on loopback, between one worker and the test's own Redis."""

import socket
from contextlib import ExitStack, suppress
from threading import Lock, Thread

from faceleaf.local import free_port
from faceleaf.local.ports import HOST


class Proxy(ExitStack):
    """`ports` maps each Redis port to the port that stands in for it."""

    def __init__(self, targets):
        super().__init__()
        self.ports = {target: free_port() for target in targets}
        self.detours = {}  # target -> where new connections go instead, as when a host name moves
        self.silent = False  # swallow everything, as a broken network does
        self.swallowed = 0
        self.lose_replies_to = set()  # each once: the request that holds these bytes is served, and the reply dropped
        self.replies_lost = 0
        self.rewrites = {}  # bytes -> those that are passed on in their place
        self._sockets = set()
        self._lock = Lock()
        self.callback(self.hang_up)
        for target, port in self.ports.items():
            listener = socket.create_server((HOST, port))
            self.callback(_close, listener)
            Thread(target=self._accept, args=(listener, target), daemon=True).start()

    def hang_up(self):
        for end in self._sockets.copy():
            _close(end)

    def _accept(self, listener, target):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=(listener.accept()[0], target), daemon=True).start()

    def _serve(self, near, target):
        with near, suppress(OSError), socket.create_connection((HOST, self.detours.get(target, target))) as far:
            doomed = []
            self._sockets |= {near, far}
            Thread(target=self._pump, args=(far, near, lambda reply: self._passes(reply, doomed)), daemon=True).start()
            self._pump(near, far, lambda request: self._note(request, doomed))

    def _pump(self, source, sink, goes_on):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if self.silent:
                    self.swallowed += 1
                elif goes_on(data):
                    for old, new in self.rewrites.items():
                        data = data.replace(old, new)
                    sink.sendall(data)
                else:
                    break
        self._sockets -= {source, sink}
        _close(source)
        _close(sink)

    def _note(self, request, doomed):
        with self._lock:
            doomed[:] = [marker for marker in self.lose_replies_to if marker in request] or doomed
        return True

    def _passes(self, reply, doomed):
        with self._lock:
            markers, doomed[:] = self.lose_replies_to.intersection(doomed), []
            if not markers or reply.startswith(b"-"):  # an error, such as NOSCRIPT, means that nothing was applied
                return True
            self.lose_replies_to -= markers
            self.replies_lost += 1
            return False


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)  # wakes the thread that is blocked on it
    end.close()
