"""Rules from the commands and the client to their alerts, on two workers that share the sightings."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pytest

from faceleaf.protocol import codec
from faceleaf.protocol.gallery import Topics
from faceleaf.store import keys
from tests.harness import random_faces, wait_for
from tests.worker.alerts.conftest import DIM

_seeds = count()


def new_faces(number=1):
    return random_faces(number, DIM, next(_seeds))


def alerts_for(gallery, vectors, camera):
    """Sends these sightings to both partitions in turn, and returns all of that camera's alerts."""
    for at, vector in enumerate(vectors):
        sighting = {"id": at, "vector": vector.tobytes(), "camera": camera}
        gallery.producer.send(gallery.topics.sightings, codec.encode(sighting), partition=at % 2)
    gallery.producer.flush()
    cluster, topic = gallery.cluster, gallery.cluster.topic(gallery.topics.sightings)
    ends = {partition: end for partition, end in cluster.ends(topic).items() if end}
    wait_for(lambda: ends.items() <= cluster.committed(Topics.group(topic.name), topic).items())
    return [alert for alert in gallery.client().alerts(since=0, seconds=0) if alert.sighting.camera == camera]


def listed(gallery, name):
    return next(rule for rule in json.loads(gallery.run("rule", "list", "--json").stdout) if rule["name"] == name)


def wait_until_followed(gallery, name):
    """Every rule has a metric once a worker knows it."""
    for worker in gallery.workers:
        wait_for(lambda worker=worker: f'rule="{name}"' in worker.get("/metrics")[1])


