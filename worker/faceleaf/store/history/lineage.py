"""What became of each name and each watched unnamed face, so that an old alert finds whom it belongs to today.

Names and ids are salted digests here. Only a name that is still in use is spelt out.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec import Struct

from faceleaf.store.erasures import unpack_erasure
from faceleaf.store.history.tables import NOBODY, Command, Owner, Table, Tables


class Change(Struct, array_like=True):
    """A rename, a label, the end of a face, or an erasure."""

    version: bytes
    successor: bytes | None  # None for an erasure


class Subject(Struct, array_like=True):
    """What is known under the digest of one name or face id. Several people may have had it, one after another."""

    changes: list[Change] = []
    name: str | None = None  # while it is the successor of another
    predecessors: dict[bytes, bytes] = {}  # all that became today's subject, each with the version at which it ended
    exclusions: list[str] = []  # their alerts' ids, oldest first


class Lineage:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._subjects = Table(tables.shard, tables.keys.lineage, Subject)
        self._erasures: dict[bytes, bytes] = {}

    def load(self, digests: Iterable[bytes]) -> None:
        """Fetches in two calls what would be asked for one by one."""
        if missing := list({digest for digest in digests if digest not in self._erasures}):
            self._subjects.load(missing)
            stored = self._tables.read(self._tables.shard.keys["erasures"], missing)
            for digest, value in zip(missing, stored, strict=True):
                self._erasures[digest] = unpack_erasure(value).erased if value else b""

    def subject(self, digest: bytes) -> Subject:
        return self._subjects.get(digest) or Subject()

    def put(self, digest: bytes, subject: Subject) -> None:
        self._subjects.set(digest, None if subject == Subject() else subject)

    def commands(self) -> Iterator[Command]:
        return self._subjects.commands()

    def erased_at(self, digest: bytes) -> bytes:
        """The version of its last erasure, or no bytes."""
        self.load([digest])
        return self._erasures[digest]

    def today(self, owner: Owner, until: bytes | None = None) -> Owner | None:
        """Follows every change since the owner was known, up to the version `until`. None if they were erased."""
        while owner.digest != NOBODY:
            later = (change for change in self._changes(owner.digest) if change.version > owner.as_of)
            if (change := min(later, key=attrgetter("version"), default=None)) is None:
                break
            if until is not None and change.version > until:
                break
            if change.successor is None:
                return None
            name = None if change.successor == NOBODY else self.subject(change.successor).name
            owner = Owner(change.successor, change.version, name)
        return owner

    def holder_of(self, name: str) -> Owner:
        """Whoever has this name now."""
        digest = self._tables.digests.of_person(name)
        return Owner(digest, max(change.version for change in self._changes(digest)), name)

    def _changes(self, digest: bytes) -> list[Change]:
        """The erasure hashes count too, and win a tie, because they outlive events that Kafka has lost."""
        return [Change(self.erased_at(digest), None), *self.subject(digest).changes]
