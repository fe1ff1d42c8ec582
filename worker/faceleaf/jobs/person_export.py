"""All that is stored about one person, as for a subject access request. Reads Redis, since no reply holds a vector."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from faceleaf.client import Client
from faceleaf.jobs.erasure import subject
from faceleaf.protocol import vectors
from faceleaf.protocol.alerts import Alert, Exclusion
from faceleaf.store import thumbnails
from faceleaf.store.faces import StoredFace, time_of
from faceleaf.store.history import AlertFilter
from faceleaf.store.people import blocks_of

_ROWS_A_PIECE = 256

_id = attrgetter("id")


class PersonData(msgspec.Struct):
    gallery: str
    person: str
    exported_at: datetime
    watchlists: list[str]
    faces: list[dict[str, Any]]
    alerts: list[Alert]
    # By alert_id. Those of alerts that were marked wrong are left out, since they show someone else.
    alert_thumbnails: dict[str, bytes]
    alert_vectors: dict[str, list[float]]
    exclusions: list[Exclusion]


class PersonExport:
    """One person's data as JSON, made a piece at a time. Raises `NotFound` at once if there is nobody."""

    def __init__(self, client: Client, person: str) -> None:
        client.catch_up()
        found = subject(client, person)  # a worker has seen all that was written, so Redis has
        self.faces = self.alerts = 0  # written so far
        self._history, self._person, self._watchlists = client.open_history(), found.person, found.watchlists

    def __iter__(self) -> Iterator[bytes]:
        """Pieces that join into a `PersonData`."""
        history = self._history
        heading = {
            "gallery": history.store.gallery,
            "person": self._person,
            "exported_at": datetime.now(UTC),
            "watchlists": self._watchlists,
            "exclusions": [each.exclusion for each in history.exclusions(self._person)],
        }
        yield msgspec.json.encode(heading)[:-1]
        yield from _field("faces", b"[]", self._face_rows())
        yield from _field("alerts", b"[]", self._alert_rows())
        yield from _field("alert_thumbnails", b"{}", self._kept(history.thumbnails, bytes))
        yield from _field("alert_vectors", b"{}", self._kept(history.vectors, _numbers))
        yield b"}\n"

    def _face_rows(self) -> Iterator[list[dict[str, Any]]]:
        for faces in self._stored_faces():
            self.faces += len(faces)
            yield [_row(face, self._history.store.settings.model) for face in faces]

    def _alert_rows(self) -> Iterator[list[Alert]]:
        for alerts in self._stored_alerts():
            self.alerts += len(alerts)
            yield [replace(alert, nearer=None) for alert in alerts]  # that is someone else

    def _kept(
        self, read: Callable[[list[str]], list[bytes | None]], shown: Callable[[bytes], object]
    ) -> Iterator[dict[str, object]]:
        for alerts in self._stored_alerts():
            ids = [alert.alert_id for alert in alerts if not (alert.verdict and alert.verdict.verdict == "wrong")]
            yield {alert_id: shown(kept) for alert_id, kept in zip(ids, read(ids), strict=True) if kept}

    def _stored_alerts(self) -> Iterator[list[Alert]]:
        alerts = self._history.alerts(AlertFilter(person=self._person))
        while piece := list(islice(alerts, _ROWS_A_PIECE)):
            yield piece

    def _stored_faces(self) -> Iterator[list[StoredFace]]:
        store, person, now_ms = self._history.store, self._person, time.time() * 1000
        for block in blocks_of(store, person):
            own = (face for face in block.stored() if face.person == person)
            faces = sorted((face for face in own if not 0 < face.deadline(store.history) <= now_ms), key=_id)
            for first in range(0, len(faces), _ROWS_A_PIECE):
                thumbnails.attach(store, piece := faces[first : first + _ROWS_A_PIECE])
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


def _field(name: str, brackets: bytes, pieces: Iterable[Collection[Any]]) -> Iterator[bytes]:
    """One more field of a JSON object, whose array or map comes in pieces."""
    yield b',"%s":%s' % (name.encode(), brackets[:1])
    for number, piece in enumerate(filter(None, pieces)):
        yield (b"," if number else b"") + msgspec.json.encode(piece)[1:-1]
    yield brackets[1:]


def _numbers(vector: bytes) -> list[float]:
    return list(np.frombuffer(vector, vectors.FLOAT).tolist())


def _row(face: StoredFace, model: str | None) -> dict[str, Any]:
    row = {name: value for name, value in asdict(face).items() if name not in ("version", "decisions")}
    return row | {
        "vector": _numbers(face.vector),
        "model": model,
        "stored_at": time_of(face.version),
    }
