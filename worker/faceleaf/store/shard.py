"""One shard of a gallery: the faces whose ids hash to it, and how far it has applied each partition."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from msgspec import Struct

from faceleaf.store import keys
from faceleaf.store.connect import Connection, RedisFull, redis_errors
from faceleaf.store.lua import Script, shard_script

_start = shard_script("start_shard")
_state = shard_script("shard", "state", flags="no-writes", last_line="return read_state()")
_find = shard_script("shard", "find", flags="no-writes")
# These write nothing, but Redis refuses them as it would a write.
_probe, _probe_room = shard_script("shard", flags="allow-oom"), shard_script("shard")
_pause = shard_script("shard", flags="allow-oom", last_line="redis.call('SET', PAUSE, '', 'PX', ARGV[2])")


class Position(NamedTuple):
    """Where the writer goes on in one partition. Everything before it has taken effect."""

    offset: int = 0
    time: int = 0  # no later record has an earlier version's time; in epoch milliseconds
    place: int = 0  # in the array of the record at `offset`, if a commit ended inside it

    def is_past(self, offset: int, place: int) -> bool:
        return (self.offset, self.place) > (offset, place)

    def fields(self, partition: int) -> dict[str, int]:
        return {f"{name}:{partition}": value for name, value in self._asdict().items()}


class LogEntry(NamedTuple):
    id: bytes
    token: bytes  # random, so that an entry written again after a rollback is not taken for this one


class Ordering(Struct, frozen=True):
    """How far one shard has come in the order of all events."""

    through: bytes = b""  # the highest version that has taken effect
    has_gap: bool = False  # some events were lost for good


@dataclass(frozen=True)
class ShardState:
    positions: dict[int, Position]
    ordering: Ordering
    unfinished: bytes  # an event that takes several commits, as `writer.rules.Sweep` packs it; empty if none
    head: LogEntry
    sequence: int  # the number of that entry
    commit_id: bytes  # of the writer's last commit. Shards that have the same one are aligned
    commits: int
    is_paused: bool  # by an export
    slots: int  # one more than the highest ever used
    faces: int
    changes: int  # vectors ever added, replaced or removed
    tombstones: int
    next_deadline: float | None
    oldest_tombstone: float | None
    lifetime_revision: int
    unreviewed: int  # slots whose deadlines may not follow that revision yet
    watch_revision: int
    next_watch_end: float | None
    has_erasures: bool
    has_pictures: bool

    @classmethod
    def of(cls, reply: list[Any]) -> Self:
        """From `scripts/state.lua`."""
        flat, head_id, token, faces, tombstones, deadline, oldest, erasures, paused, pictures, watch_end = reply
        fields = {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}

        def number(name: str) -> int:
            return int(fields.get(name, 0))

        partitions = (int(name.removeprefix("offset:")) for name in fields if name.startswith("offset:"))
        return cls(
            positions={part: Position(*(number(f"{name}:{part}") for name in Position._fields)) for part in partitions},
            ordering=Ordering(fields.get("through", b""), bool(number("has_gap"))),
            unfinished=fields.get("unfinished", b""),
            head=LogEntry(head_id, token),
            sequence=number("sequence"),
            commit_id=fields.get("step", b""),
            commits=number("commits"),
            is_paused=bool(paused),
            slots=number("slots"),
            faces=faces,
            changes=number("changes"),
            tombstones=tombstones,
            next_deadline=deadline and float(deadline),
            oldest_tombstone=oldest and float(oldest),
            lifetime_revision=number("lifetime_revision"),
            unreviewed=number("unreviewed"),
            watch_revision=number("watch_revision"),
            next_watch_end=watch_end and float(watch_end),
            has_erasures=bool(erasures),
            has_pictures=bool(pictures),
        )

    @property
    def visible(self) -> dict[int, int]:
        """By partition: every record below this offset has taken effect."""
        return {partition: position.offset for partition, position in self.positions.items()}


class Shard:
    """Runs scripts on one shard's keys, for as long as they belong to this epoch."""

    def __init__(self, redis: Connection, gallery: str, epoch: str, number: int) -> None:
        self.redis = redis
        self.number = number
        self.epoch = epoch
        self.keys = keys.shard_keys(gallery, number)  # those that scripts know by name
        self._gallery = gallery

    def key(self, name: str) -> str:
        return keys.shard_key(self._gallery, name, self.number)

    def run(self, script: Script, *arguments: bytes | str | float) -> Any:
        return script(self.redis, list(self.keys.values()), self.epoch, *arguments)

    def start(self, positions: Mapping[int, Position], has_gap: bool = False) -> None:
        """Hand the shard to this epoch, unless that is done. Its faces stay."""
        fields = {"has_gap": 1} if has_gap else {}
        for partition, position in positions.items():
            fields |= position.fields(partition)
        self.run(_start, secrets.token_bytes(8), *(str(part) for field in fields.items() for part in field))

    def is_lost(self) -> bool:
        """True once its node of a Cluster was flushed, or came back empty."""
        with redis_errors():
            return not self.redis.exists(*self.keys.values())

    def state(self) -> ShardState:
        return ShardState.of(self.run(_state))

    def check_writable(self) -> None:
        self.run(_probe)

    def has_room(self, size: int) -> bool:
        """For a commit of that many bytes. Redis counts a command as used memory, so this sends one as large."""
        try:
            self.run(_probe_room, bytes(size))
        except RedisFull:
            return False
        return True

    def find(self, face_id: str) -> bytes | None:
        """The face's record."""
        record: bytes | None = self.run(_find, face_id)
        return record

    def pause_writer(self, seconds: float) -> None:
        """Asks the writer to wait that long from now. Nothing's safety rests on it."""
        self.run(_pause, max(1, int(seconds * 1000)))
