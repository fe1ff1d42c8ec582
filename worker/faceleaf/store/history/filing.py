"""Storing alerts, bringing them up to date with renames, verdicts and erasures, and letting them expire.

Each step reads the history, works out a bounded change, and commits it only if nothing else changed the history
meanwhile. So any process may take a step, and an alert ends up the same whether it came before an event or after it.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from faceleaf.protocol.alerts import Alert
from faceleaf.store.connect import redis_errors
from faceleaf.store.erasures import Digests
from faceleaf.store.faces import name_fingerprint, time_of
from faceleaf.store.history import index
from faceleaf.store.history.lineage import Lineage
from faceleaf.store.history.tables import BATCH, ERASED, NOBODY, Owner, StoredAlert, Tables, pack, tables_of, unpack
from faceleaf.store.layouts import VERSION
from faceleaf.store.lua import Script
from faceleaf.store.records import shard_of, unpack_face
from faceleaf.store.store import Store

# A field of `outdated` is one of these, and then a subject's digest or an alert's id.
SUBJECT, ALERT = b"s", b"a"

_OUTDATED_AT_ONCE = 100
_ARGUMENTS_AT_ONCE = 3000  # Lua can pass no more than 8,000; this many keeps pairs together

_commit = Script("history_commit")
_commit_even_if_full = Script("history_commit", flags="allow-oom")


class Raised(NamedTuple):
    """An alert as its topic has it."""

    alert: Alert
    offset: int
    appended_at: int


class Progress(NamedTuple):
    """How much of the alerts topic the history holds."""

    topic_id: str | None  # None until the history has been started
    offsets: dict[int, int]


def progress(store: Store) -> Progress:
    with redis_errors():
        fields = {name.decode(): value for name, value in store.redis.hgetall(tables_of(store).keys.history).items()}
    offsets = {int(name[7:]): int(value) for name, value in fields.items() if name.startswith("offset:")}
    return Progress(fields["topic_id"].decode() if "topic_id" in fields else None, offsets)


def start(store: Store, topic_id: str) -> None:
    """Has the topic read from its beginning. Call it only once the events that Kafka holds have been replayed."""
    tables = tables_of(store)
    for page in filter(None, tables.scan(tables.keys.verdicts)):  # a snapshot brings them without their alerts
        with redis_errors():
            store.redis.zadd(tables.keys.alert_times, dict.fromkeys(page, -1), nx=True)

    def reset(step: Step) -> None:
        for partition in progress(store).offsets:
            step.write("HDEL", step.keys.history, f"offset:{partition}")
        step.write("HSET", step.keys.history, "topic_id", topic_id)

    _take_step(store, reset)


def add(store: Store, partition: int, offsets: range, raised: Sequence[Raised]) -> bool:
    """Stores at most `BATCH` alerts, each id once. False, with nothing stored, if Redis lacks what came before them."""
    follows = False

    def file(step: Step) -> None:
        nonlocal follows
        topic_id, stored = step.read(step.keys.history, ["topic_id", f"offset:{partition}"])
        if follows := topic_id is not None and int(stored or 0) >= offsets.start:
            step.file(raised)
            step.write("HSET", step.keys.history, f"offset:{partition}", max(offsets.stop, int(stored or 0)))

    _take_step(store, file, _commit)
    return follows


def update_some(store: Store) -> bool:
    """Brings some of the alerts that events have outdated up to date. False if there were none."""
    return _take_step(store, Step.update_outdated)


def expire_some(store: Store, raised_before: int, unmatched_before: int | None) -> bool:
    """Removes some old alerts, and verdicts from before `unmatched_before` whose alerts never came. False if none."""
    # Until its alert comes, a verdict is listed under its own time with a minus sign.
    lowest = 0 if unmatched_before is None else -unmatched_before
    return _take_step(store, lambda step: step.expire(lowest, max(0, raised_before)))


def _take_step(store: Store, work: Callable[["Step"], None], script: Script = _commit_even_if_full) -> bool:
    """False if the step had nothing to write."""
    while True:
        step = Step(store)
        (revision,) = step.read(step.keys.history, ["revision"])
        work(step)
        if not (commands := list(step.arguments())):
            return False
        keys = [store.shards[0].keys["state"], *step.keys]
        if script(store.redis, keys, store.epoch, revision or b"", secrets.token_bytes(8), *commands):
            return True


class Step(Tables):
    """One attempt at a change. It only reads Redis, and collects the writes."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.shards[0], Digests(store.salt))
        self._store = store
        self._lineage = Lineage(self)
        self._writes: dict[tuple[str, ...], list[bytes | str | int]] = defaultdict(list)

    def write(self, command: str, key: str, *items: bytes | str | int, option: str | None = None) -> None:
        self._writes[(command, key, option) if option else (command, key)] += items

    def arguments(self) -> Iterator[bytes | str | int]:
        """Each command after its length. Removals go first, since one alert may remove what another adds."""
        for command, items in sorted(self._writes.items(), key=lambda write: write[0][0] in ("HSET", "ZADD")):
            for first in range(0, len(items), _ARGUMENTS_AT_ONCE):
                part = items[first : first + _ARGUMENTS_AT_ONCE]
                yield from (len(command) + len(part), *command, *part)

    def as_of_today(self, raised: Sequence[Raised]) -> list[StoredAlert | None]:
        """With today's names and verdicts, or None for the erased."""
        as_raised = [self._as_raised(each) for each in raised]
        self._load(as_raised)
        self._lineage.load(self.digests.of_id(each.alert.face_id or "") for each in raised if each.alert.as_of is None)
        known = (self._by_its_face(each) if each.alert.as_of is None else each for each in as_raised)
        return [stored and self._today(stored) for stored in known]

    def file(self, raised: Sequence[Raised]) -> None:
        first = {each.alert.alert_id: each for each in reversed(raised)}
        known = self.read(self.keys.alerts, list(first))
        new = [each for each, stored in zip(first.values(), known, strict=True) if stored is None]
        for each, stored in zip(new, self.as_of_today(new), strict=True):
            self.write("ZADD", self.keys.alert_times, each.appended_at, each.alert.alert_id)
            self._replace(each.alert.alert_id, None, stored)
            if stored and each.alert.nearer and not stored.nearer:
                self._drop_sighting(each.alert.alert_id)

    def update_outdated(self) -> None:
        with redis_errors():
            some = self.redis.hrandfield(self.keys.outdated, _OUTDATED_AT_ONCE)
        if not some:
            return
        outdated = dict(zip(some, self.read(self.keys.outdated, some), strict=True))
        alert_ids = [field[1:] for field in outdated if field[:1] == ALERT]
        self.write("HDEL", self.keys.outdated, *(ALERT + alert_id for alert_id in alert_ids))
        alert_ids += self._next_of_subjects(
            {field: at or b"" for field, at in outdated.items() if field[:1] == SUBJECT}
        )
        alert_ids = list(set(alert_ids))
        records = dict(zip(alert_ids, self.read(self.keys.alerts, alert_ids), strict=True))
        self.write("HDEL", self.keys.verdicts, *(alert_id for alert_id, its in records.items() if its == ERASED))
        self._load(alerts := [unpack(record, StoredAlert) for record in records.values() if record])
        for old in alerts:
            if (new := self._today(old)) != old:
                self._replace(old.alert.alert_id, old, new)

    def expire(self, lowest: int, highest: int) -> None:
        with redis_errors():
            alert_ids = self.redis.zrangebyscore(self.keys.alert_times, lowest, highest, 0, BATCH)
            if not alert_ids:
                return
            faces = self.redis.zrangebyscore(self.keys.alerted_faces, 0, highest, 0, BATCH)
        for stored in filter(None, self.alerts(alert_ids)):
            self.write("ZREM", self.keys.alert_index, *index.entries(stored))
        for key in (self.keys.alerts, self.keys.verdicts, self.keys.alert_thumbnails, self.keys.alert_vectors):
            self.write("HDEL", key, *alert_ids)
        self.write("ZREM", self.keys.alert_times, *alert_ids)
        self.write("ZREM", self.keys.alerted_faces, *faces)

    def _next_of_subjects(self, cursors: Mapping[bytes, bytes]) -> list[bytes]:
        """The ids of some more alerts of each. A subject stays outdated until its last alert has been looked at."""
        share = BATCH // max(1, len(cursors))
        alert_ids: list[bytes] = []
        with redis_errors(), self.redis.pipeline(transaction=False) as pipeline:
            for field, cursor in cursors.items():
                pipeline.zrangebylex(self.keys.alert_index, *index.naming(field[1:], cursor), 0, share)
            found = pipeline.execute()
        for field, entries in zip(cursors, found, strict=True):
            alert_ids += map(index.alert_id, entries)
            if len(entries) == share:
                self.write("HSET", self.keys.outdated, field, entries[-1])
            else:
                self.write("HDEL", self.keys.outdated, field)
        return alert_ids

    def _load(self, alerts: Sequence[StoredAlert]) -> None:
        self._lineage.load(owner.digest for each in alerts for owner in (each.owner, each.nearer) if owner)
        self.verdicts.load(each.alert.alert_id.encode() for each in alerts)

    def _as_raised(self, raised: Raised) -> StoredAlert:
        alert = raised.alert
        as_of = VERSION.pack(alert.known_at, 0, 0, 0) if alert.as_of is None else bytes.fromhex(alert.as_of)
        owner, nearer = (
            Owner(self.digest(match.person, match.id), as_of, match.person) if match else None
            for match in (alert.match, alert.nearer)
        )
        return StoredAlert(alert, raised.offset, raised.appended_at, owner or Owner(NOBODY, as_of, None), nearer)

    def _by_its_face(self, stored: StoredAlert) -> StoredAlert | None:
        """For an alert of version 0.2, whose lineage lacks labels: the matched face may show a later name."""
        alert, owner = stored.alert, stored.owner
        if alert.match is None or self._lineage.today(owner) != owner:
            return stored
        if self._lineage.erased_at(self.digests.of_id(alert.match.id)) > owner.as_of:
            return None
        record = self._store.shards[shard_of(alert.match.id, len(self._store.shards))].find(alert.match.id)
        if record is None or (face := unpack_face(record).face).person in (None, owner.name):
            return stored
        was_sent_so = owner.name is not None and name_fingerprint(face.id, owner.name) == face.sent_name
        is_same_face = was_sent_so or (alert.at or 0) >= time_of(face.version)
        return replace(stored, owner=self._lineage.holder_of(str(face.person))) if is_same_face else stored

    def _today(self, stored: StoredAlert) -> StoredAlert | None:
        if (owner := self._lineage.today(stored.owner)) is None:
            return None
        nearer = stored.nearer and self._lineage.today(stored.nearer)
        alert, verdict = stored.alert, self.verdicts.get(stored.alert.alert_id.encode())
        alert = replace(
            alert,
            match=alert.match and replace(alert.match, person=owner.name),
            nearer=replace(alert.nearer, person=nearer.name) if alert.nearer and nearer else None,
            verdict=verdict.verdict if verdict else None,
        )
        return replace(
            stored, alert=alert, owner=owner, nearer=nearer, verdict_version=verdict.version if verdict else b""
        )

    def _replace(self, alert_id: str, old: StoredAlert | None, new: StoredAlert | None) -> None:
        """`new` is None for an erased alert."""
        before, after = (set(index.entries(each)) if each else set() for each in (old, new))
        self.write("ZREM", self.keys.alert_index, *(before - after))
        self.write("ZADD", self.keys.alert_index, *(item for entry in after - before for item in (0, entry)))
        self.write("HSET", self.keys.alerts, alert_id, pack(new) if new else ERASED)
        if old and old.alert.match and (new is None or new.owner != old.owner):
            self.write("ZREM", self.keys.alerted_faces, self.alerted_face(old.owner.digest, old.alert.match.id))
        if new is None:
            self.write("HDEL", self.keys.verdicts, alert_id)
            self._drop_sighting(alert_id)
            return
        if old and old.nearer and not new.nearer:  # the picture is probably of the erased person
            self._drop_sighting(alert_id)
        if new.alert.match and new.owner.digest != NOBODY:
            face = self.alerted_face(new.owner.digest, new.alert.match.id)
            self.write("ZADD", self.keys.alerted_faces, new.raised_at, face, option="GT")
        verdict = self.verdicts.get(alert_id.encode())
        is_new_verdict = new.verdict_version != (old.verdict_version if old else b"")
        if verdict and is_new_verdict and (verdict.add_face or verdict.verdict.verdict == "wrong"):
            self.write("HSET", self.keys.follow_ups, alert_id, b"")

    def _drop_sighting(self, alert_id: str) -> None:
        self.write("HDEL", self.keys.alert_thumbnails, alert_id)
        self.write("HDEL", self.keys.alert_vectors, alert_id)
