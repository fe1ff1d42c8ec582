"""Sightings and alerts, on two workers that share them."""

import asyncio
import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from faceleaf import AsyncClient
from faceleaf.kafka import Record, SharedProducer
from faceleaf.protocol import codec
from faceleaf.protocol.gallery import Topics
from faceleaf.replica.metadata import MetadataCache
from faceleaf.store.cooldowns import Claim, claim_alerts
from faceleaf.worker.alerts import alerter
from faceleaf.worker.alerts.check import read_sightings
from faceleaf.worker.alerts.cooldowns import Cooldowns, RedisThread
from faceleaf.worker.alerts.learning import Learning
from faceleaf.worker.alerts.pictures import AlertPictures
from faceleaf.worker.gallery_state import GalleryState
from faceleaf.worker.outbox import Outbox
from tests.harness import random_faces, wait_for
from tests.kafka.raw import append_raw
from tests.replica.replicas import Replicated
from tests.worker.alerts.conftest import DIM

ALL_ALERTS = "alerts", "--since", "2020-01-01", "--seconds", 0
_seeds = count()


def new_faces(number=1):
    return random_faces(number, DIM, next(_seeds))


def checked_alerts(gallery, sighting_prefix):
    """(sighting's camera, person) of some alerts, once the workers have been through every sighting."""
    cluster, topic = gallery.cluster, gallery.cluster.topic(gallery.topics.sightings)
    ends = {partition: end for partition, end in cluster.ends(topic).items() if end}
    wait_for(lambda: ends.items() <= cluster.committed(Topics.group(topic.name), topic).items())
    alerts = gallery.client().alerts(since=0, seconds=0)
    return sorted(
        (alert.sighting.camera, alert.match.person) for alert in alerts if alert.sighting.id.startswith(sighting_prefix)
    )


@pytest.fixture(scope="module")
def client(gallery):
    return gallery.client()


def test_fifty_sightings_over_two_workers_raise_one_alert_for_each_person_and_camera(gallery, client):
    first, second, unwatched, stranger = new_faces(4)
    for number, photo in enumerate(first + 0.1 * new_faces(20)):
        client.upsert(f"first {number}", photo, person="First", tags={"watchlist": "banned"})
    client.upsert("second", second, person="Second", tags={"watchlist": ""})
    client.upsert("unwatched", unwatched, person="Staff")
    client.flush()
    before = [worker.metric("faceleaf_sightings_total") for worker in gallery.workers]
    for number, noise in enumerate(0.2 * new_faces(50)):
        for face in (first, unwatched, stranger, *([second] if number >= 25 else [])):
            client.sight(f"visit {number}", face + noise, camera="door")
    client.sight("visit elsewhere", first, camera="yard")
    client.flush()
    assert checked_alerts(gallery, "visit") == [("door", "First"), ("door", "Second"), ("yard", "First")]
    for worker, earlier in zip(gallery.workers, before, strict=True):
        assert worker.metric("faceleaf_sightings_total") > earlier
    assert not any(face_id.startswith("visit") for face_id in gallery.stored())


def test_an_alert_comes_in_its_sightings_encoding_and_holds_no_vector(gallery, client):
    (face,) = new_faces()
    client.upsert("unknown", face, tags={"watchlist": "vip"}, ref="s3://enrolled")
    client.flush()
    sighting = {"id": "as json", "vector": face.tolist(), "camera": "gate", "ref": "s3://frame", "person": "Ignored"}
    gallery.send(json.dumps(sighting).encode(), topic=gallery.topics.sightings)
    assert checked_alerts(gallery, "as json") == [("gate", None)]
    (value,) = [record.value for record in gallery.records(gallery.topics.alerts) if b"as json" in record.value]
    alert = json.loads(value)
    assert b"vector" not in value
    assert (alert["sighting"]["ref"], alert["match"]["ref"]) == ("s3://frame", "s3://enrolled")
    assert alert["match"]["distance"] == pytest.approx(0, abs=1e-5)
    assert "unnamed face unknown: watchlist vip, camera gate" in gallery.run(*ALL_ALERTS).stdout
    assert alert in map(json.loads, gallery.run(*ALL_ALERTS, "--json").stdout.splitlines())


def test_the_commands_put_a_person_on_the_watchlist_and_take_them_off(gallery, client):
    (face,) = new_faces()
    client.publish({"id": f"m{at}", "vector": v, "person": "Mal"} for at, v in enumerate(face + 0.1 * new_faces(2)))

    def watched():
        rows = json.loads(gallery.run("watchlist", "show", "--json").stdout)
        return [(row["id"], row["watchlist"]) for row in rows if row["person"] == "Mal"]

    def seen_at(camera):
        client.sight("mal", face, camera=camera)
        client.flush()
        return (camera, "Mal") in checked_alerts(gallery, "mal")

    assert not seen_at("before")
    gallery.run("watchlist", "add", "Mal", "--list", "banned")
    assert (watched(), seen_at("during")) == ([("m0", "banned"), ("m1", "banned")], True)
    gallery.run("watchlist", "remove", "--ids", "m0")
    assert watched() == []  # by id, it acts on the face and its person
    gallery.run("watchlist", "add", "--ids", "m1", "--list", "vip")
    assert watched() == [("m0", "vip"), ("m1", "vip")]
    gallery.run("watchlist", "remove", "Mal")
    assert (watched(), seen_at("after"), len(client.faces("Mal"))) == ([], False, 2)
    assert "no face has the name 'mal'" in gallery.run("watchlist", "add", "Mal", "mal", status=1).stderr
    assert watched() == []


