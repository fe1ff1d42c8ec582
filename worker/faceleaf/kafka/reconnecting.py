"""Retries on a new connection, so that no call depends on what a client remembers of a dead broker."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Generic, Protocol, TypeVar

from faceleaf.kafka import errors, timeouts

_PAUSE_SECONDS = 0.25


class _Closable(Protocol):
    def close(self) -> None: ...


Client = TypeVar("Client", bound=_Closable)
Result = TypeVar("Result")


class Reconnecting(Generic[Client]):
    """Holds a client for `Cluster`, opens it on first use, and replaces it after a failure that may pass.

    Both libraries cache leaders, the controller and coordinators, and go on asking one that has died.
    """

    def __init__(self, open_client: Callable[[], Client]) -> None:
        self._open_client = open_client
        self._lock = Lock()
        self._current: Client | None = None
        self._users = Counter[Client]()
        self._closed = False

    def attempt(self, ask: Callable[[Client], Result]) -> Result:
        with self._borrow() as client:
            return ask(client)

    def call(self, ask: Callable[[Client], Result]) -> Result:
        """The last attempt begins after Kafka has noticed a frozen broker: any earlier one may be sent to it."""
        last_from = time.monotonic() + timeouts.CALL - timeouts.REQUEST
        while True:
            is_last = time.monotonic() >= last_from
            try:
                return self.attempt(ask)
            except errors.KafkaFailure as error:
                if errors.is_final(error) or self._closed or is_last:
                    raise
            time.sleep(_PAUSE_SECONDS)

    def close(self) -> None:
        self._closed = True
        if client := self._current:
            self._release(client, uses=0, retire=True)

    @contextmanager
    def _borrow(self) -> Iterator[Client]:
        client, retire = self._acquire(), False
        try:
            yield client
        except errors.KafkaFailure as error:
            retire = not errors.is_final(error)
            raise
        finally:
            self._release(client, uses=1, retire=retire or self._closed)

    def _acquire(self) -> Client:
        if self._closed:
            raise errors.KafkaFailure("the connection to Kafka is closed")
        with self._lock:
            if self._current:
                self._users[self._current] += 1
                return self._current
        client = self._open_client()
        with self._lock:
            self._current = self._current or client
            self._users[client] += 1
        return client

    def _release(self, client: Client, uses: int, retire: bool) -> None:
        """The last user of a replaced client closes it."""
        with self._lock:
            if client not in self._users:
                return
            self._users[client] -= uses
            if retire and self._current is client:
                self._current = None
            if self._users[client] or self._current is client:
                return
            del self._users[client]
        client.close()
