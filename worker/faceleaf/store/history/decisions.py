"""What events do to the history. No event touches a stored alert, so its cost does not grow with their number."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from faceleaf.protocol.alerts import Exclusion, Verdict
from faceleaf.protocol.events import Exclude, GiveVerdict
from faceleaf.store.faces import StoredFace, time_of
from faceleaf.store.history.filing import ALERT, SUBJECT
from faceleaf.store.history.lineage import Change, Lineage, Subject
from faceleaf.store.history.tables import NOBODY, Command, Owner, StoredExclusion, StoredVerdict, Tables

MOST_EXCLUSIONS = 200  # of one person, so that a rename stays small; the oldest make room
_LOGGED_VERDICTS = 10_000  # for open streams, which read them within a second


class HistoryChanges:
    """Collects the changes of one commit, which must include `commands`."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._keys, self._digests = tables.keys, tables.digests
        self._lineage = Lineage(tables)
        self._commands: list[Command] = []
        self._forgotten: set[str] = set()

    def commands(self) -> Iterator[Command]:
        revision = secrets.token_bytes(8)
        exclusions = list(self._tables.exclusions.commands())
        if commands := [*self._lineage.commands(), *self._tables.verdicts.commands(), *exclusions, *self._commands]:
            yield from commands
            yield "HSET", self._keys.history, "revision", revision
        if exclusions:
            yield "HSET", self._keys.history, "exclusions", revision

    def expect(self, people: Iterable[str], alert_ids: Sequence[str]) -> None:
        """Fetches in a few calls what events about these will ask for one by one."""
        self._lineage.load(map(self._digests.of_person, people))
        self._tables.exclusions.load(map(str.encode, alert_ids))

    def rename(self, person: str, to: str, version: bytes) -> None:
        self._pass_on(self._digests.of_person(person), to, version)

    def change_face(self, old: StoredFace, new: StoredFace | None, version: bytes) -> None:
        """`new` is None if the face is gone, or another has taken its id."""
        if not old.may_have_alerts:
            return
        if new is None:  # its alerts stay, and belong to nobody from now on
            self._drop_exclusions(self._end(self._digests.of_id(old.id), Change(version, NOBODY)))
        elif new.person is not None:
            self._pass_on(self._digests.of_id(old.id), new.person, version)

    def erase(self, digest: bytes, version: bytes) -> Mapping[bytes, bytes]:
        """Returns the digests of the names and faces that had become this one, each with the version when it did."""
        self._drop_exclusions(subject := self._end(digest, Change(version, None)))
        return subject.predecessors

    def give_verdict(self, event: GiveVerdict, version: bytes) -> None:
        """The alert may be stored later, or never."""
        field, at = event.alert_id.encode(), time_of(version)
        if event.verdict is None:
            self._tables.verdicts.set(field, None)
        else:
            verdict = Verdict(event.verdict, event.by, at, event.note)
            self._tables.verdicts.set(field, StoredVerdict(verdict, version, bool(event.add_face)))
            self._commands.append(("ZADD", self._keys.alert_times, "NX", -at, field))
        if event.verdict != "wrong":
            self._remove_exclusion(event.alert_id)
        self._commands += [
            ("HSET", self._keys.outdated, ALERT + field, b""),
            ("XADD", self._keys.verdict_log, "MAXLEN", "~", _LOGGED_VERDICTS, "*", "alert_id", field),
        ]

    def exclude(self, event: Exclude, until: bytes | None = None) -> None:
        """Does nothing if the verdict was taken back meanwhile, or the sighting or the person is gone by `until`."""
        field, person = event.alert_id.encode(), event.person
        stored = self._tables.verdicts.get(field)
        if stored is None or stored.verdict.verdict != "wrong" or self._tables.exclusions.get(field):
            return
        if event.alert_id in self._forgotten or self._lineage.erased_at(self._digests.of_sighting(event.alert_id)):
            return
        named = Owner(self._tables.digest(person, event.id), bytes.fromhex(event.as_of), person)
        if (owner := self._lineage.today(named, until)) is None or owner.digest == NOBODY:
            return
        by, at, seen_at = stored.verdict.by, stored.verdict.at, None if event.seen_at is None else int(event.seen_at)
        exclusion = Exclusion(event.alert_id, owner.name, event.id, event.camera, seen_at, by, at)
        self._tables.exclusions.set(field, StoredExclusion(exclusion, event.vector))
        self._add_exclusions(owner.digest, [event.alert_id])

    def forget(self, alert_id: str) -> None:
        """Removes the sighting's vector and picture, and its exclusion. The caller records `Digests.of_sighting`."""
        self._forgotten.add(alert_id)
        self._remove_exclusion(alert_id)
        self._commands += [("HDEL", key, alert_id) for key in (self._keys.alert_vectors, self._keys.alert_thumbnails)]

    def _end(self, digest: bytes, change: Change) -> Subject:
        """Leaves the name or id free for someone else. Returns what its holder had."""
        subject = self._lineage.subject(digest)
        # A migration that is run again repeats its changes.
        self._lineage.put(digest, Subject([*(its for its in subject.changes if its != change), change]))
        self._commands.append(("HSET", self._keys.outdated, SUBJECT + digest, b""))
        return subject

    def _pass_on(self, digest: bytes, person: str, version: bytes) -> None:
        successor = self._digests.of_person(person)
        ended, heir = self._end(digest, Change(version, successor)), self._lineage.subject(successor)
        for each, ended_at in [*ended.predecessors.items(), (digest, version)]:
            heir.predecessors[each] = max(ended_at, heir.predecessors.get(each, b""))
        self._lineage.put(successor, replace(heir, name=person))
        for field in map(str.encode, ended.exclusions):
            if stored := self._tables.exclusions.get(field):
                self._tables.exclusions.set(field, replace(stored, exclusion=replace(stored.exclusion, person=person)))
        self._add_exclusions(successor, ended.exclusions)

    def _add_exclusions(self, digest: bytes, alert_ids: list[str]) -> None:
        subject = self._lineage.subject(digest)
        alert_ids = subject.exclusions + alert_ids
        self._drop_exclusions(Subject(exclusions=alert_ids[:-MOST_EXCLUSIONS]))
        self._lineage.put(digest, replace(subject, exclusions=alert_ids[-MOST_EXCLUSIONS:]))

    def _drop_exclusions(self, subject: Subject) -> None:
        for alert_id in subject.exclusions:
            self._tables.exclusions.set(alert_id.encode(), None)

    def _remove_exclusion(self, alert_id: str) -> None:
        if stored := self._tables.exclusions.get(alert_id.encode()):
            self._tables.exclusions.set(alert_id.encode(), None)
            digest = self._tables.digest(stored.exclusion.person, stored.exclusion.id)
            subject = self._lineage.subject(digest)
            self._lineage.put(
                digest, replace(subject, exclusions=[its for its in subject.exclusions if its != alert_id])
            )
