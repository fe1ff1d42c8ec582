"""The writer: it takes a gallery over, and then turns events into commits."""

import secrets
import time
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from faceleaf.protocol import vectors
from faceleaf.protocol.events import Upsert
from faceleaf.protocol.history import SettingsHistory
from faceleaf.store import Store
from faceleaf.store.commit import Commit, align, commit_all
from faceleaf.store.connect import RedisFull
from faceleaf.store.erasures import Digests
from faceleaf.store.records import LEAF, NO_LEAVES
from faceleaf.store.shard import Position, ShardState
from faceleaf.store.store import lowest
from faceleaf.store.view import ShardView
from faceleaf.store.working_set import WorkingSet
from faceleaf.writer import expiry
from faceleaf.writer.intake import DueEvents, Intake, VersionedEvent
from faceleaf.writer.recorder import Recorder
from faceleaf.writer.rules import Effects, EventRules

Vectors = NDArray[np.float32]


class IndexHooks(Protocol):
    """What the writer tells and asks the gallery's index."""

    def choose_leaves(self, vectors: Vectors) -> tuple[int, NDArray[np.int32]]:
        """The checksum of the trained index, and each vector's leaves."""

    def note_erased(self, vectors: Vectors) -> None: ...


class _Decided(NamedTuple):
    """A commit that waits for Kafka to confirm its effects."""

    effects: Effects
    commits: list[Commit]


