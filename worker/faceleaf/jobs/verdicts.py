"""Marking alerts, and finding and removing the faces that they keep. These jobs use Redis too."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from faceleaf.client import Client
from faceleaf.errors import BadField, NotFound
from faceleaf.jobs.reading import judging_settings
from faceleaf.jobs.thresholds import threshold
from faceleaf.late_imports import import_lock
from faceleaf.protocol import fields, vectors
from faceleaf.protocol.alerts import Alert, Exclusion
from faceleaf.protocol.events import GiveVerdict, as_message
from faceleaf.store.history import AlertFilter, History
from faceleaf.store.history.reading import FACE_ID_PREFIX
from faceleaf.store.history.tables import NOBODY, StoredAlert

Floats = NDArray[np.float32]

_NO_VECTOR = "the sighting's vector is not kept: only a gallery with --thumbnails keeps it, and only in Redis"


class VerdictOutcome(Struct):
    alert: Alert
    learnt: bool  # whether the sighting is now an exclusion
    can_add_face: bool  # whether `right` with `add_face` would store the sighting
    added_face: str | None  # its id
    notice: str | None  # why nothing was learnt from `wrong`


class KeptFace(Struct):
    """A face that a camera saw, and that an alert or an exclusion keeps."""

    alert_id: str
    distance: float
    camera: str | None
    seen_at: int | None
    person: str | None  # whom it was taken for
    excluded: bool


def require_alert(history: History, alert_id: str) -> StoredAlert:
    if (stored := history.find(alert_id)) is None:
        raise NotFound(f"the history has no alert with the id {alert_id!r}; it may have expired or been erased")
    return stored


def give_verdict(client: Client, history: History, given: GiveVerdict) -> VerdictOutcome:
    """Returns once the verdict has taken effect, with its exclusion or its new face."""
    stored = require_alert(history, given.alert_id)
    is_kept = history.vectors([given.alert_id]) != [None]
    can_add_face = is_kept and stored.alert.person is not None
    if given.add_face and not can_add_face:
        raise BadField(f"no face can be added, since {'the alert names nobody' if is_kept else _NO_VECTOR}")
    client.apply([as_message(given)])
    stored = require_alert(history, given.alert_id)
    if event := history.follow_up(stored):  # a worker would send it too, but a moment later
        history.note_followed_up([given.alert_id])
        client.apply([event])
    learnt = history.exclusion(given.alert_id) is not None
    face_id, notice = FACE_ID_PREFIX + given.alert_id, None
    if given.verdict == "wrong" and history.store.vector_of(face_id) is not None:
        learnt = False  # no exclusion is nearer to the look-alike than this face is
        notice = f"nothing changes until you delete the face {face_id}, which an earlier verdict added from this alert"
    elif given.verdict == "wrong" and not learnt:
        cause = "the alert is for nobody in the gallery" if stored.owner.digest == NOBODY else _NO_VECTOR
        notice = f"nothing was learnt, since {cause}"
    return VerdictOutcome(stored.alert, learnt, can_add_face, face_id if given.add_face else None, notice)


def forget_sightings(client: Client, history: History, alert_ids: Sequence[str]) -> list[Exclusion]:
    """Removes their vectors, pictures and exclusions, and returns the last. Nothing is sent if an id is unknown."""
    exclusions = list(map(history.exclusion, alert_ids))
    for alert_id, exclusion in zip(alert_ids, exclusions, strict=True):
        if exclusion is None and history.find(alert_id) is None:
            raise NotFound(f"no exclusion or alert has the id {alert_id!r}; `faceleaf exclusions list` gives the ids")
    client.apply({"op": "forget", "alert_id": alert_id} for alert_id in alert_ids)
    return list(filter(None, exclusions))


def find_kept(
    history: History,
    faces: Iterable[tuple[Any, str | None]],
    max_distance: float | None = None,
    min_similarity: float | None = None,
) -> list[KeptFace]:
    """Every kept face that matches one of `faces`, nearest first. Each of those is a vector and its model."""
    gallery, packed = judging_settings(history.store), []
    for vector, model in faces:
        fields.check_model(model, gallery)
        given = vectors.to_bytes(vector) if isinstance(vector, np.ndarray) else vector
        packed.append(vectors.checked(given, gallery.dim, gallery.metric))
    queries, reach = vectors.stack(packed, gallery.dim), threshold(gallery, max_distance, min_similarity)
    return _matching(history, history.kept_vectors(), lambda: [queries], reach)


def find_unclaimed(history: History, read_faces: Callable[[], Iterable[Floats]]) -> list[KeptFace]:
    """The same among those that are nobody's on record: exclusions, and the sightings of strangers and wrong alerts."""

    def pages() -> Iterator[Mapping[str, bytes]]:
        for wanted in (AlertFilter(verdict="wrong"), AlertFilter(strangers=True)):
            yield from history.kept_vectors_of(wanted)
        yield {each.exclusion.alert_id: each.vector for each in history.exclusions()}

    reach = history.store.settings.max_distance
    return [] if reach is None else _matching(history, pages(), read_faces, reach)


def _matching(
    history: History, pages: Iterable[Mapping[str, bytes]], read_faces: Callable[[], Iterable[Floats]], reach: float
) -> list[KeptFace]:
    """The faces are read only if something is kept, since a person may have very many."""
    with import_lock:
        from faceleaf.replica.range_search import range_search  # slow to import

    settings, search, distances = history.store.settings, None, dict[str, float]()
    for page in filter(None, pages):
        if search is None:
            search, filled = range_search(settings.dim, settings.metric), 0
            for faces in filter(len, read_faces()):
                search.put(np.arange(filled, filled := filled + len(faces)), faces)
            if not filled:
                break
        found = search.search(vectors.stack(list(page.values()), settings.dim), reach, None)
        distances |= {alert_id: its.nearest for alert_id, its in zip(page, found, strict=True) if len(its.slots)}
    return [_described(history, *each) for each in sorted(distances.items(), key=itemgetter(1))]


def _described(history: History, alert_id: str, distance: float) -> KeptFace:
    if exclusion := history.exclusion(alert_id):
        return KeptFace(alert_id, distance, exclusion.camera, exclusion.seen_at, exclusion.person, True)
    if stored := history.find(alert_id):
        return KeptFace(alert_id, distance, stored.alert.sighting.camera, stored.alert.time, stored.alert.person, False)
    return KeptFace(alert_id, distance, None, None, None, False)  # its alert is on its way
