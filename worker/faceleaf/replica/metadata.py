"""Keeps a worker's knowledge of its gallery current: the epoch, the settings and the published generation."""

import time
from collections.abc import Callable
from threading import Lock
from typing import NamedTuple

from faceleaf.errors import NoGallery
from faceleaf.index import TrainedIndex
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.replica.replica import Generation
from faceleaf.store.connect import Connection
from faceleaf.store.store import Head, Store, read_head
from faceleaf.telemetry.logs import log

_MOST_FACES_WITHOUT_KERNELS = 100_000  # each search compares them all


class Current(NamedTuple):
    store: Store
    head: Head
    generation: Generation  # an older one, or none at all, while the published one is damaged or needs compiling
    awaits_kernels: bool  # and is too large to be searched without them


class MetadataCache:
    """What Redis last said of the gallery. Reading it never waits; any thread may `refresh` it."""

    def __init__(self, redis: Connection, gallery: str, has_kernels: Callable[[], bool] = lambda: True) -> None:
        self._has_kernels = has_kernels
        self._refreshing = Lock()
        self._redis = redis
        self._gallery = gallery
        self._current: Current | None = None
        self.settings: GallerySettings  # the last known, also while the gallery is gone
        self.fleets: tuple[str, str]  # likewise: the one that serves it, and the one before
        self.read_at: float  # when Redis was asked for those
        self.refresh()

    def current(self) -> Current:
        if (current := self._current) is None:
            raise NoGallery(f"the gallery {self._gallery} is gone from Redis; run `faceleaf create` or `restore`")
        return current

    @property
    def awaits_kernels(self) -> bool:
        current = self._current
        return current is not None and current.awaits_kernels

    def refresh(self) -> None:
        with self._refreshing:
            self._refresh()

    def _refresh(self) -> None:
        asked_at = time.monotonic()
        try:
            head = read_head(self._redis, self._gallery)
        except NoGallery:
            self._current = None
            raise
        if self._current and self._current.head.epoch == head.epoch:
            store, generation = self._current.store, self._current.generation
        else:
            store = Store(self._redis, self._gallery, head.epoch, head.history, head.salt)
            generation = Generation(0, 0, TrainedIndex.flat(head.settings.dim, head.settings.metric))
        usable = head.built.leaves <= 1 or self._has_kernels()
        if head.built.checksum == generation.checksum:
            generation = generation._replace(number=head.generation)
        elif head.generation and not head.damaged and usable:
            generation = _published(store, head) or generation
        self.settings = head.settings.with_first_model(head.first_model)
        self.fleets = head.fleet, head.earlier_fleet
        needs_kernels = head.settings.memory_budget is not None or head.built.faces > _MOST_FACES_WITHOUT_KERNELS
        self._current = Current(store, head, generation, needs_kernels and not usable)
        self.read_at = asked_at


def _published(store: Store, head: Head) -> Generation | None:
    try:
        return Generation(
            head.generation,
            head.built.checksum,
            TrainedIndex.from_bytes(store.generations.trained_index(head.built.checksum) or b""),
        )
    except ValueError:
        if store.generations.report_damage(head.built):
            log.warning("the stored index is damaged, and will be rebuilt from the faces", generation=head.generation)
        return None
