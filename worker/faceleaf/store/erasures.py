"""How an erased face is recognised when it is sent again: by salted hashes of its vector, and of its id and name."""

from collections.abc import Iterator
from hashlib import blake2b

import msgspec
from xxhash import xxh3_64_digest

from faceleaf.store.faces import StoredFace, name_fingerprint
from faceleaf.store.layouts import DIGEST_SIZE, ERASURE

fingerprint = xxh3_64_digest  # of a vector
FINGERPRINT_SIZE = 8

_pack = msgspec.msgpack.Encoder().encode


class Erasure(msgspec.Struct, frozen=True, array_like=True):
    """What Redis keeps under a digest. Both fields are versions."""

    erased: bytes
    readmitted: bytes | None = None

    @property
    def packed(self) -> bytes:
        return self.erased + (self.readmitted or b"")

    def refuses(self, version: bytes, has_gap: bool) -> bool:
        """After a gap in the events, the erase itself may never be read, so upserts from before it are refused too."""
        return (has_gap or self.erased < version) and (self.readmitted is None or version < self.readmitted)


def unpack_erasure(packed: bytes) -> Erasure:
    return Erasure(packed[: ERASURE.size], packed[ERASURE.size :] or None)


class Digests:
    """Makes one gallery's digests."""

    def __init__(self, salt: bytes) -> None:
        self._salted = blake2b(key=salt, digest_size=DIGEST_SIZE)

    def of_upsert(self, face_id: str, person: str | None, vector: bytes) -> tuple[bytes, bytes]:
        """The two under which it may be refused. An unnamed face has its vector's twice."""
        of_vector = self._digest(fingerprint(vector))
        return of_vector, of_vector if person is None else self._of_name(name_fingerprint(face_id, person))

    def of_erased(self, face: StoredFace, person: str | None) -> Iterator[bytes]:
        """All that keep this face out, once it is erased as `person`."""
        earlier = face.decisions.earlier_vectors
        yield self._digest(fingerprint(face.vector))
        for start in range(0, len(earlier), FINGERPRINT_SIZE):
            yield self._digest(earlier[start : start + FINGERPRINT_SIZE])
        yield from map(self._of_name, filter(None, dict.fromkeys((name_fingerprint(face.id, person), face.sent_name))))

    def of_person(self, person: str) -> bytes:
        """This and `of_id` refuse nothing. They find what was erased in an older snapshot, or among past alerts."""
        return self._of_subject(None, person)

    def of_id(self, face_id: str) -> bytes:
        return self._of_subject(face_id, None)

    def of_sighting(self, alert_id: str) -> bytes:
        """Marks the sighting of this alert as forgotten, with its exclusion."""
        return self._digest(_pack((None, None, alert_id)).ljust(FINGERPRINT_SIZE + 1))

    # The three kinds of content never meet: only a vector's has a fingerprint's length, and no array starts with 0.
    def _of_name(self, name: bytes) -> bytes:
        return self._digest(b"\0" + name)

    def _of_subject(self, face_id: str | None, person: str | None) -> bytes:
        return self._digest(_pack((face_id, person)).ljust(FINGERPRINT_SIZE + 1))

    def _digest(self, content: bytes) -> bytes:
        hasher = self._salted.copy()
        hasher.update(content)
        return hasher.digest()
