"""What a shard holds under one id, and the commands that change it in each of the shard's keys."""

from collections.abc import Sequence

from msgspec import Struct

from faceleaf.protocol.history import SettingsHistory
from faceleaf.store.commit import Commit
from faceleaf.store.faces import StoredFace, time_of
from faceleaf.store.layouts import NO_SLOT, PERSON_ENTRY, SLOT
from faceleaf.store.records import NO_LEAVES, Leaves, Unpacked, key_of, pack_face

_NO_SLOT = SLOT.pack(NO_SLOT)


class Entry(Struct, gc=False):
    """A face, a tombstone, or neither."""

    id: str
    shard: int
    version: bytes = b""  # of the last upsert or removal that changed it. An earlier event that comes late leaves it be
    face: StoredFace | None = None
    leaves: Leaves = NO_LEAVES
    # What Redis has:
    stored_version: bytes = b""
    slot: int = NO_SLOT
    stored: Unpacked | None = None


def write_entries(commit: Commit, entries: Sequence[Entry], history: SettingsHistory) -> None:
    """The entries are of the commit's shard. Each key takes one command for its removals, and one for its writes."""
    if not entries:
        return
    _take_slots(commit, [entry for entry in entries if entry.face and not entry.stored])
    kept, removed = [entry for entry in entries if entry.face], [entry for entry in entries if not entry.face]
    _remove_old(commit, [entry for entry in entries if entry.stored])
    _write_faces(commit, kept, history)
    commit.add("ZREM", "tombstones", [entry.id for entry in entries if entry.stored_version and not entry.stored])
    _write_tombstones(commit, removed)
    # Only another vector brings a rebuild nearer.
    changes = sum(
        (entry.face and entry.face.vector) != (entry.stored and entry.stored.face.vector) for entry in entries
    )
    commit.set_state(changes=commit.view.state.changes + changes)


def _take_slots(commit: Commit, new: Sequence[Entry]) -> None:
    """Free slots come first."""
    state = commit.view.state
    reused = min(len(new), state.slots - state.faces)
    free = list(map(int, commit.view.read("LRANGE", "free", -reused, -1))) if reused else []
    end = state.slots + len(new) - len(free)
    for entry, slot in zip(new, [*reversed(free), *range(state.slots, end)], strict=True):
        entry.slot = slot
    commit.add("RPOP", "free", [str(len(free))] if free else [])
    commit.set_state(slots=end)


def _remove_old(commit: Commit, replaced: Sequence[Entry]) -> None:
    """What the new face, if there is one, does not overwrite."""
    people, deadlines, thumbnails = [], [], []
    for entry in replaced:
        assert entry.stored
        (old, _, deadline), new = entry.stored, entry.face
        if not _is_listed_alike(old, new):
            people += _listings(old, entry.slot)
        if deadline:
            deadlines.append(str(entry.slot))
        if not new or new.version != old.version:
            thumbnails.append(entry.id)
    commit.add("ZREM", "people", people)
    commit.add("ZREM", "deadlines", deadlines)
    commit.add("HDEL", "thumbnails", thumbnails if commit.view.state.has_pictures else [])


def _write_faces(commit: Commit, entries: Sequence[Entry], history: SettingsHistory) -> None:
    faces: list[bytes | str] = []
    ids: list[bytes | str] = []
    people: list[bytes | str] = []
    deadlines: list[bytes | str] = []
    thumbnails: list[bytes | str] = []
    for entry in entries:
        face, slot, packed_slot = entry.face, str(entry.slot), SLOT.pack(entry.slot)
        assert face
        deadline = face.deadline(history)
        faces += slot, pack_face(face, deadline, entry.leaves)
        commit.changed_slots.append(packed_slot)
        if entry.version != entry.stored_version or not entry.stored:
            ids += entry.id, entry.version + packed_slot
        if not (entry.stored and _is_listed_alike(entry.stored.face, face)):
            for listing in _listings(face, entry.slot):
                people += "0", listing
        if deadline:
            deadlines += str(deadline), slot
        if face.thumbnail:
            thumbnails += entry.id, face.version + face.thumbnail
    commit.add("HSET", "faces", faces)
    commit.add("HSET", "ids", ids)
    commit.add("ZADD", "people", people)
    commit.add("ZADD", "deadlines", deadlines)
    commit.add("HSET", "thumbnails", thumbnails)


def _write_tombstones(commit: Commit, entries: Sequence[Entry]) -> None:
    freed = [entry.slot for entry in entries if entry.stored]
    slots = list(map(str, freed))
    commit.add("HDEL", "faces", slots)
    commit.add("RPUSH", "free", slots)
    commit.changed_slots += map(SLOT.pack, freed)
    commit.frees_slots |= bool(freed)
    deleted = [(entry.id, entry.version) for entry in entries if entry.version]
    commit.add("HSET", "ids", [part for face_id, version in deleted for part in (face_id, version + _NO_SLOT)])
    commit.add(
        "ZADD", "tombstones", [part for face_id, version in deleted for part in (str(time_of(version)), face_id)]
    )
    commit.add("HDEL", "ids", [entry.id for entry in entries if not entry.version])


def _listings(face: StoredFace, slot: int) -> list[bytes]:
    """A face with watches of its own is also listed under nobody, so that watched faces can be found without a scan."""
    listings = [] if face.person is None else [PERSON_ENTRY.pack(key_of(face.person), slot)]
    return [*listings, PERSON_ENTRY.pack(0, slot)] if face.decisions.watches else listings


def _is_listed_alike(old: StoredFace, new: StoredFace | None) -> bool:
    return new is not None and old.person == new.person and bool(old.decisions.watches) == bool(new.decisions.watches)
