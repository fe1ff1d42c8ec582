"""From sightings to the alerts that the rules call for, before any cool-down. No I/O happens here."""

import time
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from faceleaf.errors import BadField
from faceleaf.kafka import Record
from faceleaf.protocol.alerts import Sighting
from faceleaf.protocol.events import Refused, Upsert, check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Match
from faceleaf.protocol.rules import Rule
from faceleaf.query.listing import match_of
from faceleaf.replica.exclusions import Exclusions
from faceleaf.replica.range_search import Floats
from faceleaf.replica.watched_faces import Hit, WatchedFaces
from faceleaf.store.cooldowns import Claim, Stranger
from faceleaf.worker.alerts.rates import Learner

_QUERIES_AT_ONCE = 256  # changes to the watched faces wait for so many

_NO_THRESHOLD = BadField("the gallery has no threshold to raise an alert by; set one with `faceleaf configure`")
_NOT_A_FACE = BadField("a sighting is a face, so its `op` can only be `upsert`")


class Seen(NamedTuple):
    """A good sighting."""

    record: Record
    place: int  # in that record
    face: Upsert
    vector: Floats

    @property
    def camera(self) -> str:
        return str(self.face.camera or "")

    @property
    def delay_ms(self) -> int:
        return self.record.timestamp - int(self.face.seen_at or self.record.timestamp)

    def time_ms(self, now_ms: float) -> int:
        """Kafka's time stands in for a missing or future `seen_at`, so that a late check judges as a prompt one."""
        seen_at = self.face.seen_at
        return int(seen_at) if seen_at and seen_at <= now_ms else self.record.timestamp


class Compared(NamedTuple):
    """A sighting, and the watched people within the widest of all thresholds, nearest first."""

    seen: Seen
    nearest: float  # the distance to any watched face
    hits: list[Hit]


class Candidate(NamedTuple):
    """An alert, unless it falls in a cool-down."""

    claim: Claim | Stranger
    cooldown_ms: int
    compared: Compared
    match: Match | None
    rule: str | None

    @property
    def sighting(self) -> Sighting:
        return Sighting.of(self.compared.seen.face)

    def is_excluded(self, exclusions: Exclusions) -> bool:
        match = self.match
        return bool(match and exclusions.excludes(match.person, match.id, self.compared.seen.vector, match.distance))


def read_sightings(records: Sequence[Record], gallery: GallerySettings) -> tuple[list[Seen], list[Refused]]:
    accepted, vectors, refused = check_records((record.value for record in records), gallery, are_sightings=True)
    faces = [(source, place, event) for source, place, event in accepted if isinstance(event, Upsert)]
    refused += [Refused(*entry[:2], None, _NOT_A_FACE) for entry in accepted if not isinstance(entry[2], Upsert)]
    if gallery.max_distance is None:
        return [], refused + [Refused.of(face, source, place, _NO_THRESHOLD) for source, place, face in faces]
    paired = zip(faces, vectors, strict=True)
    return [Seen(records[source], place, face, vector) for (source, place, face), vector in paired], refused


def compare(
    sightings: list[Seen], watched: WatchedFaces, gallery: GallerySettings, since: float | None = None
) -> Iterator[list[Compared]]:
    """In parts of bounded size. With `since`, it may leave out those that no change since then can concern."""
    reach = gallery.widest_threshold
    if since is not None and not gallery.rules:  # under rules, a change far from a sighting can raise its alert too
        parts = (sightings[first : first + _QUERIES_AT_ONCE] for first in range(0, len(sightings), _QUERIES_AT_ONCE))
        sightings = [part[at] for part in parts for at in watched.near_changes(_vectors(part), reach, since)]
    while sightings:
        checked = watched.check(_vectors(sightings[:_QUERIES_AT_ONCE]), reach, time.time() * 1000)
        yield [Compared(seen, *found) for seen, found in zip(sightings, checked, strict=False)]
        sightings = sightings[len(checked) :]


