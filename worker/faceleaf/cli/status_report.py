"""A gallery's status in words."""

from collections import Counter
from collections.abc import Iterator

from faceleaf.admin.destinations import DestinationStatus
from faceleaf.admin.status import Status
from faceleaf.cli.output import printable
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.store.registry import WorkerReport

_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


def lines(status: Status, now: float, changes_a_second: float | None = None) -> list[str]:
    settings = status.settings
    model = f", model {settings.model}" if settings.model else ""
    rate = "" if changes_a_second is None else f", {changes_a_second:,.0f} changes a second"
    rows = [
        ("Gallery", f"{status.gallery}: {settings.dim} numbers, {settings.metric}{model}, {_threshold(settings)}"),
        ("Faces", f"{status.faces:,}{rate}"),
        ("Lag", f"{status.lag:,} {'record' if status.lag == 1 else 'records'}"),
        ("Index", _index(status, now)),
        ("Rebuild", _rebuild(status)),
        ("Export", _ago(status.last_export_at, now) if status.last_export_at else "never"),
        *(("" if place else "Workers", line) for place, line in enumerate(_workers(status))),
        *(("" if place else "Cameras", line) for place, line in enumerate(_cameras(status, now))),
        *(("" if place else "Delivery", _destination(each)) for place, each in enumerate(status.destinations)),
    ]
    found = [printable(f"{name:<9}{text}") for name, text in rows]
    if status.missing_slices:
        found.append(
            f"No worker is ready for slice {', '.join(status.missing_slices)}, so requests fail. "
            f"Start `faceleaf serve --slice {status.missing_slices[0]}`, or let it load."
        )
    if status.waiting_sightings:
        found.append("Sightings have waited over a minute for a search worker. Kafka deletes them after an hour.")
    if status.redis_full:
        found.append(status.redis_full)
    if status.threshold_outgrown:
        found.append(
            f"The gallery has doubled since its threshold was calibrated on {settings.calibrated_faces:,} faces, "
            "so more strangers match. Run `faceleaf calibrate`."
        )
    return found


def _threshold(settings: GallerySettings) -> str:
    if (distance := settings.max_distance) is None:
        return "no threshold"
    similarity = f" (min_similarity {round(1 - distance, 9):g})" if settings.metric == "cosine" else ""
    return f"max_distance {distance:g}{similarity}"


def _index(status: Status, now: float) -> str:
    if not status.last_rebuild_at:
        return "none yet; searches are exact"
    built = f"built {_ago(status.last_rebuild_at, now)} in {status.last_rebuild_seconds or 0:.1f} s"
    return f"generation {status.generation}, {status.leaves:,} {'leaf' if status.leaves == 1 else 'leaves'}, {built}"


def _rebuild(status: Status) -> str:
    if status.rebuilding:
        return "under way"
    return "due" if status.rebuild_progress >= 1 else f"{int(100 * status.rebuild_progress)}% of the way to the next"


def _workers(status: Status) -> Iterator[str]:
    if not status.workers:
        yield "none; start one with `faceleaf serve`"
    width = max((len(worker.name) for worker in status.workers), default=0)
    for worker in status.workers:
        state = "ready" if worker.ready else "not ready"
        line = f"{worker.name:<{width}}  role {worker.role:<6}  {state:<9}  version {worker.version}"
        line += f"  generation {worker.generation}"
        line += f"  slice {worker.part}" if worker.slices > 1 else ""
        yield line + _recall(worker, status.settings.recall) + (f"  ({worker.doing})" if worker.doing else "")


def _cameras(status: Status, now: float) -> Iterator[str]:
    if states := Counter(camera.state for camera in status.cameras):
        yield ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    for camera in status.cameras:
        if camera.problem:
            since = "" if camera.state == "up" else f"  (since {_ago(camera.since / 1000, now)})"
            yield f"{camera.camera} {camera.problem}{since}"


def _destination(each: DestinationStatus) -> str:
    counts = f"{each.backlog:,} waiting, {each.failures:,} failed attempts, {each.set_aside:,} set aside"
    cause = "no gateway delivers it" if each.state == "silent" else each.fault
    return f"{each.name}  {each.state}  {counts}" + (f"  ({cause})" if cause else "")


def _recall(worker: WorkerReport, target: float) -> str:
    if worker.recall is None:
        return ""
    return f"  recall {worker.recall:.4f} in {worker.recall_samples:,} checks (target {target:g})"


def _ago(moment: float, now: float) -> str:
    seconds = max(0, now - moment)
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{seconds // size:.0f} {unit} ago"
