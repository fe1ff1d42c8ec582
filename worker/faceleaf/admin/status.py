"""A gallery's present state, as `faceleaf status` shows it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from faceleaf.admin.destinations import DestinationStatus, read_destinations
from faceleaf.kafka import Cluster, Denied
from faceleaf.protocol.cameras import CameraHealth
from faceleaf.protocol.gallery import GallerySettings, Topics, group_of
from faceleaf.store import Store, cameras, rebuild_trigger, registry, safety
from faceleaf.store.registry import WorkerReport
from faceleaf.store.store import lowest

OVERDUE_SECONDS = 60


@dataclass(frozen=True)
class Status:
    gallery: str
    faces: int
    changes: int  # faces ever added, replaced or removed
    generation: int
    leaves: int
    lag: int  # records in the events topic that have not taken effect
    rebuild_progress: float
    rebuilding: bool
    last_rebuild_at: float | None
    last_rebuild_seconds: float | None
    last_export_at: float | None
    threshold_outgrown: bool  # the gallery has doubled since its threshold was calibrated
    redis_full: str | None  # the way out, while Redis is at its limit
    settings: GallerySettings
    workers: list[WorkerReport]
    missing_slices: list[str]  # without a ready worker, while no set of slices is whole
    destinations: list[DestinationStatus]
    cameras: list[CameraHealth]
    waiting_sightings: int | None  # as `count_waiting_sightings`


def read_status(cluster: Cluster, store: Store) -> Status:
    return replace(read_without_sightings(cluster, store), waiting_sightings=count_waiting_sightings(cluster, store))


def count_waiting_sightings(cluster: Cluster, store: Store) -> int | None:
    """The records that have waited over a minute for a worker's final check. None if the ACLs do not show it."""
    head, name = store.head(), Topics(store.gallery).sightings
    try:
        topic = cluster.topic(name)
        starts, recent = cluster.starts(topic), cluster.first_since(topic, int(1000 * (time.time() - OVERDUE_SECONDS)))
        if starts == recent:
            return 0
        committed = [cluster.committed(group_of(fleet, name), topic) for fleet in {head.fleet, head.earlier_fleet}]
        waiting = {
            partition: range(max(start, *(offsets.get(partition, 0) for offsets in committed)), recent[partition])
            for partition, start in starts.items()
        }
        # A transaction's marker has an offset too, which no worker ever commits.
        is_any = any(cluster.holds_later(topic, partition, span, 0) for partition, span in waiting.items() if span)
    except Denied:
        return None
    return sum(map(len, waiting.values())) if is_any else 0


def read_without_sightings(
    cluster: Cluster, store: Store, ends: Mapping[int, int] | None = None, redis_memory: safety.Memory | None = None
) -> Status:
    """The ends of the events topic, and `safety.fullest`, may come from a caller that has just asked for them."""
    if ends is None:
        ends = cluster.ends(cluster.topic(Topics(store.gallery).events))
    head, states = store.head(), store.states()
    visible = lowest([state.visible for state in states], 0)
    faces, calibrated = sum(state.faces for state in states), head.settings.calibrated_faces
    changes = sum(state.changes for state in states)
    missing = registry.missing_slices(workers := registry.workers(store))
    lacking = [str(part) for of, parts in missing.items() if of > 1 for part in parts] if all(missing.values()) else []
    return Status(
        gallery=store.gallery,
        faces=faces,
        changes=changes,
        generation=head.generation,
        leaves=head.built.leaves,
        lag=sum(max(0, end - visible.get(partition, 0)) for partition, end in ends.items()),
        rebuild_progress=rebuild_trigger.progress(head, changes, faces),
        rebuilding=store.generations.is_leased(),
        last_rebuild_at=head.built.at or None,
        last_rebuild_seconds=head.built.seconds or None,
        last_export_at=head.exported_at,
        threshold_outgrown=calibrated is not None and faces >= 2 * calibrated,
        redis_full=safety.why_full(*(redis_memory or safety.fullest(store.redis))),
        settings=head.settings,
        workers=workers,
        missing_slices=lacking,
        destinations=read_destinations(cluster, store),
        cameras=cameras.health(store),
        waiting_sightings=None,
    )
