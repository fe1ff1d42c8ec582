"""Events, searches and verification."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np

from tests.gateway.api.calls import (
    DIM,
    audited,
    near,
    new_face,
    new_person,
    vector,
)
from tests.harness import wait_for


def test_events_are_answered_once_they_took_effect_with_each_refusal_in_its_place(api, key):
    named = new_face(api, key.manage)
    api.post("events", key.manage, {"op": "label", "id": named["id"], "person": "Ida"})
    good = {"id": 77, "vector": vector()}
    events = [{"id": "short", "vector": [1]}, good, named, named | {"vector": vector()}, 5]
    outcome = api.post("events", key.manage, events)
    refusals = [(each["place"], each["code"], each["id"]) for each in outcome["rejected"]]
    assert outcome["accepted"] == 2
    assert refusals == [(0, "bad_vector", "short"), (3, "conflict", named["id"]), (4, "malformed", None)]
    assert api.post("search", key.search, {"vector": good["vector"]})["matches"][0]["id"] == "77"
    listed = api.get("rejections", key.monitor, limit=1)["rejections"]
    assert [(each["code"], each["id"]) for each in listed] == [("conflict", named["id"])]


def test_a_bad_sighting_is_listed_with_its_camera_and_key(api, key, gallery):
    gallery.send({"id": "by-kafka", "vector": [1], "camera": "hall"}, topic=gallery.topics.sightings)
    api.post("sightings", key.camera, [{"id": "short", "vector": [1], "camera": "gate"}])
    api.call("POST", "sightings", key.camera, b"\xff\xd8\xff, but no JPEG", camera="yard")
    api.call("POST", "sightings", key.camera, b"{")
    expected = {
        ("bad_vector", "hall", None),
        ("bad_vector", "gate", key.camera.name),
        ("malformed", "yard", key.camera.name),
        ("malformed", None, key.camera.name),
    }

    def listed():
        page = api.get("rejections", key.monitor)["rejections"]
        return {(each["code"], each.get("camera"), each.get("key")) for each in page}

    wait_for(lambda: len(listed() & expected) == len(expected), seconds=30, every=0.2)
    printed = gallery.run("rejected", "--since", "1h", "--seconds", "0").stdout
    assert f"id short, camera gate, key {key.camera.name}, {gallery.topics.sightings} over HTTP" in printed


def test_callers_at_once_each_get_their_own_refusals(api, key):
    faces = [new_face(api, key.manage) for _ in range(4)]

    def send(face):
        return api.post("events", key.camera, [{"id": f"{face['id']}-2", "vector": vector()}, face])

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(send, faces))
    assert [[each["id"] for each in outcome["rejected"]] for outcome in outcomes] == [[face["id"]] for face in faces]


def test_a_body_that_grows_past_one_record_is_still_taken(api, key):
    events = [{"id": f"wide-{row}", "vector": [1] * DIM, "tags": {"k": "v"}} for row in range(2000)]
    events[-1]["id"] = new_face(api, key.manage)["id"]
    events = [event | {"id": "wide"} for event in events[:-1]] + events[-1:]
    outcome = api.post("events", key.camera, json.dumps(events, separators=(",", ":")).encode())
    assert (outcome["accepted"], [each["place"] for each in outcome["rejected"]]) == (1999, [1999])


def test_search_takes_what_kafka_takes(api, key):
    face = new_person(api, key)
    packed = np.array(face["vector"], "<f4").tobytes()
    for body in ({"vector": base64.b64encode(packed).decode()}, msgpack.packb({"vector": packed}), {"id": face["id"]}):
        found = [match["id"] for match in api.post("search", key.search, body)["matches"]]
        assert found == [face["id"]]
    array = [{"vector": [1]}, {"vector": face["vector"], "k": 1}, {"id": "nobody"}, {"op": "describe"}]
    short, reply, missing, description = api.post("search", key.search, array)
    assert (short["error"]["code"], missing["error"]["code"]) == ("bad_vector", "not_found")
    assert (reply["matches"][0]["person"], description["dim"]) == (face["person"], DIM)


def test_verify(api, key):
    face = new_person(api, key)
    assert api.post("verify", key.search, {"person": face["person"], "vector": near(face["vector"])})["verified"]
    assert not api.post("verify", key.search, {"person": face["person"], "vector": vector()})["verified"]
    assert api.call("POST", "verify", key.search, {"person": "nobody", "vector": vector()}).error == (404, "not_found")
    outcomes = [record["detail"] for record in audited(api, key, person=face["person"], action="verify")]
    assert outcomes == [{"verified": "no"}, {"verified": "yes"}]
