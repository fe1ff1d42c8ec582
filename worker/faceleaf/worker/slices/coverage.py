"""Which slices have workers, as the registry says. It decides only when an error is sent, never what an answer is."""

import time
from math import inf

from faceleaf.admin import topics
from faceleaf.kafka import Cluster
from faceleaf.store import Store, registry
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.periodic import Wake

_LEAST_GAP_SECONDS = 0.1


class Coverage:
    """Read on a thread of its own, so that a frozen Redis holds up no merge."""

    def __init__(self, cluster: Cluster, gallery: GalleryState) -> None:
        self.look_wanted = Wake()
        self.looked_at = -inf  # when the last look began, whether or not it succeeded
        self.absent: frozenset[int] = frozenset()  # the slices of this set whose requests nobody reads, if known
        self.is_whole = False
        self.another_set_serves = False
        self._cluster = cluster
        self._gallery = gallery
        self._store: Store | None = None

    def make_topic(self) -> None:
        """Again for each epoch, since `drop` removes it."""
        if (store := self._gallery.metadata.current().store) is not self._store:
            partitions = len(self._cluster.topic(self._gallery.topics.search).partitions)
            topics.create_missing(self._cluster, [topics.partials_plan(self._gallery.name, partitions)])
            self._store = store

    def step(self) -> float:
        began, of = time.monotonic(), self._gallery.fleet.slice.of
        if (early := self.looked_at + _LEAST_GAP_SECONDS - began) > 0:
            return early
        try:
            workers = registry.workers(self._gallery.metadata.current().store)
        except Exception:
            self.absent, self.looked_at = frozenset(), began
            raise
        whole = {size for size, missing in registry.missing_slices(workers).items() if not missing}
        present = {worker.slice for worker in workers if worker.slices == of and worker.takes_requests}
        self.is_whole, self.another_set_serves = of in whole, bool(whole - {of})
        self.absent, self.looked_at = frozenset(range(1, of + 1)) - present, began
        self.make_topic()
        return inf
