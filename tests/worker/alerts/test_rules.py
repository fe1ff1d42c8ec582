"""What rules make of sightings, and `nearer`, without servers."""

import time

import numpy as np
import pytest

from faceleaf.errors import Unavailable
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.alerts import nearer
from faceleaf.worker.alerts.cooldowns import BriefRedis, RedisThread, StrangerCooldowns
from tests.harness import random_faces
from tests.replica.replicas import Replicated
from tests.worker.alerts.checking import SENT_AT, alerts_of, set_rules

NAMES = ["Ann", "Bob", "Cy"]
FACES = random_faces(8, 64)
ANN, BOB, CY, STRANGER, SECOND_STRANGER, NOISE = FACES[:6]
HOUR = 3_600_000


@pytest.fixture
def site():
    replicated = Replicated(FACES[:3], lambda row: {"person": NAMES[row]}, max_distance=0.3)
    replicated.watch({"Ann": ["staff"], "Bob": ["banned", "vip"]})
    return replicated


def raised(site, vectors, **options):
    alerts = alerts_of(site, vectors, **options)
    return [(each.rule, each.match and (each.match.person, each.match.tags["watchlist"])) for each in alerts]


def test_a_list_with_rules_alerts_only_by_them_and_the_others_exactly_as_before(site):
    site.put(np.array([3]), BOB[None] + 1.2 * NOISE, [{"person": "Bob"}])  # too far for the gallery's threshold
    before = [each for each in alerts_of(site, [ANN, BOB + 1.2 * NOISE]) if each.match.tags["watchlist"] == "vip"]
    set_rules(
        site,
        quiet={"watchlist": "staff", "silent": True},
        back={"watchlist": "banned", "cameras": ["back-*"], "max_distance": 0.6},
        close={"watchlist": "banned", "cameras": ["back-1"], "max_distance": 0.01, "cooldown": 5},
    )
    after = alerts_of(site, [ANN, BOB + 1.2 * NOISE])
    assert [(each.claim, each.match, each.rule) for each in after] == [
        (each.claim, each.match, None) for each in before
    ]
    assert raised(site, [BOB - 1.2 * NOISE], camera="back-1") == [("back", ("Bob", "banned"))]
    three = alerts_of(site, [BOB], camera="back-1")
    assert [(each.rule, each.cooldown_ms) for each in three] == [(None, 60_000), ("back", 60_000), ("close", 5000)]
    assert len({each.claim.alert_id for each in three} | {each.claim.subject for each in three}) == 6


def test_hours_go_by_seen_at_unless_it_is_missing_or_in_the_future(site):
    set_rules(site, night={"watchlist": "staff", "hours": "22:00-23:00", "timezone": "UTC"})  # SENT_AT is at 22:13
    assert raised(site, [ANN]) and raised(site, [ANN], seen_at=SENT_AT + 10**6 * HOUR)
    assert not raised(site, [ANN], seen_at=SENT_AT - HOUR) and not raised(site, [ANN], sent_at=SENT_AT + HOUR)
    assert raised(site, [ANN], seen_at=SENT_AT, sent_at=SENT_AT + 5 * HOUR)


def test_a_stranger_is_whoever_matches_nobody_on_those_lists(site):
    set_rules(site, unknown={"unknown_to": ["staff", "guests"]})
    strangers = [each.sighting.id for each in alerts_of(site, [ANN, BOB, CY, STRANGER]) if each.match is None]
    assert strangers == ["1", "2", "3"]
    assert raised(site, [ANN]) == [(None, ("Ann", "staff"))]  # the rule is not the list's own
    since = time.monotonic()
    site.watch({"Ann": []})
    assert site.replica.watched.changed_at >= since and raised(site, [ANN], since=since) == [("unknown", None)]


def test_a_lingering_stranger_raises_one_alert_and_the_next_their_own_even_without_redis(site):
    def down(*_):
        raise Unavailable("Redis failed")

    set_rules(site, unknown={"unknown_to": ["staff"], "cooldown": 10})
    cooldowns = StrangerCooldowns(down, BriefRedis(RedisThread(), Metrics()))

    def verdicts(vectors, seconds, camera="door"):
        candidates = alerts_of(site, vectors, sent_at=SENT_AT + seconds * 1000, camera=camera)
        return [bool(each) for each in cooldowns.decide([each.claim for each in candidates], site.gallery)]

    # The last of the turning head matches only the one before it.
    visit = [STRANGER - 0.6 * NOISE, SECOND_STRANGER, STRANGER, STRANGER + 0.6 * NOISE]
    assert verdicts(visit, 0) == verdicts(visit, 0) == [True, True, False, False]
    assert verdicts([STRANGER], 1, "another door") == [True]
    assert (verdicts([STRANGER], 9), verdicts([STRANGER], 10)) == ([False], [True])


def nearer_of(site, vector):
    alerts = alerts_of(site, [vector])
    named = nearer.nearest_named(alerts, site.replica, site.gallery)
    others = (nearer.nearer_person(each, named.get(each.claim.alert_id), "cosine") for each in alerts)
    return {each.match.person: other and other.person for each, other in zip(alerts, others, strict=True)}


def test_nearer_names_another_named_person_and_suppresses_nothing(site):
    seen = ANN + 0.5 * NOISE
    site.put(np.arange(10, 60), np.tile(seen, (50, 1)), [{}] * 50)  # stored visits have no name
    site.put(np.array([3]), ANN[None], [{"person": "The same photo"}])
    assert nearer_of(site, seen) == {"Ann": None}
    site.put(np.array([4]), ANN[None] + 0.4 * NOISE, [{"person": "Her sister"}])
    assert nearer_of(site, seen) == {"Ann": "Her sister"}
    assert nearer_of(site, ANN) == {"Ann": None}


def test_nearer_goes_by_the_watched_people_while_a_write_holds_the_index(site, monkeypatch):
    monkeypatch.setattr(nearer, "PATIENCE", 0.01)
    site.put(
        np.array([3, 4]), ANN + np.array([[0.4], [0.5]], np.float32) * NOISE, [{"person": "Bob"}, {"person": "Cy"}]
    )
    with site.replica.quick:
        assert nearer_of(site, ANN + 0.5 * NOISE) == {"Ann": "Bob", "Bob": None}
