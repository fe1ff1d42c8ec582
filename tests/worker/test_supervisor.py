"""What /healthz rests on."""

import time
from threading import Event
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from faceleaf.errors import Unavailable
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings
from faceleaf.worker import http
from faceleaf.worker.loop import ConsumerLoop
from faceleaf.worker.subscription import Subscription
from faceleaf.worker.supervisor import STUCK_SECONDS, Supervisor, Task, Wake
from tests.harness import wait_for


class Owner:
    name = None

    def __init__(self):
        self.faults, self.outages = [], []
        self.count_outage = self.outages.append

    def fail(self, _part, error):
        self.faults.append(error)


def later():
    return time.monotonic() + STUCK_SECONDS + 1


def test_a_step_that_never_returns_fails_the_health_probe():
    supervisor, entered, released = Supervisor(), Event(), Event()
    supervisor.start("lane", Task("search", lambda: entered.set() or (released.wait() and 600), Owner()))
    entered.wait()
    assert supervisor.why_stuck(time.monotonic()) is None

    worker = SimpleNamespace(metrics=list, why_not_healthy=lambda: supervisor.why_stuck(later()))
    with http.serving("127.0.0.1", 0, worker) as port:
        with pytest.raises(HTTPError) as refusal:
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/healthz")
        with refusal.value as response:
            assert (response.code, b"search has made no progress" in response.read()) == (503, True)

    released.set()
    wait_for(lambda: supervisor.why_stuck(later()) is None)
    supervisor.stop(5)


def test_an_outage_is_retried_and_counts_as_progress():
    owner, tries = Owner(), []

    def fail():
        tries.append(time.monotonic())
        raise Unavailable("Redis is down")

    supervisor = Supervisor()
    supervisor.start("lane", Task("mirror", fail, owner))
    wait_for(lambda: len(tries) >= 3)
    assert supervisor.why_stuck(tries[1] + STUCK_SECONDS) is None
    assert not owner.faults and owner.outages[0] == "mirror"
    supervisor.stop(5)


def test_so_does_each_gallery_that_waits_out_an_outage_within_one_step():
    loop, supervisor, waits_ended, released = ConsumerLoop(Settings()), Supervisor(), [], Event()

    def wait_for_redis():
        time.sleep(0.01)
        waits_ended.append(time.monotonic())
        if len(waits_ended) > 1:
            released.wait()
        raise Unavailable("Redis is frozen")

    for name in ("north", "south"):
        handler = SimpleNamespace(topic=name, wants_partitions=lambda: True, open=wait_for_redis, close=list)
        gallery = SimpleNamespace(name=name, topics=Topics(name), metrics=None, fleet=None)
        loop.add(Subscription("ingest", handler, gallery, Owner()))
    supervisor.start("lane", Task("ingest", loop.step, Owner()))
    try:
        wait_for(lambda: len(waits_ended) == 2)
        assert supervisor.why_stuck(waits_ended[0] + STUCK_SECONDS) is None
        assert "ingest has made no progress" in supervisor.why_stuck(later())
    finally:
        released.set()
        supervisor.stop(5)


def test_any_other_fault_goes_to_the_owner_and_spares_the_lanes_other_tasks():
    supervisor, owner, steps, wake = Supervisor(), Owner(), [], Wake()
    supervisor.start("lane", Task("ingest", lambda: 1 / 0, owner))
    other = supervisor.start("lane", Task("ingest", lambda: steps.append("step") or 600, Owner(), wake, steps.clear))
    wait_for(lambda: owner.faults and steps)
    wake.set()
    wait_for(lambda: len(steps) == 2)
    other.stop()
    wait_for(lambda: other.has_ended)
    supervisor.stop(5)
    assert (steps, [type(fault) for fault in owner.faults]) == ([], [ZeroDivisionError])
