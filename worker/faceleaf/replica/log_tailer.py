"""Keeps the replica equal to Redis: loads it, follows the change log, and moves it to each new generation."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from math import inf

import numpy as np

from faceleaf.errors import NoGallery, Unavailable
from faceleaf.replica.breaker import Breaker
from faceleaf.replica.catalog import Rows
from faceleaf.replica.freshness import Freshness
from faceleaf.replica.metadata import Current, MetadataCache
from faceleaf.replica.read_ahead import one_ahead
from faceleaf.replica.replica import Generation, OtherSlices, Replica
from faceleaf.replica.shared_people import SharedPeople
from faceleaf.replica.stored_vectors import StoredVectors
from faceleaf.replica.watched_elsewhere import WatchedElsewhere
from faceleaf.store import rebuild_trigger
from faceleaf.store.generations import Placement
from faceleaf.store.lua import BrokenLog
from faceleaf.store.reader import BLOCK_SLOTS, ShardReader
from faceleaf.store.records import Block
from faceleaf.store.slices import WHOLE, Slice
from faceleaf.store.store import Head, lowest
from faceleaf.store.watches import WatchReader
from faceleaf.telemetry.logs import log

_IDLE_SECONDS = 1.0
_EXPIRY_SECONDS = 0.2  # the longest that a face outlives its deadline here
_FOLLOW_EVERY_BLOCKS = 32  # during a load, so that the log cannot be trimmed past a long one


class LogTailer:
    """Loads one gallery's replica and keeps it current, a short step at a time. Only one thread may call `step`."""

    def __init__(
        self,
        metadata: MetadataCache,
        freshness: Freshness,
        on_load: Callable[[], None] = lambda: None,
        part: Slice = WHOLE,
        breaker: Breaker | None = None,
    ) -> None:
        self.replica: Replica | None = None
        self.failure: str | None = None  # why the last step failed
        self.has_loaded = False
        self.heard_at = -inf  # when Redis last answered about the log
        self._metadata = metadata
        self._freshness = freshness
        self._on_load = on_load
        self._part = part
        self._breaker = breaker or Breaker()
        self._serving: _Copy | None = None
        self._loading: _Copy | None = None

    @property
    def loaded_share(self) -> float | None:
        """How far the load has come, or None once there is a replica that follows Redis."""
        loading = self._loading
        return loading.loaded_share if loading and not self._serving else None

    @property
    def last_reader(self) -> ShardReader | None:
        """Every batch goes to every shard in order, so the last one's log is enough to wake on."""
        serving = self._serving
        return serving.readers[-1] if serving else None

    def step(self, rest: float = _IDLE_SECONDS) -> float:
        """Returns the seconds until the next is due. With no work, that is up to `rest`.

        While Redis is only out of reach, the replica stays: freshness decides how long it may answer.
        """
        if self.replica is not None:
            _expire(self.replica)  # first, since faces expire without Redis too
        try:
            due_in = self._advance(self._metadata.current(), rest)
        except (Unavailable, NoGallery) as error:
            self.failure, self._loading = str(error), None
            if isinstance(error, BrokenLog | NoGallery):
                self._lose(keep_for_alerts=isinstance(error, BrokenLog))
            raise
        self.failure, self.heard_at = None, time.monotonic()
        return due_in

    def note_redis_answered(self) -> None:
        """For another thread that has looked at the log, since an idle tailer takes few steps."""
        if self.failure is None:
            self.heard_at = time.monotonic()

    def close(self) -> None:
        """Frees the faces now. The garbage collector could take long to get to them."""
        if self.replica:
            self.replica.drop_index()
        self._lose(keep_for_alerts=False)
        self._loading = None

    def _advance(self, current: Current, rest: float) -> float:
        if self._serving and self._serving.store is not current.store:
            self._lose(keep_for_alerts=False)
        busy = self._follow(self._serving, current) if self._serving else False
        if self._serving and self._serving.suits(current):
            self._loading = None
        elif not current.awaits_kernels:
            self._load_some(current)  # the replica in service, if there is one, answers meanwhile
            return 0
        if not self._serving:
            return _IDLE_SECONDS
        return 0 if busy else self._serving.until_expiry(rest)

    def _follow(self, copy: "_Copy", current: Current) -> bool:
        copy.replica.watched.keep_looks(current.head.settings.rated_lists)
        more = copy.follow()
        more |= copy.replica.update_directories()
        if copy.has_removed_faces:
            # An erasure may have asked for a rebuild, which `describe` must show to whoever waited for that erasure.
            self._metadata.refresh()
            copy.has_removed_faces, current = False, self._metadata.current()
        if current.store is copy.store:
            more |= copy.move_towards(current.generation)
            copy.note_erasures(current.head)
        self._freshness.note_visible(copy.visible())
        return more

    def _load_some(self, current: Current) -> None:
        if not (self._loading and self._loading.suits(current)):
            self._loading = _Copy(current, self._part, self._breaker)
            log.info("loading the gallery")
        copy = self._loading
        if not copy.load_some(1 if self._serving else _FOLLOW_EVERY_BLOCKS):
            return
        copy.note_erasures(current.head)
        if not self._serving:
            self._freshness.start_again()
        self._serving, self.replica, self._loading = copy, copy.replica, None
        self.has_loaded = True
        self._on_load()
        log.info("gallery loaded", faces=copy.replica.catalog.faces, seconds=round(time.monotonic() - copy.begun, 2))

    def _lose(self, keep_for_alerts: bool) -> None:
        self._freshness.forget(time.monotonic())
        if self._serving and keep_for_alerts:
            self._serving.replica.drop_index()  # so that the successor has room
        elif not keep_for_alerts:
            self.replica = None
        self._serving = None


