"""A gallery's present state, as `faceleaf status` shows it."""

from collections.abc import Mapping
from dataclasses import dataclass

from faceleaf.admin.destinations import DestinationStatus, read_destinations
from faceleaf.kafka.cluster import Cluster
from faceleaf.protocol.cameras import CameraHealth
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.store import Store, cameras, rebuild_trigger, registry, safety
from faceleaf.store.registry import WorkerReport
from faceleaf.store.store import lowest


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


def read_status(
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
    )
