"""What an upsert does to a stored face: it replaces what was sent, and keeps what was decided."""

import numpy as np
from msgspec.structs import replace

from faceleaf.errors import Conflict
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.vectors import FLOAT
from faceleaf.store.erasures import FINGERPRINT_SIZE, fingerprint
from faceleaf.store.faces import StoredFace, time_of
from faceleaf.store.ordering import watching
from faceleaf.store.ordering.watching import Turn
from faceleaf.store.records import Unpacked

_MOST_EARLIER_VECTORS = 32


def upsert(turn: Turn, sent: Unpacked) -> None:
    """Raises Conflict, and then changes nothing."""
    new, old = replace(sent.face, decisions=replace(sent.face.decisions)), turn.face(sent.face.id)
    if old and new.gateway_key is not None:
        if new.gateway_key != old.gateway_key:
            raise Conflict("another sender stored a face with this id; use another id")
        if _carries_decision(turn, old):
            if new.sent_name != old.sent_name:
                raise Conflict("this id's face was named or watched, so this key cannot give it another name")
            new.expires_at = old.expires_at  # or the key could remove it
    is_whole = old is None or sent.replace
    is_same_face = old is not None and _are_near(old.vector, new.vector, turn.gallery.history.at(time_of(turn.version)))
    if old and not is_whole and not is_same_face and _carries_decision(turn, old):
        if new.person is None or new.sent_name == old.sent_name:
            raise Conflict(
                "this id's face was named or watched, and the new vector is too far from it to be the same person; "
                "use another id, or send `replace: true` to discard that face"
            )
        is_whole = True

    tag_is_kept = old is not None and not is_whole and _keep_decisions(old, new)
    if not tag_is_kept:
        watching.apply_tag(turn, new)
    if old and is_same_face:
        earlier = old.decisions.earlier_vectors
        if old.vector != new.vector:
            earlier = _with(earlier, fingerprint(old.vector))
        new.decisions.earlier_vectors = earlier
    turn.gallery.put(new, sent.leaves)
    if old and not tag_is_kept:
        watching.withdraw_tag(turn, old)


def _keep_decisions(old: StoredFace, new: StoredFace) -> bool:
    """Carry them over to `new`. Returns whether the tag's effect stays as it is, whether in force or overruled."""
    before, after = old.decisions, new.decisions
    if new.sent_name == old.sent_name or (before.name_decided and new.person in (None, old.person)):
        after.earlier_name = new.named(old.person).decisions.earlier_name
        new.person, after.name_decided = old.person, before.name_decided
    same_tag = after.sent_watchlist == before.sent_watchlist
    if same_tag and (new.person == old.person or not watching.tag_holds(old)):
        after.watches, after.tag_watches_person = before.watches, before.tag_watches_person
        return True
    after.watches = [watch for watch in before.watches if watch.decided]
    return False


def _carries_decision(turn: Turn, face: StoredFace) -> bool:
    if any(watch.decided for watch in face.decisions.watches):
        return True
    if face.person is None:
        return False
    of_person = (
        watch for watch in turn.gallery.watches(face.person) if not turn.is_repeat or watch.joined < turn.version
    )
    return face.decisions.name_decided or any(watch.decided for watch in of_person)


def _are_near(first: bytes, second: bytes, settings: GallerySettings) -> bool:
    if first == second:
        return True
    if settings.max_distance is None:
        return False
    a, b = np.frombuffer(first + second, FLOAT).astype(np.float64).reshape(2, -1)
    if settings.metric == "cosine":
        return bool(1 - a @ b / np.sqrt((a @ a) * (b @ b)) <= settings.max_distance)
    return bool(np.linalg.norm(a - b, 1 if settings.metric == "l1" else 2) <= settings.max_distance)


def _with(fingerprints: bytes, another: bytes) -> bytes:
    """The latest ones, each once."""
    each = [fingerprints[at : at + FINGERPRINT_SIZE] for at in range(0, len(fingerprints), FINGERPRINT_SIZE)]
    return b"".join([*(one for one in each if one != another), another][-_MOST_EARLIER_VECTORS:])
