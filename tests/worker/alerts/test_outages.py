"""Alerts while ingest or Redis is out of order. The gallery has a memory budget, so its index holds no vector."""

import os
import signal
from contextlib import contextmanager
from itertools import count

import pytest
from pydantic import SecretStr

from faceleaf.local import RedisServer
from faceleaf.protocol.gallery import Topics
from tests.harness import freeze, random_faces, wait_for

DIM = 64
_faces = (random_faces(1, DIM, seed)[0].tobytes() for seed in count())


@contextmanager
def frozen(process):
    freeze(process.pid)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


class Site:
    """One ingest worker, one search worker, and a Redis of their own."""

    def __init__(self, gallery, redis):
        self.gallery, self.redis, self.client = gallery, redis, gallery.client()
        self.ingest, self.search = (gallery.serve(role, wait=False) for role in ("ingest", "search"))
        for worker in gallery.workers:
            worker.wait_ready()

    def enrol(self, person, watchlist=None):
        vector = next(_faces)
        self.gallery.send({"id": person, "vector": vector, "person": person})
        last = {"op": "watch" if watchlist else "unwatch", "person": person, "watchlist": watchlist}
        self.client.search(vector, after=[self.gallery.send(last)])
        return vector

    def sight(self, name, vector, camera="door"):
        sighting = {"id": name, "vector": vector, "camera": camera}
        return self.gallery.send(sighting, topic=self.gallery.topics.sightings)[1]

    def alerts(self, name):
        """Repeats included."""
        return [alert for alert in self.gallery.messages(self.gallery.topics.alerts) if alert["sighting"]["id"] == name]

    def is_committed(self, offset):
        topic = self.gallery.cluster.topic(self.gallery.topics.sightings)
        return self.gallery.cluster.committed(Topics.group(topic.name), topic).get(0, 0) > offset


@pytest.fixture(scope="module")
def site(new_module_gallery, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), options={"appendfsync": "always"}) as redis:
        gallery = new_module_gallery(redis=SecretStr(redis.url), kafka_session_timeout=30)
        yield Site(gallery.create(DIM, partitions=1, max_distance=0.3, memory_budget=2**30), redis)


def test_a_worker_that_is_behind_alerts_on_what_it_knows_and_commits_after_a_second_check(site):
    known, newly_watched = site.enrol("Known", "banned"), site.enrol("Newcomer")
    with frozen(site.ingest):
        site.gallery.send({"op": "watch", "person": "Newcomer", "watchlist": "banned"})
        site.gallery.send({"op": "rename", "person": "Known", "to": "Renamed"})
        first = site.sight("behind", newly_watched)
        last = site.sight("behind", known)
        (early,) = wait_for(lambda: site.alerts("behind"), every=0.2)
        assert early["match"]["person"] == "Known"
        assert early["behind_ms"] >= 400
        wait_for(lambda: site.search.metric("faceleaf_mirror_staleness_seconds") > 3)  # past a round of commits
        assert not site.is_committed(first)
    wait_for(lambda: site.is_committed(last), every=0.2)
    assert [alert["match"]["person"] for alert in site.alerts("behind")] == ["Known", "Newcomer"]
    assert site.search.metric("faceleaf_sightings_behind_total") == 2


@contextmanager
def full(site):
    site.gallery.redis.config_set("maxmemory", 1)
    try:
        yield
    finally:
        site.gallery.redis.config_set("maxmemory", 0)


@contextmanager
def down(site):
    site.redis.stop()
    try:
        yield
    finally:
        site.redis.start()


@pytest.mark.parametrize("fault", ["full", "frozen", "down"])
def test_alerts_and_cool_downs_go_on_without_redis(site, fault):
    vector = site.enrol(fault, "banned")
    site.sight(fault, vector, "before")
    wait_for(lambda: site.alerts(fault), every=0.2)
    with {"full": full(site), "frozen": frozen(site.redis), "down": down(site)}[fault]:
        site.gallery.send({"id": f"waits while {fault}", "vector": next(_faces)})
        for camera in ("before", "during", "during", "last"):
            last = site.sight(fault, vector, camera)
        wait_for(lambda: len(site.alerts(fault)) >= 3, every=0.2)
        assert not site.is_committed(last)
    wait_for(lambda: site.is_committed(last), every=0.2)
    assert [alert["sighting"]["camera"] for alert in site.alerts(fault)] == ["before", "during", "last"]


def test_rules_go_on_without_redis(site):
    staff, banned, stranger = site.enrol("Sam", "staff"), site.enrol("Mal", "rated"), next(_faces)
    site.client.add_rule("staff", watchlist="staff", silent=True)
    site.client.add_rule("rated", watchlist="rated", false_alert_rate=0.001)
    site.client.add_rule("unknown", unknown_to=["staff", "rated"], cameras=["yard"])
    wait_for(lambda: 'rule="unknown"' in site.search.get("/metrics")[1])
    site.sight("ruled", stranger, "yard")
    wait_for(lambda: site.alerts("ruled"), every=0.2)
    with frozen(site.redis):
        for vector in (staff, stranger, next(_faces), banned):
            last = site.sight("ruled", vector, "yard")
        wait_for(lambda: len(site.alerts("ruled")) >= 3, every=0.2)
    wait_for(lambda: site.is_committed(last), every=0.2)
    assert sorted(alert["rule"] for alert in site.alerts("ruled")) == ["rated", "unknown", "unknown"]
