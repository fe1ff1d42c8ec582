"""Which workers belong together: their consumer groups, and which of several fleets serves a gallery."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from xxhash import xxh32_hexdigest

from faceleaf.kafka import Cluster, Denied, Topic
from faceleaf.protocol.gallery import FLEET_PREFIX, Topics, group_of
from faceleaf.store import Store, registry
from faceleaf.store.slices import WHOLE, Slice
from faceleaf.telemetry.logs import log
from faceleaf.worker.request_memory import RequestMemory

if TYPE_CHECKING:
    from faceleaf.worker.gallery_state import GalleryState

ANOTHER_FLEET = "workers with another --gallery or --galleries serve this gallery; it is taken over once they stop"


@dataclass
class Fleet:
    """The workers that were started for one gallery, or with one pattern, as one of them sees it."""

    pattern: str | None = None
    slice: Slice = WHOLE  # that this worker holds of each gallery
    request_memory: RequestMemory = field(default_factory=RequestMemory)

    @cached_property
    def name(self) -> str:
        """Empty without a pattern."""
        return "" if self.pattern is None else FLEET_PREFIX + xxh32_hexdigest(self.pattern.encode())

    def group(self, topic: str) -> str:
        return group_of(self.name, topic)

    @property
    def is_sliced(self) -> bool:
        return self.slice != WHOLE

    def requests_group(self, topics: Topics) -> str:
        """Each slice has its own, and so sees every request."""
        return self.group(topics.search) + (f".{self.slice.number}-of-{self.slice.of}" if self.is_sliced else "")

    def merging_group(self, topics: Topics) -> str:
        """One for each set of slices, so that a new set can start beside the old."""
        return f"{self.group(topics.partials)}.{self.slice.of}"


def take_over_if_free(cluster: Cluster, gallery: "GalleryState") -> None:
    """One fleet at a time answers and alerts for a gallery. Another takes over once all its workers are gone.

    Kafka is asked too, since workers that are cut off from Redis go on answering.
    """
    store = gallery.metadata.current().store
    if (holder := store.head().fleet) != gallery.fleet.name:
        if any(worker.fleet == holder and worker.role != "ingest" for worker in registry.workers(store)):
            return
        with suppress(Denied):
            if cluster.group_members(group_of(holder, gallery.topics.sightings)):
                return
        if store.hand_over(gallery.fleet.name, holder):
            log.info("took the gallery over")
    gallery.metadata.refresh()


def claim_writing(store: Store, fleet: Fleet) -> bool:
    """Each fleet elects its own writer, and two would fence each other off in turn.

    So the fleet that wrote last keeps the gallery while it has an ingest worker.
    """
    if (holder := store.head().writing_fleet) != fleet.name:
        if any(worker.fleet == holder and worker.role != "search" for worker in registry.workers(store)):
            return False
        store.note_writing_fleet(fleet.name)
    return True


def earlier_offsets(cluster: Cluster, gallery: "GalleryState", topic: Topic, group: str) -> dict[int, int]:
    """How far `group` has read, or the fleet before this one if that is further."""
    offsets, (_, earlier) = cluster.committed(group, topic), gallery.metadata.fleets
    if earlier != gallery.fleet.name:
        with suppress(Denied):
            for partition, offset in cluster.committed(group_of(earlier, topic.name), topic).items():
                offsets[partition] = max(offset, offsets.get(partition, 0))
    return offsets
