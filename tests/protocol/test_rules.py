"""When and where a rule applies, and which rules are refused."""

from datetime import datetime

import pytest
from jsonschema import Draft7Validator

from faceleaf import limits
from faceleaf.errors import BadField
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.history import SettingsHistory
from faceleaf.protocol.rules import Rule
from tests.protocol.contract import SCHEMAS


def rule(**options):
    return Rule.of(**{"name": "r", "watchlist": "banned"} | options)


@pytest.mark.parametrize(
    ("hours", "days", "inside", "outside"),
    [
        ("22:00-06:00", None, ["01-09T21:00", "01-10T04:59"], ["01-09T20:59", "01-10T05:00"]),
        # Paris moves its clocks forward on 31 March, and back on 27 October.
        ("22:00-06:00", None, ["03-30T21:00", "03-31T03:59", "03-31T20:00"], ["03-30T20:59", "03-31T04:00"]),
        ("02:00-03:00", None, ["10-27T00:30", "10-27T01:30"], ["10-26T23:59", "10-27T02:00", "03-31T01:00"]),
        # 12 January is a Friday, and its night runs into Saturday.
        ("22:00-06:00", "fri", ["01-12T21:00", "01-13T04:00"], ["01-12T04:00", "01-13T21:00"]),
        ("18:00-24:00", "Sat-mon,wed", ["01-08T22:59", "01-10T17:00"], ["01-08T23:00", "01-09T17:00"]),
        (None, "mon-fri", ["01-07T23:00", "01-12T22:59"], ["01-07T22:59", "01-12T23:00"]),
    ],
)
def test_hours_go_by_the_clocks_of_the_rules_zone(hours, days, inside, outside):
    timed = rule(hours=hours, days=days, timezone="Europe/Paris")
    times = {text: round(datetime.fromisoformat(f"2024-{text}Z").timestamp() * 1000) for text in inside + outside}
    assert [text for text, time_ms in times.items() if timed.applies(None, time_ms)] == inside


def test_cameras_are_names_or_patterns():
    chosen = rule(cameras=["back-*", "hall [2]", "cafe\u0301"])
    cameras = ["back-1", "hall [2]", "café", "Back-1", "the back-1", "", None]
    assert [camera for camera in cameras if chosen.applies(camera, 0)] == cameras[:3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": ""}, "name is empty"),
        ({"name": "\ud800"}, "name"),
        ({"watchlist": None}, "either a list"),
        ({"unknown_to": ["staff"]}, "either a list"),
        ({"silent": True, "cameras": ["door"]}, "takes no cameras"),
        ({"max_distance": 0.4, "false_alert_rate": 0.01}, "either a threshold or"),
        ({"watchlist": None, "unknown_to": ["staff"], "false_alert_rate": 0.01}, "rule for strangers"),
        ({"false_alert_rate": 0}, "false_alert_rate"),
        ({"false_alert_rate": 1}, "false_alert_rate"),
        ({"cooldown": float("nan")}, "cooldown"),
        ({"cameras": [""]}, "empty name"),
        ({"hours": "08:00-08:00", "timezone": "UTC"}, "could never"),
        ({"hours": "8-25", "timezone": "UTC"}, "not like 22:00-06:00"),
        ({"hours": "08:00-24:30", "timezone": "UTC"}, "not like 22:00-06:00"),
        ({"days": "", "timezone": "UTC"}, "not like mon-fri"),
        ({"days": "mon-fri"}, "need a timezone"),
        *(({"timezone": zone}, "no timezone") for zone in ("Mars/Olympus", "Europe", "../UTC", "", "\0")),
    ],
)
def test_a_rule_that_cannot_work_is_refused_with_the_cause(options, cause):
    with pytest.raises(BadField, match=cause):
        rule(**options)


def test_rules_are_settings_that_meet_their_schema_and_have_limits():
    full = rule(cameras=["a"], hours="1:00-2:00", days="mon", timezone="UTC", false_alert_rate=0.01, cooldown=0)
    settings = GallerySettings.of(dim=4, metric="cosine", rules=[full, rule(name="quiet", silent=True)])
    assert SettingsHistory.from_json(SettingsHistory.of(settings).to_json()).latest == settings
    Draft7Validator(SCHEMAS["settings.json"]).validate(settings.model_dump(mode="json"))
    assert SCHEMAS["settings.json"]["definitions"]["rule"]["properties"].keys() == Rule.model_fields.keys()
    assert settings.with_rule("r", rule()).with_rule("quiet", None).rules == (rule(),)
    for rules in ([rule(max_distance=3)], [full, full], [rule(name=str(at)) for at in range(limits.MAX_RULES + 1)]):
        with pytest.raises(BadField):
            settings.changed(rules=rules)
