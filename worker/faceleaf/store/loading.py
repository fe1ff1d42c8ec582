"""Filling a gallery that no worker serves yet, for `create`, `restore` and `migrate`."""

import secrets
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from faceleaf.protocol.erasures import ErasureRecord
from faceleaf.store.commit import Commit
from faceleaf.store.erasures import Digests, Erasure, unpack_erasure
from faceleaf.store.faces import Membership, StoredFace, lifetime_revision
from faceleaf.store.history.decisions import HistoryChanges
from faceleaf.store.history.lineage import Lineage
from faceleaf.store.history.tables import pack, tables_of
from faceleaf.store.shard import Ordering, Position
from faceleaf.store.store import Store
from faceleaf.store.view import PAGE, ShardView, page_size
from faceleaf.store.watches import pack_watches, unpack_watches
from faceleaf.store.working_set import WorkingSet

Item = TypeVar("Item")


class Loader:
    """Takes a gallery's contents in any order and in pieces, each id once, and then `finish` starts its shards.

    Every call raises BrokenLog if Redis has lost an earlier one's writes.
    """

    def __init__(self, store: Store) -> None:
        """`store` is a draft, whose keys are empty."""
        self._store = store
        self._digests = Digests(store.salt)
        for shard in store.shards:
            shard.start({})
        self.views = [ShardView(shard) for shard in store.shards]
        self._through = b""

    def add_faces(self, faces: Iterable[StoredFace]) -> None:
        self._write((face.id, face.version, face) for face in faces)

    def add_tombstones(self, tombstones: Iterable[tuple[bytes, str]]) -> None:
        self._write((face_id, version, None) for version, face_id in tombstones)

    def add_watches(self, watches: Mapping[str, list[Membership]]) -> None:
        """An empty list removes a person's."""
        for page in _pages(watches.items()):
            changes = {name.encode(): pack_watches(its) if its else None for name, its in page}
            self._on_every_shard(partial(Commit.write_watches, changes=changes, digests=self._digests))

    def add_erasures(self, erasures: Mapping[bytes, Erasure]) -> None:
        for page in _pages(erasures.items()):
            changes = {digest: each.packed for digest, each in page}
            self._on_every_shard(partial(Commit.write_table, key="erasures", changes=changes))

    def add_history(self, table: str, items: Iterable[tuple[bytes, object]]) -> None:
        for page in _pages(items, page_size(self._store.settings.dim)):
            commit = Commit(self.views[0])
            commit.write_table(table, {field: pack(value) for field, value in page})
            commit.run()

    def recover_erasures(
        self, records: Iterable[ErasureRecord], has_gap: bool, orderings: Sequence[Ordering] | None = None
    ) -> int:
        """Apply the erasures topic, after all else. Returns how many faces that removed.

        Without a gap, the replay erases and readmits in its turn, and only hashes that Redis lacks are added. With one,
        the events may be lost, so erased faces and watches are removed here. An erasure that has run, by
        `orderings` or else by the shards' own, is not repeated: its name may since have been given to older faces.
        """
        through = min(each.through for each in orderings or [view.state.ordering for view in self.views])
        latest = {record.digest: record for record in sorted(records, key=lambda record: record.version)}
        erased: dict[bytes, bytes] = {}
        for page in _pages(latest.values()):
            stored = self.views[0].fields("erasures", [record.digest for record in page])
            recovered, lineage = {}, Lineage(tables_of(self._store))
            lineage.load(record.digest for record in page)
            for record, value in zip(page, stored, strict=True):
                known = unpack_erasure(value) if value else None
                if erasure := _recovered(record, known, has_gap):
                    recovered[record.digest] = erasure
                has_run = known is not None and record.version <= min(known.erased, through)
                # An erased person's former name is on record from the rename on, which may have run too.
                has_run |= any(change.version == record.version for change in lineage.subject(record.digest).changes)
                if not (record.lifted or has_run):
                    erased[record.digest] = record.version
            self.add_erasures(recovered)
        return self._remove(erased, on_record=latest) if has_gap and erased else 0

    def finish(
        self,
        positions: Sequence[Mapping[int, Position]],
        orderings: Sequence[Ordering] | None = None,
        unfinished: Sequence[bytes] | None = None,
    ) -> None:
        """Each argument is by shard. Without `orderings`, the latest face or tombstone is the last event that ran."""
        commit_id = secrets.token_bytes(8)  # so that a shard which is lost from now on is seen to lack what was loaded
        for shard, commit in enumerate(map(Commit, self.views)):
            ordering = orderings[shard] if orderings else Ordering(self._through)
            commit.set_state(through=ordering.through, has_gap=ordering.has_gap, step=commit_id, commits=1)
            commit.set_state(unfinished=unfinished[shard] if unfinished else b"")
            commit.set_state(lifetime_revision=lifetime_revision(self._store.history))
            commit.set_positions(positions[shard])
            commit.run()

    def _remove(self, erased: Mapping[bytes, bytes], on_record: Container[bytes]) -> int:
        def erased_at(digests: Iterable[bytes], version: bytes) -> bytes:
            return max((at for digest in digests if (at := erased.get(digest, b"")) > version), default=b"")

        removed = 0
        for block in self._store.scan():
            gone = []
            for face in block.stored():
                of_person = [] if face.person is None else [self._digests.of_person(face.person)]
                if at := erased_at(
                    [*self._digests.of_erased(face, face.person), *of_person, self._digests.of_id(face.id)],
                    face.version,
                ):
                    gone.append((face, at))
            # The snapshot may have a frame that was replaced before the erasure, and it must stay out too.
            digests = ((digest, at) for face, at in gone for digest in self._digests.of_erased(face, face.person))
            self.add_erasures({digest: Erasure(at) for digest, at in digests if digest not in on_record})
            self._write((face.id, face.version, None) for face, _ in gone)
            removed += len(gone)
        for page in list(self.views[0].pages("watches")):
            changed = {}
            for name, value in page.items():
                if at := erased.get(self._digests.of_person(name.decode()), b""):
                    changed[name.decode()] = [watch for watch in unpack_watches(value) if watch.joined > at]
            self.add_watches(changed)
        self._remove_from_history(erased)
        return removed

    def _remove_from_history(self, erased: Mapping[bytes, bytes]) -> None:
        tables = tables_of(self._store)
        subjects = {digest for page in tables.scan(tables.keys.lineage) for digest in page if digest in erased}
        alert_ids = {field.decode() for page in tables.scan(tables.keys.exclusions) for field in page}
        changes = HistoryChanges(tables)
        for digest in subjects:
            changes.erase(digest, erased[digest])
        for alert_id in alert_ids:
            if self._digests.of_sighting(alert_id) in erased:
                changes.forget(alert_id)
        for commands in _pages(changes.commands()):
            commit = Commit(self.views[0])
            commit.add_whole(commands)
            commit.run()

    def _write(self, entries: Iterable[tuple[str, bytes, StoredFace | None]]) -> None:
        """Each is an id, a version, and a face or else a tombstone."""
        for page in _pages(entries, page_size(self._store.settings.dim) // 2):
            gallery = WorkingSet(self.views, self._store.history, self._digests)
            gallery.load_ids(face_id for face_id, _, _ in page)
            for face_id, version, face in page:
                gallery.remove(entry := gallery.entry(face_id), version)
                if face:
                    gallery.put(entry, face)
                self._through = max(self._through, version)
            for commit in gallery.finish():
                commit.run()

    def _on_every_shard(self, write: Callable[[Commit], None]) -> None:
        for commit in map(Commit, self.views):
            write(commit)
            commit.run()


def read_erasures(store: Store) -> Iterator[ErasureRecord]:
    """The hashes in Redis, as the erasures topic has them."""
    for page in ShardView(store.shards[0], is_fenced=False).pages("erasures"):
        for digest, value in page.items():
            erasure = unpack_erasure(value)
            yield ErasureRecord(digest, erasure.readmitted or erasure.erased, lifted=erasure.readmitted is not None)


def _recovered(record: ErasureRecord, known: Erasure | None, has_gap: bool) -> Erasure | None:
    if record.lifted:
        return Erasure(known.erased, record.version) if known and has_gap and known.erased < record.version else None
    if known is None or (has_gap and known.readmitted is not None and known.readmitted < record.version):
        return Erasure(record.version)
    return None


def _pages(items: Iterable[Item], size: int = PAGE) -> Iterator[list[Item]]:
    remaining = iter(items)
    while page := list(islice(remaining, size)):
        yield page
