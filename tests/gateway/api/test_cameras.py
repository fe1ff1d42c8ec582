"""Cameras' health over HTTP."""

from tests.gateway.api.calls import vector
from tests.harness import wait_for


def test_a_camera_reports_its_health_and_can_be_forgotten(api, key):
    beat = {"op": "heartbeat", "camera": "side door", "state": "down", "cause": "no power"}
    outcome = api.post("sightings", key.camera, [{"id": "seen", "vector": vector()}, beat, beat | {"state": "well"}])
    assert (outcome["accepted"], [each["place"] for each in outcome["rejected"]]) == (2, [2])
    (camera,) = wait_for(lambda: api.get("cameras", key.monitor)["cameras"])
    status = api.get("status", key.monitor)
    assert (camera["state"], status["cameras"]) == ("down", [camera])
    assert {"level": "fail", "text": "Cameras: side door is down: no power"} in status["problems"]

    assert api.call("POST", "cameras/forget", key.manage, {"camera": "side door"}).status == 204
    assert api.call("POST", "cameras/forget", key.manage, {"camera": "side door"}).error == (404, "not_found")
    assert api.get("cameras", key.monitor) == {"cameras": []}
