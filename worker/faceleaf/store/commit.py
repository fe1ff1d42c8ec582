"""A commit: plain Redis commands for each shard, which take effect on all shards or on none."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import msgpack

from faceleaf.store.erasures import Digests
from faceleaf.store.layouts import KEPT_WATCH_REVISIONS, LOG_OFFSET
from faceleaf.store.shard import Position
from faceleaf.store.view import Packed, ShardView
from faceleaf.store.watches import first_end

_MOST_ARGUMENTS = 4000  # Lua passes at most about 8,000 to one command. Even, so that no pair is split
_LOG_SPAN = 4_000_000  # an entry weighs 16 plus its slots, which is about a quarter of its bytes
_ENTRY_WEIGHT = 16

Table = Mapping[bytes, bytes | None]  # changed fields of a hash; None removes one


class Commit:
    """One shard's commands, built on the state that its view last read."""

    def __init__(self, view: ShardView) -> None:
        self.view = view
        self.changed_slots: list[bytes] = []  # packed, for the change log
        self.frees_slots = False
        self.size = 0  # in bytes, once it is packed
        self._commands: list[list[Any]] = []
        self._state: dict[str, bytes | str] = {}
        self._offsets: dict[int, int] = {}

    def add(self, command: str, key: str, arguments: Sequence[bytes | str]) -> None:
        """`key` names one of the shard's keys. No argument is a number: Redis 7.2 would write 10**8 as 1e+8."""
        for first in range(0, len(arguments), _MOST_ARGUMENTS):
            self._commands.append([command, self.view.shard.key(key), *arguments[first : first + _MOST_ARGUMENTS]])

    def add_whole(self, commands: Iterable[Sequence[bytes | str | int]]) -> None:
        """Each names its key in full, and is short."""
        self._commands += ([str(part) if isinstance(part, int) else part for part in each] for each in commands)

    def set_state(self, **fields: bytes | int) -> None:
        self._state |= {name: value if isinstance(value, bytes) else f"{value:d}" for name, value in fields.items()}

    def set_positions(self, positions: Mapping[int, Position]) -> None:
        for partition, position in positions.items():
            self.set_state(**position.fields(partition))
            self._offsets[partition] = position.offset

    def write_table(self, key: str, changes: Table) -> None:
        self.add("HSET", key, [part for name, value in changes.items() if value is not None for part in (name, value)])
        self.add("HDEL", key, [name for name, value in changes.items() if value is None])

    def write_watches(self, changes: Table, digests: Digests) -> None:
        """Readers learn of a removal by a digest, since the name must leave Redis at once."""
        if not changes:
            return
        revision = self.view.state.watch_revision + 1
        removed = [name for name, value in changes.items() if value is None]
        self.write_table("watches", changes)
        self.add("ZADD", "watch_changes", _scored(revision, changes.keys() - removed))
        self.add("ZREM", "watch_changes", removed)
        self.add("ZADD", "watch_removals", _scored(revision, (digests.of_person(name.decode()) for name in removed)))
        self.add("ZREMRANGEBYSCORE", "watch_removals", ["-inf", str(revision - KEPT_WATCH_REVISIONS)])
        ends = {name: first_end(value) for name, value in changes.items()}
        self.add("ZADD", "watch_ends", [part for name, end in ends.items() if end for part in (str(end), name)])
        self.add("ZREM", "watch_ends", [name for name, end in ends.items() if not end])
        self.set_state(watch_revision=revision)

    def pack(self) -> Packed:
        """Ends the commands with the new state and the log entry, which holds no vector, id or name."""
        sequence, token = self.view.state.sequence + _ENTRY_WEIGHT + len(self.changed_slots), secrets.token_bytes(8)
        self.set_state(sequence=sequence, **{"last_removal": sequence} if self.frees_slots else {})
        self.add("HSET", "state", list(chain.from_iterable(self._state.items())))
        offsets = b"".join(LOG_OFFSET.pack(*each) for each in self._offsets.items())
        through = self._state.get("through", self.view.state.ordering.through)
        entry = "token", token, "slots", b"".join(self.changed_slots), "offsets", offsets, "through", through
        self.add("XADD", "log", ["MINID", "~", str(max(0, sequence - _LOG_SPAN)), str(sequence), *entry])
        commands = msgpack.packb(self._commands, use_bin_type=False)  # Redis's msgpack has no `bin`
        self.size = len(commands)
        return Packed(token, commands)

    def run(self) -> None:
        """On this shard alone, for a gallery that is being filled or mended."""
        self.view.commit(self.pack())


def commit_all(commits: Sequence[Commit], commit_id: bytes, when_full: bool = True) -> None:
    """Two-phase: the first shard's commit decides, and by then the others hold theirs for anyone to finish.

    Raises RedisFull, and changes nothing, if a shard is full and `when_full` is false.
    """
    number = commits[0].view.state.commits + 1
    for commit in commits:
        commit.set_state(step=commit_id, commits=number)
    (first, its_commands), *others = [(commit.view, commit.pack()) for commit in commits]
    for view, packed in others:
        view.prepare(commit_id, packed, when_full)
    first.commit(its_commands, when_full)
    for view, packed in others:
        view.commit_prepared(commit_id, packed.token)


def are_aligned(views: Sequence[ShardView]) -> bool:
    return len({view.state.commit_id for view in views}) == 1


def align(views: Sequence[ShardView], digests: Digests) -> None:
    """Finish a commit that was cut short, and bring back into line any shard that lost commits."""
    leader = max(views, key=lambda view: (view.state.commits, view.state.ordering.through))
    commit_id = leader.state.commit_id
    for view in views:
        if view.state.commit_id == commit_id:
            continue
        if view.read("HEXISTS", "prepared", commit_id):
            view.commit_prepared(commit_id)
        else:
            _copy_shared_tables(view, leader, digests)


def _copy_shared_tables(view: ShardView, leader: ShardView, digests: Digests) -> None:
    """The shard keeps its earlier positions, so the writer runs the lost events again, on its faces only."""

    def write(table: str, changes: Table) -> None:
        commit = Commit(view)
        commit.write_watches(changes, digests) if table == "watches" else commit.write_table(table, changes)
        commit.run()

    for table in ("watches", "erasures"):
        for page in leader.pages(table):
            write(table, page)
        for page in view.pages(table):
            theirs = leader.fields(table, list(page))
            write(table, {name: None for name, value in zip(page, theirs, strict=True) if value is None})
    commit = Commit(view)
    commit.set_state(step=leader.state.commit_id, commits=leader.state.commits)
    commit.run()


def _scored(score: int, members: Iterable[bytes]) -> list[bytes | str]:
    return [part for member in members for part in (str(score), member)]
