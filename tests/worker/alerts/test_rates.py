"""A rule with a false-alert rate and its traps, on generated faces and without servers."""

import numpy as np
import pytest

from faceleaf.replica.range_search import unit
from faceleaf.store import learning
from faceleaf.worker.alerts.rates import Learner
from tests.replica.replicas import Replicated
from tests.worker.alerts.checking import alerts_of, set_rules

DIM, RATE = 96, 0.02


class Door:
    """A list with a rate, and a camera whose light adds the same to every face. The gallery's threshold is far off."""

    def __init__(self, people=40, metric="cosine", max_distance=0.1):
        self.random = np.random.default_rng(people)
        self.light, self.studio = 0.6 * self.people(2)
        self.listed, self.learner = np.zeros((0, DIM), np.float32), Learner(DIM)
        self.site = Replicated(self.people(1), lambda _: {}, metric, max_distance=max_distance)
        self.watched = self.site.replica.watched
        self.grow(people)
        set_rules(self.site, rated={"watchlist": "banned", "false_alert_rate": RATE})

    def people(self, count):
        return unit(self.random.standard_normal((count, DIM), np.float32))

    def enroll(self, people, names):
        first = self.site.replica.catalog.size
        photos = unit(people + 0.5 * self.people(len(people)) + self.studio)
        self.site.put(np.arange(first, first + len(people)), photos, [{"person": name} for name in names])
        self.site.watch({str(name): ["banned"] for name in names})

    def grow(self, count):
        new, first = self.people(count), len(self.listed)
        self.listed = np.r_[self.listed, new]
        self.enroll(new.repeat(2, axis=0), np.arange(first, first + count).repeat(2).tolist())

    def visits(self, people, noise=0.7):
        return unit(people + noise * self.people(len(people)) + self.light)

    def show(self, vectors, camera="door"):
        return alerts_of(self.site, vectors, learners={"rated": self.learner}, camera=camera)

    def threshold(self):
        return self.learner.threshold(self.watched, "banned", RATE)

    def share_alerted(self, people, camera="door"):
        """Of their visits, by what was learnt so far."""
        hits = self.learner.hits(self.watched, "banned", RATE, self.visits(people), [camera] * len(people), 0)
        return np.mean([bool(each) for each in hits])

    def assert_right(self, camera="door"):
        assert 0.5 < self.share_alerted(self.people(5000), camera) / RATE < 1.7
        assert self.share_alerted(self.listed, camera) > 0.95


@pytest.mark.parametrize(("metric", "max_distance"), [("cosine", 0.1), ("l2", 0.4), ("l1", 3)])
def test_it_goes_by_the_gallerys_threshold_until_it_has_found_its_own(metric, max_distance):
    door = Door(metric=metric, max_distance=max_distance)
    door.show(door.visits(door.people(150)))
    photo = door.site.replica.index.vectors([1])
    assert (door.threshold(), len(door.show(door.visits(door.listed[:5]))), len(door.show(photo))) == (None, 0, 1)
    door.show(door.visits(door.people(850)))
    door.assert_right()
    (alert,) = (each for each in door.show(door.visits(door.listed[:1])) if each.match.person == "0")
    assert (alert.rule, alert.match.tags) == ("rated", {"watchlist": "banned"}) and alert.match.distance > max_distance


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize(("regulars", "noise"), [(10, 0.7), (1, 0.05)], ids=["staff", "a poster"])
def test_regulars_who_are_nine_tenths_of_the_traffic_count_once(regulars, noise, is_listed):
    door = Door()
    faces = (door.listed if is_listed else door.people(regulars))[:regulars]
    traffic = np.r_[door.visits(faces.repeat(3600 // regulars, axis=0), noise), door.visits(door.people(400))]
    door.show(np.r_[traffic[:300], door.random.permutation(traffic[300:])])
    assert 380 < door.learner.faces < 450
    door.assert_right()


def test_a_list_of_one_who_is_most_of_the_traffic():
    door = Door(people=1)
    door.show(door.visits(np.r_[door.listed.repeat(500, axis=0), door.people(900)]))
    door.assert_right()


def test_a_second_look_is_kept_and_a_wrong_photo_spoils_nothing():
    door = Door()
    first_look, second_look, other, wrong = door.people(4)
    door.enroll(np.array([first_look] * 9 + [second_look]), ["Two looks"] * 10)
    door.enroll(np.array([other, wrong]), ["Wrong photo"] * 2)
    door.show(door.visits(door.people(1000)))
    assert len(door.watched.looks["banned"]) == 44
    for face in (first_look, second_look, other):
        assert door.share_alerted(np.tile(face, (100, 1))) > 0.9


def test_it_follows_the_list_as_that_grows_and_shrinks():
    door = Door(people=10)
    door.show(door.visits(door.people(1000)))
    before = door.threshold()
    door.grow(700)
    door.assert_right()
    assert door.threshold() > before + 0.5
    door.site.watch({str(person): [] for person in range(10, 710)})
    gone, door.listed = door.listed[10:], door.listed[:10]
    door.assert_right()
    assert door.share_alerted(gone) < 3 * RATE


def test_it_follows_a_new_camera_and_a_change_of_light():
    door = Door()
    door.show(door.visits(door.people(1000)))
    daylight, door.light = door.light, door.listed[:4].sum(axis=0) * 0.4
    assert door.share_alerted(door.people(1000), "yard") > 5 * RATE
    door.show(door.visits(door.people(500)), "yard")
    door.assert_right("yard")
    door.light = -daylight
    door.show(door.visits(door.people(1000)))
    door.assert_right()


def test_what_is_saved_gives_the_same_threshold_and_holds_no_single_face():
    door = Door()
    door.show(alone := door.visits(door.people(1)), "a camera that saw one face")
    door.learner.refit(door.watched, "banned")
    assert learning.pack(door.learner.own) == b""
    door.show(door.visits(door.people(900)))
    door.learner.refit(door.watched, "banned")
    before, packed, door.learner = door.threshold(), learning.pack(door.learner.own), Learner(DIM)
    door.learner.saved = [packed]
    door.assert_right()
    assert door.threshold() == pytest.approx(before, abs=0.01)
    saved = learning.unpack(packed)
    assert list(saved.cameras) == ["door"] and unit(saved.sum - saved.cameras["door"][1]) @ alone[0] < 0.8
    door.show(door.visits(door.people(300)))
    assert door.learner.faces == 1000
    door.assert_right()
