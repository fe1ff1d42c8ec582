"""What an upsert does to a stored face: it replaces what was sent, and keeps what was decided or updated."""

import numpy as np
from msgspec import msgpack
from msgspec.structs import replace

from faceleaf.errors import Conflict
from faceleaf.protocol.events import UPDATABLE, Update, Upsert
from faceleaf.protocol.vectors import FLOAT
from faceleaf.store.entries import Entry
from faceleaf.store.erasures import FINGERPRINT_SIZE, fingerprint
from faceleaf.store.faces import StoredFace, split_tags, time_of
from faceleaf.store.records import NO_LEAVES
from faceleaf.writer import watching
from faceleaf.writer.turn import Turn

_MOST_EARLIER_VECTORS = 32


def upsert(turn: Turn, entry: Entry, sent: Upsert) -> None:
    """Raises Conflict, and then changes nothing."""
    new, old = StoredFace.of(sent, turn.version), entry.face and turn.face_in(entry)
    tag_is_kept = old is not None and _inherit(turn, old, new, bool(sent.replace))
    if not tag_is_kept and new.decisions.sent_watchlist is not None:
        watching.apply_tag(turn, new)
    if entry.face and entry.face.may_have_alerts:
        turn.pass_alerts_on(entry.face, new if old and _is_same_face(turn, old, new) else None)
    if new == old:
        return
    entry.version = turn.version
    if new.version == turn.version:
        entry.leaves = NO_LEAVES
    turn.gallery.put(entry, new)
    if old and not tag_is_kept:
        watching.withdraw_tag(turn, old)


def update(turn: Turn, event: Update) -> None:
    if face := turn.face(event.id):
        changes, watchlist = event.changes(), None
        if "tags" in changes:
            changes["tags"], watchlist = split_tags(changes["tags"])
        sent = {name: _fingerprint_of(face, name) for name in UPDATABLE if name in changes}
        decisions = replace(face.decisions, updated=sent | (face.decisions.updated or {}) or None)
        turn.put(face := replace(face, **changes, decisions=decisions))
        if watchlist is not None:
            watching.watch_face(turn, face, watchlist)


def _inherit(turn: Turn, old: StoredFace, new: StoredFace, is_whole: bool) -> bool:
    """Gives `new` what it keeps of `old`. Returns whether the tag's effect stays as it is, in force or overruled."""
    is_same_face = _is_same_face(turn, old, new)
    is_same_name = new.person == old.person if old.decisions.earlier_name is None else new.sent_name == old.sent_name
    if is_same_face and not is_whole and old.decisions.updated:
        _keep_updates(old, new)
    if new.gateway_key is not None:
        _hold_to_its_key(turn, old, new, is_same_name)
    if not is_whole and not is_same_face and _carries_decision(turn, old):
        if new.person is None or is_same_name:
            raise Conflict(
                "this id's face was named or watched, and the new vector is too far from it to be the same person; "
                "use another id, or send `replace: true` to discard that face"
            )
        is_whole = True
    if is_same_face:
        earlier = old.decisions.earlier_vectors
        new.decisions.earlier_vectors = earlier if old.vector == new.vector else _with(earlier, fingerprint(old.vector))
    if is_whole:
        return False
    if old.vector == new.vector and new.thumbnail is None:  # so its picture and its place in the index stay
        new.version, new.thumbnail = old.version, old.thumbnail
    tag_is_kept = _keep_decisions(old, new, is_same_name)
    if new.is_anonymous and new.version != turn.version:  # sending it again renews its lifetime, if it has one
        is_renewed = not old.is_anonymous or turn.gallery.history.at(time_of(turn.version)).unnamed_lifetime
        new.decisions.unnamed_since = time_of(turn.version) if is_renewed else old.decisions.unnamed_since
    return tag_is_kept


def _hold_to_its_key(turn: Turn, old: StoredFace, new: StoredFace, is_same_name: bool) -> None:
    """Such a key may touch only the faces that it stored, and may undo no decision about them."""
    if new.gateway_key != old.gateway_key:
        raise Conflict("another sender stored a face with this id; use another id")
    if _carries_decision(turn, old):
        if not is_same_name:
            raise Conflict("this id's face was named or watched, so this key cannot give it another name")
        new.expires_at = old.expires_at  # or the key could remove it


def _keep_updates(old: StoredFace, new: StoredFace) -> None:
    """An `update` stands until an upsert sends another value for that field than it did before."""
    updated = (old.decisions.updated or {}).items()
    kept = {name: sent for name, sent in updated if getattr(new, name) is None or _fingerprint_of(new, name) == sent}
    for name in kept:
        setattr(new, name, getattr(old, name))
    new.decisions.updated = kept or None


def _keep_decisions(old: StoredFace, new: StoredFace, is_same_name: bool) -> bool:
    before, after = old.decisions, new.decisions
    if is_same_name or (before.name_decided and new.person in (None, old.person)):
        after.earlier_name = None if new.person == old.person else new.sent_name
        new.person, after.name_decided = old.person, before.name_decided
    same_tag = after.sent_watchlist == before.sent_watchlist
    if same_tag and (new.person == old.person or not watching.tag_holds(old)):
        after.watches, after.tag_watches_person = before.watches, before.tag_watches_person
        after.tag_overruled = before.tag_overruled and new.person == old.person
        return True
    after.watches = [watch for watch in before.watches if watch.decided]
    return False


def _carries_decision(turn: Turn, face: StoredFace) -> bool:
    if any(watch.decided for watch in face.decisions.watches):
        return True
    if face.person is None:
        return False
    of_person = (watch for watch in turn.watches(face.person) if not turn.is_repeat or watch.joined < turn.version)
    return face.decisions.name_decided or any(watch.decided for watch in of_person)


def _is_same_face(turn: Turn, old: StoredFace, new: StoredFace) -> bool:
    if old.vector == new.vector:
        return True
    settings = turn.gallery.history.at(time_of(turn.version))
    if settings.max_distance is None:
        return False
    a, b = np.frombuffer(old.vector + new.vector, FLOAT).astype(np.float64).reshape(2, -1)
    if settings.metric == "cosine":
        return bool(1 - a @ b / np.sqrt((a @ a) * (b @ b)) <= settings.max_distance)
    return bool(np.linalg.norm(a - b, 1 if settings.metric == "l1" else 2) <= settings.max_distance)


def _fingerprint_of(face: StoredFace, name: str) -> bytes:
    return fingerprint(msgpack.encode((face.id, getattr(face, name)), order="sorted"))


def _with(fingerprints: bytes, another: bytes) -> bytes:
    """The latest ones, each once."""
    each = [fingerprints[at : at + FINGERPRINT_SIZE] for at in range(0, len(fingerprints), FINGERPRINT_SIZE)]
    return b"".join([*(one for one in each if one != another), another][-_MOST_EARLIER_VECTORS:])
