"""Reading the history."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from faceleaf.protocol.alerts import Alert, Exclusion
from faceleaf.store.connect import redis_errors
from faceleaf.store.faces import time_of
from faceleaf.store.history import filing, index
from faceleaf.store.history.index import AlertFilter, Page
from faceleaf.store.history.lineage import Lineage
from faceleaf.store.history.tables import BATCH, NOBODY, StoredAlert, StoredExclusion, tables_of, unpack
from faceleaf.store.store import Store

FACE_ID_PREFIX = "alert-"  # of a face that was added from an alert, before the alert's id

_FOLLOW_UPS_AT_ONCE = 100


class FollowUps(NamedTuple):
    alert_ids: list[bytes]
    events: list[dict[str, Any]]


class History:
    """Every answer reflects all events that Redis holds. Alerts that lag behind those are updated first."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._tables = tables_of(store)  # only for calls that remember nothing
        self._keys = self._tables.keys

    def update(self) -> None:
        while filing.update_some(self.store):
            pass

    def page(self, wanted: AlertFilter, limit: int, cursor: str | None = None, oldest_first: bool = False) -> Page:
        self.update()
        return index.find(self._tables, wanted, limit, cursor, oldest_first)

    def count(self, wanted: AlertFilter) -> int:
        return self.page(wanted, 0).total

    def alerts(self, wanted: AlertFilter) -> Iterator[Alert]:
        """Oldest first."""
        yield from (page := self.page(wanted, BATCH, oldest_first=True)).alerts
        while page.cursor:
            yield from (page := self.page(wanted, BATCH, page.cursor, oldest_first=True)).alerts

    def find(self, alert_id: str) -> StoredAlert | None:
        self.update()
        return self._tables.alerts([alert_id])[0]

    def as_of_today(self, alerts: Sequence[Alert]) -> list[Alert | None]:
        """Alerts from the topic with today's names and verdicts, or None for the erased. None need be stored yet."""
        today = filing.Step(self.store).as_of_today([filing.Raised(alert, 0, 0) for alert in alerts])
        return [stored.alert if stored else None for stored in today]

    def thumbnails(self, alert_ids: Sequence[str]) -> list[bytes | None]:
        """The sightings' pictures."""
        self.update()
        return self._tables.read(self._keys.alert_thumbnails, alert_ids)

    def vectors(self, alert_ids: Sequence[str]) -> list[bytes | None]:
        """The sightings' vectors."""
        self.update()
        return self._tables.read(self._keys.alert_vectors, alert_ids)

    def has_matched(self, face_id: str, person: str | None) -> bool:
        """Whether this face raised an alert for whom it is now, rather than for an earlier holder of its id."""
        self.update()
        entry = self._tables.alerted_face(self._tables.digest(person, face_id), face_id)
        with redis_errors():
            return self.store.redis.zscore(self._keys.alerted_faces, entry) is not None

    def is_for(self, alert_id: str, face_id: str, person: str | None) -> bool:
        """Whether the alert belongs to whom this face is now."""
        stored = self.find(alert_id)
        return stored is not None and stored.owner.digest == self._tables.digest(person, face_id)

    def knows(self, person: str) -> bool:
        """Whether anything here has this name."""
        self.update()
        digest = self._tables.digests.of_person(person)
        subject = Lineage(self._tables).subject(digest)
        with redis_errors():
            named = self.store.redis.zrangebylex(self._keys.alert_index, *index.naming(digest, b""), 0, 1)
        return bool(named or subject.name or subject.exclusions)

    def former_names(self, person: str) -> dict[bytes, int]:
        """The digests of the names and unnamed faces that became this person, each with the time when it did."""
        predecessors = Lineage(self._tables).subject(self._tables.digests.of_person(person)).predecessors
        return {digest: time_of(version) for digest, version in predecessors.items()}

    def exclusions(self, person: str | None = None) -> list[StoredExclusion]:
        """One person's or everybody's, newest first."""
        if person is None:
            packed = {key: value for page in self._tables.scan(self._keys.exclusions) for key, value in page.items()}
            values: Sequence[bytes | None] = list(packed.values())
        else:
            alert_ids = Lineage(self._tables).subject(self._tables.digests.of_person(person)).exclusions
            values = self._tables.read(self._keys.exclusions, alert_ids)
        found = (unpack(value, StoredExclusion) for value in values if value)
        return sorted(found, key=lambda stored: (stored.exclusion.at, stored.exclusion.alert_id), reverse=True)

    def exclusion(self, alert_id: str) -> Exclusion | None:
        (packed,) = self._tables.read(self._keys.exclusions, [alert_id])
        return unpack(packed, StoredExclusion).exclusion if packed else None

    def exclusions_revision(self) -> bytes | None:
        """Changes whenever an exclusion does."""
        return self._tables.read(self._keys.history, ["exclusions"])[0]

    def kept_vectors(self) -> Iterator[dict[str, bytes]]:
        """Every vector that an alert or an exclusion keeps, by the alert's id, in pages. Some may come twice."""
        self.update()
        for page in self._tables.scan(self._keys.alert_vectors):
            yield {alert_id.decode(): vector for alert_id, vector in page.items()}
        for page in self._tables.scan(self._keys.exclusions):
            yield {alert_id.decode(): unpack(packed, StoredExclusion).vector for alert_id, packed in page.items()}

    def kept_vectors_of(self, wanted: AlertFilter) -> Iterator[dict[str, bytes]]:
        """The same for the alerts that pass a filter."""
        alerts = self.alerts(wanted)
        while alert_ids := [alert.alert_id for alert in islice(alerts, BATCH)]:
            yield {key: vector for key, vector in zip(alert_ids, self.vectors(alert_ids), strict=True) if vector}

    def follow_ups(self) -> FollowUps:
        """The events that new verdicts call for. They carry the kept vectors into Kafka, where a replay finds them."""
        self.update()
        with redis_errors():
            alert_ids = self.store.redis.hrandfield(self._keys.follow_ups, _FOLLOW_UPS_AT_ONCE)
        events = (self.follow_up(stored) for stored in self._tables.alerts(alert_ids) if stored)
        return FollowUps(alert_ids, list(filter(None, events)))

    def follow_up(self, stored: StoredAlert) -> dict[str, Any] | None:
        """The event that this alert's verdict calls for, if its vector is kept. Sending it twice does no harm."""
        alert, owner, sighting = stored.alert, stored.owner, stored.alert.sighting
        verdict = tables_of(self.store).verdicts.get(alert.alert_id.encode())
        (vector,) = self._tables.read(self._keys.alert_vectors, [alert.alert_id])
        if verdict is None or vector is None or owner.digest == NOBODY:
            return None
        seen = {"vector": vector, "person": owner.name, "camera": sighting.camera, "seen_at": alert.time}
        if verdict.verdict.verdict == "wrong":
            return {
                "op": "exclude",
                "alert_id": alert.alert_id,
                "id": alert.face_id,
                "as_of": owner.as_of.hex(),
                **seen,
            }
        if not verdict.add_face or owner.name is None:
            return None
        (jpeg,) = self._tables.read(self._keys.alert_thumbnails, [alert.alert_id])
        details = {"quality": sighting.quality, "model": sighting.model, "ref": sighting.ref, "thumbnail": jpeg}
        return {"id": FACE_ID_PREFIX + alert.alert_id, **seen, **details}

    def note_followed_up(self, alert_ids: Sequence[bytes | str]) -> None:
        with redis_errors():
            self.store.redis.hdel(self._keys.follow_ups, *alert_ids)

    def last_verdict(self) -> bytes:
        """Where `verdicts_after` starts, to give only those from now on."""
        with redis_errors():
            last = self.store.redis.xrevrange(self._keys.verdict_log, count=1)
        return bytes(last[0][0]) if last else b"0-0"

    def verdicts_after(self, position: bytes) -> tuple[list[Alert], bytes]:
        """Some of the alerts whose verdicts have changed since, and the position to go on from."""
        with redis_errors():
            logged = self.store.redis.xrange(self._keys.verdict_log, b"(" + position, count=BATCH)
        if not logged:
            return [], position
        self.update()
        alert_ids = list(dict.fromkeys(fields[b"alert_id"] for _, fields in logged))
        return [stored.alert for stored in self._tables.alerts(alert_ids) if stored], logged[-1][0]
