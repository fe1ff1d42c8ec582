"""One worker for many galleries."""

import json
import secrets
from pathlib import Path

import pytest

from faceleaf.admin.galleries import check_pattern
from faceleaf.errors import BadField
from faceleaf.worker.turns import Turns
from tests.harness import random_faces, wait_for

FACES = random_faces(4)


class Sites:
    def __init__(self, new_gallery):
        self._new, self.prefix = new_gallery, f"site-{secrets.token_hex(3)}-"
        self.a, self.b = self.create("a"), self.create("b")
        self.worker = self.a.serve("all", "--galleries", f"{self.prefix}*")

    def create(self, name):
        return self._new(gallery=self.prefix + name).create(partitions=1, max_distance=0.1, alert_cooldown=0)

    def probe(self, gallery):
        return self.worker.get(f"/readyz/{gallery.name}")

    def wait_ready(self, gallery):
        wait_for(lambda: self.probe(gallery)[0] == 200, seconds=120, every=0.1)

    def threads_and_files(self):
        return [len(list(Path(f"/proc/{self.worker.pid}/{kind}").iterdir())) for kind in ("task", "fd")]


@pytest.fixture(scope="module")
def sites(new_module_gallery):
    return Sites(new_module_gallery)


def found(client, face):
    return [match.person for match in client.search(face).matches]


def sight(gallery, name, face):
    gallery.send({"id": name, "vector": face.tobytes()}, topic=gallery.topics.sightings)


def alerted(gallery):
    return [(alert["sighting"]["id"], alert["match"]["person"]) for alert in gallery.messages(gallery.topics.alerts)]


def test_no_answer_alert_or_metric_crosses_over(sites):
    a, b = sites.a.client(), sites.b.client()
    a.upsert("same-id", FACES[0], person="Ann")
    b.upsert("same-id", FACES[1], person="Bob")
    a.watch("same-id")
    b.watch("same-id")
    assert [found(client, face) for client in (a, b) for face in FACES[:2]] == [["Ann"], [], [], ["Bob"]]

    for gallery in (sites.a, sites.b):
        sight(gallery, "first", FACES[0])
        sight(gallery, "second", FACES[1])
    sites.a.send(b"no event")
    wait_for(lambda: sites.worker.metric("faceleaf_sightings_total") == 4 and alerted(sites.a) and alerted(sites.b))
    assert (alerted(sites.a), alerted(sites.b)) == ([("first", "Ann")], [("second", "Bob")])
    wait_for(lambda: sites.a.messages(sites.a.topics.rejected))
    assert not sites.b.messages(sites.b.topics.rejected)
    assert [sites.worker.metric("faceleaf_rejections_total", gallery=each.name) for each in (sites.a, sites.b)] == [
        1,
        0,
    ]

    def listed():
        rows = {row["gallery"]: row for row in json.loads(sites.a.run("galleries", "--json").stdout)}
        return rows[sites.b.name]["faces"], rows[sites.b.name]["ready_workers"]

    wait_for(lambda: listed() == (1, 1))  # the registry hears of readiness just after the probe does


def test_galleries_come_and_go_without_more_threads_or_connections(sites):
    before, others = sites.threads_and_files(), [sites.create(name) for name in "cdef"]
    for gallery in others:
        client = gallery.client()
        client.upsert("x", FACES[2], person=gallery.name)
        assert found(client, FACES[2]) == [gallery.name]
    assert sites.threads_and_files()[1] <= before[1] + 6  # a pool opens connections as its threads overlap
    wait_for(lambda: sites.threads_and_files()[0] <= min(before[0] + 1, 34))  # a thread ends after ten idle seconds

    for gallery in others:
        gallery.run("drop", "--yes")
    wait_for(lambda: len(sites.worker.logged("gallery dropped")) == 4)
    wait_for(lambda: others[0].name not in sites.worker.get("/metrics")[1])
    assert sites.worker.get("/readyz")[0] == 200 and sites.a.client().describe().dim == 16
    wait_for(lambda: not list(sites.a.redis.scan_iter(f"faceleaf:{{{sites.prefix}[c-f]:*")))


