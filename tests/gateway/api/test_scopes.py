"""What each kind of key may do."""

import json

import msgpack

from faceleaf.gateway.keys import SCOPES
from tests.gateway.api.calls import new_face, new_person, operations, stored, vector
from tests.gateway.harness import add_key


def test_every_operation_asks_for_its_scope_and_only_the_documented_are_open(api, key):
    is_open = {path for _, path, operation in operations(api) if not operation["security"]}
    assert is_open == {"/healthz", "/readyz", "/openapi.json", "/v1/session"}
    of_camera = set()
    for method, path, operation in operations(api):
        if operation["security"]:
            assert api.call(method, path).error == (401, "unauthorized")
            for scope in set(SCOPES) - set(operation["x-scopes"]):
                assert api.call(method, path, getattr(key, scope)).error == (403, "forbidden"), (path, scope)
            of_camera |= {path.rpartition("/")[2]} if "camera" in operation["x-scopes"] else set()
    assert of_camera == {"events", "sightings", "session", "galleries"}
    for op in ("people", "watchlists"):
        assert api.call("POST", "search", key.search, [{"op": "describe"}, {"op": op}]).error == (403, "forbidden")


WRAPPERS = {
    "JSON": lambda event: json.dumps(event).encode(),
    "msgpack": msgpack.packb,
    "byte order mark": lambda event: json.dumps(event).encode("utf-8-sig"),
    "escaped names": lambda event: json.dumps(event).replace("p", "\\u0070").encode(),
    "after a good one": lambda event: json.dumps([{"id": "smuggler", "vector": vector()}, event]).encode(),
    "Connect": lambda event: json.dumps({"schema": None, "payload": event}).encode(),
    "Debezium": lambda event: json.dumps({"op": "c", "after": event}).encode(),
    "registry": lambda event: (
        b"\0\0\0\0\1" + json.dumps({"schema": {}, "payload": {"op": "u", "after": event}}).encode()
    ),
}


def test_a_camera_decides_nothing_by_any_field_or_wrapper(api, key, gallery):
    face = new_person(api, key, tags={"watchlist": "staff"})
    own, who = {"id": "own", "vector": vector()}, {"person": face["person"]}
    undoing = [own | fields for fields in ({"tags": {"watchlist": "x"}}, {"replace": True}, {"readmit": True})]
    events = [
        own | who,
        *undoing,
        *({"op": op, "id": face["id"], "watchlist": "staff"} for op in ("watch", "unwatch")),
        {"op": "delete", "id": face["id"]},
        {"op": "label", "id": face["id"]},
        {"op": "update", "id": face["id"], "expires_at": 10**12},
        {"op": "rename", "to": "x"} | who,
        {"op": "erase"} | who,
    ]
    bodies = [wrap(event) for event in events for wrap in WRAPPERS.values()]
    bodies += [{"op": "d", "before": face}, face | {"__deleted": "true"}, face | {"__op": "d"}]
    before = [len(gallery.records(topic)) for topic in (gallery.topics.events, gallery.topics.sightings)]
    for body in bodies:
        assert api.call("POST", "events", key.camera, body).error == (403, "forbidden"), body[-80:]
    assert api.call("POST", "sightings", key.camera, {"op": "erase"} | who).error == (403, "forbidden")
    for event in (*undoing, events[-1]):
        assert api.call("POST", "events", key.enroll, event).error == (403, "forbidden")
    assert [len(gallery.records(topic)) for topic in (gallery.topics.events, gallery.topics.sightings)] == before


def test_workers_get_the_event_that_was_judged_and_not_its_wrapper(api, key, gallery):
    victim = new_person(api, key)
    inner = {"id": "nested", "vector": vector(), "before": victim, "after": {"op": "erase", "person": victim["person"]}}
    api.post("events", key.camera, WRAPPERS["Debezium"](inner))
    (sent,) = [message for message in gallery.messages(gallery.topics.events) if message.get("id") == "nested"]
    assert sent.keys() == {"op", "id", "vector", "gateway_key"}


def test_a_camera_touches_only_its_own_faces(api, key, gallery):
    second = add_key(gallery, "camera")
    of_first, of_operator = new_face(api, key.camera, camera="a"), new_face(api, key.manage, camera="a")
    for face in (of_first, of_operator):
        outcome = api.post("events", second, face | {"camera": "b", "gateway_key": key.camera.name})
        assert [each["code"] for each in outcome["rejected"]] == ["conflict"]
        assert stored(api, key, face["id"])["camera"] == "a"
    assert api.post("events", key.camera, of_first | {"camera": "c"})["accepted"] == 1
    assert stored(api, key, new_face(api, key.enroll, person="Eve")["id"])["person"] == "Eve"


def test_an_enrolling_key_touches_only_its_own_faces(api, key):
    labelled = new_face(api, key.camera)
    api.post("events", key.manage, {"op": "label", "id": labelled["id"], "person": "Lea"})
    for face in (labelled, new_person(api, key), new_face(api, key.camera)):
        before = stored(api, key, face["id"])
        outcome = api.post("events", key.enroll, face | {"person": "Mal", "vector": vector()})
        assert [each["code"] for each in outcome["rejected"]] == ["conflict"]
        assert stored(api, key, face["id"]) == before
    own = new_face(api, key.enroll, person="Jhon")
    assert api.post("events", key.enroll, own | {"person": "John"})["accepted"] == 1
    assert stored(api, key, own["id"])["person"] == "John"


def test_a_gallery_outside_the_pattern_does_not_exist(api, key, gallery):
    outsider, wide = add_key(gallery, "manage", galleries="shop-*"), add_key(gallery, "manage", galleries="*")
    assert api.get("/v1/galleries", outsider) == {"galleries": []}
    assert api.get("/v1/galleries", key.camera) == {"galleries": [gallery.name]}
    missing = api.call("GET", "/v1/galleries/absent/status", wide)
    assert missing.error == (404, "no_gallery")
    for method, path, _ in operations(api):
        if gallery.name in path:
            assert api.call(method, path, outsider).body == missing.body.replace(b"absent", gallery.name.encode())
