"""What a gallery must hold after events that happen one by one. It knows nothing of versions, partitions or shards."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

import numpy as np


@dataclass
class Watch:
    joined: int
    by_event: bool


@dataclass
class Face:
    vector: bytes
    person: str | None = None
    ref: str | None = None
    camera: str | None = None
    tags: dict | None = None  # without `watchlist`
    sent: tuple = (None, None)  # the last upsert's person and watchlist
    labelled: bool = False
    tagged: bool = False  # its tag is what keeps, or helps to keep, its person on a list
    overruled: bool = False  # an unwatch took its person off the list of its tag
    updated: dict = field(default_factory=dict)  # by each field that an update set: what the last upsert had sent
    watches: dict = field(default_factory=dict)
    frames: list = field(default_factory=list)  # the same face's earlier vectors


@dataclass
class Alert:
    """It belongs to a person, to an unnamed face, or to nobody."""

    person: str | None
    face_id: str | None
    verdict: str | None = None
    excluded: bool = False
    forgotten: bool = False


class Model:
    """Distances are Euclidean, and vectors are float32 bytes."""

    def __init__(self, threshold):
        self.threshold = threshold
        self.faces = {}
        self.people = defaultdict(dict)  # person -> list -> Watch
        self.erased = set()  # vectors, and (id, person) pairs
        self.alerts = {}
        self._clock = count()

    def apply(self, event):
        """Returns the code of its refusal, or None."""
        return getattr(self, f"_{event.get('op', 'upsert')}")(**{key: event[key] for key in event if key != "op"})

    def raise_alert(self, alert_id, face_id):
        person = self.faces[face_id].person
        self.alerts[alert_id] = Alert(person, None if person else face_id)

    def watchlists_of(self, face_id):
        face = self.faces[face_id]
        return self._lists_of(face.person) if face.person else _in_order([face.watches])

    def watched(self):
        names = {*self.people, *(face.person for face in self.faces.values() if face.person)}
        found = {("person", name): self._lists_of(name) for name in names}
        found |= {("id", key): _in_order([face.watches]) for key, face in self.faces.items() if not face.person}
        return {subject: lists for subject, lists in found.items() if lists}

    def _lists_of(self, person):
        return _in_order([self.people.get(person, {}), *(face.watches for face in self._faces_of(person))])

    def _faces_of(self, person):
        return [face for face in self.faces.values() if face.person == person]

    def _is_near(self, first, second):
        gap = np.linalg.norm(np.frombuffer(first, "<f4").astype(float) - np.frombuffer(second, "<f4"))
        return first == second or (self.threshold is not None and gap <= self.threshold)

    def _join(self, watches, watchlist, by_event):
        if by_event or watchlist not in watches:
            watches[watchlist] = Watch(next(self._clock), by_event)

    def _upsert(self, id, vector, person=None, tags=None, ref=None, camera=None, replace=False, readmit=False):
        if (barred := self.erased & {vector, (id, person)}) and not readmit:
            return "erased"
        plain = {key: value for key, value in (tags or {}).items() if key != "watchlist"}
        watchlist, old = (tags or {}).get("watchlist"), self.faces.get(id)
        new = Face(vector, person, ref, camera, plain or None, (person, watchlist))
        near = old is not None and self._is_near(old.vector, vector)
        if old and not replace and not near:
            watches = [*old.watches.values(), *self.people.get(old.person, {}).values()]
            if (old.labelled and old.person) or any(watch.by_event for watch in watches):
                if person in (None, old.sent[0]):
                    return "conflict"
                replace = True
        self.erased -= barred
        if near:
            others = [frame for frame in old.frames if frame != old.vector]
            new.frames = old.frames if vector == old.vector else [*others, old.vector][-32:]

        tag_counts = True
        if old and not replace:
            for name, sent in old.updated.items() if near else ():
                if getattr(new, name) in (None, sent):
                    new.updated[name] = sent
                    setattr(new, name, getattr(old, name))
            if person == old.sent[0] or (old.labelled and person in (None, old.person)):
                new.person, new.labelled = old.person, old.labelled
            in_force = old.tagged or any(not watch.by_event for watch in old.watches.values())
            tag_counts = watchlist != old.sent[1] or (in_force and new.person != old.person)
            new.watches = {name: watch for name, watch in old.watches.items() if watch.by_event or not tag_counts}
            new.tagged = old.tagged and not tag_counts
            new.overruled = old.overruled and not tag_counts and new.person == old.person
        if tag_counts and new.person and watchlist is not None and watchlist not in self.people[new.person]:
            others = (face for face in self._faces_of(new.person) if face is not old)
            new.overruled = any(face.overruled and face.sent[1] == watchlist for face in others)
        if tag_counts and watchlist is not None and not new.overruled:
            self._join(self.people[new.person] if new.person else new.watches, watchlist, by_event=False)
            new.tagged = new.person is not None
        self.faces[id] = new
        if new.person or not near:
            self._pass_alerts_on(id, new.person if near else None)
        if old and old.tagged and tag_counts:
            watch = self.people[old.person].get(old.sent[1])
            held = any(face.tagged and face.sent[1] == old.sent[1] for face in self._faces_of(old.person))
            if watch and not watch.by_event and not held:
                del self.people[old.person][old.sent[1]]
        return None

    def _delete(self, id):
        self.faces.pop(id, None)
        self._pass_alerts_on(id, None)

    def _label(self, id, person=None):
        if face := self.faces.get(id):
            face.tagged &= person == face.person
            face.overruled &= person == face.person
            face.person, face.labelled = person, True
            if person:
                self._pass_alerts_on(id, person)

    def _update(self, id, clear=(), **fields):
        if face := self.faces.get(id):
            tags = dict(fields.get("tags") or {})
            watchlist = tags.pop("watchlist", None)
            for name, value in (dict.fromkeys(clear) | fields).items():
                face.updated.setdefault(name, getattr(face, name, None))
                setattr(face, name, tags or None if name == "tags" else value)
            if watchlist is not None:
                self._watch(id=id, watchlist=watchlist)

    def _rename(self, person, to):
        if person == to:
            return
        for face in self._faces_of(person):
            face.person, face.labelled = to, True
        for alert in self.alerts.values():
            alert.person = to if alert.person == person else alert.person
        for name, watch in self.people.pop(person, {}).items():
            if (kept := self.people[to].get(name)) is None:
                self.people[to][name] = watch
            elif watch.by_event:
                self.people[to][name] = Watch(max(kept.joined, watch.joined), by_event=True)

    def _erase(self, person, similar=()):
        for face_id, face in list(self.faces.items()):
            if face.person == person or (face.person is None and face_id in similar):
                self.erased |= {
                    face.vector,
                    *face.frames,
                    *((face_id, name) for name in (person, face.sent[0]) if name),
                }
                del self.faces[face_id]
        self.people.pop(person, None)
        gone = {key for key, alert in self.alerts.items() if alert.person == person or alert.face_id in similar}
        self.alerts = {key: alert for key, alert in self.alerts.items() if key not in gone}

    def _pass_alerts_on(self, face_id, person):
        """Those of an unnamed face, to the name that it gets or else to nobody."""
        for alert in self.alerts.values():
            if alert.face_id == face_id:
                alert.person, alert.face_id, alert.excluded = person, None, alert.excluded and person is not None

    def _verdict(self, alert_id, verdict):
        if alert := self.alerts.get(alert_id):
            alert.verdict, alert.excluded = verdict, alert.excluded and verdict == "wrong"

    def _exclude(self, alert_id, **_):
        if (alert := self.alerts.get(alert_id)) and alert.verdict == "wrong" and not alert.forgotten:
            alert.excluded = bool(alert.person or alert.face_id)

    def _forget(self, alert_id):
        if alert := self.alerts.get(alert_id):
            alert.excluded, alert.forgotten = False, True

    def _watch(self, id=None, person=None, watchlist=None):
        if watchlist is None:
            return "bad_field"
        if id is None:
            self._join(self.people[person], watchlist, by_event=True)
        elif face := self.faces.get(id):
            self._join(self.people[face.person] if face.person else face.watches, watchlist, by_event=True)
        return None

    def _unwatch(self, id=None, person=None, watchlist=None):
        faces = [self.faces[id]] if id in self.faces else []
        if id is not None:
            person = faces[0].person if faces else None
        if person:
            faces = self._faces_of(person)
        for watches in [self.people[person] if person else {}, *(face.watches for face in faces)]:
            for name in [name for name in watches if watchlist in (None, name)]:
                del watches[name]
        for face in faces:
            if face.tagged and watchlist in (None, face.sent[1]):
                face.tagged, face.overruled = False, True


def _in_order(all_watches):
    """The lists' names, by when each was last joined."""
    joins = sorted((watch.joined, name) for watches in all_watches for name, watch in watches.items())
    return list(dict.fromkeys(name for _, name in reversed(joins)))[::-1]