def test_staff_are_silent_and_each_stranger_raises_one_alert_over_both_workers(gallery):
    staff, first, second = new_faces(3)
    gallery.client().apply([{"id": "s", "vector": staff, "person": "Sam", "tags": {"watchlist": "staff"}}])
    assert not gallery.run("rule", "add", "staff", "--list", "staff", "--silent").stderr
    added = gallery.run("rule", "add", "unknown", "--unknown-to", "staff", "gests", "--camera", "back-*")
    assert "'gests'" in added.stderr and "'staff'" not in added.stderr
    wait_until_followed(gallery, "unknown")
    seen = [face + 0.2 * noise for face in (staff, first, second) for noise in new_faces(10)]
    alerts = alerts_for(gallery, seen, "back-door")
    assert sorted((int(each.sighting.id) // 10, each.rule, each.match) for each in alerts) == [
        (1, "unknown", None),
        (2, "unknown", None),
    ]
    assert alerts_for(gallery, seen, "front-door") == []
    assert 0 < gallery.redis.pttl(keys.key(gallery.name, "strangers")) <= 3660_000
    assert "a stranger: rule unknown" in gallery.run("alerts", "--since", "1d", "--seconds", 0).stdout
    gallery.run("verdict", alerts[0].alert_id, "wrong")
    wait_for(lambda: listed(gallery, "unknown")["wrong_share"] == 0.5)
    wait_for(lambda: gallery.workers[0].metric("faceleaf_rule_wrong_share", rule="unknown") == 0.5)

    assert "still raises alerts by loud" in gallery.run("rule", "add", "loud", "--list", "staff").stderr
    wait_until_followed(gallery, "loud")
    assert [(each.rule, each.person) for each in alerts_for(gallery, seen, "hall")] == [("loud", "Sam")]


def test_an_alert_names_an_unwatched_person_who_is_nearer(gallery):
    face, noise = new_faces(2)
    twin = {"id": "twin", "vector": face + 0.3 * noise, "person": "Twin"}
    gallery.client().apply([{"id": "w", "vector": face, "person": "Wanted", "tags": {"watchlist": "wanted"}}, twin])
    (alert,) = alerts_for(gallery, [twin["vector"]], "gate")
    assert (alert.person, alert.rule, alert.nearer.person, alert.nearer.id) == ("Wanted", None, "Twin", "twin")


def test_a_watch_with_an_end_is_shown_with_it_and_then_raises_nothing(gallery):
    (face,), client = new_faces(), gallery.client()
    client.apply([{"id": "guest", "vector": face, "person": "Guest"}])
    adding = "watchlist", "add", "Guest", "--list", "for a while", "--until"
    assert "in the past" in gallery.run(*adding, "2020-01-01", status=1).stderr
    gallery.run(*adding, "30d")
    (row,) = json.loads(gallery.run("watchlist", "show", "--list", "for a while", "--json").stdout)
    assert row["until"] / 1000 == pytest.approx(time.time() + 30 * 86_400, abs=600)
    assert len(alerts_for(gallery, [face], "in time")) == 1
    client.watch(person="Guest", watchlist="for a while", until=datetime.now(UTC) + timedelta(seconds=0.5))
    wait_for(lambda: not client.watchlists(watchlist="for a while"))
    assert alerts_for(gallery, [face], "too late") == []


def test_rules_that_are_added_at_once_all_stay_and_come_back_from_kafka_and_snapshots(
    new_gallery, tmp_path, monkeypatch
):
    monkeypatch.setattr("faceleaf.client.operations._LISTS_SECONDS", 0.1)
    gallery = new_gallery().create(DIM, partitions=1, max_distance=0.3)
    options, client = {"watchlist": "x", "hours": "22:00-06:00"}, gallery.client()
    with ThreadPoolExecutor() as pool:
        added = list(pool.map(lambda name: client.add_rule(name, **options), "abcd"))
    assert all(each.rule.timezone and "no worker answered" in each.warnings[0] for each in added)
    client.remove_rule("b")
    gallery.run("configure", "--alert-cooldown", 5)
    before = client.rules()
    assert sorted(rule.name for rule in before) == ["a", "c", "d"]
    gallery.run("export", tmp_path / "snapshot")
    gallery.redis.delete(*gallery.redis.scan_iter(keys.pattern(gallery.name)))
    gallery.run("create")
    copy = new_gallery()
    copy.run("restore", tmp_path / "snapshot")
    assert client.rules() == copy.client().rules() == before
    assert "no rule is named 'b'" in gallery.run("rule", "remove", "b", status=1).stderr
    gallery.run("configure", "--no-threshold")
    assert "without a threshold" in gallery.run("rule", "add", "e", "--list", "x", status=1).stderr


def test_a_rate_is_learnt_by_both_workers_together_and_outlasts_them(gallery):
    people = new_faces(20)
    gallery.client().apply(
        {"id": f"b{at}", "vector": face, "person": at, "tags": {"watchlist": "banned"}}
        for at, face in enumerate(people)
    )
    gallery.run("rule", "add", "rated", "--list", "banned", "--false-alert-rate", 0.001, "--camera", "till*")
    assert "learning (0 of 200 faces)  distance 0.3 (the gallery's)" in gallery.run("rule", "list").stdout
    wait_until_followed(gallery, "rated")
    alerts_for(gallery, new_faces(300), "till")
    for worker in gallery.workers:
        wait_for(lambda worker=worker: worker.metric("faceleaf_rule_learning", rule="rated") == 0)
    wait_for(lambda: listed(gallery, "rated")["faces_learnt"] > 280)  # by chance, a few count as the same face
    before = listed(gallery, "rated")
    assert (before["state"], before["threshold_kind"]) == ("active", "score")

    for worker in gallery.workers:
        worker.stop()
    # At a distance of 0.36, which is beyond the gallery's threshold, and waiting when the next worker starts.
    clear, noise = people[:2] / np.linalg.norm(people[:2], axis=1, keepdims=True), new_faces(2)
    noise = noise - clear * (noise * clear).sum(axis=1, keepdims=True)
    blurred = clear + 1.2 * noise / np.linalg.norm(noise, axis=1, keepdims=True)
    gallery.send(
        [{"id": 0, "vector": face.tobytes(), "camera": "till 2"} for face in blurred], 0, gallery.topics.sightings
    )
    worker = gallery.serve()
    alerts = alerts_for(gallery, [], "till 2")
    assert sorted((each.rule, each.person) for each in alerts) == [("rated", "0"), ("rated", "1")]
    assert all(each.match.distance > 0.3 for each in alerts)
    wait_for(lambda: worker.metric("faceleaf_rule_threshold", rule="rated") == pytest.approx(before["threshold"], 0.05))
    gallery.run("rule", "remove", "rated")
    wait_for(lambda: not gallery.redis.exists(keys.key(gallery.name, "learning")))
