"""Filling a new gallery from an old one, with another model's vectors of the same photos.

The new gallery keeps a salted hash of each face, watch and rule as it was last copied. So a later run sends only what
has changed in the old gallery since, and leaves alone what was added or decided in the new one.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from hashlib import blake2b
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image, ImageOps

from faceleaf.admin import configuration, durability, lifecycle
from faceleaf.client import Client
from faceleaf.errors import BadInput
from faceleaf.kafka import Cluster
from faceleaf.protocol.gallery import GallerySettings, Topics
from faceleaf.store import Store, keys, registry, thumbnails
from faceleaf.store.connect import redis_errors
from faceleaf.store.erasures import Digests
from faceleaf.store.faces import StoredFace
from faceleaf.store.watches import WatchReader
from faceleaf.vision.detector import FoundFace
from faceleaf.vision.extractors import SAME_PERSON, Extractor, SFace, Vector, unit
from faceleaf.vision.folders import Report
from faceleaf.vision.models import Models
from faceleaf.vision.photos import Picture, photo_id

_HASH_BYTES = 12
_FACES_A_BATCH = 200  # an interrupted run embeds at most so many again
_THUMBNAIL_MARGIN = 40  # pixels; the detector seldom finds a face that fills its picture
_LONGEST_THUMBNAIL = 1024  # pixels; a few kilobytes of JPEG can claim any size
_COPIED_FIELDS = ("person", "camera", "seen_at", "tags", "ref", "quality", "expires_at", "thumbnail", "gateway_key")

Event = dict[str, Any]
Ends = dict[tuple[str, str], int | None]  # by person and watchlist: when the watch ends by itself


class LeftOut(NamedTuple):
    id: str
    person: str | None
    ref: str | None
    cause: str


def create_like(cluster: Cluster, old: Store, **of_the_model: Any) -> None:
    """Makes the cluster's gallery with the old one's settings and erasures, but not its thresholds or rules."""
    kept = old.head().settings.model_dump(exclude={"max_distance", "calibrated_faces", "rules"})
    settings = GallerySettings.of(**kept | of_the_model)
    partitions = len(cluster.topic(Topics(old.gallery).events).partitions)
    lifecycle.prepare_servers(cluster, old.redis, partitions)
    durability.keep_erasures(cluster, durability.stored_erasures(old))  # an erased photo is known by its id and name
    lifecycle.create(cluster, old.redis, settings, partitions)


class Pictures:
    """Finds a stored face again in its photo, or else in its thumbnail."""

    def __init__(self, models: Models, old: GallerySettings, folder: Path) -> None:
        self._models, self._folder = models, folder
        self._has_sface_vectors = old.model == SFace.model

    def aligned(self, face: StoredFace) -> tuple[Picture, bool]:
        """Also says whether it is from the photo. Raises `BadInput` with the cause if there is neither."""
        in_thumbnail = self._in_thumbnail(face.thumbnail) if face.thumbnail else None
        try:
            return self._in_photo(face, in_thumbnail).aligned, True
        except BadInput:
            if in_thumbnail is None:
                raise
            return in_thumbnail.aligned, False

    def _in_photo(self, face: StoredFace, in_thumbnail: FoundFace | None) -> FoundFace:
        """The file may hold several faces, or someone else's by now, and a wrong one would take this face's name."""
        if not face.ref:
            raise BadInput("it has no ref")
        if not os.path.isfile(path := self._folder / face.ref):  # noqa: PTH113 (Path's raises for a long name)
            raise BadInput("its ref is no file on this machine")
        found, embed = self._models.detector.in_photo(path, main_only=True), self._models.sface.embed
        enrolled = re.fullmatch(r"(photo-[0-9a-f]{24})-(\d+)", face.id)
        if self._has_sface_vectors:
            known = unit(np.frombuffer(face.vector, "<f4"))
        elif in_thumbnail:
            known = embed(in_thumbnail.aligned)
        elif enrolled and enrolled[1] != photo_id(path):
            raise BadInput("its photo has changed since it was enrolled")
        elif 0 < (place := int(enrolled[2]) if enrolled else len(found) == 1) <= len(found):
            return found[place - 1]
        else:
            raise BadInput(f"its photo has {len(found)} faces, and nothing tells which it is")
        likenesses = [float(embed(each.aligned) @ known) for each in found]
        if max(likenesses) < SAME_PERSON:
            raise BadInput("its photo now shows someone else")
        return found[int(np.argmax(likenesses))]

    def _in_thumbnail(self, jpeg: bytes) -> FoundFace | None:
        try:
            with Image.open(BytesIO(jpeg), formats=["JPEG"]) as image:
                if max(image.size) > _LONGEST_THUMBNAIL:
                    return None
                framed = ImageOps.expand(image.convert("RGB"), _THUMBNAIL_MARGIN, "grey")
        except (OSError, Image.DecompressionBombError):
            return None
        found = self._models.detector.in_picture(np.ascontiguousarray(np.asarray(framed)[..., ::-1]))
        return found[0] if len(found) == 1 else None


class _Copied:
    """The new gallery's record of what was copied: by a hash of each thing's name, hashes of its state at the time."""

    def __init__(self, new: Store) -> None:
        self._new, self._key = new, keys.key(new.gallery, "copied")
        with redis_errors():
            self._states: dict[bytes, bytes] = dict(new.redis.hscan_iter(self._key, count=2000))
        self._changes: dict[bytes, bytes | None] = {}

    def hash(self, *parts: object) -> bytes:
        packed = msgspec.msgpack.encode(parts, order="sorted")
        return blake2b(packed, key=self._new.salt, digest_size=_HASH_BYTES).digest()

    def get(self, *name: str) -> bytes | None:
        return self._states.get(self.hash(*name))

    def set(self, *name: str, state: bytes | None) -> None:
        self._changes[self.hash(*name)] = state

    def save(self) -> None:
        """Call it only once Kafka holds the events, so that a run which is interrupted sends them again."""
        with redis_errors():
            if states := {name: state for name, state in self._changes.items() if state is not None}:
                self._new.redis.hset(self._key, mapping=states)
            if gone := self._changes.keys() - states.keys():
                self._new.redis.hdel(self._key, *gone)
        self._changes = {}


class Reembedding:
    """One run. `new` must hold all that was sent to it, and `client` writes to it."""

    def __init__(
        self, old: Store, new: Store, client: Client, pictures: Pictures, extractor: Extractor, report: Report
    ) -> None:
        self.counts = Counter[str]()
        self.left_out: list[LeftOut] = []
        self._old, self._new, self._client, self._report = old, new, client, report
        self._pictures, self._extractor = pictures, extractor
        self._copied = _Copied(new)
        self.has_worker = any(worker.ready and worker.role != "ingest" for worker in registry.workers(new))
        self._old_names: set[str | None] = set()
        self._old_ids: set[str] = set()
        self._new_names: set[str | None] = set()

    def run(self, cluster: Cluster, show: Callable[[float], None]) -> None:
        """`show` gets the share of the faces that is done."""
        new_faces = {face.id: face.person for block in self._new.scan() for face in block.faces()}
        new_watches, total = _watches(self._new), sum(state.faces for state in self._old.states())
        for faces in self._old_faces():
            self._send([event for face in faces for event in self._copy_face(face)])
            show(len(self._old_ids) / max(total, len(self._old_ids)))
        self._send(list(self._remove_faces(new_faces)))
        self._send(list(self._copy_watches(new_watches)))
        self._copy_rules(cluster)

    def _old_faces(self) -> Iterator[list[StoredFace]]:
        history = self._old.head().history
        for block in self._old.scan():
            faces = [face for face in block.stored() if not 0 < face.deadline(history) <= time.time() * 1000]
            for first in range(0, len(faces), _FACES_A_BATCH):
                thumbnails.attach(self._old, batch := faces[first : first + _FACES_A_BATCH])
                yield batch

    def _copy_face(self, face: StoredFace) -> Iterator[Event]:
        self._old_ids.add(face.id)
        self._old_names.add(face.person)
        fields = {name: getattr(face, name) for name in _COPIED_FIELDS}
        ends = {watch.watchlist: watch.until for watch in face.decisions.watches}
        of_vector, before = self._copied.hash(face.vector), self._copied.get("face", face.id)
        if (state := of_vector + self._copied.hash(fields, ends)) == before:
            self.counts["unchanged"] += 1
            return
        vector: Vector
        if before and before.startswith(of_vector):
            if (stored := self._new.vector_of(face.id)) is None:
                return  # it was deleted or erased in the new gallery
            vector = np.frombuffer(stored, "<f4")
            self.counts["changed"] += 1
        else:
            try:
                aligned, is_from_photo = self._pictures.aligned(face)
            except BadInput as error:
                self.left_out.append(LeftOut(face.id, face.person, face.ref, str(error)))
                if before:  # the id now stands for another face than its copy
                    self._copied.set("face", face.id, state=None)
                    yield {"op": "delete", "id": face.id}
                return
            vector = self._extractor.embed(aligned)
            self.counts["from photos" if is_from_photo else "from thumbnails"] += 1
        self._copied.set("face", face.id, state=state)
        self._new_names.add(face.person)
        yield fields | {
            "id": face.id,
            "vector": vector,
            "model": self._extractor.model,
            "replace": bool(before) or None,
        }
        yield from ({"op": "watch", "id": face.id, "watchlist": name, "until": end} for name, end in ends.items())

    def _remove_faces(self, new_faces: Mapping[str, str | None]) -> Iterator[Event]:
        """A scan can miss a face that changes meanwhile, so each one that seems gone is looked up."""
        erased, digests = set[str](), Digests(self._old.salt)
        for face_id, person in new_faces.items():
            if face_id in self._old_ids or not self._copied.get("face", face_id) or self._old.vector_of(face_id):
                self._new_names.add(person)
                continue
            self._copied.set("face", face_id, state=None)
            self.counts["removed"] += 1
            with redis_errors():
                was_erased = self._old.redis.hexists(self._old.shards[0].keys["erasures"], digests.of_id(face_id))
            if not (was_erased and person and person not in self._old_names):
                yield {"op": "delete", "id": face_id}
            elif person not in erased:
                erased.add(person)
                yield {"op": "erase", "person": person}

    def _copy_watches(self, new_watches: Ends) -> Iterator[Event]:
        old_watches = _watches(self._old)
        for (person, watchlist), until in old_watches.items():
            if (state := self._copied.hash(until)) == self._copied.get("watch", person, watchlist):
                continue
            if person in self._new_names:
                self._copied.set("watch", person, watchlist, state=state)
                yield {"op": "watch", "person": person, "watchlist": watchlist, "until": until}
            else:
                self._report(f"{person} is on the list {watchlist}, but has no new face: enroll them, and repeat this")
        for person, watchlist in new_watches.keys() - old_watches.keys():
            if self._copied.get("watch", person, watchlist):
                self._copied.set("watch", person, watchlist, state=None)
                yield {"op": "unwatch", "person": person, "watchlist": watchlist}

    def _copy_rules(self, cluster: Cluster) -> None:
        old_rules = {rule.name: rule for rule in self._old.head().settings.rules}
        rules = {rule.name: rule for rule in self._new.head().settings.rules}
        for name in [name for name in rules if name not in old_rules and self._copied.get("rule", name)]:
            self._copied.set("rule", name, state=None)
            del rules[name]
        for name, rule in old_rules.items():
            if (state := self._copied.hash(rule.model_dump())) != self._copied.get("rule", name):
                self._copied.set("rule", name, state=state)
                rules[name] = rule.model_copy(update={"max_distance": None})
                if rule.max_distance is not None:
                    self._report(f"the rule {name} had a threshold for the old model, and now goes by the gallery's")
        configuration.configure(cluster, self._new, rules=tuple(rules.values()))
        self._copied.save()

    def _send(self, events: list[Event]) -> None:
        by_id = {event["id"]: event for event in events if "vector" in event}

        def refused(event: Mapping[str, Any], cause: object) -> None:
            self._copied.set("face", event["id"], state=None)
            self.left_out.append(LeftOut(event["id"], event["person"], event["ref"], f"it was refused: {cause}"))

        self._client.publish(events, paced=False, on_refused=refused)
        self._client.flush()
        for rejection in self._client.sync() if self.has_worker and events else ():
            if rejection.id in by_id:
                refused(by_id[rejection.id], rejection.message)
        self._copied.save()


def _watches(store: Store) -> Ends:
    people = WatchReader(store).changes().people
    return {(person, watch.watchlist): watch.until for person, watches in people.items() for watch in watches}
