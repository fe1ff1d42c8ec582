"""Periodic jobs, and what /healthz rests on."""

import asyncio
import time
from collections import Counter
from math import inf
from threading import Event, Thread, get_ident
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from faceleaf.errors import Unavailable
from faceleaf.kafka import SharedProducer
from faceleaf.protocol.gallery import Topics
from faceleaf.settings import Settings
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker import http, periodic
from faceleaf.worker.health import STUCK_SECONDS, Backoff, why_stuck
from faceleaf.worker.loop import ConsumerLoop
from faceleaf.worker.periodic import Periodic, Timetable
from faceleaf.worker.subscription import Subscription
from tests.harness import wait_for


@pytest.fixture
def start():
    """Call it to run a job on an event loop of the test's own. It returns the job's future."""
    loop, timetable, ending = asyncio.new_event_loop(), Timetable(), asyncio.Event()

    def run():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(ending.wait())
            timetable.abandon()

    (thread := Thread(target=run)).start()
    yield lambda job, count=lambda _: None: asyncio.run_coroutine_threadsafe(timetable.repeat(job, count), loop)
    loop.call_soon_threadsafe(ending.set)
    thread.join()


@pytest.fixture
def released(start):
    yield (event := Event())
    event.set()


def later():
    return time.monotonic() + STUCK_SECONDS + 1


def test_a_step_that_never_returns_fails_the_health_probe(start, released):
    entered = Event()
    start(Periodic("search", lambda: entered.set() or (released.wait() and inf)))
    entered.wait()
    assert why_stuck(time.monotonic()) is None

    worker = SimpleNamespace(metrics=list, why_not_healthy=lambda: why_stuck(later()))
    with http.serving("127.0.0.1", 0, worker) as port:
        with pytest.raises(HTTPError) as refusal:
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/healthz")
        with refusal.value as response:
            assert (response.code, b"search has made no progress" in response.read()) == (503, True)

    released.set()
    wait_for(lambda: why_stuck(later()) is None)


def test_an_outage_is_retried_and_counts_as_progress(start):
    outages, tries = [], []

    def fail():
        tries.append(time.monotonic())
        raise Unavailable("Redis is down")

    running = start(Periodic("mirror/watch", fail), outages.append)
    wait_for(lambda: len(tries) >= 3)
    assert why_stuck(tries[1] + STUCK_SECONDS) is None
    assert not running.done() and outages[0] == "mirror"


def test_so_does_each_gallery_that_waits_out_an_outage_within_one_step():
    loop, waits_ended, released = ConsumerLoop("ingest", Settings(), SharedProducer(Settings())), [], Event()

    def wait_for_redis():
        time.sleep(0.01)
        waits_ended.append(time.monotonic())
        if len(waits_ended) > 1:
            released.wait()
        raise Unavailable("Redis is frozen")

    for name in ("north", "south"):
        handler = SimpleNamespace(topic=name, wants_partitions=lambda: True, open=wait_for_redis, close=list)
        gallery = SimpleNamespace(name=name, topics=Topics(name), metrics=Metrics())
        loop.add(Subscription("ingest", handler, gallery))
    loop.start()
    try:
        wait_for(lambda: len(waits_ended) == 2)
        assert why_stuck(waits_ended[0] + STUCK_SECONDS) is None
        assert "ingest has made no progress" in why_stuck(later())
    finally:
        released.set()
        loop.finish().result(30)


def test_any_other_fault_is_raised_and_spares_the_other_jobs_of_that_name(start):
    steps = []
    other = Periodic("ingest", lambda: steps.append("step") or inf, close=steps.clear)
    faulty, running = start(Periodic("ingest", lambda: 1 / 0)), start(other)
    assert isinstance(faulty.exception(30), ZeroDivisionError)
    wait_for(lambda: steps)
    other.wake.set()
    wait_for(lambda: len(steps) == 2)
    running.cancel()
    wait_for(lambda: not steps)


def test_a_job_is_closed_only_after_its_last_step(start, released):
    calls = []

    def step():
        calls.append("began")
        released.wait()
        calls.append("ended")
        return inf

    running = start(Periodic("rebuild", step, close=lambda: calls.append("closed")))
    wait_for(lambda: calls)
    running.cancel()
    time.sleep(0.1)
    released.set()
    wait_for(lambda: len(calls) == 3)
    assert calls == ["began", "ended", "closed"]


def test_jobs_that_keep_waiting_out_a_failure_leave_a_thread_to_the_others(start, released):
    retries, steps = [], []

    def fail_then_hang(outages):
        if outages:
            retries.append(outages)
            released.wait()
        raise Unavailable("no answer")

    for outages in (counts := [[] for _ in range(4)]):
        start(Periodic("settle", lambda own=outages: fail_then_hang(own)), outages.append)
    wait_for(lambda: len(retries) >= 2 and all(counts))
    start(Periodic("settle", lambda: steps.append(None) or 0.05))
    wait_for(lambda: len(steps) > 5)
    assert len(retries) == 2


def test_routine_calls_go_round_a_few_at_a_time_on_one_thread(start, monkeypatch):
    monkeypatch.setattr(periodic, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(periodic, "_MOST_ROUNDS", inf)
    calls, threads, began = Counter(), set(), time.monotonic()

    def step(number):
        calls[number] += 1
        threads.add(get_ident())
        return inf

    for number in range(40):
        start(Periodic("gallery", lambda own=number: step(own), every=0.02))
    wait_for(lambda: len(calls) == 40 and min(calls.values()) >= 3)
    assert calls.total() <= 40 + 5 * (time.monotonic() - began) / 0.02
    assert len(threads) == 1


def test_a_blocked_routine_step_holds_up_no_other_job(start, released):
    entered, steps = Event(), []
    start(Periodic("gallery", lambda: entered.set() or (released.wait() and inf)))
    entered.wait()
    start(Periodic("kafka", lambda: steps.append(None) or inf, every=0.02))
    wait_for(lambda: len(steps) > 3)


def test_a_step_is_not_lost_when_no_thread_can_be_started(start, monkeypatch):
    refusals, run_sync, steps = [RuntimeError("can't start new thread")] * 2, periodic.to_thread.run_sync, []

    async def refuse_at_first(*arguments, **options):
        if refusals:
            raise refusals.pop()
        await run_sync(*arguments, **options)

    job = Periodic("mirror", lambda: steps.append(None) or inf)
    start(job)
    wait_for(lambda: steps)
    monkeypatch.setattr(periodic.to_thread, "run_sync", refuse_at_first)
    job.wake.set()
    wait_for(lambda: len(steps) == 2)


def test_pauses_double_up_to_a_limit_and_start_again():
    backoff = Backoff(1, 4)
    assert [backoff.next_pause() for _ in range(4)] == [1, 2, 4, 4]
    backoff.reset()
    assert backoff.next_pause() == 1
    forgetful = Backoff(1, 4, forget_after=-1)
    assert [forgetful.next_pause() for _ in range(2)] == [1, 1]
