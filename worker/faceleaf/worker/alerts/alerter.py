"""The way from a sighting to its alerts: `Alerter._check`."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from faceleaf.admin.topics import SIGHTINGS_RETENTION_MS
from faceleaf.errors import BadField, FaceleafError
from faceleaf.kafka import Record
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.events import Refused
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Match
from faceleaf.replica.replica import Replica
from faceleaf.store.cooldowns import Claim, Stranger, claim_alerts, share_strangers
from faceleaf.store.history.sightings import KeptSighting
from faceleaf.telemetry.logs import log_fault
from faceleaf.worker.accuracy.matching import note_sightings
from faceleaf.worker.alerts import nearer
from faceleaf.worker.alerts.check import Candidate, Compared, compare, find_candidates, learn, read_sightings
from faceleaf.worker.alerts.cooldowns import BriefRedis, Cooldowns, RedisThread, StrangerCooldowns
from faceleaf.worker.alerts.learning import Learning
from faceleaf.worker.alerts.pictures import AlertPictures
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.outbox import Outbox

_MOST_SENT = 50_000
_UNCHECKABLE = BadField("checking this record failed; the worker's log has the cause")


class Alerter:
    """What the sightings' handler does with records whose time has come."""

    def __init__(self, gallery: GalleryState, learning: Learning, pictures: AlertPictures, thread: RedisThread) -> None:
        self._gallery = gallery
        self._metrics = gallery.metrics
        self._learning = learning
        self._pictures = pictures
        self._thread = thread
        redis = BriefRedis(thread, gallery.metrics)
        self._cooldowns = Cooldowns(self._claim_in_redis, redis)
        self._strangers = StrangerCooldowns(self._share_in_redis, redis)

    def open(self, outbox: Outbox) -> None:
        """What went to an earlier outbox may never have reached Kafka, so it no longer counts as sent."""
        self._outbox = outbox
        self._sent: OrderedDict[str, None] = OrderedDict()  # alerts' ids, so that a second check seldom repeats one

    def check(self, records: Sequence[Record], replica: Replica, behind_ms: int, since: float | None = None) -> int:
        """Returns how many sightings the records hold. `since` is the time of an earlier check, if there was one."""
        try:
            return self._check(records, replica, behind_ms, since)
        except FaceleafError:
            raise
        except Exception as error:  # a fault of ours, which must cost no other record its alerts
            if len(records) > 1:
                return sum(self.check([record], replica, behind_ms, since) for record in records)
            log_fault("a sighting could not be checked", error)
            self._outbox.reject([Refused(0, 0, None, _UNCHECKABLE)], records)
            return 0

    def _check(self, records: Sequence[Record], replica: Replica, behind_ms: int, since: float | None) -> int:
        settings, watched, is_first_check = self._gallery.metadata.settings, replica.watched, since is None
        as_of = watched.as_of  # read first, so that whatever is compared below is no older
        learners = self._learning.learners(settings)
        # 1. Read the sightings, and set the bad ones aside.
        sightings, refused = read_sightings(records, settings)
        # 2. Compare each, exactly, with every watched face.
        for part in compare(sightings, watched, settings, since):
            # 3. Find the alerts that the rules call for, and those of the lists without a rule, but for look-alikes.
            found = find_candidates(part, watched, settings, learners)
            candidates = [each for each in found if not each.is_excluded(watched.exclusions)]
            # 4. Drop those that were sent already, or that fall in a cool-down.
            due, cooling = self._outside_cooldowns(candidates, settings)
            # 5. Look for another person whom each sighting resembles more.
            nearer_people = self._nearer_people(list(due.values()), replica, settings)
            # 6. Keep the pictures, and send the alerts.
            self._send(due, nearer_people, behind_ms, as_of)
            # 7. Let the rules with a false-alert rate learn from the sightings, and count them.
            if is_first_check:
                learn(part, watched, settings, learners)
                self._count(part, cooling, settings)
        # 8. Report the bad ones.
        if is_first_check:
            self._outbox.reject(refused, records)
            self._metrics.sightings.inc(len(sightings))
        return len(sightings)

    def _outside_cooldowns(
        self, candidates: list[Candidate], settings: GallerySettings
    ) -> tuple[dict[str, Candidate], int]:
        """Those that are due, each under the first id that it got, and how many a cool-down held back."""
        unsent = [each for each in candidates if each.claim.alert_id not in self._sent]
        by_cooldown: dict[int, list[Claim]] = defaultdict(list)
        for each in unsent:
            if isinstance(each.claim, Claim):
                by_cooldown[each.cooldown_ms].append(each.claim)
        strangers = [each.claim for each in unsent if isinstance(each.claim, Stranger)]
        ids: dict[Claim | Stranger, str | None] = {}
        for cooldown_ms, claims in by_cooldown.items():
            ids.update(zip(claims, self._cooldowns.decide(claims, cooldown_ms), strict=True))
        ids.update(zip(strangers, self._strangers.decide(strangers, settings), strict=True))
        due: dict[str, Candidate] = {}
        for each in unsent:
            if (alert_id := ids[each.claim]) is not None and alert_id not in self._sent:
                due.setdefault(alert_id, each)
        return due, list(ids.values()).count(None)

    def _nearer_people(self, due: list[Candidate], replica: Replica, settings: GallerySettings) -> list[Match | None]:
        named: dict[str, Match] = {}
        if replica.index.keeps_vectors:
            named = nearer.nearest_named(due, replica, settings)
        elif due and (search := self._thread.submit(lambda: nearer.nearest_named(due, replica, settings))):
            with suppress(FaceleafError, TimeoutError):  # under a memory budget, a search needs Redis
                named = search.result(2 * nearer.PATIENCE)
        return [nearer.nearer_person(each, named.get(each.claim.alert_id), settings.metric) for each in due]

    def _send(self, due: dict[str, Candidate], nearer_people: list[Match | None], behind_ms: int, as_of: bytes) -> None:
        now_ms = round(time.time() * 1000)
        alerts = [
            (
                Alert(alert_id, each.sighting, each.match, now_ms, behind_ms, each.rule, other, as_of.hex()),
                each.compared.seen,
            )
            for (alert_id, each), other in zip(due.items(), nearer_people, strict=True)
        ]
        if self._gallery.metadata.settings.thumbnails:
            self._pictures.keep(
                [KeptSighting(alert.alert_id, now_ms, seen.face.vector, seen.face.thumbnail) for alert, seen in alerts]
            )
        for alert, seen in alerts:
            self._outbox.answer(self._gallery.topics.alerts, alert, seen.record)
            self._sent[alert.alert_id] = None
            if len(self._sent) > _MOST_SENT:
                self._sent.popitem(last=False)
            self._metrics.alerts.labels("sent").inc()
            self._metrics.alert_seconds.observe(max(0, now_ms - seen.record.timestamp) / 1000)

    def _count(self, part: list[Compared], cooling: int, settings: GallerySettings) -> None:
        matched = sum(each.hits[0].distance <= (settings.max_distance or 0) for each in part if each.hits)
        note_sightings(self._metrics, [each.nearest for each in part], matched)
        self._metrics.alerts.labels("cooling_down").inc(cooling)

    def _claim_in_redis(self, claims: Sequence[Claim], cooldown_ms: int) -> list[Claim]:
        return claim_alerts(self._gallery.metadata.current().store, claims, cooldown_ms, 2 * SIGHTINGS_RETENTION_MS)

    def _share_in_redis(self, own: Sequence[Stranger], after: str, kept_ms: int) -> tuple[list[Stranger], str]:
        return share_strangers(self._gallery.metadata.current().store, own, after, kept_ms)