def _expire(replica: Replica) -> None:
    replica.remove(replica.catalog.take_expired(time.time() * 1000))
    replica.end_watches()


class _Copy:
    """A replica, and the readers whose history it reflects."""

    def __init__(self, current: Current, part: Slice, breaker: Breaker) -> None:
        self.store = current.store
        self._codes_only = current.head.settings.memory_budget is not None
        self.readers = current.store.readers(part)
        self._slices = part.of
        self._watches = WatchReader(current.store)
        self._visible = [dict(reader.start.visible) for reader in self.readers]
        self._target = current.generation.checksum
        self._blocks_to_move: list[tuple[ShardReader, int]] | None = None
        stored = StoredVectors(self.store, self.readers, breaker)
        gallery_row = partial(part.gallery_row, shards=len(self.readers))
        others = OtherSlices(part.of, stored.of_id, gallery_row, SharedPeople(self.readers, part, breaker))
        self.replica = Replica(
            current.generation, stored.of_rows if self._codes_only else None, others if part != WHOLE else None
        )
        stored.catalog = self.replica.catalog
        self.replica.watched.keep_looks(current.head.settings.rated_lists)
        self._elsewhere = WatchedElsewhere(self.replica, self.readers) if part != WHOLE else None
        self.begun = time.monotonic()
        self.loaded_share = 0.0
        self.has_removed_faces = False
        self._breaker = breaker
        breaker.reset()  # making the readers asked every shard
        self._load_steps = self._load()

    def suits(self, current: Current) -> bool:
        return current.store is self.store and (current.head.settings.memory_budget is not None) == self._codes_only

    def visible(self) -> dict[int, int]:
        return lowest(self._visible, 0)

    def note_erasures(self, head: Head) -> None:
        replica = self.replica
        is_moving = replica.generation.number != head.generation
        replica.index_holds_erased = rebuild_trigger.holds_erased(head) or (replica.index_holds_erased and is_moving)

    def load_some(self, blocks: int) -> bool:
        """True once all is loaded, and the log is read to its end."""
        return sum(1 for _ in islice(self._load_steps, blocks)) < blocks

    def _load(self) -> Iterator[None]:
        slots = max(reader.start.slots for reader in self.readers)
        self.replica.catalog.reserve(-(-slots // self._slices) * len(self.readers))
        self._follow_watches()  # first, so that watched vectors are kept as they come
        block_share = 1 / max(1, sum(reader.block_count for reader in self.readers))
        for reader in self.readers:
            blocks = ((number, block, self._placement(reader, number)) for number, block in enumerate(reader.blocks()))
            for _ in range(0, reader.block_count, _FOLLOW_EVERY_BLOCKS):
                # No block is read ahead of following the log, or it could undo a later change.
                with closing(one_ahead(islice(blocks, _FOLLOW_EVERY_BLOCKS))) as read:
                    for number, block, placement in read:
                        self.replica.apply(block, placement and (reader.block_rows(number), placement))
                        self.loaded_share += block_share
                        yield
                while self.follow():
                    yield
        while self.follow():
            yield

    def follow(self) -> bool:
        """Apply some of each shard's log. True if there is more."""
        more = False
        for reader, visible in zip(self.readers, self._visible, strict=True):
            changes = reader.changes()
            visible |= changes.visible
            if self._elsewhere:
                self._elsewhere.note(reader, changes.elsewhere)
            self.replica.note_elsewhere(reader, changes.elsewhere)
            if changes.removals_ahead:
                self.replica.remove(self._rows_left_behind(changes.block, visible))
            self.replica.apply(changes.block)
            more |= changes.more
            self.has_removed_faces |= len(changes.block.vacant) > 0
        self._breaker.reset()
        _expire(self.replica)
        self._follow_watches()
        if (as_of := min(reader.through for reader in self.readers)) != self.replica.watched.as_of:
            self.replica.watched.exclusions.follow(self.store)
            self.replica.watched.as_of = as_of
        return more

    def _follow_watches(self) -> None:
        self.replica.watch_people(*self._watches.changes())
        if self._elsewhere:
            self._elsewhere.update()
        self.replica.update_watched()

    def _rows_left_behind(self, block: Block, visible: dict[int, int]) -> Rows:
        """A record can be newer than the log read so far: its face may have come from a row that we still hold."""
        read_to = np.array([visible.get(partition, 0) for partition in block.headers["partition"].tolist()], np.uint64)
        early = block.headers["id"][block.headers["offset"] >= read_to]
        return np.setdiff1d(np.flatnonzero(np.isin(self.replica.catalog["id"], early)), block.rows)

    def until_expiry(self, longest: float) -> float:
        """Seconds until a face must go, or else `longest`."""
        catalog, now = self.replica.catalog, time.time()
        if not len(expiring := catalog.take_expired((now + longest) * 1000)):
            return longest
        return max(_EXPIRY_SECONDS, float(catalog["deadline"][expiring].min()) / 1000 - now)

    def move_towards(self, generation: Generation) -> bool:
        """Carry one block over to a new generation, so that changes are never held up for long. True if it did."""
        if generation.checksum != self._target:
            self._target = generation.checksum
            self.replica.begin(generation)
            blocks = -(
                -(self.replica.catalog.size + len(self.readers)) * self._slices // (BLOCK_SLOTS * len(self.readers))
            )
            self._blocks_to_move = [(reader, number) for reader in self.readers for number in range(blocks)]
        if self._blocks_to_move is None:
            self.replica.generation = generation  # a rebuild may give the same index under a new number
            return False
        if self._blocks_to_move:
            reader, number = self._blocks_to_move[-1]
            self.replica.carry_over(reader.block_rows(number), self._placement(reader, number))
            self._blocks_to_move.pop()
        else:
            self.replica.switch()
            self._blocks_to_move = None
            log.info("searching a new generation", generation=generation.number)
        return True

    def _placement(self, reader: ShardReader, number: int) -> Placement | None:
        whole, own = (
            self.store.generations.placement(self._target, reader.shard.number, number, BLOCK_SLOTS),
            reader.share_of_block(number),
        )
        return whole and Placement(whole.versions[own], whole.leaves[own])
