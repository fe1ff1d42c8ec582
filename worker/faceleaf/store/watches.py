"""People's watches: how they are stored, and following their changes."""

from typing import NamedTuple

import msgspec

from faceleaf.store.connect import redis_errors
from faceleaf.store.erasures import Digests
from faceleaf.store.faces import Membership
from faceleaf.store.lua import BrokenLog, shard_script
from faceleaf.store.shard import LogEntry
from faceleaf.store.store import Store

pack_watches = msgspec.msgpack.Encoder().encode
unpack_watches = msgspec.msgpack.Decoder(list[Membership]).decode

_changes = shard_script("shard", "history", "watch_changes", flags="no-writes")
_PAGE = 2000


def first_end(packed: bytes | None) -> int | None:
    """When the first of a person's stored watches ends by itself."""
    return min((watch.until for watch in unpack_watches(packed) if watch.until), default=None) if packed else None


class WatchChanges(NamedTuple):
    whole: bool  # nobody else is watched
    people: dict[str, list[Membership]]  # empty for someone who is no longer watched


class WatchReader:
    """Gives all watched people at first, and from then on mostly just those who changed."""

    def __init__(self, store: Store) -> None:
        self._shard = store.shards[0]  # every shard has a copy
        self._seen: LogEntry | None = None
        self._revision = -1
        self._digest_of = Digests(store.salt).of_person
        self._names: dict[bytes, str] = {}  # by digest, which is all that Redis keeps of someone who was removed

    def changes(self) -> WatchChanges:
        seen, self._seen = self._seen, None  # so that a read which fails halfway is made again whole
        if seen is None:
            seen, self._revision = self._shard.state().head, -1
        try:
            head, token, self._revision, names, values, removed = self._shard.run(_changes, *seen, self._revision)
        except BrokenLog:
            return self.changes()
        if whole := names is None:
            with redis_errors():
                stored = dict(self._shard.redis.hscan_iter(self._shard.keys["watches"], count=_PAGE))
            # A rollback during the scan must show at the next call.
            head, token = self._shard.run(_changes, head, token, self._revision)[:2]
        else:
            stored = dict(zip(names, values, strict=True))
        self._seen = LogEntry(head, token)
        if whole:
            self._names = {}
        gone: dict[str, list[Membership]] = {self._names.pop(key): [] for key in removed or () if key in self._names}
        people = {name.decode(): unpack_watches(value) for name, value in stored.items()}
        self._names |= {self._digest_of(name): name for name in people}
        return WatchChanges(whole, gone | people)
