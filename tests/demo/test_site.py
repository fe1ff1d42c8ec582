"""The site that `demo --keep` leaves. tests/packaging runs the whole command."""

import random
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from faceleaf import limits
from faceleaf.demo import people, site
from tests.gateway.harness import GatewayProcess, add_key
from tests.harness import wait_for


@pytest.fixture(scope="module")
def lived_in(new_module_gallery):
    gallery = new_module_gallery().create(partitions=2, **site.SETTINGS.model_dump())
    worker, key = gallery.serve(wait=False), add_key(gallery, "manage")
    with GatewayProcess(gallery) as gateway:
        address, headers = f"{gateway.url}/v1/galleries/{gallery.name}/", {"Authorization": f"Bearer {key.secret}"}
        with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as http:
            worker.wait_ready()
            stage = SimpleNamespace(wait_until=lambda reached, what: wait_for(lambda: reached(None)))
            (made := site.Site(stage, client := gallery.client(), http, [key.secret])).fill()

            def get(path, **query):
                return http.get(path, params=query).raise_for_status().json()

            yield SimpleNamespace(step=made.step, client=client, http=http, get=get, operator=key.name)


def test_the_inbox_has_each_kind_of_alert_with_its_picture_and_earlier_ones_have_verdicts(lived_in):
    unhandled = lived_in.get("alerts", verdict="none")["alerts"]
    assert {alert["rule"] for alert in unhandled} == {"banned", "greet-guests", "back-door-stranger"}
    assert [alert["nearer"]["person"] for alert in unhandled if alert["nearer"]] == [people.STAFF_LOOKALIKE.name]
    assert all(lived_in.http.get("pictures/alert", params={"id": each["alert_id"]}).is_success for each in unhandled)
    for verdict in ("seen", "right", "wrong"):
        assert lived_in.get("alerts", verdict=verdict)["alerts"][0]["verdict"]["by"] == lived_in.operator
    assert [each.person for each in wait_for(lived_in.client.exclusions)] == [people.COURIER.resembles.name]


def test_every_other_screen_has_something(lived_in):
    assert {each.name: each.size for each in lived_in.client.lists()} == {"banned": 4, "guests": 3, "staff": 11}
    assert len(lived_in.client.visits(people.BANNED[1].name)) > 1
    assert lived_in.client.search(people.VISITORS[1].vector(np.random.default_rng(1), 0.6)).matches[1].person is None
    assert [each["camera"] for each in wait_for(lambda: lived_in.get("rejections")["rejections"])] == ["back-door"]
    assert {"watch", "verdict"} <= {record["action"] for record in lived_in.get("audit", limit=200)["records"]}
    cameras = wait_for(lambda: len(found := lived_in.get("cameras")["cameras"]) == 2 and found)
    assert [camera["state"] for camera in cameras] == ["up", "up"]
    assert [problem for problem in lived_in.get("status")["problems"] if problem["level"] == "fail"] == []


def test_alerts_keep_arriving_though_the_user_erases_someone(lived_in):
    before = lived_in.client.history().alerts[0]
    lived_in.client.erase(people.BANNED[0].name)
    wait_for(lambda: lived_in.step() or lived_in.client.history().alerts[0].time > before.time)


def test_drawn_faces_differ_and_fit_a_thumbnail():
    pictures = {people.drawn_face(seed, frame=random.Random(seed)) for seed in range(60)}
    assert len(pictures) == 60 and max(map(len, pictures)) <= limits.MAX_THUMBNAIL_BYTES
