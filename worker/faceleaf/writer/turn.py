"""One event's view of the gallery."""

from collections.abc import Collection, Iterable

from faceleaf.store.entries import Entry
from faceleaf.store.faces import Membership, StoredFace, time_of
from faceleaf.store.working_set import WorkingSet


class Turn:
    """The event that is running: its place in the order, and what it may see and change."""

    def __init__(self, gallery: WorkingSet) -> None:
        self.gallery = gallery
        self.version = b""
        self.shards: Collection[int] = range(len(gallery.views))  # whose faces it may change
        self.is_repeat = False  # it has run before, and now runs for shards that lost it: on their faces only

    def face(self, face_id: str | int) -> StoredFace | None:
        entry = self.gallery.entry(str(face_id))
        return self.face_in(entry) if entry.shard in self.shards else None

    def faces_in(self, entries: Iterable[Entry]) -> list[StoredFace]:
        return [face for entry in entries if entry.shard in self.shards and (face := self.face_in(entry))]

    def face_in(self, entry: Entry) -> StoredFace | None:
        """The face as this event finds it: not one that a later event wrote, or that has expired by now."""
        if (face := entry.face) is None or entry.version > self.version:
            return None
        deadline = face.deadline(self.gallery.history)
        return None if deadline and deadline <= time_of(self.version) else face

    def put(self, face: StoredFace) -> None:
        self.gallery.put(self.gallery.entry(face.id), face)

    def revise(self, face: StoredFace, person: str | None, **decisions: object) -> None:
        """Change a face's name or decisions, and note when that exposes it to the unnamed lifetime."""
        revised = face.named(person, **decisions)
        if person is None and revised.is_anonymous and not face.is_anonymous:
            revised.decisions.unnamed_since = time_of(self.version)
        self.pass_alerts_on(face, revised)
        if revised != face:
            self.put(revised)

    def running(self, watches: Iterable[Membership]) -> list[Membership]:
        """Those that have not ended by this event's time. So it never matters when an ended one is cleared away."""
        return [watch for watch in watches if not watch.has_ended(time_of(self.version))]

    def watches(self, person: str) -> list[Membership]:
        return self.running(self.gallery.watches(person))

    @property
    def reaches_history(self) -> bool:
        """The history of alerts is on the first shard."""
        return 0 in self.shards

    def pass_alerts_on(self, old: StoredFace, new: StoredFace | None) -> None:
        """Call it before `new` is stored. That is None if the face is gone, or another has taken its id."""
        if old.may_have_alerts:
            if new:
                new.decisions.was_watched = new.is_anonymous
            if self.reaches_history:
                self.gallery.alerts.change_face(old, new, self.version)

    def set_watches(self, person: str, watches: list[Membership]) -> None:
        if not self.is_repeat:
            self.gallery.set_watches(person, watches)
