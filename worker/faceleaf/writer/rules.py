"""What each kind of event does when its turn comes. A new kind of event gets a case in `EventRules._run`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, assert_never

import msgspec

from faceleaf.errors import BadInput, Conflict, Erased
from faceleaf.kafka import Record
from faceleaf.protocol.erasures import ErasureRecord
from faceleaf.protocol.events import (
    WATCHLIST_TAG,
    Delete,
    Erase,
    Exclude,
    Forget,
    GiveVerdict,
    Label,
    Refused,
    Rename,
    Unwatch,
    Update,
    Upsert,
    Watch,
    as_message,
    read_event,
)
from faceleaf.store.erasures import Erasure
from faceleaf.store.faces import StoredFace
from faceleaf.store.working_set import WorkingSet
from faceleaf.writer import upserts, watching
from faceleaf.writer.intake import VersionedEvent
from faceleaf.writer.turn import Turn

_ERASED = Erased("this face was erased, and stays out; to store it again, send `readmit: true` or give --readmit")

PersonEvent = Rename | Erase | Unwatch  # each changes all of a person's faces


class Refusal(NamedTuple):
    version: bytes
    id: str | None
    error: BadInput
    record: Record | None
    camera: str | None


@dataclass
class Effects:
    """What one commit did, and what must be on record outside Redis before it."""

    events: list[VersionedEvent] = field(default_factory=list)  # that it ran
    is_last_unfinished: bool = False
    refusals: list[Refusal] = field(default_factory=list)
    erasures: list[ErasureRecord] = field(default_factory=list)
    erased_vectors: list[bytes] = field(default_factory=list)


class Sweep(msgspec.Struct, array_like=True):
    """An event whose person has too many faces for one commit. Each shard stores it until its faces are done."""

    version: bytes
    message: dict[str, Any]
    is_repeat: bool
    after: int | None = None  # the slot of the last face that is done

    @classmethod
    def unpack(cls, packed: bytes) -> "Sweep":
        return msgspec.msgpack.decode(packed, type=cls)

    @classmethod
    def restarted(cls, packed: bytes) -> bytes:
        """For a copy of the gallery, in which the faces have other slots."""
        return msgspec.structs.replace(cls.unpack(packed), after=None).pack()

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)


class EventRules:
    """Runs one commit's events on a working set."""

    def __init__(self, gallery: WorkingSet) -> None:
        self._gallery = gallery
        self._turn = Turn(gallery)
        self._effects = Effects()
        self._upsert_digests: dict[bytes, tuple[bytes, bytes]] = {}  # by version

    def run(self, events: list[VersionedEvent]) -> Effects:
        """Stops early once the working set is full, or after an event that needs further commits."""
        turn, effects, every_shard, count = self._turn, self._effects, self._turn.shards, 0
        self._load(events)
        for count, each in enumerate(events, 1):  # noqa: B007
            turn.version, turn.shards, turn.is_repeat = each.version, each.shards or every_shard, each.is_repeat
            self._run(turn, each)
            if effects.is_last_unfinished or self._gallery.is_full:
                break
        effects.events, self._gallery.through = events[:count], max(self._gallery.through, turn.version)
        return effects

    def resume(self) -> Effects:
        """Goes on with the earliest unfinished event, for a page of faces."""
        gallery, turn = self._gallery, self._turn
        stored = [view.state.unfinished for view in gallery.views]
        sweeps = {shard: Sweep.unpack(packed) for shard, packed in enumerate(stored) if packed}
        turn.version = min(sweep.version for sweep in sweeps.values())
        for shard, sweep in sweeps.items():
            if sweep.version == turn.version:
                event, turn.is_repeat = read_event(sweep.message), sweep.is_repeat
                assert isinstance(event, PersonEvent)
                (page,) = gallery.views[shard].by_people([str(event.person)], gallery.shard_page, sweep.after)
                faces = turn.faces_in(gallery.adopt(shard, slot, record) for slot, record in page)
                self._change_faces(turn, event, [face for face in faces if face.person == event.person])
                sweep.after = page[-1][0] if len(page) == gallery.shard_page else None
                commit = gallery.commits[shard]
                if sweep.after is None:
                    commit.set_state(unfinished=b"", through=max(sweep.version, commit.view.state.ordering.through))
                else:
                    commit.set_state(unfinished=sweep.pack())
        return self._effects

    def _run(self, turn: Turn, each: VersionedEvent) -> None:
        match event := each.event:
            case Upsert():
                self._upsert(turn, event, each)
            case Label():
                if face := turn.face(event.id):
                    person = None if event.person is None else str(event.person)
                    # A watch, or its end, stays with the person that the face was taken for.
                    changes = {} if person == face.person else {"tag_watches_person": False, "tag_overruled": False}
                    turn.revise(face, person, name_decided=True, **changes)
            case Delete():
                entry = self._gallery.entry(str(event.id))
                if entry.version < turn.version and entry.shard in turn.shards:
                    if entry.face:
                        turn.pass_alerts_on(entry.face, None)
                    self._gallery.remove(entry, turn.version)
            case Update():
                upserts.update(turn, event)
            case Rename():
                self._rename(turn, event)
            case Erase():
                self._erase(turn, event)
            case Watch():
                watching.watch(turn, event)
            case Unwatch():
                self._unwatch(turn, event)
            case GiveVerdict() | Exclude() | Forget():
                if turn.reaches_history:
                    self._decide_on_alert(turn, event)
            case Refused():
                self._refuse(each, event.id, event.error)
            case _:
                assert_never(event)

    def _refuse(self, each: VersionedEvent, face_id: str | None, error: BadInput) -> None:
        if not each.is_repeat:
            camera = each.event.camera if isinstance(each.event, Upsert | Refused) else None
            refusal = Refusal(each.version, face_id, error, each.record, None if camera is None else str(camera))
            self._effects.refusals.append(refusal)

    # Upserts

    def _upsert(self, turn: Turn, event: Upsert, each: VersionedEvent) -> None:
        entry = self._gallery.entry(str(event.id))
        if entry.version >= turn.version or entry.shard not in turn.shards:
            return  # a broker's clock made it late, and the later write stands; or its shard has it already
        barring = self._erasures_barring(turn, each, entry.shard) if self._gallery.has_erasures else {}
        try:
            if barring and not (event.readmit and all(erasure.erased < turn.version for erasure in barring.values())):
                self._refuse(each, entry.id, _ERASED)
                return
            upserts.upsert(turn, entry, event)
        except Conflict as conflict:
            self._refuse(each, entry.id, conflict.with_traceback(None))
            return
        if barring and not turn.is_repeat:
            for digest, erasure in barring.items():
                self._gallery.set_erasure(digest, Erasure(erasure.erased, turn.version))
                self._effects.erasures.append(ErasureRecord(digest, turn.version, lifted=True))

    def _erasures_barring(self, turn: Turn, each: VersionedEvent, shard: int) -> dict[bytes, Erasure]:
        gallery, barring = self._gallery, {}
        for digest in self._upsert_digests.get(each.version) or self._digests_of(each):
            erasure = gallery.erasure(digest)
            if erasure and erasure.refuses(turn.version, gallery.views[shard].state.ordering.has_gap):
                barring[digest] = erasure
        return barring

    def _digests_of(self, each: VersionedEvent) -> tuple[bytes, bytes]:
        sent: Any = each.event  # checking has made its names text
        digests = self._upsert_digests[each.version] = self._gallery.digests.of_upsert(
            sent.id, sent.person, sent.vector
        )
        return digests

    # Events about a person

    def _rename(self, turn: Turn, event: Rename) -> None:
        old, new, watches = str(event.person), str(event.to), turn.watches
        if old != new:
            turn.set_watches(new, watching.of_both(watches(new), watches(old)))
            turn.set_watches(old, [])
            if turn.reaches_history:
                self._gallery.alerts.rename(old, new, turn.version)
            self._reach_faces(turn, event)

    def _unwatch(self, turn: Turn, event: Unwatch) -> None:
        person = None if event.person is None else str(event.person)
        if event.id is not None:
            entry = self._gallery.entry(str(event.id))
            if entry.shard not in turn.shards:  # a repeat, and the face's own shard has moved on
                person = entry.face.person if entry.face else None
            elif face := turn.face(event.id):
                person = face.person
                watching.unwatch_face(turn, face, event.watchlist)
        if person is not None:
            turn.set_watches(person, watching.without(self._gallery.watches(person), event.watchlist))
            self._reach_faces(turn, Unwatch(person=person, watchlist=event.watchlist))

    def _erase(self, turn: Turn, event: Erase) -> None:
        person = str(event.person)
        turn.set_watches(person, [])
        self._keep_out(turn, [], [digest := self._gallery.digests.of_person(person)])
        self._erase_alerts(turn, digest)
        self._gallery.load_ids(map(str, event.similar or ()))
        similar = map(turn.face, dict.fromkeys(event.similar or ()))
        self._erase_faces(turn, person, [face for face in similar if face and face.person is None])
        self._reach_faces(turn, Erase(person))

    def _reach_faces(self, turn: Turn, event: PersonEvent) -> None:
        """Changes the person's faces now, or leaves them to the next commits if they are too many."""
        if (entries := self._gallery.entries_of(str(event.person))) is not None:
            self._change_faces(turn, event, turn.faces_in(entries))
            return
        self._effects.is_last_unfinished = True
        for shard in turn.shards:
            self._gallery.commits[shard].set_state(
                unfinished=Sweep(turn.version, as_message(event), turn.is_repeat).pack()
            )

    def _change_faces(self, turn: Turn, event: PersonEvent, faces: list[StoredFace]) -> None:
        match event:
            case Rename():
                for face in faces:
                    turn.revise(face, str(event.to), name_decided=True)
            case Unwatch():
                for face in faces:
                    watching.unwatch_face(turn, face, event.watchlist)
            case Erase():
                self._erase_faces(turn, str(event.person), faces)

    def _erase_faces(self, turn: Turn, person: str, faces: list[StoredFace]) -> None:
        gallery, digests = self._gallery, self._gallery.digests
        for face in faces:
            if face.may_have_alerts or face.decisions.watches:  # a shard may have lost the label that moved them
                self._erase_alerts(turn, digests.of_id(face.id))
            gallery.remove(gallery.entry(face.id), turn.version)
        barring = dict.fromkeys(digest for face in faces for digest in digests.of_erased(face, person))
        self._keep_out(turn, list(barring), [digests.of_id(face.id) for face in faces])
        self._effects.erased_vectors += () if turn.is_repeat else (face.vector for face in faces)

    def _erase_alerts(self, turn: Turn, subject: bytes) -> None:
        """Each former name counts as erased from when it was given up, so that no older snapshot brings it back."""
        if turn.reaches_history:
            former = self._gallery.alerts.erase(subject, turn.version)
            self._gallery.load_erasures(former)
            for digest, version in former.items():
                self._keep_out(turn, [], [digest], version)

    def _keep_out(self, turn: Turn, barring: list[bytes], subjects: list[bytes], version: bytes = b"") -> None:
        """A replay meets hashes that were recovered beforehand. Of a face's, the earliest that stands must count."""
        gallery, version = self._gallery, version or turn.version
        gallery.load_erasures([*barring, *subjects])
        if turn.is_repeat:  # only those that the first run never reached
            barring, subjects = ([each for each in its if not gallery.erasure(each)] for its in (barring, subjects))
        for digest in barring:
            known = gallery.erasure(digest)
            if not (known and known.erased <= version and (known.readmitted or b"\xff") > version):
                gallery.set_erasure(digest, Erasure(version))
        for digest in subjects:
            if (known := gallery.erasure(digest)) is None or known.erased < version:
                gallery.set_erasure(digest, Erasure(version))
        self._effects.erasures += (ErasureRecord(digest, version) for digest in [*barring, *subjects])

    # Events about an alert

    def _decide_on_alert(self, turn: Turn, event: GiveVerdict | Exclude | Forget) -> None:
        match event:
            case GiveVerdict():
                self._gallery.alerts.give_verdict(event, turn.version)
            case Exclude():
                # A replay knows of later erasures, but not yet of a rename before them. After a gap they may never run.
                has_gap = self._gallery.views[0].state.ordering.has_gap
                self._gallery.alerts.exclude(event, until=None if has_gap else turn.version)
            case Forget():
                self._gallery.alerts.forget(event.alert_id)
                self._keep_out(turn, [], [self._gallery.digests.of_sighting(event.alert_id)])

    def _load(self, events: Sequence[VersionedEvent]) -> None:
        """Fetches in a few calls what the events will ask for one by one."""
        gallery, ids, people, watched = self._gallery, [], [], []
        renamed: list[str] = []
        judged: list[str] = []
        for each in events:
            event: Any = each.event
            if (face_id := getattr(event, "id", None)) is not None and type(event) is not Refused:
                ids.append(face_id)
            if type(event) is Upsert:
                if event.tags and WATCHLIST_TAG in event.tags and event.person:
                    people.append(str(event.person))
            elif type(event) is Watch and event.person:
                watched.append(str(event.person))
            elif isinstance(event, PersonEvent) and event.person:
                people.append(str(event.person))
            elif type(event) is GiveVerdict:
                judged.append(event.alert_id)
            if type(event) is Rename:
                renamed += str(event.person), str(event.to)
        gallery.load_ids(ids)
        gallery.alerts.expect(renamed, judged)
        gallery.load_watches([*people, *watched, *renamed])
        gallery.expect_people(people)
        if gallery.has_erasures:
            sent = (each for each in events if type(each.event) is Upsert)
            gallery.load_erasures(digest for each in sent for digest in self._digests_of(each))
