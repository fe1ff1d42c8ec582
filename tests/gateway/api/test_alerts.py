"""Alerts in pages and streams, and their pictures."""

import base64
from contextlib import ExitStack

from faceleaf.gateway import limits
from tests.gateway.api.calls import (
    JPEG,
    PICTURE,
    new_person,
    raise_alert,
)
from tests.gateway.harness import STREAM, add_key, next_event
from tests.harness.waiting import wait_for


def test_alerts_come_in_pages_and_as_a_stream_that_resumes(api, other, key):
    face = new_person(api, key, tags={"watchlist": "paged"})
    oldest = raise_alert(api, key, face)
    live = api.get("alerts", key.monitor)["live"]
    with api.open("GET", "alerts", key.monitor, headers=STREAM) as stream:
        newer = [raise_alert(api, key, face) for _ in range(2)]
        events = [next_event(stream) for _ in newer]
    assert [event["data"] for event in events] == newer
    for start, first in (({"headers": STREAM}, 0), ({"headers": STREAM | {"Last-Event-ID": events[0]["id"]}}, 1)):
        with other.open("GET", "alerts", key.monitor, after=live, **start) as stream:
            assert next_event(stream)["data"] == newer[first]
    page = api.get("alerts", key.monitor, watchlist="paged", limit=2)
    rest = other.get("alerts", key.monitor, watchlist="paged", limit=2, cursor=page["cursor"])
    assert (page["alerts"], rest["alerts"], rest["cursor"]) == (newer[::-1], [oldest], None)


def test_a_monitor_sees_the_pictures_of_alerts_and_no_others(api, other, key):
    face, bystander = (
        new_person(api, key, thumbnail=PICTURE, tags={"watchlist": "x"}),
        new_person(api, key, thumbnail=PICTURE),
    )
    alert = raise_alert(api, key, face, thumbnail=base64.b64encode(JPEG + b"seen").decode())
    wait_for(lambda: api.call("GET", "pictures/alert", key.monitor, id=alert["alert_id"]).body == JPEG + b"seen")
    assert [gateway.get("pictures/face", key.monitor, id=face["id"]) for gateway in (api, other)] == [JPEG, JPEG]
    assert api.call("GET", "pictures/face", key.monitor, id=bystander["id"]).error == (403, "forbidden")
    assert api.get("pictures/person", key.manage, name=bystander["person"]) == JPEG


def test_a_wrong_alerts_exclusion_is_listed_found_and_removed(api, other, key):
    face = new_person(api, key, tags={"watchlist": "x"})
    named = {"alert_id": raise_alert(api, key, face)["alert_id"]}
    assert api.post("alerts/verdict", key.review, named | {"verdict": "wrong"})["learnt"]
    listed = other.get("exclusions", key.review, person=face["person"])
    assert listed == api.get("exclusions", key.review, person=face["person"])
    assert [(each["alert_id"], each["by"]) for each in listed["exclusions"]] == [(named["alert_id"], key.review.name)]
    (found,) = api.post("exclusions/search", key.manage, {"vector": face["vector"]})["faces"]
    assert (found["alert_id"], found["excluded"]) == (named["alert_id"], True)
    assert api.post("exclusions/remove", key.review, named) == listed
    assert api.post("exclusions/search", key.manage, {"vector": face["vector"]}) == {"faces": []}


def test_one_key_cannot_take_all_streams(api, gallery, key):
    greedy = add_key(gallery, "monitor")
    with ExitStack() as streams:
        opened = [
            streams.enter_context(api.open("GET", "alerts", greedy, headers=STREAM)) for _ in range(limits.STREAMS[1])
        ]
        assert {stream.status for stream in opened} == {200}
        assert api.call("GET", "alerts", greedy, headers=STREAM).error == (429, "rate_limited")
        assert streams.enter_context(api.open("GET", "alerts", key.monitor, headers=STREAM)).status == 200

    def has_room():
        with api.open("GET", "alerts", greedy, headers=STREAM) as stream:
            return stream.status == 200

    wait_for(has_room)
