"""Heartbeats, from any camera to everything that shows its health."""

import json
import time

import pytest

from faceleaf import limits
from faceleaf.errors import BadField
from faceleaf.protocol.cameras import CameraHealth, Heartbeat
from faceleaf.store import cameras
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.cameras import MOST_LABELS, show_cameras
from tests.harness import wait_for


def listed(gallery):
    return {each["camera"]: each for each in json.loads(gallery.run("cameras", "list", "--json").stdout)}


def record(store, seconds_ago, camera, state="up", **fields):
    at = round((time.time() - seconds_ago) * 1000)
    cameras.record(store, {camera: (at, Heartbeat(camera, state, **fields))})
    return at


def test_trouble_shows_everywhere_and_a_stopped_camera_raises_nothing(new_gallery):
    gallery = new_gallery().create()  # with no threshold, so that every sighting would be refused
    worker, client, odd = gallery.serve(), gallery.client(), 'yard "1"\x1b[2J'
    client.heartbeat("front", lag_ms=40, last_face_at=1_800_000_000_000)
    client.heartbeat("slow", lag_ms=6000)
    client.heartbeat("summer", "stopped")
    with pytest.raises(BadField, match="state"):
        client.heartbeat("front", "silent")
    down = {"op": "heartbeat", "camera": odd, "state": "down", "cause": "no power", "firmware": 3}
    gallery.send(json.dumps([{"op": "heartbeat", "state": "up"}, down]).encode(), topic=gallery.topics.sightings)
    record(gallery.store(), 31, "dead")

    wait_for(lambda: len(listed(gallery)) == 5)
    found = listed(gallery)
    states = {"front": "up", "slow": "up", "summer": "stopped", odd: "down", "dead": "silent"}
    assert {name: each["state"] for name, each in found.items()} == states
    assert (found["front"]["lag_ms"], found["front"]["last_face_at"]) == (40, 1_800_000_000_000)
    (rejection,) = wait_for(lambda: gallery.messages(gallery.topics.rejected))
    assert "camera" in rejection["message"] and rejection["place"] == 0

    for printed in (gallery.run("status").stdout, gallery.run("doctor", status=1).stdout):
        assert all(text in printed for text in ("dead is silent", "slow lags by 6 s", "is down: no power"))
        assert not any(text in printed for text in ("front", "summer", "\x1b[2J"))
    wait_for(lambda: worker.get("/metrics")[1].count("faceleaf_camera_up{") == 4, every=0.3)
    assert [worker.metric("faceleaf_camera_up", camera=name) for name in ("front", odd, "dead")] == [1, 0, 0]
    assert worker.metric("faceleaf_camera_lag_seconds", camera="slow") == 6

    gallery.run("cameras", "forget", "dead")
    assert "no camera has reported as 'dead'" in gallery.run("cameras", "forget", "dead", status=1).stderr
    wait_for(lambda: 'camera="dead"' not in worker.get("/metrics")[1], every=0.3)


def test_a_state_dates_from_its_first_heartbeat_and_an_old_heartbeat_changes_nothing(new_gallery, monkeypatch):
    store = new_gallery().create().store()

    def health():
        return [(each.camera, each.state, each.since, each.last_face_at) for each in cameras.health(store)]

    record(store, 100, "door", last_face_at=10**12)
    last = record(store, 90, "door")
    assert health() == [("door", "silent", last, 10**12)]
    back = record(store, 20, "door")
    record(store, 10, "door")
    record(store, 15, "door", "down")
    assert health() == [("door", "up", back, 10**12)]

    monkeypatch.setattr(limits, "MAX_CAMERAS", 2)
    stopped = record(store, 1000, "gate", "stopped")
    record(store, 0, "one too many")
    down = record(store, 0, "door", "down")
    assert health() == [("door", "down", down, 10**12), ("gate", "stopped", stopped, None)]


def test_labels_are_bounded_and_hide_no_camera_that_is_down():
    metrics = Metrics()
    show_cameras(
        metrics, [*(CameraHealth(str(name), "up", 0, 0) for name in range(999)), CameraHealth("z", "down", 0, 0)]
    )
    (family,) = metrics.camera_up.collect()
    assert len(family.samples) == MOST_LABELS
    assert [sample.labels for sample in family.samples if not sample.value] == [{"camera": "z"}]
