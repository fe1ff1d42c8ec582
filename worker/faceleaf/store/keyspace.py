"""Clearing all of a gallery's keys or setting them aside, and the lock that keeps two creators apart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from redis.exceptions import ResponseError
from redis.lock import Lock

from faceleaf.errors import SetupError
from faceleaf.store import keys
from faceleaf.store.connect import Connection, redis_errors

_LOCK_SECONDS = 30
_ASIDE = b"}:aside:"  # it follows the hash tag, so a renamed key stays on its node of a Cluster


@contextmanager
def creation_lock(redis: Connection, gallery: str) -> Iterator[Lock]:
    """A holder that needs over 30 seconds calls `reacquire` as it goes."""
    lock = Lock(redis, keys.key(gallery, "creating"), timeout=_LOCK_SECONDS, blocking_timeout=_LOCK_SECONDS + 5)
    with redis_errors():
        if not lock.acquire():
            raise SetupError(f"another command is creating or restoring the gallery {gallery}")
        try:
            yield lock
        finally:
            lock.release()


def delete_keys(redis: Connection, gallery: str) -> None:
    with redis_errors():
        for key in _scan(redis, gallery):
            redis.unlink(key)


class SetAside:
    """A gallery's keys under other names, so that they can come back if what is to replace them fails.

    Hold the creation lock, which `hold_on` renews. Each step can be repeated after a crash in any.
    """

    def __init__(self, redis: Connection, gallery: str, hold_on: Callable[[], object]) -> None:
        self._redis, self._gallery, self._hold_on = redis, gallery, hold_on
        self._all_moved = keys.key(gallery, "aside:all-moved").encode()  # from then on, other keys are the successor's

    def move(self) -> None:
        with redis_errors():
            for key in self._keys(are_aside=False):
                self._rename(key, _aside(key))
            self._redis.hset(self._all_moved, "", "")

    def put_back(self) -> bool:
        """Deletes what a successor has loaded so far. False if no gallery was aside."""
        with redis_errors():
            if not is_aside(self._redis, self._gallery):
                return False
            if self._redis.exists(self._all_moved):
                for key in self._keys(are_aside=False):
                    self._redis.unlink(key)
                self._redis.unlink(self._all_moved)
            for key in reversed(dict.fromkeys(self._keys(are_aside=True))):
                self._rename(key, key.replace(_ASIDE, b"}:", 1))
        return True

    def discard(self) -> None:
        with redis_errors():
            for key in self._keys(are_aside=True):
                self._redis.unlink(key)

    def _keys(self, are_aside: bool) -> Iterator[bytes]:
        for key in _scan(self._redis, self._gallery):
            if (_ASIDE in key) == are_aside:
                yield key
                self._hold_on()

    def _rename(self, key: bytes, name: bytes) -> None:
        try:
            self._redis.rename(key, name)
        except ResponseError:
            if self._redis.exists(key):  # or else it has expired, or the scan gave it twice
                raise


def has_head(redis: Connection, gallery: str) -> bool:
    """Whether the gallery's own record is there, in any format."""
    with redis_errors():
        return bool(redis.exists(keys.key(gallery, "gallery")))


def is_aside(redis: Connection, gallery: str) -> bool:
    with redis_errors():
        return bool(redis.exists(_aside(keys.key(gallery, "gallery").encode())))


def _aside(key: bytes) -> bytes:
    return key.replace(b"}:", _ASIDE, 1)


def _scan(redis: Connection, gallery: str) -> Iterator[bytes]:
    """The gallery's own record and the shards' states come first: without them, no worker serves or writes."""
    head, lock = (keys.key(gallery, name).encode() for name in ("gallery", "creating"))
    yield from (head, _aside(head))
    for suffix in ("}:*state", ""):
        yield from (key for key in redis.scan_iter(keys.pattern(gallery) + suffix, count=1000) if key != lock)
