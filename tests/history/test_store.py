"""The history's rules, on a real Redis and without workers."""

import random
from contextlib import closing
from itertools import product

import pytest

from faceleaf.protocol.events import Exclude, GiveVerdict
from faceleaf.protocol.replies import Match
from faceleaf.store.connect import connect
from faceleaf.store.history import AlertFilter, filing, sightings
from faceleaf.store.history.decisions import MOST_EXCLUSIONS
from faceleaf.store.history.sightings import KeptSighting
from faceleaf.store.history.tables import BATCH
from tests.history.searching import all_in_redis
from tests.history.stored import START, StoredHistory, alert, version

VECTOR = b"sixteen bytes .."


@pytest.fixture
def history(server_settings):
    with closing(connect(server_settings)) as redis, closing(StoredHistory(redis)) as history:
        yield history


def in_redis(history):
    history.update()
    return all_in_redis(history.store.redis, history.store.gallery)


def mark_wrong(history, alert_id, tick):
    sightings.keep(history.store, [KeptSighting(alert_id, START, VECTOR, b"its picture")])
    history.event("give_verdict", GiveVerdict(alert_id, "wrong", "a note", "gate"), version(tick))
    alert_ids, (event,) = history.follow_ups()
    history.note_followed_up(alert_ids)
    return Exclude(**{name: value for name, value in event.items() if name != "op"})


