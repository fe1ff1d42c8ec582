"""What a worker does about the requests that wait in Kafka. It has 1 s of work in hand, from 1,000 bytes of records."""

from types import SimpleNamespace

import pytest

from faceleaf.worker.search.shedding import Shedding

BACKLOG = SimpleNamespace(expected_wait=lambda _: 1.0, held_bytes=2000, most_bytes=2**20)
GROWING = [0.1 * step for step in range(40)]


def admitted(*timeouts):
    shedding = Shedding()
    for now, timeout in enumerate(timeouts):
        shedding.note_admitted(timeout, now, wait=1)
    return shedding


def shares(shedding, ages, unread_seconds):
    last_wait = shedding.last_wait(BACKLOG, 1000 * unread_seconds, now=0)
    return [shedding.share_to_skip(0, age, 1, last_wait) if last_wait else 0 for age in ages]


def test_nothing_is_shed_while_all_that_is_unread_could_be_answered():
    assert admitted(5).last_wait(BACKLOG, 3900, now=0) == 0
    assert admitted(5).last_wait(BACKLOG, 4100, now=0) == pytest.approx(5.1)


def test_only_the_excess_is_skipped_and_only_once_refusing_has_fallen_behind():
    assert shares(admitted(5), GROWING, unread_seconds=40) == [0] * 13 + [pytest.approx(0.9)] * 27


def test_a_backlog_that_could_be_answered_is_read_however_old_it_is():
    assert not any(shares(admitted(5), GROWING[::-1], unread_seconds=3))


def test_an_excess_is_skipped_when_the_requests_being_read_are_nearly_out_of_time():
    shedding, short = admitted(5), SimpleNamespace(expected_wait=lambda _: 0.1, held_bytes=200, most_bytes=2**20)
    assert shedding.last_wait(short, 40_000, now=0, age=1) == 0
    assert shedding.share_to_skip(0, 4.4, 0.1, shedding.last_wait(short, 40_000, now=0, age=4.4)) > 0.8


def test_patient_requests_in_hand_protect_the_unread_until_they_are_answered():
    assert admitted(60, 2).last_wait(BACKLOG, 40_000, now=1) == 0
    assert admitted(60, 2, 2).last_wait(BACKLOG, 40_000, now=2) == 41


def test_a_lag_from_an_earlier_flood_does_not_count():
    shedding = admitted(5)
    shares(shedding, [0], unread_seconds=40)
    shedding.note_time_to_spare()
    assert shares(shedding, [2], unread_seconds=40) == [0]
