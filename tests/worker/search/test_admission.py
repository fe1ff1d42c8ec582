"""A lane's backlog, on a simulated clock."""

from collections import deque
from math import inf

import numpy as np
import pytest

from faceleaf.worker.search.admission import MOST_HELD_BYTES, Backlog
from faceleaf.worker.search.jobs import Job
from faceleaf.worker.search.slow_lane import SlowBacklog


def job(at, timeout, held_bytes=1000, weight=1):
    return Job(None, at, [None], {}, answer_by=at + 0.9 * timeout, weight=weight, held_bytes=held_bytes)


def simulate(arrivals, timeout, cost, batch=16, stall=0.0):
    """How long each answered request took, and each refused one."""
    backlog, coming, now, answered, refused = Backlog(), deque(arrivals), 0.0, [], []
    while coming or backlog:
        now = max(now, 0 if backlog else coming[0])
        read = [job(coming.popleft(), timeout) for _ in iter(lambda: bool(coming) and coming[0] <= now, False)]  # noqa: B023
        turned_away = backlog.admit(read, now)
        taken, late = backlog.take(batch, now)
        refused += [now - each.read_at for each in turned_away + late]
        now, stall = now + cost * len(taken) + stall, 0
        answered += [now - each.read_at for each in taken]
    return np.array(answered), np.array(refused)


@pytest.mark.parametrize(("cost", "timeout", "batch"), [(0.001, 5, 256), (0.002, 0.5, 16), (0.2, 5, 1)])
@pytest.mark.parametrize("times", [5, 7])
def test_under_overload_most_of_capacity_is_answered_in_time_and_the_rest_is_refused_quickly(
    cost, timeout, batch, times
):
    seconds = 4 * timeout
    answered, refused = simulate(np.arange(0, seconds, cost / times), timeout, cost, batch)
    assert np.count_nonzero(answered < timeout) >= 0.95 * seconds / cost
    assert answered.max() < timeout
    assert np.quantile(refused, 0.9) < timeout / 10


def test_a_burst_that_can_be_answered_in_time_is_answered_whole_even_after_a_stall():
    answered, refused = simulate([0.0] * 10_000, timeout=5, cost=0.0002, stall=0.5)
    assert (len(answered), len(refused)) == (10_000, 0)


def test_the_end_of_a_burst_that_is_too_long_is_refused_long_before_its_timeout():
    answered, refused = simulate([0.0] * 10_000, timeout=5, cost=0.001)
    assert 3000 < len(answered) < 5000
    assert refused.max() < 0.5


def test_memory_is_bounded_however_patient_the_callers():
    backlog = Backlog()
    refused = backlog.admit([job(0, inf, 2**20) for _ in range(100)], 0)
    assert (backlog.held_bytes, len(refused)) == (MOST_HELD_BYTES, 100 - len(backlog))


def simulate_slow_lane(arrivals, timeout, turn_seconds):
    """`arrivals` are (time, turns of work). How long each finished job took, by its place."""
    backlog, coming, now, took, turns = SlowBacklog(), deque(enumerate(arrivals)), 0.0, {}, {}
    while coming or backlog:
        now = max(now, 0 if backlog else coming[0][1][0])
        while coming and coming[0][1][0] <= now:
            place, (at, work) = coming.popleft()
            turns[new := job(at, timeout, weight=300 * work)] = place, work
            backlog.admit([new], now)
        if chosen := backlog.next_turn(now)[0]:
            place, work = turns[chosen]
            now, turns[chosen] = now + turn_seconds, (place, work - 1)
            backlog.note_turn(chosen, (work - 1) / work)
            if work == 1:
                took[place] = now - chosen.read_at
    assert backlog.held_bytes == 0
    return took


@pytest.mark.parametrize("turns", [1, 10, 50])
def test_under_overload_costly_jobs_are_finished_and_not_all_begun(turns):
    seconds, cost = 60, 0.02 * turns
    took = simulate_slow_lane([(at, turns) for at in np.arange(0, seconds, cost / 6)], 5, 0.02)
    assert sum(each < 5 for each in took.values()) >= 0.95 * seconds / cost


def test_a_short_costly_job_neither_waits_for_a_long_one_nor_is_refused_for_it():
    took = simulate_slow_lane([(0, 2600), (1, 2), (20, 1)], 60, 0.02)
    assert took == pytest.approx({0: 52.06, 1: 0.04, 2: 0.02}, abs=0.021)