@pytest.mark.parametrize("others", [0, 1, 15, 31])
def test_watching_changes_one_tag_and_nothing_else(gallery, client, others):
    (face,), name = new_faces(), f"tagged {others}"
    tags = {f"k{number}": "é" * 8 * number for number in range(others)}
    fields = {"camera": "c", "seen_at": 1_700_000_000_123, "quality": 0.1, "ref": "r\0", "expires_at": 9 * 10**12}
    client.upsert(name, face, tags={"watchlist": "old"} | tags, **fields)
    client.unwatch(name, "old")
    for watchlist in ("new", None, None, "", "né\0w" * 60):
        client.label(name, person := f"{name} {watchlist}"[:50])
        (client.unwatch if watchlist is None else client.watch)(name, watchlist)
        expected = tags | ({} if watchlist is None else {"watchlist": watchlist})
        (listed,) = client.faces(person)
        assert (listed.tags or {}) == expected
        assert {field: getattr(listed, field) for field in fields} == fields
        assert client.search(face, filter={"tags": expected}).matches[0].id == name
        assert client.search(face, filter={"tags": {"watchlist": "old"}}).matches == []
    assert np.array_equal(gallery.stored()[name][1], face)


def test_a_person_on_two_lists_raises_an_alert_for_each_also_with_a_later_face(gallery, client):
    early, later = new_faces(2)
    client.upsert("early", early, person="Twice", tags={"watchlist": "vip"})
    client.flush()
    gallery.send({"op": "watch", "person": "Twice", "watchlist": "staff"})
    client.upsert("later", later, person="Twice")
    client.sync()
    started_ms = int(time.time() * 1000)
    for face in (later, early):
        gallery.send({"id": "twice", "vector": face.tobytes(), "camera": "door"}, topic=gallery.topics.sightings)
    assert checked_alerts(gallery, "twice") == [("door", "Twice")] * 2
    alerts = [alert for alert in client.alerts(since=0, seconds=0) if alert.sighting.id == "twice"]
    assert sorted(alert.match.tags["watchlist"] for alert in alerts) == ["staff", "vip"]
    for alert in alerts:
        assert (alert.match.id, alert.match.watchlists) == ("later", ["vip", "staff"])
        assert alert.match.similarity == pytest.approx(1)
        assert started_ms <= alert.at <= time.time() * 1000 + 1


def test_no_record_keeps_a_later_sighting_from_its_alert(gallery, client):
    (face,), topic = new_faces(), gallery.topics.sightings
    client.upsert("after bad ones", face, person="Patient", tags={"watchlist": "x"})
    client.sync()
    good = {"id": "patient", "vector": face.tobytes(), "camera": "door"}
    bad = [None, b"\xc1", b"[" * 5000, {"op": "erase", "person": "Patient"}, good | {"vector": [float("nan")] * DIM}]
    offsets = [gallery.send(value, topic=topic, key=b"k")[1] for value in bad]
    append_raw(gallery.settings, topic, [(b"\xff", codec.encode(good), [(b"\xff", b"")])], 0)
    assert checked_alerts(gallery, "patient") == [("door", "Patient")]
    assert set(offsets) <= {entry["offset"] for entry in gallery.messages(gallery.topics.rejected)}


def test_a_fault_in_checking_one_record_costs_no_other_its_alert(new_gallery, monkeypatch):
    def faulty(records, settings):
        if any(record.offset == 1 for record in records):
            raise ZeroDivisionError
        return read_sightings(records, settings)

    monkeypatch.setattr(alerter, "read_sightings", faulty)
    gallery, faces = new_gallery().create(DIM, partitions=1, max_distance=0.3, alert_cooldown=0), new_faces()
    replica = Replicated(faces, lambda _: {"watches": ["x"]}).replica
    records = [Record("s", 0, at, 0, None, codec.encode({"id": at, "vector": faces.tobytes()}), []) for at in range(3)]
    state = GalleryState(gallery.name, MetadataCache(gallery.redis, gallery.name, lambda: False))
    with SharedProducer(gallery.settings) as producer, ThreadPoolExecutor(1) as thread:
        outbox, pictures = Outbox(producer, state), AlertPictures(state, thread)
        checker = alerter.Alerter(state, Learning(state), pictures, RedisThread())
        checker.open(outbox)
        assert checker.check(records, replica, 0) == 2
        outbox.confirm()
    assert sorted(alert["sighting"]["id"] for alert in gallery.messages(gallery.topics.alerts)) == ["0", "2"]
    assert [entry["offset"] for entry in gallery.messages(gallery.topics.rejected)] == [1]


