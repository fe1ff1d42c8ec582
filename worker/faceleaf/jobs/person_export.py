"""All that is stored about one person, as for a subject access request. Reads Redis, since no reply holds a vector."""

from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict

from faceleaf.client import Client
from faceleaf.jobs.editing import require_person
from faceleaf.protocol import fields, vectors
from faceleaf.protocol.alerts import Alert
from faceleaf.store import Store, thumbnails
from faceleaf.store.faces import StoredFace, name_fingerprint, time_of


class PersonData(msgspec.Struct):
    gallery: str
    person: str
    exported_at: datetime
    watchlists: list[str]
    faces: list[dict[str, Any]]
    alerts: list[Alert]  # those that Kafka still holds
    alert_thumbnails: dict[str, bytes]  # by alert_id


def collect_person(client: Client, person: str) -> PersonData:
    client.catch_up()
    _, watchlists = require_person(client, person)  # a worker has seen all that was written, so Redis has
    name, store = fields.name(person, "person"), Store.open(client.settings)
    faces = sorted(store.faces_of(name), key=lambda face: face.id)
    thumbnails.attach(store, faces)
    by_id = {face.id: face for face in faces}
    alerts = [alert for alert in client.alerts(0, 0) if _is_about(alert, name, by_id.get(alert.face_id or ""))]
    rows = [_row(face, store.settings.model) for face in faces]
    alert_ids = [alert.alert_id for alert in alerts]
    pictures = {key: jpeg for key, jpeg in zip(alert_ids, thumbnails.of_alerts(store, alert_ids), strict=True) if jpeg}
    return PersonData(client.settings.gallery, name, datetime.now(UTC), watchlists, rows, alerts, pictures)


def export_person(client: Client, person: str, path: Path) -> PersonData:
    """As JSON, in a file that only its owner can read."""
    data = collect_person(client, person)
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        try:
            file.write(msgspec.json.format(msgspec.json.encode(data), indent=0) + b"\n")
            file.close()
            Path(file.name).replace(path)
        except BaseException:
            Path(file.name).unlink()
            raise
    return data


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