def test_a_gallery_that_waits_for_an_operator_stops_no_other(sites):
    broken = sites.create("broken")
    client = broken.client()
    client.upsert("kept", FACES[3], person="Kim")
    assert found(client, FACES[3]) == ["Kim"]
    broken.cluster.delete_topics([broken.topics.events])
    wait_for(lambda: broken.topics.events not in broken.cluster.topic_names())
    broken.cluster.create_topic(broken.topics.events, 1, None, {"message.timestamp.type": "LogAppendTime"})

    wait_for(lambda: "faceleaf reattach" in sites.probe(broken)[1], seconds=120)
    assert sites.worker.metric("faceleaf_ready", gallery=broken.name) == 0
    wait_for(lambda: "faceleaf reattach" in broken.run("status").stdout)
    healthy = sites.b.client()
    healthy.upsert("meanwhile", FACES[3], person="Mia")
    assert found(healthy, FACES[3]) == ["Mia"]
    assert sites.worker.get("/readyz")[0] == sites.worker.get("/healthz")[0] == 200

    broken.run("reattach", "--yes")
    sites.wait_ready(broken)
    assert found(broken.client(), FACES[3]) == ["Kim"]


def test_a_gallery_that_can_send_no_alert_or_rejection_stops_no_other_and_loses_none(sites):
    mute, other = sites.a, sites.b
    before, lost = alerted(other), [mute.topics.alerts, mute.topics.rejected]
    mute.cluster.delete_topics(lost)
    wait_for(lambda: not mute.cluster.existing(lost))
    _, offset = mute.send([{"op": "unknown"}, {"id": "behind", "vector": FACES[2].tobytes(), "person": "Bea"}])
    sight(mute, "unheard", FACES[0])
    for part in ("ingest", "watchlist"):
        wait_for(lambda part=part: sites.worker.metric("faceleaf_errors_total", gallery=mute.name, part=part))
    sight(other, "heard", FACES[1])
    other.send({"id": "stored", "vector": FACES[2].tobytes()})
    wait_for(lambda: alerted(other) == [*before, ("heard", "Bob")] and "stored" in other.stored())
    assert "behind" not in mute.stored()

    mute.create(partitions=1, max_distance=0.1, alert_cooldown=0)
    wait_for(lambda: ("unheard", "Ann") in alerted(mute) and "behind" in mute.stored())
    assert {notice["offset"] for notice in mute.messages(mute.topics.rejected)} == {offset}


def test_a_second_fleet_waits_and_then_repeats_no_alert(sites):
    gallery = sites.create("shared")
    gallery.client().upsert("w", FACES[0], person="Wes")
    (client := gallery.client()).watch("w")
    assert found(client, FACES[0]) == ["Wes"]
    second = gallery.serve(wait=False)
    wait_for(lambda: "another --gallery" in second.get("/readyz")[1], seconds=120)
    sight(gallery, "before", FACES[0])
    wait_for(lambda: alerted(gallery))
    assert (second.metric("faceleaf_sightings_total"), second.logged("writing the gallery")) == (0, [])

    sites.worker.stop()
    second.wait_ready()
    sight(gallery, "after", FACES[0])
    wait_for(lambda: len(alerted(gallery)) > 1)
    assert alerted(gallery) == [("before", "Wes"), ("after", "Wes")]
    gallery.send({"id": "later", "vector": FACES[1].tobytes()})
    wait_for(lambda: "later" in gallery.stored())


@pytest.mark.parametrize("pattern", ["*", "site-?", "*-eu", "[!a-y]*", "a[0-9][-_]"])
def test_patterns_that_some_name_matches(pattern):
    check_pattern(pattern)


@pytest.mark.parametrize("pattern", ["", "Site*", "a.*", "-*", "a[", "[A-Z]", "a,b", "?" * 64])
def test_patterns_that_no_name_matches(pattern):
    with pytest.raises(BadField, match="no gallery could match"):
        check_pattern(pattern)


def test_turns_go_in_the_order_of_asking():
    turns, (a, b, c) = Turns(), [object() for _ in range(3)]
    assert [turns.take(who) for who in (a, b, c, a)] == [True, False, False, True]
    turns.leave(a)
    assert [turns.take(who) for who in (a, c, b)] == [False, False, True]
