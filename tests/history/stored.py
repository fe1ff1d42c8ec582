"""A history in a real Redis, with no Kafka or worker: the test plays the writer of events and the reader of alerts."""

import secrets

from faceleaf.protocol.alerts import Alert, Sighting
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.protocol.replies import Match
from faceleaf.store import Store
from faceleaf.store.faces import Decisions, StoredFace
from faceleaf.store.history import AlertFilter, History, filing
from faceleaf.store.history.decisions import HistoryChanges
from faceleaf.store.history.tables import BATCH, tables_of
from faceleaf.store.keyspace import delete_keys
from faceleaf.store.layouts import VERSION

START = 1_800_000_000_000


def version(tick):
    return VERSION.pack(START + tick, 0, tick, 0)


def alert(alert_id, tick, person=None, face="f", *, camera="door", watchlist="banned", seen_at=None, **others):
    """One that a worker raised just after the event `tick`. A `face` of None makes it a stranger's."""
    match = face and Match(face, 0.1, person, tags={"watchlist": watchlist}, watchlists=[watchlist])
    return Alert(alert_id, Sighting("s", camera, seen_at), match, START + tick, as_of=version(tick).hex(), **others)


class StoredHistory(History):
    def __init__(self, redis):
        settings = SettingsHistory.of(GallerySettings(dim=4, metric="cosine"))
        super().__init__(Store.draft(redis, f"g-{secrets.token_hex(4)}", settings, b"salt"))
        self.tables, self.offset = tables_of(self.store), 0
        redis.hset(self.store.shards[0].keys["state"], "epoch", self.store.epoch)
        filing.start(self.store, "topic")

    def close(self):
        delete_keys(self.store.redis, self.store.gallery)

    def add(self, alerts):
        for first in range(0, len(alerts), BATCH):
            part = enumerate(alerts[first : first + BATCH], self.offset)
            raised = [filing.Raised(each, offset, each.at) for offset, each in part]
            assert filing.add(self.store, 0, range(self.offset, self.offset + len(raised)), raised)
            self.offset += len(raised)

    def event(self, name, *arguments):
        """Calls one method of `HistoryChanges`, and commits."""
        result = getattr(changes := HistoryChanges(tables_of(self.store)), name)(*arguments)
        for command in changes.commands():
            self.store.redis.execute_command(*command)
        return result

    def change_face(self, face_id, person, tick):
        """A watched face without a name gets one, or with None is deleted."""
        old = StoredFace(face_id, b"", b"", decisions=Decisions(was_watched=True))
        self.event("change_face", old, person and old.named(person), version(tick))

    def erase(self, person, tick):
        return self.event("erase", self.tables.digests.of_person(person), version(tick))

    def ids(self, **wanted):
        return [each.alert_id for each in self.alerts(AlertFilter(**wanted))]
