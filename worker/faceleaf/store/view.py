"""Reading and writing one shard, for as long as nobody else commits to it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from faceleaf.store.layouts import ID_ENTRY, NO_SLOT, SLOT
from faceleaf.store.lua import shard_script
from faceleaf.store.records import KEY, key_of
from faceleaf.store.shard import LogEntry, Shard, ShardState

PAGE = 2000  # faces in one script call, so that Redis stays responsive
_PAGE_BYTES = 2 * 2**20  # of their vectors
_UNFENCED = b"*"

Argument = bytes | str | int
Found = list[tuple[int, bytes]]  # slots, with their records

_FENCED = "shard", "history", "fence"
_lookup = shard_script(*_FENCED, "state", "lookup", flags="no-writes")
# By whether they may run on a full Redis. Erasing must, and so must the second phase of a commit.
_prepare = {may: shard_script(*_FENCED, "prepare", flags="allow-oom" * may) for may in (False, True)}
_commit = {may: shard_script(*_FENCED, "state", "commit", flags="allow-oom" * may) for may in (False, True)}


class Packed(NamedTuple):
    """One shard's part of a commit."""

    token: bytes  # of its log entry
    commands: bytes


def page_size(dim: int) -> int:
    return min(PAGE, _PAGE_BYTES // (4 * dim))


class ShardView:
    """Every call raises Superseded after another's commit, and BrokenLog if Redis lost what an earlier call saw."""

    def __init__(self, shard: Shard, is_fenced: bool = True) -> None:
        self.shard = shard
        self.state = shard.state()
        self._seen = self.state.head
        self._is_fenced = is_fenced

    def refresh(self) -> None:
        self.state = ShardState.of(self._look_up("state"))

    def by_id(self, ids: Sequence[str]) -> Iterator[tuple[str, bytes, int, bytes | None]]:
        """For those that the shard knows: the id, the version of its last write, its slot, and its record if any."""
        for first in range(0, len(ids), PAGE):
            entries, records = self._look_up("ids", *(page := ids[first : first + PAGE]))
            remaining = iter(records)
            for face_id, entry in zip(page, entries, strict=True):
                if entry:
                    version, slot = ID_ENTRY.unpack(entry)
                    yield face_id, version, slot, None if slot == NO_SLOT else next(remaining)

    def by_people(self, people: Sequence[str], room: int, after: int | None = None) -> list[Found]:
        """The faces under each name's hash, until there are `room` in all. `after` is the last slot of a full page."""
        keys = (key_of(person).to_bytes(KEY.itemsize, "little") for person in people)
        counts, found = self._look_up("people", room, b"" if after is None else SLOT.pack(after), *keys)
        faces = _with_slots(found)
        return [[next(faces) for _ in range(count)] for count in counts]

    def by_person(self, person: str, room: int = PAGE) -> Iterator[tuple[int, bytes]]:
        after = None
        while len(page := self.by_people([person], room, after)[0]) == room:
            yield from page
            after = page[-1][0]
        yield from page

    def at_slots(self, slots: range) -> Found:
        return [(slot, record) for slot, record in _with_slots(self._look_up("slots", *slots)) if record]

    def expired(self, time_ms: int, skip: int, room: int) -> Found:
        return list(_with_slots(self._look_up("expired", time_ms, skip, room)))

    def tombstones(self) -> Iterator[tuple[bytes, bytes]]:
        """Ids, with their id entries."""
        for first in range(0, self.state.tombstones, PAGE):
            yield from zip(*self._look_up("tombstones", first, first + PAGE - 1), strict=True)

    def fields(self, table: str, names: Sequence[bytes | str]) -> Iterator[bytes | None]:
        for first in range(0, len(names), PAGE):
            yield from self.read("HMGET", table, *names[first : first + PAGE])

    def pages(self, table: str) -> Iterator[dict[bytes, bytes]]:
        """A field may come twice."""
        cursor = b"0"
        while True:
            cursor, flat = self.read("HSCAN", table, cursor, "COUNT", PAGE // 2)
            yield dict(zip(flat[::2], flat[1::2], strict=True))
            if cursor == b"0":
                return

    def read(self, command: str, key: str, *arguments: Argument) -> Any:
        """`key` is the name of one of the shard's keys."""
        return self._look_up("command", command, self.shard.key(key), *arguments)

    def prepare(self, commit_id: bytes, packed: Packed, when_full: bool) -> None:
        self.shard.run(_prepare[when_full], *self._seen, b"", commit_id, packed.commands)

    def commit(self, packed: Packed, when_full: bool = True) -> None:
        self._run_commit(when_full, packed.token, b"", packed.commands)

    def commit_prepared(self, commit_id: bytes, token: bytes = b"") -> None:
        self._run_commit(True, token, commit_id)

    def _run_commit(self, when_full: bool, *arguments: bytes) -> None:
        self.state = ShardState.of(self.shard.run(_commit[when_full], *self._seen, *arguments))
        self._seen = self.state.head

    def _look_up(self, *arguments: Argument) -> Any:
        head, token, found = self.shard.run(_lookup, *self._seen, b"" if self._is_fenced else _UNFENCED, *arguments)
        self._seen = LogEntry(head, token)
        return found


def _with_slots(found: list[list[bytes]]) -> Iterator[tuple[int, bytes]]:
    slots, records = found
    return zip(map(int, slots), records, strict=True)
