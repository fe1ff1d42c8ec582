"""All that is stored about one person, as for a subject access request. Reads Redis, since no reply holds a vector."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict

from faceleaf.client import Client
from faceleaf.jobs.erasure import subject
from faceleaf.protocol import vectors
from faceleaf.protocol.alerts import Alert
from faceleaf.store import Store, thumbnails
from faceleaf.store.faces import StoredFace, name_fingerprint, time_of
from faceleaf.store.people import blocks_of

_FACES_A_PIECE = 256

_id = attrgetter("id")


class PersonData(msgspec.Struct):
    gallery: str
    person: str
    exported_at: datetime
    watchlists: list[str]
    faces: list[dict[str, Any]]
    alerts: list[Alert]  # those that Kafka still holds
    alert_thumbnails: dict[str, bytes]  # by alert_id


class PersonExport:
    """One person's data as JSON, made a block of faces at a time. Raises `NotFound` at once if there is nobody."""

    def __init__(self, client: Client, person: str) -> None:
        client.catch_up()
        found = subject(client, person)  # a worker has seen all that was written, so Redis has
        self.faces = self.alerts = 0  # written so far
        self._client, self._store = client, Store.open(client.settings)
        self._data = PersonData(client.settings.gallery, found.person, datetime.now(UTC), found.watchlists, [], [], {})

    def __iter__(self) -> Iterator[bytes]:
        """Pieces that join into a `PersonData`."""
        data, store = self._data, self._store
        alerts = list(self._client.alerts(0, 0))
        matched: dict[str | None, StoredFace | None] = {alert.face_id: None for alert in alerts}
        yield b'{"faces":['
        for faces in self._stored_faces():
            matched.update((face.id, face) for face in faces if face.id in matched)
            rows = msgspec.json.encode([_row(face, store.settings.model) for face in faces])
            yield (b"," if self.faces else b"") + rows[1:-1]
            self.faces += len(faces)
        data.alerts = [alert for alert in alerts if _is_about(alert, data.person, matched[alert.face_id])]
        alert_ids, self.alerts = [alert.alert_id for alert in data.alerts], len(data.alerts)
        pictures = zip(alert_ids, thumbnails.of_alerts(store, alert_ids), strict=True)
        data.alert_thumbnails = {alert_id: jpeg for alert_id, jpeg in pictures if jpeg}
        rest = {name: value for name, value in asdict(data).items() if name != "faces"}
        yield b"]," + msgspec.json.encode(rest)[1:] + b"\n"

    def _stored_faces(self) -> Iterator[list[StoredFace]]:
        store, person, now_ms = self._store, self._data.person, time.time() * 1000
        for block in blocks_of(store, person):
            own = (face for face in block.stored() if face.person == person)
            faces = sorted((face for face in own if not 0 < face.deadline(store.history) <= now_ms), key=_id)
            for first in range(0, len(faces), _FACES_A_PIECE):
                thumbnails.attach(store, piece := faces[first : first + _FACES_A_PIECE])
                yield piece


def collect_person(client: Client, person: str) -> PersonData:
    """All of it in memory. Thumbnails of faces are in base64, as in the file."""
    return msgspec.json.decode(b"".join(PersonExport(client, person)), type=PersonData)


def export_person(client: Client, person: str, path: Path) -> PersonExport:
    """As JSON, in a file that only its owner can read. The result counts the `faces` and `alerts`."""
    export = PersonExport(client, person)
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        try:
            file.writelines(export)
            file.close()
            Path(file.name).replace(path)
        except BaseException:
            Path(file.name).unlink()
            raise
    return export


def _is_about(alert: Alert, name: str, face: StoredFace | None) -> bool:
    """One from before a label or a rename has another name, or none. But an id may have stood for someone else."""
    if alert.person == name:
        return True
    if face is None:
        return False
    if (alert.at or 0) >= time_of(face.version):
        return True
    return alert.person is not None and name_fingerprint(face.id, alert.person) == face.sent_name


def _row(face: StoredFace, model: str | None) -> dict[str, Any]:
    row = {name: value for name, value in asdict(face).items() if name not in ("version", "decisions")}
    return row | {
        "vector": np.frombuffer(face.vector, vectors.FLOAT).tolist(),
        "model": model,
        "stored_at": time_of(face.version),
    }