def test_watching_an_erased_face_does_not_bring_it_back(client):
    (face,) = new_faces()
    client.upsert("gone", face, person="Gone")
    client.erase("Gone")
    client.watch("gone")
    assert client.search(face).matches == []


def test_the_asyncio_client_follows_alerts_and_can_be_cancelled(gallery):
    (face,), since = new_faces(), time.time() * 1000 - 1

    async def use():
        async with AsyncClient(settings=gallery.settings, timeout=60) as client:
            await client.upsert("awaited", face)
            await client.watch("awaited")
            await client.flush()
            await client.sight("async", face)
            alerts = client.alerts(since)
            alert = await anext(alerts)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(alerts), 0.05)
            return alert

    assert asyncio.run(use()).match.id == "awaited"


def test_the_cool_down_runs_from_the_last_alert_and_a_replay_gets_the_same_verdicts(gallery):
    store, times = gallery.store(), [0, 59_999, 60_000, 100_000, 30, 120_000]
    for attempt in ("first", "second"):
        claims = [Claim("p", 1_700_000_000_000 + at, str(at), f"{attempt}-{at}") for at in times]
        standing = claim_alerts(store, claims, 60_000, 10**6)
        assert [claim.alert_id for claim in standing] == [f"first-{at}" for at in (0, 0, 60_000, 60_000, 0, 120_000)]
        assert standing[3] == claims[2]._replace(alert_id="first-60000")
    at_once = [Claim("no cool-down", 10**8, sighting, sighting) for sighting in ("11", "1")]
    assert claim_alerts(store, at_once, 0, 10**8) == at_once


def test_each_visit_of_a_backlog_raises_its_alert_and_a_stopped_clock_loses_none(gallery):
    def alerting(subject, times):
        """By Redis's cool-downs, and by those of a worker that Redis does not answer."""
        claims = [Claim(subject, 10**12 + sent, str(at), str(at), sent - seen) for at, (sent, seen) in enumerate(times)]
        shared = claim_alerts(gallery.store(), claims, 60_000, 10**7)
        own = Cooldowns(None, SimpleNamespace(ask=lambda call: None)).decide(claims, 60_000)
        assert own == [claim.alert_id if claim in shared else None for claim in claims]
        return [int(each) for each in own if each]

    assert alerting("backlog", [(0, -600_000), (0, -590_000), (1, -300_000), (1, -595_000), (2, 0)]) == [0, 2, 4]
    assert alerting("stopped", [(0, 0), (30_000, 0), (61_000, 0)]) == [0, 2]


def test_a_backlog_from_a_camera_alerts_for_each_visit_of_a_watched_person_and_a_stranger(new_gallery):
    gallery, (known, stranger) = new_gallery().create(DIM, max_distance=0.3), random_faces(2, DIM).tolist()
    gallery.run("rule", "add", "strangers", "--unknown-to", "x")
    gallery.serve()
    gallery.client().apply([{"id": "f", "vector": known, "person": "Ann", "tags": {"watchlist": "x"}}])
    backlog = [
        {"id": f"{name} {seconds}", "vector": face, "camera": "door", "seen_at": 1_700_000_000_000 + 1000 * seconds}
        for seconds in (0, 10, 300)
        for name, face in (("known", known), ("stranger", stranger))
    ]
    gallery.send(backlog, topic=gallery.topics.sightings)
    alerts = wait_for(lambda: len(found := gallery.messages(gallery.topics.alerts)) >= 4 and found)
    assert {alert["sighting"]["id"] for alert in alerts} == {"known 0", "known 300", "stranger 0", "stranger 300"}


def test_a_crash_loses_no_alert_and_a_repeat_has_the_same_id(new_gallery):
    gallery, (face,) = new_gallery(kafka_session_timeout=2).create(DIM, partitions=1, max_distance=0.3), new_faces()
    client = gallery.client()
    client.upsert("f", face, person="Wanted", tags={"watchlist": "x"})
    client.flush()
    client.sight("s", face, camera="door")
    client.flush()
    for moment, sent in (("before", 0), ("after", 1)):
        worker = gallery.serve(wait=False, launcher=(sys.executable, "-m", "tests.worker.alerts.alert_crash", moment))
        assert worker.wait(240) == -signal.SIGKILL, worker.output()
        assert len(gallery.messages(gallery.topics.alerts)) == sent
    gallery.serve(wait=False)
    assert checked_alerts(gallery, "s") == [("door", "Wanted")]
    first, repeat = gallery.messages(gallery.topics.alerts)
    assert first["at"] < repeat["at"]
    assert first | {"at": 0, "behind_ms": 0} == repeat | {"at": 0, "behind_ms": 0}