def find_candidates(
    part: list[Compared], watched: WatchedFaces, gallery: GallerySettings, learners: Mapping[str, Learner]
) -> list[Candidate]:
    """One for each person and list without a rule, and one for each person or stranger and rule."""
    threshold, ruled, now_ms = gallery.max_distance or 0, {rule.watchlist for rule in gallery.rules}, time.time() * 1000
    candidates = [
        _for_person(each, hit, watchlist, threshold, gallery)
        for each in part
        for hit in each.hits
        if hit.distance <= threshold
        for watchlist in hit.nearest.watchlists
        if watchlist not in ruled
    ]
    for rule in gallery.rules:
        if covered := _covered(part, rule, now_ms):
            candidates += _by_rule(covered, rule, watched, gallery, learners.get(rule.name), now_ms)
    return candidates


def learn(
    part: list[Compared], watched: WatchedFaces, gallery: GallerySettings, learners: Mapping[str, Learner]
) -> None:
    """Show each rule with a false-alert rate the sightings that it covers."""
    for rule in gallery.rules:
        learner = learners.get(rule.name)
        if learner and (seen := [each.seen for each in _covered(part, rule, time.time() * 1000)]):
            learner.learn(watched, rule.watchlist or "", _vectors(seen), [each.camera for each in seen])


def _covered(part: list[Compared], rule: Rule, now_ms: float) -> list[Compared]:
    return [each for each in part if rule.applies(each.seen.camera, each.seen.time_ms(now_ms))]


def _by_rule(
    covered: list[Compared],
    rule: Rule,
    watched: WatchedFaces,
    gallery: GallerySettings,
    learner: Learner | None,
    now_ms: float,
) -> list[Candidate]:
    threshold = (gallery.max_distance if rule.max_distance is None else rule.max_distance) or 0
    hits = [[hit for hit in each.hits if hit.distance <= threshold] for each in covered]
    if (watchlist := rule.watchlist) is None:
        known = set(rule.unknown_to)
        return [
            _for_stranger(each, threshold, gallery, rule)
            for each, its_hits in zip(covered, hits, strict=True)
            if all(known.isdisjoint(hit.nearest.watchlists) for hit in its_hits)
        ]
    if learner and (rate := rule.false_alert_rate):
        vectors, cameras = _vectors([each.seen for each in covered]), [each.seen.camera for each in covered]
        if (scored := learner.hits(watched, watchlist, rate, vectors, cameras, now_ms)) is not None:
            hits, threshold = scored, inf
    return [
        _for_person(each, hit, watchlist, threshold, gallery, rule)
        for each, its_hits in zip(covered, hits, strict=True)
        for hit in its_hits
        if watchlist in hit.nearest.watchlists
    ]


def _for_person(
    compared: Compared, hit: Hit, watchlist: str, threshold: float, gallery: GallerySettings, rule: Rule | None = None
) -> Candidate:
    """The alert's id rests on a face rather than a name, so that a rename repeats no alert."""
    seen, face, named = compared.seen, hit.nearest.listed_face(watchlist), [rule.name] if rule else []
    origin = _origin(seen)
    subject = _digest(face.person, face.id if face.person is None else None, watchlist, seen.face.camera, *named)
    alert_id = _digest(origin, hit.first(threshold).face().id, watchlist, *named)
    claim = Claim(subject, seen.record.timestamp, origin, alert_id, seen.delay_ms)
    match = match_of(face, hit.distance, gallery.metric)
    return Candidate(claim, gallery.cooldown_ms(rule), compared, match, rule.name if rule else None)


def _for_stranger(compared: Compared, threshold: float, gallery: GallerySettings, rule: Rule) -> Candidate:
    seen, cooldown_ms = compared.seen, gallery.cooldown_ms(rule)
    place = xxh3_64_intdigest(msgspec.msgpack.encode((rule.name, seen.camera)))
    alert_id, vector = _digest(_origin(seen), rule.name), seen.vector.tobytes()
    claim = Stranger(place, seen.record.timestamp, cooldown_ms, threshold, alert_id, vector, seen.delay_ms)
    return Candidate(claim, cooldown_ms, compared, None, rule.name)


def _vectors(sightings: Sequence[Seen]) -> Floats:
    return np.array([seen.vector for seen in sightings])


def _origin(seen: Seen) -> str:
    return _digest(seen.record.topic, seen.record.partition, seen.record.offset, seen.record.timestamp, seen.place)


def _digest(*parts: object) -> str:
    return xxh3_128_hexdigest(msgspec.msgpack.encode(parts))
