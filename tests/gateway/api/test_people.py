"""People, and unknown visitors."""

import json

import msgspec

from faceleaf.gateway.delivery import Deliverer
from faceleaf.gateway.galleries import SharedRedis
from faceleaf.jobs.grouping import find_recent_groups
from faceleaf.protocol.alerts import Alert
from faceleaf.settings import Webhook
from tests.gateway.api.calls import JPEG, PICTURE, audited, near, new_face, new_person, raise_alert, vector
from tests.gateway.harness import STREAM, next_event, receiver
from tests.harness.waiting import wait_for


def test_a_ref_is_never_opened(api, key, tmp_path):
    (photo := tmp_path / "face.jpg").write_bytes(JPEG)
    face = new_person(api, key, ref=str(photo))
    assert api.call("GET", "pictures/face", key.manage, id=face["id"]).error == (404, "not_found")
    assert api.get("person/export", key.manage, name=face["person"])["faces"][0]["thumbnail"] is None


def test_a_person_is_found_watched_renamed_exported_and_erased(api, key, gallery):
    face = new_person(api, key, seen_at=1_700_000_000_000, thumbnail=PICTURE)
    old, new, manage = face["person"], f"{face['person']} Jr", key.manage
    later = new_face(api, manage, person=old, seen_at=1_800_000_000_000)
    visit = new_face(api, key.camera, vector=near(face["vector"]))
    assert api.get("people", manage, prefix=old[:-3])["people"] == [{"person": old, "faces": 2, "watchlists": []}]
    page = api.get("person", manage, name=old, limit=1)
    rest = api.get("person", manage, name=old, limit=1, cursor=page["cursor"])
    assert [each["id"] for each in page["faces"] + rest["faces"]] == [later["id"], face["id"]]
    for name in ("vip", "staff"):
        watches = api.post("person/watch", manage, {"person": old, "watchlist": name})
    assert watches["watchlists"] == ["vip", "staff"]
    assert api.post("person/unwatch", manage, {"person": old, "watchlist": "vip"})["watchlists"] == ["staff"]
    alert = raise_alert(api, key, face, thumbnail=PICTURE)

    assert api.post("person/rename", manage, {"person": old, "to": new}) == {"renamed": 2, "merged": 0}
    assert new in [each["person"] for each in api.get("watchlists", manage)["watched"]]
    renamed = alert | {"match": alert["match"] | {"person": new}}
    assert api.get("alerts", manage, person=new)["alerts"] == [renamed]
    exported = api.get("person/export", manage, name=new)
    assert (len(exported["faces"]), exported["alerts"]) == (2, [renamed])

    preview = api.get("person/erasure", manage, name=new)
    assert (preview["faces"], [each["face"]["id"] for each in preview["similar"]]) == (2, [visit["id"]])
    with api.open("GET", "alerts", manage, headers=STREAM) as stream:
        receipt = api.post("person/erase", manage, {"person": new, "similar": [visit["id"]]})
        assert next_event(stream)["event"] == "erased"
    assert {each["id"] for each in receipt["faces"]} == {face["id"], later["id"], visit["id"]}
    assert next(copy["until"] for copy in receipt["remaining"] if copy["place"] == gallery.topics.audit)
    camera = alert["sighting"]["camera"]
    assert api.get("alerts", manage, camera=camera)["alerts"] == []
    assert api.call("GET", "pictures/alert", manage, id=alert["alert_id"]).status == 404
    after = raise_alert(api, key, new_person(api, key, tags={"watchlist": "staff"}), camera=camera)
    with api.open("GET", "alerts", manage, headers=STREAM, after="0-0", camera=camera) as stream:
        assert next_event(stream)["data"] == after
    with receiver() as server:
        hook = Webhook(url=f"http://127.0.0.1:{server.server_port}/ok", secret="s" * 16)
        deliverer = Deliverer("late", hook, gallery.settings, gallery.cluster, SharedRedis(gallery.settings))
        for waited in (alert, after, after | {"at": alert["at"], "as_of": alert["as_of"], "nearer": alert["match"]}):
            deliverer.deliver(msgspec.convert(waited, Alert))
        assert server.ids("/ok") == [after["alert_id"]] * 2 and json.loads(server.calls["/ok"][1][1])["nearer"] is None
    actions = [record["action"] for record in audited(api, key, person=new)]
    assert actions == ["erase", "view_person", "export", "view_alerts", "view_watchlists", "rename"]