class Writer:
    """Making one fences off every earlier writer. After an error, make a new one and a new intake.

    The one exception is an error from the merge's `read_ends`, which leaves both as they were.
    """

    def __init__(
        self, store: Store, read_history: Callable[[], SettingsHistory], recorder: Recorder, index: IndexHooks
    ) -> None:
        self._store = store
        self._read_history = read_history
        self._recorder = recorder
        self._index = index
        self._digests = Digests(store.salt)
        self._due: DueEvents | None = None  # taken from the intake, and not yet all committed
        self._decided: _Decided | None = None
        self._refused_sizes: list[int] = []  # by shard, of a commit that Redis had no room for
        self._name = secrets.token_bytes(8)
        self._views = [ShardView(shard) for shard in store.shards]
        align(self._views, self._digests)
        self._commit([Commit(view) for view in self._views], when_full=True)

    @property
    def states(self) -> list[ShardState]:
        return [view.state for view in self._views]

    @property
    def positions(self) -> dict[int, Position]:
        """Where reading resumes: for each partition, the lowest of the shards."""
        return lowest([state.positions for state in self.states], Position())

    @property
    def has_work_in_hand(self) -> bool:
        return self._due is not None or self._decided is not None or any(state.unfinished for state in self.states)

    @property
    def is_redis_full(self) -> bool:
        """Redis has refused upserts, so only the events before the next upsert can run."""
        return bool(self._refused_sizes)

    def refresh(self) -> None:
        """Raises if Redis has lost writes, or another writer has taken over."""
        for view in self._views:
            view.refresh()

    def step(self, intake: Intake, spared: expiry.Spared | None = None) -> Effects | None:
        """Takes one commit's worth of events from Kafka to Redis. None if nothing can be done for now.

        A crash before 6 has changed nothing in Redis, and after its first write any process finishes the commit. With
        `spared`, the other faces expire although events are stuck behind a full Redis.
        """
        if self._decided is None:  # or else an earlier call has come as far as 5
            if self._is_paused_by_export():
                return None
            gallery = WorkingSet(self._views, self._read_history(), self._digests)

            # 1. Take the records whose turn has come, in one order over all partitions, and check their events.
            if self._due is None:
                wants_time = self._needs_expiry(gallery, int(time.time() * 1000))
                self._due = intake.take(gallery.history, self.states, wants_time)

            # 2. Run the rules in memory. An event that an earlier commit left unfinished comes before all else.
            if any(state.unfinished for state in self.states):
                effects = EventRules(gallery).resume()
            else:
                effects = EventRules(gallery).run(self._runnable(self._due, gallery.page))
                # 3. Remove what has expired by the time of the next event, and move the positions on.
                has_expired = self._expire(gallery, self._due.settled_ms(len(effects.events)), effects, spared)
                has_moved = self._move_positions(gallery, self._due, effects)
                if not (effects.events or has_expired or has_moved):
                    self._due = self._due if self._due.events else None  # any that are left wait for room
                    self._look_for_room()
                    return None

            # 4. Choose the new faces' leaves, and write each shard's commands.
            self._choose_leaves(gallery)
            self._decided = _Decided(effects, gallery.finish())
            self._recorder.send(effects)

        # 5. Wait until Kafka holds the rejections and the erasure hashes, which were sent just above.
        if not self._recorder.has_confirmed():
            return None

        # 6. Commit on all shards or none, unless another writer has committed since this one.
        (effects, commits), self._decided = self._decided, None
        self._note_erased(effects)
        try:
            self._commit(commits, when_full=not any(type(each.event) is Upsert for each in effects.events))
        except RedisFull:  # the events stay due, and are run again
            self._refused_sizes = [commit.size for commit in commits]
            return Effects()
        self._note_erased(effects)  # again, for a builder that has started meanwhile
        if self._due and self._due.forget_done():
            self._due = None
        return effects

    def _is_paused_by_export(self) -> bool:
        if self._views[0].state.is_paused:
            self._views[0].refresh()
        return self._views[0].state.is_paused

    def _needs_expiry(self, gallery: WorkingSet, time_ms: int) -> bool:
        return any(expiry.is_due(state, gallery.history, time_ms) for state in self.states)

    def _runnable(self, due: DueEvents, most: int) -> list[VersionedEvent]:
        events = due.events[:most]
        return list(takewhile(lambda each: type(each.event) is not Upsert, events)) if self.is_redis_full else events

    def _expire(self, gallery: WorkingSet, settled_ms: int, effects: Effects, spared: expiry.Spared | None) -> bool:
        """Returns whether that may have left something to commit."""
        if effects.is_last_unfinished:  # its faces must stay until it has reached them
            return False
        expiry.expire(gallery, settled_ms)
        if spared is not None:
            expiry.expire_ahead(gallery, spared)
        return bool(gallery.changed) or self._needs_expiry(gallery, settled_ms)

    def _move_positions(self, gallery: WorkingSet, due: DueEvents, effects: Effects) -> bool:
        """Returns whether any moved. They can without an event, past a transaction's marker or an empty array."""
        count = len(effects.events)
        finished = effects.events[: count - effects.is_last_unfinished]
        for shard, commit in enumerate(gallery.commits):
            ran = (each.version for each in finished if not each.is_repeat or shard in (each.shards or ()))
            commit.set_state(through=max(max(ran, default=b""), commit.view.state.ordering.through))
        return due.note_done(gallery.commits, count, effects.is_last_unfinished)

    def _look_for_room(self) -> None:
        """It asks for a quarter more than was refused, since each try that fails sends its rejections again."""
        if all(self._views[shard].shard.has_room(size * 5 // 4) for shard, size in enumerate(self._refused_sizes)):
            self._refused_sizes = []

    def _choose_leaves(self, gallery: WorkingSet) -> None:
        if new := [entry for entry in gallery.changed.values() if entry.leaves is NO_LEAVES and entry.face]:
            stacked = vectors.stack([entry.face.vector for entry in new if entry.face], self._store.settings.dim)
            checksum, leaves = self._index.choose_leaves(stacked)
            packed, size = np.ascontiguousarray(leaves, LEAF).tobytes(), leaves.shape[1] * LEAF.itemsize
            for row, entry in enumerate(new):
                entry.leaves = checksum, packed[row * size : (row + 1) * size]

    def _note_erased(self, effects: Effects) -> None:
        if effects.erased_vectors:
            self._index.note_erased(vectors.stack(effects.erased_vectors, self._store.settings.dim))

    def _commit(self, commits: list[Commit], when_full: bool) -> None:
        # A commit that a full Redis refused is tried again under the same id, so that prepared ones do not pile up.
        commit_all(commits, self._name + self._views[0].state.commits.to_bytes(8), when_full)