def test_every_filter_gives_the_right_alerts_in_order_and_their_total(history):
    rng = random.Random(1)
    values = {
        "person": ["Ann", "Bo"],
        "camera": ["door", "none", ""],
        "watchlist": ["vip", "banned"],
        "rule": ["night"],
        "verdict": ["none", "seen", "wrong"],
    }
    rows, alerts = [], []
    for number in range(150):
        row = {name: rng.choice(choices if name == "verdict" else [*choices, None]) for name, choices in values.items()}
        row["watchlist"] = row["watchlist"] or "other"
        seen_at = rng.choice([None, START + rng.randrange(40), START + 10**6])
        given = {name: row[name] for name in ("camera", "watchlist", "rule")}
        alerts.append(alert(f"a{number}", 40 + number // 9, row["person"], seen_at=seen_at, **given))
        time = seen_at if seen_at and seen_at < START + 40 else alerts[-1].at
        rows.append(row | {"id": f"a{number}", "order": (time, number)})
        if row["verdict"] != "none":
            history.event("give_verdict", GiveVerdict(f"a{number}", row["verdict"]), version(100))
    history.add(alerts)
    rows.sort(key=lambda row: row["order"], reverse=True)
    for *chosen, (since, until) in product(*([None, *each] for each in values.values()), [(0, 10**6), (20, 45)]):
        given = {name: value for name, value in zip(values, chosen, strict=True) if value is not None}
        wanted = AlertFilter(START + since, START + until, **given)
        passing = (row for row in rows if given.items() <= row.items() and since <= row["order"][0] - START <= until)
        expected = [row["id"] for row in passing]
        for oldest_first in (False, True) if len(given) < 2 else (False,):
            pages = [history.page(wanted, 7, None, oldest_first)]
            while pages[-1].cursor:
                pages.append(history.page(wanted, 7, pages[-1].cursor, oldest_first))
            assert [each.alert_id for page in pages for each in page.alerts] == expected[:: -1 if oldest_first else 1]
            assert {page.total for page in pages} == {len(expected)}
            assert len(pages) == max(1, -(-len(expected) // 7))


@pytest.mark.parametrize("stored_after", range(8))
def test_alerts_end_up_the_same_whenever_they_are_stored(history, stored_after):
    events = [
        lambda: history.event("rename", "Ann Maiden", "Ann Married", version(10)),
        lambda: history.event("rename", "Ann Maiden", "Second Holder", version(20)),
        lambda: history.change_face("visitor", "Ann Married", 30),
        lambda: history.change_face("badge", None, 40),
        lambda: history.change_face("badge", "Cara", 50),
        lambda: history.event("give_verdict", GiveVerdict("second", "right", "Second Holder again"), version(55)),
        lambda: history.erase("Second Holder", 60),
    ]
    alerts = [
        alert("first", 5, "Ann Maiden"),
        alert("visit", 6, None, "visitor"),
        alert("old badge", 7, None, "badge"),
        alert("stranger", 8, face=None),
        alert("beside first", 9, "Bo", nearer=Match("f", 0.05, "Ann Maiden")),
        alert("second", 15, "Ann Maiden"),
        alert("beside second", 16, "Bo", nearer=Match("f", 0.05, "Ann Maiden")),
        alert("new badge", 45, None, "badge"),
    ]
    events.insert(stored_after, lambda: history.add(alerts + alerts[:2]))
    for event in events:
        event()
    found = history.alerts(AlertFilter())
    assert [(each.alert_id, each.person, each.nearer and each.nearer.person) for each in found] == [
        ("first", "Ann Married", None),
        ("visit", "Ann Married", None),
        ("old badge", None, None),
        ("stranger", None, None),
        ("beside first", "Bo", "Ann Married"),
        ("beside second", "Bo", None),
        ("new badge", "Cara", None),
    ]
    assert (history.ids(person="Ann Married"), history.ids(person="Ann Maiden")) == (["first", "visit"], [])
    matched = [history.has_matched("badge", person) for person in ("Cara", None)]
    assert (matched, history.has_matched("f", "Ann Maiden")) == ([True, False], False)
    assert b"Second Holder" not in in_redis(history) and b"Maiden" not in in_redis(history)
    assert set(history.erase("Ann Married", 70)) == {
        history.tables.digests.of_person("Ann Maiden"),
        history.tables.digests.of_id("visitor"),
    }
    assert b"Ann " not in in_redis(history) and not history.knows("Ann Married")


def test_a_step_moves_a_bounded_number_of_alerts_and_a_second_rename_loses_none(history):
    history.add([alert(f"a{number}", 1, "Ann") for number in range(2 * BATCH + 50)])
    history.event("rename", "Ann", "Beth", version(2))
    assert filing.update_some(history.store)
    names = [
        stored.alert.person for stored in history.tables.alerts([f"a{number}" for number in range(2 * BATCH + 50)])
    ]
    assert names.count("Beth") == BATCH
    history.event("rename", "Beth", "Ann", version(3))
    history.event("rename", "Ann", "Cat", version(4))
    assert [history.count(AlertFilter(person=name)) for name in ("Ann", "Beth", "Cat")] == [0, 0, 2 * BATCH + 50]


def test_an_alert_that_is_being_stored_during_an_erasure_stays_out(history, monkeypatch):
    file, erasures = filing.Step.file, [2]

    def file_and_be_overtaken(step, raised):
        file(step, raised)
        if erasures:
            history.erase("Ann", erasures.pop())
            history.update()

    monkeypatch.setattr(filing.Step, "file", file_and_be_overtaken)
    history.add([alert("late", 1, "Ann")])
    sightings.keep(history.store, [KeptSighting("late", START, VECTOR, b"its picture")])
    history.event("give_verdict", GiveVerdict("late", "seen", "Ann was here"), version(3))
    assert not [trace for trace in (b"Ann", VECTOR, b"its picture") if trace in in_redis(history)]


def test_the_pictures_of_format_2_move_over_and_go_with_their_person(history):
    redis, old = history.store.redis, history.store.shards[0].key("alert_pictures")
    redis.hset(old, mapping={name: bytes(32) + b"picture of " + name for name in (b"Ann", b"Bo")})
    sightings.adopt_format_2(history.store, START)
    history.add([alert(name, 1, name) for name in ("Ann", "Bo")])
    history.erase("Bo", 2)
    assert history.thumbnails(["Ann", "Bo"]) == [b"picture of Ann", None] and not redis.exists(old)


def test_alerts_are_refused_after_a_gap(history):
    assert not filing.add(history.store, 0, range(5, 6), [filing.Raised(alert("a", 1), 5, START)])
    assert history.ids() == []


def test_an_exclusion_follows_its_person_and_goes_with_its_verdict(history):
    history.add([alert("a", 1, "Ann"), alert("b", 1, "Ann"), alert("c", 1, "Ann"), alert("d", 1, "Ann")])
    events = {alert_id: mark_wrong(history, alert_id, 2) for alert_id in "abcd"}
    history.event("rename", "Ann", "Beth", version(3))
    history.event("give_verdict", GiveVerdict("d"), version(4))
    for event in [*events.values(), events["a"]]:
        history.event("exclude", event)
    history.event("rename", "Beth", "Cat", version(5))
    found = [(each.exclusion.alert_id, each.exclusion.person, each.vector) for each in history.exclusions("Cat")]
    assert found == [(alert_id, "Cat", VECTOR) for alert_id in "cba"]

    history.event("give_verdict", GiveVerdict("a", "right"), version(6))
    history.event("forget", "b")
    assert [each.exclusion.alert_id for each in history.exclusions()] == ["c"]
    assert history.vectors(["a", "b"]) == [VECTOR, None]
    history.erase("Cat", 7)
    history.event("exclude", events["c"])
    assert not [trace for trace in (b"Cat", VECTOR, b"a note") if trace in in_redis(history)]


def test_the_oldest_exclusions_make_room(history):
    alert_ids = [f"a{number}" for number in range(MOST_EXCLUSIONS + 2)]
    for tick, alert_id in enumerate(alert_ids):
        history.event("give_verdict", GiveVerdict(alert_id, "wrong"), version(tick))
        history.event("exclude", Exclude(alert_id, VECTOR, "f", "", "Ann"))
    assert {each.exclusion.alert_id for each in history.exclusions()} == set(alert_ids[2:])


def test_an_alert_expires_with_all_that_it_has_but_its_exclusion(history):
    history.add([alert("old", 1, "Ann"), alert("new", 100, "Bo", "g")])
    history.event("exclude", mark_wrong(history, "old", 2))
    history.event("give_verdict", GiveVerdict("never stored", "seen", "an orphan"), version(3))
    assert filing.expire_some(history.store, START + 50, None)
    assert not filing.expire_some(history.store, START + 50, START + 2)
    assert (history.ids(), history.has_matched("f", "Ann"), history.has_matched("g", "Bo")) == (["new"], False, True)
    assert [trace in in_redis(history) for trace in (b"its picture", b"a note", b"an orphan")] == [False, False, True]
    assert filing.expire_some(history.store, START + 50, START + 3)
    assert b"an orphan" not in in_redis(history) and len(history.exclusions("Ann")) == 1