def test_people_and_lists_are_found_by_any_word_in_one_order_with_totals(api, key):
    names = ["ada Quixby", "Émile Quixby", "Zoë Quixby"]
    for name in reversed(names):
        new_face(api, key.manage, person=name, tags={"watchlist": "quiz" if name != names[0] else "Quiz night"})
    first = api.get("people", key.manage, query="QUIXB", limit=2)
    rest = api.get("people", key.manage, query="QUIXB", limit=2, cursor=first["cursor"])
    assert ([each["person"] for each in first["people"] + rest["people"]], first["total"]) == (names, 3)
    assert api.get("people", key.manage, watchlist="quiz")["total"] == 2
    assert [each["person"] for each in api.get("watchlists", key.manage, watchlist="quiz", query="emi")["watched"]] == [
        names[1]
    ]
    assert api.get("lists", key.monitor, like="QUIZ")["lists"] == [{"name": "quiz", "size": 2}]
    assert api.call("GET", "people", key.manage, cursor="0123456789abcdef").error == (400, "bad_field")


def test_visits_are_found_by_name_by_stored_face_and_by_vector(api, key):
    known, noon = new_person(api, key), 1_750_000_000_000
    seen = [
        new_face(api, key.camera, vector=near(known["vector"]), camera=camera, seen_at=noon + at)["id"]
        for at, camera in enumerate(["front", "back", "front"])
    ]
    first = api.get("visits", key.manage, person=known["person"], limit=2)
    rest = api.get("visits", key.manage, person=known["person"], cursor=first["cursor"])
    assert ([visit["id"] for visit in first["visits"] + rest["visits"]], first["total"]) == (seen[::-1], 3)
    assert api.get("visits", key.manage, id=seen[0], camera="front", since=noon + 1)["total"] == 1
    assert api.post("visits", key.search, {"vector": known["vector"], "until": noon + 1})["total"] == 2
    backwards = api.call("GET", "visits", key.manage, person=known["person"], since=noon + 1, until=noon)
    assert backwards.status == 400 and "`since` is later than `until`" in backwards.json["error"]["message"]
    assert api.call("GET", "visits", key.manage, person="Nobody at all").error == (404, "not_found")
    assert set(audited(api, key, action="view_visits", person=known["person"])[-1]["ids"]) == set(seen[1:])


def test_an_erasure_whose_reply_was_lost_can_be_sent_again(api, key):
    known = new_person(api, key)
    request = {"person": known["person"], "similar": [new_face(api, key.camera, vector=near(known["vector"]))["id"]]}
    first, again = (api.post("person/erase", key.manage, request) for _ in range(2))
    assert (len(first["faces"]), first["already_erased"], again["already_erased"]) == (2, False, True)
    assert again["erased_at"] and again["remaining"]


def test_strangers_are_given_a_name_that_is_in_use_only_when_that_is_confirmed(api, key):
    person = new_person(api, key)["person"]
    request = {"ids": [new_face(api, key.camera)["id"] for _ in range(2)], "person": person}
    assert api.call("POST", "visitors/name", key.manage, request).error == (409, "conflict")
    assert api.get("person", key.manage, name=person)["total"] == 1
    assert api.post("visitors/name", key.manage, request | {"confirm": True})["labelled"] == 2


def test_unknown_visitors_are_grouped_with_suggestions_and_named_in_one_step(api, other, key):
    known = new_person(api, key)
    visits = [{"id": f"visit-{at}", "vector": near(known["vector"]), "camera": "gate"} for at in range(12)]
    api.post("events", key.camera, visits)
    assert api.get("visitors", key.manage)["state"] == "idle"
    assert api.post("visitors/group", key.manage)["state"] == "running"
    wait_for(lambda: other.get("visitors", key.manage, limit=1)["state"] != "running", seconds=280, every=0.5)
    (group,) = other.get("visitors", key.manage, limit=1)["groups"]
    assert (set(group["ids"]), group["cameras"]) == ({visit["id"] for visit in visits}, ["gate"])
    assert [match["person"] for match in group["suggestions"]] == [known["person"]]
    api.post("events", key.manage, {"op": "label", "id": "visit-0", "person": "Someone else"})
    named = api.post("visitors/name", key.manage, {"ids": group["ids"], "person": known["person"]})
    assert named == {"labelled": 11, "skipped": ["visit-0"]}
    assert "visit-" not in str(api.get("visitors", key.manage, limit=1)["groups"])


def test_grouping_takes_only_the_faces_that_were_seen_last(api, key, gallery):
    api.post(
        "events", key.camera, [{"id": f"late-{at}", "vector": vector(), "seen_at": 10**13 + at} for at in range(9)]
    )
    unnamed = sum(face.person is None for face, _ in gallery.stored().values())
    groups, left_out = find_recent_groups(gallery.store(), 0.5, lambda *_: None, most=3)
    assert ({face.id for group in groups for face in group}, left_out) == ({"late-6", "late-7", "late-8"}, unnamed - 3)
