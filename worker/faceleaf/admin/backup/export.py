"""Writing a gallery to a snapshot while workers run."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from faceleaf.admin import continuity, parts
from faceleaf.admin.backup import last_export
from faceleaf.admin.backup.frames import SIGNATURE
from faceleaf.admin.backup.snapshot import Header, SnapshotWriter
from faceleaf.admin.backup.spool import Spool
from faceleaf.errors import BadInput, FaceleafError, Unavailable
from faceleaf.kafka.cluster import Cluster
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings
from faceleaf.store import Store, registry, thumbnails
from faceleaf.store.consistent_read import read_gallery
from faceleaf.store.shard import Position
from faceleaf.writer.rules import Sweep

_PARTIAL = ".faceleaf.partial"


class Exported(NamedTuple):
    faces: int
    warning: str | None


def export(settings: Settings, store: Store, path: Path) -> Exported:
    """`path` is replaced only by a whole snapshot that is safely on disk."""
    path, faces = path.resolve(), 0
    _check_target(path)
    _remove_abandoned(path.parent)
    with _replacing(path) as file, tempfile.TemporaryFile(dir=path.parent) as scratch:
        kafka_id, warning = _catch_up(settings, store)
        spool = Spool(scratch, store.settings.dim)
        contents, history = read_gallery(store, spool.keep), (head := store.head()).history
        header = Header(
            gallery=store.gallery,
            taken_at=time.time(),
            settings=history.latest.model_dump(mode="json"),
            topic_id=head.topic_id,
            kafka_id=kafka_id,
            positions=[dict(shard.positions) for shard in contents.shards],
            history=[(time_ms, each.model_dump(mode="json")) for time_ms, each in history.changes],
            salt=head.salt,
            orderings=[shard.ordering for shard in contents.shards],
            unfinished=[shard.unfinished and Sweep.restarted(shard.unfinished) for shard in contents.shards],
            first_model=head.first_model,
        )
        writer = SnapshotWriter(file, header)
        for block in spool.drain():
            stored = block.stored()
            if history.latest.thumbnails:
                thumbnails.attach(store, stored)
            writer.write(parts.Faces(stored))
            faces += len(block)
        for part in parts.besides_faces(contents):
            writer.write(part)
        writer.finish()
    with suppress(Unavailable):  # a full Redis refuses the note, and that is no reason to distrust the snapshot
        last_export.note(store, header)
    return Exported(faces, warning)


def _catch_up(settings: Settings, store: Store) -> tuple[str | None, str | None]:
    """Let ingest apply what Kafka has acknowledged. Returns Kafka's id, and what the snapshot may lack."""
    head = store.head()
    try:
        with Cluster(settings) as cluster:
            topic = cluster.topic(Topics(store.gallery).events)
            continuity.check_identity(topic, head.topic_id)
            kafka_id, ends = cluster.id(), cluster.ends(topic)
    except FaceleafError as error:  # a backup is wanted most when Kafka is in trouble
        return None, f"the snapshot holds what Redis has, which could not be compared with Kafka: {error}"
    deadline = time.monotonic() + head.settings.max_staleness
    while True:
        applied = store.positions()
        if not (lag := sum(max(0, end - applied.get(part, Position()).offset) for part, end in ends.items())):
            return kafka_id, None
        if time.monotonic() > deadline or not _is_ingesting(store):
            return kafka_id, f"{lag:,} records of {topic.name} were not applied yet; only this Kafka can add them"
        time.sleep(0.05)


def _is_ingesting(store: Store) -> bool:
    return any(worker.role != "search" for worker in registry.workers(store))


def _check_target(path: Path) -> None:
    if not path.parent.is_dir():
        raise BadInput(f"there is no folder {path.parent}")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(SIGNATURE)) in (SIGNATURE, b""):
                return
    raise BadInput(f"{path} exists and is not a snapshot; remove it or choose another name")


def _remove_abandoned(folder: Path) -> None:
    """A killed export leaves a file of vectors that no erasure knows of. A running one has locked its own."""
    for partial in folder.glob(f"*{_PARTIAL}"):
        with suppress(OSError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if file.read(1):  # an empty one may be about to be locked
                partial.unlink()


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that only its owner can read, which takes the name `path` if the block ends well."""
    descriptor, partial = tempfile.mkstemp(_PARTIAL, f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with suppress(OSError):  # where files cannot be locked, none is taken for abandoned either
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(descriptor)
            Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
