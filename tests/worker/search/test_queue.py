"""The queue under overload, on a simulated clock; and long scans on their executor."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from math import inf
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from faceleaf.errors import NotFound
from faceleaf.protocol.replies import Failure
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.request_memory import MOST_BYTES, RequestMemory
from faceleaf.worker.search.answering import LongScans
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.queue import DeadlineQueue
from tests.harness import wait_for


def job(at, timeout, held_bytes=1000, requests=1):
    asked = dict.fromkeys(range(requests))
    return Job(None, at, [None] * requests, asked, answer_by=at + 0.9 * timeout, cost=1, held_bytes=held_bytes)


def code(job):
    return job.answers[-1].error.code


def simulate(arrivals, timeout, seconds_each, batch=16, stall=0.0):
    """Returns when each answered request came and how long it took, and how long each refused one took."""
    queue, coming, now, answered, refused = DeadlineQueue(RequestMemory()), deque(arrivals), 0.0, [], []
    while coming or queue:
        now = max(now, 0 if queue else coming[0])
        while coming and coming[0] <= now:
            queue.add([job(coming.popleft(), timeout)], now)
        taken, late = queue.take(batch, now)
        assert {code(each) for each in late} <= {"overloaded"}
        refused += [now - each.read_at for each in late]
        now, stall = now + seconds_each * len(taken) + stall, 0
        answered += [(each.read_at, now - each.read_at) for each in taken]
    assert queue.memory.held_bytes == 0
    return *np.transpose(answered), np.array(refused)


@pytest.mark.parametrize(
    ("seconds_each", "timeout", "batch"), [(0.004, 5, 64), (0.002, 0.5, 16), (0.2, 5, 1), (1, 5, 1)]
)
@pytest.mark.parametrize("times", [5, 7])
def test_under_overload_most_of_capacity_is_answered_in_time_and_the_rest_is_refused(
    seconds_each, timeout, batch, times
):
    seconds = 4 * timeout
    _, took, refused = simulate(np.arange(0, seconds, seconds_each / times), timeout, seconds_each, batch)
    assert np.count_nonzero(took < timeout) >= 0.95 * seconds / seconds_each
    assert took.max() < timeout
    assert 0 < refused.max() < timeout


def test_service_is_normal_within_one_timeout_of_a_flood():
    came, took, _ = simulate([*np.arange(0, 8, 0.002 / 7), *np.arange(8, 12, 0.125)], timeout=2, seconds_each=0.002)
    assert took[came >= 10] == pytest.approx([0.002] * 16)


def test_a_burst_that_can_be_answered_in_time_is_answered_whole_even_after_a_stall():
    _, took, refused = simulate([0.0] * 10_000, timeout=5, seconds_each=0.0002, stall=0.5)
    assert (len(took), len(refused)) == (10_000, 0)


def test_the_end_of_a_burst_that_is_too_long_is_refused_before_its_timeout():
    _, took, refused = simulate([0.0] * 10_000, timeout=5, seconds_each=0.001)
    assert 3000 < len(took) < 5000
    assert refused.max() < 4


@pytest.mark.parametrize(("seconds_a_mib", "mib"), [(0.001, 32), (0.05, 10), (10, 4)])
def test_a_queue_has_room_for_half_a_second_of_work_within_its_bounds(seconds_a_mib, mib):
    queue = DeadlineQueue(RequestMemory())
    for _ in range(200):
        queue.note_answered([job(0, 5, 2**20)], seconds_a_mib)
    queue.add([job(0, 5, 2**20)], 0)
    assert queue.room / 2**20 == pytest.approx(mib - 1, abs=0.01)


def test_a_patient_job_gets_its_turn_while_impatient_ones_keep_the_worker_busy():
    queue, answered = DeadlineQueue(RequestMemory()), []
    queue.add([patient := job(0, 60), job(0, 5)], 0)
    for now in range(60):
        queue.add([job(now, 5)], now)
        answered += queue.take(1, now)[0]
    assert patient in answered


def test_only_a_job_that_has_started_gets_more_time_when_it_is_put_back():
    queue, jobs = DeadlineQueue(RequestMemory()), [job(0, 10), job(0, 10)]
    queue.add(jobs, 0)
    jobs[1].has_started = True
    for each in queue.take(inf, 0)[0]:
        queue.put_back(each)
    assert queue.take(inf, 8) == ([jobs[1]], [jobs[0]])


def test_the_least_patient_go_first_and_equals_in_their_order():
    queue, jobs = DeadlineQueue(RequestMemory()), [job(0, 60), job(1, 5), job(1, 5), job(2, 1)]
    queue.add(jobs, 2)
    assert queue.take(inf, 2) == ([jobs[3], jobs[1], jobs[2], jobs[0]], [])


class Answerer:
    """Answers one request a turn, once `go` is set. A request that is an exception is raised."""

    def __init__(self):
        self.go, self.began, self.replied, self.had_time = Event(), Event(), [], []

    def answer_part(self, jobs, has_time):
        job = jobs[0]
        job.has_started = True
        self.began.set()
        self.go.wait()
        self.had_time.append(has_time())
        place, request = next(iter(job.open.items()))
        if request:
            raise request
        job.settle(place, Failure.of(NotFound("nobody")))

    def reply(self, jobs):
        self.replied += jobs


@pytest.fixture
def answerer():
    return Answerer()


@pytest.fixture
def new_scans(answerer):
    """Each call is for another gallery. They share one thread."""
    with ThreadPoolExecutor(1) as executor:
        yield lambda: LongScans(SimpleNamespace(fleet=Fleet()), answerer, executor)
        answerer.go.set()


def test_a_long_job_gives_way_to_a_more_urgent_one_and_to_another_gallery(new_scans, answerer):
    now, own, others = time.monotonic(), new_scans(), new_scans()
    long, urgent, elsewhere = job(now, 600, requests=50), job(now, 300), job(now, 900)
    own.add([long], now)
    answerer.began.wait()
    own.add([urgent], now)
    others.add([elsewhere], now)
    assert set(own.unanswered()) == {long, urgent}
    answerer.go.set()
    wait_for(lambda: not own.unanswered())
    assert answerer.replied == [elsewhere, urgent, long]
    assert {answer.error.code for answer in long.answers} == {"not_found"}


def test_memory_is_bounded_however_patient_the_callers(new_scans, answerer):
    now, scans = time.monotonic(), new_scans()
    scans.add([job(now, 600, 2**20) for _ in range(100)], now)
    answerer.began.wait()
    assert sum(each.held_bytes for each in scans.unanswered()) == MOST_BYTES
    assert [code(each) for each in answerer.replied] == ["overloaded"] * (100 - len(scans.unanswered()))


def test_a_scan_that_raises_fails_alone(new_scans, answerer):
    now, scans = time.monotonic(), new_scans()
    poison, good = job(now, 600), job(now, 600)
    poison.open[0] = KeyError()
    answerer.go.set()
    scans.add([poison, good], now)
    wait_for(lambda: not scans.unanswered())
    assert [code(each) for each in answerer.replied] == ["internal", "not_found"]


def test_a_scan_that_is_left_to_another_worker_stops_and_sends_no_reply(new_scans, answerer):
    now, scans = time.monotonic(), new_scans()
    scans.add([job(now, 600), job(now, 600)], now)
    answerer.began.wait()
    scans.clear()
    scans.add([later := job(now, 600)], now)
    answerer.go.set()
    wait_for(lambda: not scans.unanswered())
    assert (answerer.had_time, answerer.replied) == ([False, True], [later])
