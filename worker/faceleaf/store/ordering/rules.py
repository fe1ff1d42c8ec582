"""What each kind of event does when its turn comes. A new kind of event gets a case in `Rules._run`."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from faceleaf.errors import BadInput, Conflict, Erased
from faceleaf.protocol.erasures import ErasureRecord
from faceleaf.protocol.events import Delete, Erase, Label, Rename, Unwatch, Update, Upsert, Watch
from faceleaf.store.erasures import Digests, Erasure
from faceleaf.store.faces import StoredFace, split_tags
from faceleaf.store.layouts import UPSERT_KIND
from faceleaf.store.ordering import watching
from faceleaf.store.ordering.upserts import upsert
from faceleaf.store.ordering.watching import Turn
from faceleaf.store.ordering.window import Recheck, Waiting, Window
from faceleaf.store.ordering.working_set import WorkingSet
from faceleaf.store.queue import Sender
from faceleaf.store.records import Unpacked
from faceleaf.store.shard import Ordering

_ERASED = Erased("this face was erased, and stays out; to store it again, send `readmit: true` or give --readmit")


class Refusal(NamedTuple):
    version: bytes
    id: str
    error: BadInput
    sender: Sender


@dataclass
class Outcome:
    """What must be on record outside Redis before a step is committed."""

    refusals: list[Refusal] = field(default_factory=list)
    erasures: list[ErasureRecord] = field(default_factory=list)
    erased_vectors: list[bytes] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.refusals or self.erasures or self.erased_vectors)


class Rules:
    """Runs one window's events on a working set, in the order of their versions."""

    def __init__(self, gallery: WorkingSet, window: Window, digests: Digests, orderings: Sequence[Ordering]) -> None:
        self._gallery = gallery
        self._window = window
        self._digests = digests
        self._orderings = orderings
        self._heap = list(window.waiting)  # no two share a version and a kind
        self._outcome = Outcome()

    def run(self) -> Outcome:
        self._load()
        heapq.heapify(self._heap)
        while self._heap:
            waiting = heapq.heappop(self._heap)
            is_repeat = all(waiting.version <= self._orderings[shard].repeat_until for shard in waiting.shards)
            self._run(Turn(self._gallery, waiting.version, waiting.shards, is_repeat), waiting)
        return self._outcome

    def _run(self, turn: Turn, waiting: Waiting) -> None:
        match event := waiting.content:
            case Unpacked():
                self._upsert(turn, event)
            case Recheck():
                self._recheck(turn, event.id)
            case Delete():
                if self._gallery.entry(str(event.id)).version < turn.version:
                    self._gallery.remove(str(event.id), turn.version)
            case Label():
                if face := turn.face(event.id):
                    person = None if event.person is None else str(event.person)
                    # A watch stays with the person that the face was taken for.
                    still_watches = face.decisions.tag_watches_person and person == face.person
                    turn.revise(face, person, name_decided=True, tag_watches_person=still_watches)
            case Update():
                self._update(turn, event)
            case Rename():
                self._rename(turn, str(event.person), str(event.to))
            case Erase():
                self._erase(turn, str(event.person), event.similar or [])
            case Watch() if event.watchlist is not None:
                if event.id is None:
                    watching.watch_person(turn, str(event.person), event.watchlist)
                elif face := turn.face(event.id):
                    watching.watch_face(turn, face, event.watchlist)
            case Watch() | Unwatch():
                self._unwatch(turn, event)
            case Upsert():
                raise AssertionError("an upsert waits as a face record")
            case _:
                assert_never(event)

    def _upsert(self, turn: Turn, sent: Unpacked) -> None:
        entry = self._gallery.entry(sent.face.id)
        is_provisional = entry.loaded is not None and entry.version > self._orderings[entry.shard].through
        if entry.version >= turn.version and not (is_provisional and entry.version > turn.version):
            return  # a broker's clock made it late: the later write stands
        if (readmitted := self._admit(turn, sent)) is None:
            return
        if entry.loaded and entry.version > turn.version:
            # A later upsert was stored at once, before this one was read. It must run again, after this one.
            if entry.version < self._window.limit:
                heapq.heappush(self._heap, Waiting(entry.version, UPSERT_KIND, entry.loaded, {entry.shard}))
            else:
                entry.base = b""
        try:
            upsert(turn, sent)
        except Conflict as conflict:
            self._refuse(turn, sent.face, conflict.with_traceback(None))
        else:
            self._lift(turn, readmitted)

    def _recheck(self, turn: Turn, face_id: str) -> None:
        entry = self._gallery.entry(face_id)
        if entry.face and entry.loaded and entry.version == turn.version:
            if (readmitted := self._admit(turn, entry.loaded)) is None:
                self._gallery.remove(face_id, turn.version)
            else:
                self._lift(turn, readmitted)

    def _admit(self, turn: Turn, sent: Unpacked) -> dict[bytes, Erasure] | None:
        """The erasures that the upsert lifts, or None if one refuses it."""
        has_gap = any(self._orderings[shard].has_gap for shard in turn.shards)
        found = ((digest, self._gallery.erasure(digest)) for digest in self._digests_of(sent.face))
        refusing = {digest: erasure for digest, erasure in found if erasure and erasure.refuses(turn.version, has_gap)}
        if refusing and not (sent.readmit and all(erasure.erased < turn.version for erasure in refusing.values())):
            self._refuse(turn, sent.face, _ERASED)
            return None
        return refusing

    def _digests_of(self, face: StoredFace) -> tuple[bytes, bytes]:
        return self._digests.of_upsert(face.id, face.person, face.vector)

    def _lift(self, turn: Turn, erasures: dict[bytes, Erasure]) -> None:
        for digest, erasure in erasures.items():
            if not turn.is_repeat:
                self._gallery.set_erasure(digest, Erasure(erasure.erased, turn.version))
                self._outcome.erasures.append(ErasureRecord(digest, turn.version, lifted=True))

    def _refuse(self, turn: Turn, face: StoredFace, error: BadInput) -> None:
        if not turn.is_repeat:
            self._outcome.refusals.append(Refusal(turn.version, face.id, error, self._window.sender_of(turn.version)))

    def _update(self, turn: Turn, event: Update) -> None:
        if face := turn.face(event.id):
            changes, watchlist = event.changes(), None
            if "tags" in changes:
                changes["tags"], watchlist = split_tags(changes["tags"])
            self._gallery.put(face := replace(face, **changes))
            if watchlist is not None:
                watching.watch_face(turn, face, watchlist)

    def _rename(self, turn: Turn, old: str, new: str) -> None:
        if old != new:
            for face in turn.faces_of(old):
                turn.revise(face, new, name_decided=True)
            turn.set_watches(new, watching.merged(self._gallery.watches(new), self._gallery.watches(old)))
            turn.set_watches(old, [])

    def _unwatch(self, turn: Turn, event: Watch | Unwatch) -> None:
        person = None if event.person is None else str(event.person)
        if event.id is not None:
            entry = self._gallery.entry(str(event.id))
            if entry.shard not in turn.shards:  # a repeat, and the face's own shard has moved on
                person = entry.face.person if entry.face else None
            elif face := turn.face(event.id):
                person = face.person
                watching.unwatch_face(turn, face, event.watchlist)
        if person is not None:
            watching.unwatch_person(turn, person, event.watchlist)

    def _erase(self, turn: Turn, person: str, similar: Sequence[str | int]) -> None:
        unnamed = (face for face in map(turn.face, dict.fromkeys(similar)) if face and face.person is None)
        faces = [*turn.faces_of(person), *unnamed]
        for face in faces:
            self._gallery.remove(face.id, turn.version)
        if turn.is_repeat:
            return
        turn.set_watches(person, [])
        digests = dict.fromkeys(digest for face in faces for digest in self._digests.of_erased(face, person))
        subjects = [self._digests.of_person(person), *(self._digests.of_id(face.id) for face in faces)]
        self._gallery.load_erasures([*digests, *subjects])
        # A replay meets hashes that were recovered beforehand. For a face, the earliest erasure that stands must count.
        for digest in digests:
            known = self._gallery.erasure(digest)
            if not (known and known.erased <= turn.version and (known.readmitted or b"\xff") > turn.version):
                self._gallery.set_erasure(digest, Erasure(turn.version))
        for digest in subjects:
            if (known := self._gallery.erasure(digest)) is None or known.erased < turn.version:
                self._gallery.set_erasure(digest, Erasure(turn.version))
        self._outcome.erasures += (ErasureRecord(digest, turn.version) for digest in [*digests, *subjects])
        self._outcome.erased_vectors += (face.vector for face in faces)

    def _load(self) -> None:
        """Fetch in a few calls what the events will ask for one by one."""
        contents = [waiting.content for waiting in self._heap]
        self._gallery.load_ids(ids := [face_id for content in contents for face_id in _ids_in(content)])
        stored = [face for face_id in ids if (face := self._gallery.entry(face_id).face)]
        sent = [content.face for content in contents if isinstance(content, Unpacked)]
        rechecked = [self._gallery.entry(content.id).face for content in contents if isinstance(content, Recheck)]
        faces = [*sent, *filter(None, rechecked)]
        self._gallery.load_erasures(digest for face in faces for digest in self._digests_of(face))
        named = (str(content.person) for content in contents if isinstance(content, Watch) and content.person)
        self._gallery.load_watches([*named, *(face.person for face in stored + sent)])


def _ids_in(content: object) -> Iterator[str]:
    if isinstance(content, Unpacked):
        yield content.face.id
    elif isinstance(content, Erase):
        yield from map(str, content.similar or ())
    elif (face_id := getattr(content, "id", None)) is not None:
        yield face_id
