"""Turning each person's photos into faces of a gallery."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_intdigest

from faceleaf import limits
from faceleaf.client import Client
from faceleaf.errors import BadInput, FaceleafError
from faceleaf.jobs.naming import can_compare_with, unconfirmed
from faceleaf.jobs.thresholds import threshold
from faceleaf.jobs.upserts import Upserter
from faceleaf.late_imports import import_lock
from faceleaf.protocol import fields
from faceleaf.protocol.fields import WATCHLIST_TAG
from faceleaf.protocol.replies import Face
from faceleaf.vision.detector import FoundFace
from faceleaf.vision.extractors import SAME_PERSON, Extractor, Vector
from faceleaf.vision.folders import Report
from faceleaf.vision.models import Models
from faceleaf.vision.photos import BadPhoto, photo_id
from faceleaf.vision.thumbnails import thumbnail_of
from faceleaf.vision.twins import is_enrolled, stored_twins

_DOMINANT = 2  # times as wide as any other face
_UNLIKE = 0.25  # SFace's similarity; strangers have 0.08 ± 0.09, and one person's photos 0.67 ± 0.09


class Portrait(NamedTuple):
    """A face to enroll."""

    id: str
    person: str
    path: Path


class Candidate(NamedTuple):
    """A face that is about to be enrolled."""

    path: Path
    vector: Vector
    stored: Face | None  # what the gallery holds from this photo


class Enrolment:
    """One run of `enroll`: call `add` for each person, then `finish`. `report` hears of each photo left out."""

    def __init__(
        self,
        client: Client,
        models: Models,
        extractor: Extractor,
        tags: Mapping[str, str],
        report: Report,
        *,
        readmit: bool = False,
        replace: bool = False,
        with_refs: bool = True,  # false for files that will not stay where they are
        gateway_key: str | None = None,  # of a sender who may touch only their own faces, and learn of no watch
    ) -> None:
        self._client, self._models, self._extractor, self._report = client, models, extractor, report
        self._with_refs = with_refs
        self._tags = fields.tags(dict(tags))
        self._flags = {"readmit": readmit or None, "replace": replace or None, "gateway_key": gateway_key}
        extractor.check_gallery(client)
        self._upserter = Upserter[Portrait](client, self._refused, on_wait=report)
        self._taken: dict[str, Portrait] = {}  # by id
        self._ids: dict[int, str] = {}  # by a hash of the vector
        self._watched: list[Face] = []  # as they were, the watched faces that may get another name
        self._new_names: dict[str | None, set[str | None]] = defaultdict(set)  # of such faces, by their former name
        self._named_now: set[str] = set()  # ids of the faces that get their name in this run
        self.counts = self._upserter.counts
        self.skipped = 0  # photos that show no usable face
        self.refused = 0
        self.erased_people: set[str] = set()

    @property
    def people(self) -> set[str]:
        """Those who have a face in the gallery from this run."""
        return {portrait.person for portrait in self._taken.values()}

    def add(self, person: str, photos: Sequence[Path], check: Callable[[list[Candidate]], None] | None = None) -> None:
        """`check` sees the usable faces before any is sent, and may raise."""
        try:
            person = fields.name(person, "person")
        except BadInput as error:
            for path in photos:
                self._skip(BadPhoto(path, f"its folder's name cannot be used: {error}"))
            return
        found = [(f"{photo_id(path)}-{at}", path, face, vector) for path, at, face, vector in self._faces_of(photos)]
        stored = self._client.stored(face_id for face_id, *_ in found)
        for place, (face_id, path, face, vector) in enumerate(found):
            if face_id not in stored and (twin := self._twin(vector, path)):
                found[place], stored = (twin, path, face, vector), stored | self._client.stored([twin])
        old = {face_id: face for face_id, (face, _) in stored.items()}
        if check:
            check([Candidate(path, vector, old.get(face_id)) for face_id, path, _, vector in found])
        for face_id, path, face, vector in found:
            face_id = self._ids.setdefault(xxh3_128_intdigest(vector.tobytes()), face_id)
            if (first := self._taken.get(face_id)) is None:
                self._taken[face_id] = portrait = Portrait(face_id, person, path)
                self._send(portrait, face, vector, old.get(face_id))
            elif first.person != person:
                self._skip(BadPhoto(path, f"the same face is enrolled as {first.person}, from {first.path}"))
        if self._watched:
            self._upserter.finish()
            self._keep_watching(person)

    def finish(self) -> None:
        """Waits until searches see the faces."""
        self._upserter.finish()
        for portrait in self._upserter.erased_sources:
            self._taken.pop(portrait.id, None)
            self.erased_people.add(portrait.person)

    def _keep_watching(self, person: str) -> None:
        """Watches follow a renamed folder. They do not follow photos that move to someone else, which were misfiled."""
        before, self._watched = self._watched, []
        stored = self._client.stored(face.id for face in before)
        lost: dict[str | None, dict[str, list[str]]] = defaultdict(dict)  # lists, by former name and id
        for old in before:
            if old.id in stored and old.id in self._taken and (face := stored[old.id][0]).person != old.person:
                self._new_names[old.person].add(face.person)
                if lists := [name for name in old.watchlists if name not in face.watchlists]:
                    lost[old.person][old.id] = lists
        for former, faces in lost.items():
            left = self._client.faces(former) if former else []
            has_moved_whole = self._new_names[former] == {person} and not any(is_enrolled(face.id) for face in left)
            if former and has_moved_whole and not self._flags["replace"] and self._is_new_name(person):
                lists = list(dict.fromkeys(chain.from_iterable(faces.values())))
                watches = [{"op": "watch", "person": person, "watchlist": name} for name in lists]
                self._client.apply(watches if left else [*watches, {"op": "unwatch", "person": former}])
                self._report(f"{former}'s photos are now {person}'s, who is put on the watchlist {', '.join(lists)}")
                continue
            for face_id, lists in faces.items():
                whose = f"{self._taken[face_id].path}: its face, now {person}'s,"
                self._report(f"{whose} is no longer on the watchlist {', '.join(lists)}; see `faceleaf watchlist show`")

    def _is_new_name(self, person: str) -> bool:
        return all(face.id in self._named_now for face in self._client.faces(person))

    def _twin(self, vector: Vector, path: Path) -> str | None:
        twins = stored_twins(self._client, self._upserter.gallery, vector, file_ref(path), self._extractor.model)
        return next(iter(twins), None)

    def _faces_of(self, photos: Sequence[Path]) -> Iterator[tuple[Path, int, FoundFace, Vector]]:
        """Photos of one face come first, since they tell who is meant in the others."""
        singles: list[tuple[Path, list[FoundFace]]] = []
        groups, portraits = singles.copy(), []
        for path in photos:
            try:
                faces = self._models.detector.in_photo(path, main_only=True)
            except BadInput as error:
                self._skip(error)
                continue
            (groups if len(faces) > 1 else singles).append((path, faces))
        likenesses = [self._models.sface.embed(face.aligned) for _, (face,) in singles]
        for (path, (face,)), likeness, is_stranger in zip(singles, likenesses, _strangers(likenesses), strict=True):
            if is_stranger:
                self._skip(BadPhoto(path, "its face is unlike this person's others; to insist, enroll it alone"))
            else:
                portraits.append(likeness)
                yield path, 1, face, self._vector(face, likeness)
        for path, faces in groups:
            likenesses = [self._models.sface.embed(face.aligned) for face in faces]
            try:
                place = _the_person(path, faces, likenesses, portraits)
            except BadInput as error:
                self._skip(error)
            else:
                yield path, place + 1, faces[place], self._vector(faces[place], likenesses[place])

    def _vector(self, face: FoundFace, likeness: Vector) -> Vector:
        return likeness if self._extractor is self._models.sface else self._extractor.embed(face.aligned)

    def _send(self, portrait: Portrait, face: FoundFace, vector: Vector, old: Face | None) -> None:
        """Fields that the face was given since it was enrolled are kept. The gallery itself keeps names and watches."""
        kept = old if old and not self._flags["replace"] else Face(portrait.id)
        kept_tags = {key: value for key, value in (kept.tags or {}).items() if key != WATCHLIST_TAG}
        event: dict[str, Any] = {"id": portrait.id, "tags": kept_tags | self._tags or None}
        event["ref"] = file_ref(portrait.path) if self._with_refs else kept.ref
        event["thumbnail"] = thumbnail_of(face.aligned) if self._upserter.gallery.thumbnails else None
        if kept.person != portrait.person:
            self._named_now.add(portrait.id)
            if kept.watchlists and not self._flags["gateway_key"]:
                self._watched.append(kept)
        # An upsert without the watchlist tag would withdraw the watch that an earlier run set.
        if kept.person != portrait.person or WATCHLIST_TAG in self._tags:
            event |= {name: getattr(kept, name) for name in ("camera", "seen_at", "expires_at")}
            event |= {"person": portrait.person, "quality": face.quality, "model": self._extractor.model}
            self._upserter.add(portrait, event | {"vector": vector} | self._flags)
        elif event["thumbnail"] or (event["tags"] or {}, event["ref"] or kept.ref) != (kept_tags, kept.ref):
            self._upserter.add(portrait, event | {"op": "update"})
        else:
            self.counts.unchanged += 1

    def _refused(self, portrait: Portrait, error: FaceleafError) -> None:
        del self._taken[portrait.id]
        self.refused += 1
        self._report(f"{portrait.path}: the gallery refused it: {error}")

    def _skip(self, error: BadInput) -> None:
        self.skipped += 1
        self._report(str(error))


def require_same_person(
    client: Client, person: str, model: str, may_name: bool, candidates: Sequence[Candidate]
) -> None:
    """Raises `Conflict` if a photo is stored as somebody else, or if the person has faces and a photo is unlike them.

    A photo may also resemble them by way of the other photos. With `may_name`, the error names the somebody else.
    """
    for path, _, stored in candidates:
        if stored and stored.person not in (None, person):
            raise unconfirmed(f"{path} is stored as {stored.person if may_name else 'somebody else'}")
    new = [each for each in candidates if not (each.stored and each.stored.person == person)]
    if not new or not can_compare_with(client, person):
        return
    vectors, gallery = np.array([each.vector for each in new]), client.describe()
    replies = client.search_many(vectors, k=1, exact=True, filter={"person": [person]}, model=model)
    alike = np.array([bool(reply.matches) for reply in replies])
    if alike.any() and not alike.all():
        with import_lock:
            from faceleaf.analysis.trials import all_distances  # scikit-learn is slow to load

        near = all_distances(vectors, vectors, gallery.metric) <= threshold(gallery)
        for _ in new:
            alike |= near[alike].any(axis=0)
    for place in np.flatnonzero(~alike):
        raise unconfirmed(f"there is already a {person}, and {new[place].path} matches none of their faces")


def file_ref(path: Path, fragment: str = "") -> str | None:
    """None for a path that a message cannot carry."""
    try:
        return fields.text(f"{path.resolve()}{fragment}", "ref", limits.MAX_REF)
    except BadInput:
        return None


def _strangers(likenesses: list[Vector]) -> list[bool]:
    """Faces unlike all the others, where most of those agree: a misfiled photo, or only a bystander was found."""
    stacked = np.array(likenesses)
    nearest = np.array([np.delete(stacked @ own, place).max(initial=-1) for place, own in enumerate(stacked)])
    most_agree = 2 * (nearest >= SAME_PERSON).sum() > len(nearest)
    return [bool(most_agree and similarity < _UNLIKE) for similarity in nearest]


def _the_person(path: Path, faces: list[FoundFace], likenesses: list[Vector], portraits: list[Vector]) -> int:
    if portraits:
        alike = np.flatnonzero((np.array(likenesses) @ np.array(portraits).T).max(axis=1) >= SAME_PERSON)
        if len(alike) == 1:
            return int(alike[0])
        cause = f"{len(alike) or 'none'} of them look like this person's other photos"
    else:
        second, widest = np.argsort([face.width for face in faces])[-2:]
        if faces[widest].width >= _DOMINANT * faces[second].width:
            return int(widest)
        cause = "no photo shows this person alone"
    raise BadPhoto(path, f"{len(faces)} faces, and {cause}; crop it to one face")
