"""From merged records to checked events, each with its version."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from faceleaf.errors import WrongModel
from faceleaf.kafka import Record
from faceleaf.protocol import codec, fields
from faceleaf.protocol.events import WATCH_NEEDS_LIST, Event, Refused, Upsert, check_records, read_event
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.store.commit import Commit
from faceleaf.store.faces import time_of
from faceleaf.store.layouts import VERSION
from faceleaf.store.shard import Position, ShardState
from faceleaf.store.view import page_size
from faceleaf.writer.merge import Merge, weight

_MOST_BYTES = 2 * 2**20  # of records, so that long fields and pictures make no large commit

Conflicts = Mapping[tuple[int, int, int], int]  # by an event's partition, offset and place: when it was last refused


class VersionedEvent(Struct, gc=False):
    version: bytes
    event: Event | Refused
    record: Record | None = None
    shards: frozenset[int] | None = None  # those that lack it, unless all do
    is_repeat: bool = False  # it has taken effect before, and now runs on the faces of shards that lost it


class DueEvents:
    """Events whose turn has come, in order. It may take several commits to get through them."""

    def __init__(self, events: list[VersionedEvent], ends: Mapping[int, Position], settled_ms: int) -> None:
        self.events = events
        self._ends = ends
        self._settled_ms = settled_ms
        self._done = 0, False  # by the commit that is under way: how many, and whether that is the end of these

    def settled_ms(self, count: int) -> int:
        """Once the first `count` have run, no event is left from before this time."""
        return time_of(self.events[count].version) if count < len(self.events) else self._settled_ms

    def note_done(self, commits: Sequence[Commit], count: int, is_last_unfinished: bool) -> bool:
        """Moves each shard's positions past the first `count`. Returns whether any moved."""
        positions, self._done = dict(self._ends), (count, count == len(self.events) and not is_last_unfinished)
        for index in reversed(range(count - is_last_unfinished, len(self.events))):
            if self.events[index].record:
                time_ms, partition, offset, place = VERSION.unpack(self.events[index].version)
                # An unfinished event is stored with the shard, and `after` must still wait for its record.
                positions[partition] = Position(offset, time_ms, place + (index < count))
        has_moved = False
        for commit in commits:
            stored = commit.view.state.positions
            moved = {part: at for part, at in positions.items() if at.is_past(*stored.get(part, Position())[::2])}
            commit.set_positions(moved)
            has_moved |= bool(moved)
        return has_moved

    def forget_done(self) -> bool:
        """After the commit. Returns whether nothing is left to commit."""
        (count, is_spent), self._done = self._done, (0, False)
        del self.events[:count]
        return is_spent


class Intake:
    """Checks each record by the settings of its time, so that a replay gives the same gallery."""

    def __init__(
        self,
        merge: Merge,
        format_3_since: Callable[[], float],
        first_model: Callable[[str], str],
        conflicts: Callable[[], Conflicts] = dict,
    ) -> None:
        self.merge = merge
        self._conflicts = conflicts
        self._format_3_since = format_3_since
        self._read_first_model = first_model
        self._first_model: str | None = None

    def take(self, history: SettingsHistory, states: Sequence[ShardState], wants_time: bool) -> DueEvents:
        """About a page of events. After an error, records may have been taken and dropped, so make a new intake."""
        events: list[VersionedEvent] = []
        page, size = page_size(history.latest.dim), 0
        for chunk in self.merge.take(wants_time):
            size += weight(chunk)
            for settings, records in _by_settings(chunk, history):
                events += self._checked(records, settings)
            if len(events) >= 0.9 * page or size >= _MOST_BYTES:
                break
        if any(state.positions != states[0].positions for state in states) or _is_inside_a_record(states[0]):
            events = [each for each in events if _is_lacked(each, states) and not self._stays_refused(each)]
        return DueEvents(events, self.merge.positions(), self.merge.settled_ms)

    def _stays_refused(self, each: VersionedEvent) -> bool:
        """A repeat sees people's watches as they are now, so it could accept an upsert that one of them once barred."""
        time_ms, partition, offset, place = VERSION.unpack(each.version)
        # A refusal from before the event is of an earlier topic with the same name.
        return each.is_repeat and bool(self._conflicts().get((partition, offset, place), 0) >= time_ms)

    def _checked(self, records: list[Record], settings: GallerySettings) -> list[VersionedEvent]:
        accepted, _, refused = check_records([record.value for record in records], settings)
        found: Sequence[tuple[int, int, Event | Refused]] = accepted
        if refused:
            others = [(each.source, each.place, self._as_meant(each, records[each.source])) for each in refused]
            found = sorted([*accepted, *others], key=lambda each: each[:2])
        pack, events = VERSION.pack, []
        for source, place, event in found:
            record = records[source]
            if type(event) is Upsert and event.model not in (None, settings.model, self._first_model):
                event = self._of_first_model(event, settings, record, source, place)
            events.append(VersionedEvent(pack(record.timestamp, record.partition, record.offset, place), event, record))
        return events

    def _of_first_model(
        self, face: Upsert, settings: GallerySettings, record: Record, source: int, place: int
    ) -> Upsert | Refused:
        """In a gallery without `model`, refuses a second one. Up to format 2 it did not, so a replay keeps those."""
        if face.model is None or record.timestamp < self._format_3_since():
            return face
        self._first_model = self._first_model or self._read_first_model(face.model)
        try:
            fields.check_model(face.model, settings.with_first_model(self._first_model))
        except WrongModel as error:
            return Refused.of(face, source, place, error)
        return face

    def _as_meant(self, refused: Refused, record: Record) -> Event | Refused:
        """Up to format 2, a `watch` with no list was an `unwatch`. Those that were sent by then keep that meaning."""
        if str(refused.error) == WATCH_NEEDS_LIST and record.timestamp < self._format_3_since():
            return read_event(codec.decode(record.value).messages[refused.place] | {"op": "unwatch"})
        return refused


def _by_settings(records: list[Record], history: SettingsHistory) -> Iterator[tuple[GallerySettings, list[Record]]]:
    if min(map(attrgetter("timestamp"), records)) >= max(change.time_ms for change in history.changes):
        yield history.latest, records
        return
    for _, same in groupby(records, lambda record: id(history.at(record.timestamp))):
        run = list(same)
        settings = history.at(run[0].timestamp)
        # Turning pictures off removes them all, so a replay keeps none from before that.
        if not all(later.thumbnails for time_ms, later in history.changes if time_ms > run[0].timestamp):
            settings = settings.model_copy(update={"thumbnails": False})
        yield settings, run


def _is_inside_a_record(state: ShardState) -> bool:
    return any(position.place for position in state.positions.values())


def shards_lacking(version: bytes, states: Sequence[ShardState]) -> frozenset[int]:
    _, partition, offset, place = VERSION.unpack(version)
    positions = (state.positions.get(partition, Position()) for state in states)
    return frozenset(shard for shard, at in enumerate(positions) if not at.is_past(offset, place))


def _is_lacked(each: VersionedEvent, states: Sequence[ShardState]) -> bool:
    """Also notes in the event which shards lack it, if others have it."""
    if len(lacking := shards_lacking(each.version, states)) < len(states):
        each.shards, each.is_repeat = lacking, True
    return bool(lacking)
