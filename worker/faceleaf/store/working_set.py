"""The part of a gallery that one commit reads and changes, held in memory until then."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from faceleaf.protocol.history import SettingsHistory
from faceleaf.store.commit import Commit
from faceleaf.store.entries import Entry, write_entries
from faceleaf.store.erasures import Digests, Erasure, unpack_erasure
from faceleaf.store.faces import Membership, StoredFace
from faceleaf.store.history.decisions import HistoryChanges
from faceleaf.store.history.tables import Tables
from faceleaf.store.records import shard_of, unpack_face
from faceleaf.store.view import ShardView, page_size
from faceleaf.store.watches import pack_watches, unpack_watches


class WorkingSet:
    """Loads faces, people's watches and erasure hashes when they are first asked for, and remembers every change.

    A rule may add commands of its own to `commits`.
    """

    def __init__(self, views: Sequence[ShardView], history: SettingsHistory, digests: Digests) -> None:
        self.views = views
        self.history = history
        self.digests = digests
        self.commits = [Commit(view) for view in views]
        self.alerts = HistoryChanges(Tables(views[0].shard, digests))
        self.through = max(view.state.ordering.through for view in views)  # the last event that has run
        self.page = page_size(history.latest.dim)
        self.shard_page = max(2, self.page // len(views))  # so that all shards together give about a page
        self.has_erasures = views[0].state.has_erasures
        self.changed: dict[str, Entry] = {}
        self._entries: dict[str, Entry] = {}
        # By person, some entries that may have that name. Built only once a rule asks for a person's faces.
        self._by_person: dict[str | None, dict[str, Entry]] | None = None
        self._is_loaded: dict[str, bool] = {}  # by person: false if they have too many faces for one commit
        self._expected: list[str] = []
        self._watches: dict[str, list[Membership]] = {}
        self._erasures: dict[bytes, Erasure | None] = {}
        self._changed_watches: dict[bytes, bytes | None] = {}
        self._changed_erasures: dict[bytes, bytes | None] = {}

    @property
    def is_full(self) -> bool:
        """Whether the commit should take no more events."""
        return len(self._entries) >= 3 * self.page

    def finish(self) -> list[Commit]:
        """Every shard gets its own faces, and all of the watches and erasure hashes."""
        for number, commit in enumerate(self.commits):
            write_entries(commit, [entry for entry in self.changed.values() if entry.shard == number], self.history)
            commit.write_watches(self._changed_watches, self.digests)
            commit.write_table("erasures", self._changed_erasures)
        self.commits[0].add_whole(self.alerts.commands())
        return self.commits

    # Faces

    def load_ids(self, ids: Iterable[str]) -> None:
        entries, shards = self._entries, len(self.views)
        by_shard: list[list[str]] = [[] for _ in self.views]
        for face_id in ids:
            if face_id not in entries:
                entries[face_id] = entry = Entry(face_id, shard_of(face_id, shards))
                by_shard[entry.shard].append(face_id)
        for view, its_ids in zip(self.views, by_shard, strict=True):
            for face_id, version, slot, record in view.by_id(its_ids):
                entry = entries[face_id]
                entry.version = entry.stored_version = version
                if record:
                    entry.slot, entry.stored = slot, unpack_face(record)
                    entry.face, entry.leaves, _ = entry.stored
                    self._list(entry)

    def entry(self, face_id: str) -> Entry:
        if face_id not in self._entries:
            self.load_ids([face_id])
        return self._entries[face_id]

    def adopt(self, shard: int, slot: int, record: bytes) -> Entry:
        """The entry for a record that was read from Redis."""
        face, leaves, _ = stored = unpack_face(record)
        if (entry := self._entries.get(face.id)) is None:
            entry = self._entries[face.id] = Entry(
                face.id, shard, face.version, face, leaves, face.version, slot, stored
            )
            self._list(entry)
        return entry

    def put(self, entry: Entry, face: StoredFace) -> None:
        entry.face, self.changed[entry.id] = face, entry
        if self._by_person is not None:
            self._list(entry)

    def remove(self, entry: Entry, version: bytes) -> None:
        """Leaves a tombstone, unless `version` is empty."""
        entry.face, entry.version, self.changed[entry.id] = None, version, entry

    # People

    def expect_people(self, people: Iterable[str]) -> None:
        """Their faces may be asked for next, in this order, so they are loaded along with the first that are."""
        self._expected = list(people)

    def _load_person(self, person: str) -> None:
        """Learns at least whether they have too many faces for one commit."""
        names = [name for name in dict.fromkeys([person, *self._expected]) if name not in self._is_loaded]
        loaded = len(names)
        for shard, view in enumerate(self.views):
            pages = view.by_people(names[: max(1, loaded)], self.shard_page)
            loaded = min(loaded, len(pages) - (sum(map(len, pages)) == self.shard_page))
            for slot, record in (found for page in pages[:loaded] for found in page):
                self.adopt(shard, slot, record)
        self._is_loaded |= dict.fromkeys(names[:loaded], True) or {names[0]: False}

    def entries_of(self, person: str) -> list[Entry] | None:
        """None if the person has too many faces for one commit."""
        if person not in self._is_loaded:
            self._load_person(person)
        return list(self._known_of(person)) if self._is_loaded[person] else None

    def has_face(self, person: str, fits: Callable[[Entry], bool]) -> bool:
        """Reads only as far as the first that fits, and keeps only that one, since a person may have very many."""
        if any(map(fits, self._known_of(person))):
            return True
        if (entries := self.entries_of(person)) is not None:
            return any(map(fits, entries))
        for shard, view in enumerate(self.views):
            for slot, record in view.by_person(person, self.shard_page):
                face = unpack_face(record).face
                is_unread = face.person == person and face.id not in self._entries
                if is_unread and fits(Entry(face.id, shard, face.version, face)):
                    self.adopt(shard, slot, record)
                    return True
        return False

    def _known_of(self, person: str) -> Iterator[Entry]:
        """The latest first."""
        if self._by_person is None:
            self._by_person = defaultdict(dict)
            for entry in self._entries.values():
                self._list(entry)
        listed = reversed(self._by_person[person].values())
        return (entry for entry in listed if entry.face and entry.face.person == person)

    def _list(self, entry: Entry) -> None:
        if self._by_person is not None and entry.face:
            self._by_person[entry.face.person][entry.id] = entry

    # Watches

    def load_watches(self, people: Iterable[str | None]) -> None:
        names = [name for name in set(people) if name is not None and name not in self._watches]
        for name, stored in zip(names, self.views[0].fields("watches", names), strict=True):
            self._watches[name] = unpack_watches(stored) if stored else []

    def watches(self, person: str) -> list[Membership]:
        if person not in self._watches:
            self.load_watches([person])
        return self._watches[person]

    def set_watches(self, person: str, watches: list[Membership]) -> None:
        if watches != self.watches(person):
            self._watches[person] = watches
            self._changed_watches[person.encode()] = pack_watches(watches) if watches else None

    # Erasure hashes

    def load_erasures(self, digests: Iterable[bytes]) -> None:
        missing = list(set(digests).difference(self._erasures))
        for digest, stored in zip(missing, self.views[0].fields("erasures", missing), strict=True):
            self._erasures[digest] = unpack_erasure(stored) if stored else None

    def erasure(self, digest: bytes) -> Erasure | None:
        if digest not in self._erasures:
            self.load_erasures([digest])
        return self._erasures[digest]

    def set_erasure(self, digest: bytes, erasure: Erasure) -> None:
        self._erasures[digest], self.has_erasures = erasure, True
        self._changed_erasures[digest] = erasure.packed
