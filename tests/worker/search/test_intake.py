"""What a worker reads from the topic of requests, leaves there, or skips."""

import time
from types import SimpleNamespace

import numpy as np

from faceleaf.kafka import Record
from faceleaf.protocol import codec
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.fleet import Fleet
from faceleaf.worker.search.intake import Intake

ROOM = 2**30


class Reading:
    """An intake on two partitions that each end at `end`. It notes what the intake asks of the consumer."""

    owned = (0, 1)

    def __init__(self, end):
        metadata = SimpleNamespace(settings=GallerySettings(dim=128, metric="cosine"))
        self.intake = Intake(SimpleNamespace(metadata=metadata, fleet=Fleet(), replica=None, metrics=Metrics()))
        self.intake.assign({0: 0, 1: 0})
        self.paused, self.seek, self.end = set(), (sought := {}).__setitem__, lambda _: end
        self.sought, self.pause, self.resume = sought, self.paused.update, self.paused.difference_update
        self.position = self.intake.read_to.get

    def read(self, count, age, room=ROOM, partitions=(0,)):
        value, at = codec.encode({"vector": np.ones(128, "<f4").tobytes()}), int(1000 * (time.time() - age))
        fetched = {
            part: [Record("search", part, self.position(part) + each, at, None, value, []) for each in range(count)]
            for part in partitions
        }
        return self.intake.read(fetched, room, self)


def test_what_the_queue_has_no_room_for_is_read_again_after_a_pause():
    reading = Reading(end=100)
    jobs = reading.read(100, age=0, room=50_000, partitions=(0, 1))
    assert 50_000 <= sum(job.held_bytes for job in jobs) < 55_000
    assert reading.sought == reading.intake.read_to == {0: len(jobs), 1: 0}
    reading.intake.before_fetch(reading, has_room=False)
    assert reading.paused == {0, 1}
    reading.intake.before_fetch(reading, has_room=True)
    assert reading.paused == set()


def test_most_of_a_large_backlog_is_skipped_once_many_requests_have_timed_out():
    reading = Reading(end=103_000)
    assert (reading.read(500, age=6), reading.sought) == ([], {})
    assert (reading.read(2500, age=6), reading.sought) == ([], {0: 78_000, 1: 77_250})


def test_a_small_backlog_is_read_through():
    reading = Reading(end=3100)
    assert (reading.read(3000, age=6, partitions=(0, 1)), reading.sought) == ([], {})


def test_nothing_is_skipped_while_more_is_answered_than_times_out():
    reading = Reading(end=10**6)
    for _ in range(4):
        reading.read(1000, age=6)
        reading.intake.note_outcomes(reading.read(1100, age=0), late=[])
    assert reading.sought == {}


def test_a_worker_whose_clock_is_ahead_drops_no_new_request():
    reading = Reading(end=0)
    for _ in range(2):
        reading.intake.before_fetch(reading, has_room=True)
        time.sleep(0.5)
    assert len(reading.read(10, age=3600)) == 10
