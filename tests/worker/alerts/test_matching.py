"""The alert path's decisions, without servers."""

import time
from threading import Event

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from faceleaf.errors import Unavailable
from faceleaf.index import routines
from faceleaf.replica.range_search import range_search
from faceleaf.store.cooldowns import Claim
from faceleaf.telemetry.metrics import Metrics
from faceleaf.worker.alerts import cooldowns
from faceleaf.worker.alerts.rechecks import Rechecks, Span
from tests.harness import random_faces
from tests.replica.replicas import Replicated
from tests.worker.alerts.checking import alerts_of, people_of

FACES = random_faces(600, 64)


@pytest.mark.parametrize(
    ("metric", "scale", "offset"), [("cosine", 1e-9, 0), ("l2", 1, 0), ("l2", 1, 1000), ("l2", 1e11, 0), ("l1", 1, 0)]
)
@pytest.mark.parametrize("has_kernels", [False, True])
def test_range_search_misses_nothing_even_at_the_threshold_or_far_from_the_origin(
    metric, scale, offset, has_kernels, monkeypatch
):
    if has_kernels:
        routines.use_kernels()
    else:
        monkeypatch.setattr(routines, "scan_bytes", None)
    vectors, queries = (random_faces(count, 24, count) * np.float32(scale) + offset for count in (2500, 40))
    search, filled = range_search(24, metric, rough_nearest=True), np.arange(2500) % 7 > 0
    search.put(np.arange(2500), vectors)
    search.remove(np.flatnonzero(~filled))
    exact = cdist(queries, vectors, {"l2": "euclidean", "l1": "cityblock"}.get(metric, metric))
    exact[:, ~filled] = np.inf
    for rank in (0, 40):
        edge = np.sort(exact[0])[rank]
        for distances, found in zip(exact, search.search(queries, edge * (1 + 2e-6), None), strict=True):
            assert set(np.flatnonzero(distances <= edge)) <= set(found.slots)
            assert found.distances == pytest.approx(distances[found.slots], rel=1e-5)
            assert (distances[found.slots] <= edge * (1 + 1e-5)).all()
            assert found.nearest == pytest.approx(distances.min(), rel=0.01)
    assert [len(found.slots) for found in search.search(queries, 1e300, None)] == [filled.sum()] * 40


def test_one_watched_persons_many_faces_hide_nobody():
    vectors = np.r_[np.ones((300, 16), np.float32), random_faces(100)]
    vectors[299, 0] = 0
    replicated = Replicated(vectors, lambda row: {"person": max(row, 298)}, max_distance=0.05)
    replicated.watch({str(person): [""] for person in range(298, 400)})
    assert people_of(replicated, vectors[:1]) == ["298", "299"]


def test_sightings_that_match_everyone_are_checked_in_parts_and_lose_nothing():
    replicated = Replicated(FACES[:100], lambda row: {"person": row}, max_distance=2)
    replicated.watch({str(person): ["all"] for person in range(100)})
    assert len(replicated.replica.watched.check(FACES[:50], 2, 0)) < 50
    assert len({alert.claim.alert_id for alert in alerts_of(replicated, FACES[:50])}) == 5000


def test_each_list_has_its_own_alert_whose_id_outlasts_a_rename_and_a_better_frame():
    replicated = Replicated(FACES[:2], lambda row: {"person": "Ada" if row == 0 else None}, max_distance=0.3)
    replicated.watch({"Ada": ["vip", "staff"]})
    seen = FACES[:1] + 0.2 * FACES[5]
    before = alerts_of(replicated, seen)
    assert [(alert.match.tags, alert.match.watchlists) for alert in before] == [
        ({"watchlist": "vip"}, ["vip", "staff"]),
        ({"watchlist": "staff"}, ["vip", "staff"]),
    ]
    assert before[0].match.similarity == pytest.approx(1 - before[0].match.distance)
    assert len({alert.claim.subject for alert in before} | {alert.claim.alert_id for alert in before}) == 4

    replicated.put(np.array([0, 2]), np.r_[FACES[:1], seen], [{"person": "Countess"}] * 2, settle=False)
    assert people_of(replicated, seen) == ["Ada", "Ada"]  # the watches have not followed yet
    replicated.watch({"Ada": [], "Countess": ["vip", "staff"]})
    after = alerts_of(replicated, seen)
    assert [(alert.match.person, alert.match.id) for alert in after] == [("Countess", "2")] * 2
    assert [alert.claim.alert_id for alert in after] == [alert.claim.alert_id for alert in before]


def test_a_second_check_covers_only_sightings_near_a_change():
    replicated = Replicated(FACES[:3], lambda row: {"person": row}, max_distance=0.3)
    replicated.watch({"0": ["old"], "2": ["old"]})
    since = time.monotonic()
    assert people_of(replicated, FACES[:3], since) == []
    replicated.watch({"1": ["new"], "2": []})
    assert people_of(replicated, FACES[:3], since) == ["1"]
    assert people_of(replicated, FACES[:3]) == ["0", "1"]


def test_a_face_raises_nothing_after_its_deadline_or_its_removal():
    deadlines = [1_700_000_000_000, 9 * 10**12, None]
    replicated = Replicated(FACES[:3], lambda row: {"person": row, "expires_at": deadlines[row]}, max_distance=0.3)
    replicated.watch({person: ["x"] for person in "012"})
    replicated.replica.remove(np.array([2]))
    replicated.watch({})
    assert (people_of(replicated, FACES[:3]), len(replicated.replica.watched)) == (["1"], 2)


def test_vectors_that_could_not_be_read_are_read_at_the_next_try(monkeypatch):
    def unreachable(_):
        raise Unavailable("Redis failed")

    replicated = Replicated(FACES[:1], lambda _: {"person": "Ada"}, max_distance=0.3)
    with monkeypatch.context() as patch:
        patch.setattr(replicated.replica.index, "vectors", unreachable)
        with pytest.raises(Unavailable):
            replicated.watch({"Ada": ["x"]})
    replicated.watch({})
    assert people_of(replicated, FACES[:1]) == ["Ada"]


def test_cool_downs_are_the_workers_own_while_the_shared_ones_hang(monkeypatch):
    monkeypatch.setattr(cooldowns, "_PATIENCE", 0.01)
    monkeypatch.setattr(cooldowns, "_MOST_CLAIMS", 3)
    thawed, times = Event(), [0, 59, 60, 100, 30, 120]
    thread, metrics = cooldowns.RedisThread(), Metrics()
    deciding = cooldowns.Cooldowns(lambda *_: thawed.wait(), cooldowns.BriefRedis(thread, metrics))
    try:
        for attempt in ("first", "second"):
            ids = deciding.decide([Claim("p", at, str(at), f"{attempt} {at}") for at in times], 60)
            assert ids == ["first 0", None, "first 60", None, None, "first 120"]
        assert deciding.decide([Claim("q", 0, "0", "q"), Claim("p", 1, "1", "forgotten")], 1) == ["q", "forgotten"]
        monkeypatch.setattr(cooldowns, "_PATIENCE", None)  # another gallery would now wait for ever, if it asked
        another = cooldowns.Cooldowns(print, cooldowns.BriefRedis(thread, metrics))
        assert another.decide([Claim("p", 0, "0", "other")], 60) == ["other"]
    finally:
        thawed.set()


def test_sightings_owed_a_second_check_take_bounded_memory_and_none_is_forgotten():
    rechecks = Rechecks()
    for at in range(10_000):
        rechecks.add(0, Span(at, at + 1, read_at=at, checked_at=at + 0.5))
    assert len(rechecks._spans[0]) <= 1024
    assert (rechecks.take_due(whole_at=-1, changed_at=10**6), rechecks.starts()) == ({}, {0: 0})
    (due,) = rechecks.take_due(whole_at=9990, changed_at=10**6).values()
    assert (due.start, due.end, due.checked_at, rechecks.starts()) == (0, 9991, 0.5, {0: 9991})
    assert (rechecks.take_due(whole_at=9995, changed_at=9000), rechecks.starts()) == ({}, {0: 9996})
    rechecks.distrust()
    assert rechecks.take_due(whole_at=10**6, changed_at=0)[0][:2] == (9996, 10_000)
    assert not rechecks


def test_the_nearest_is_exact_unless_it_may_be_rough():
    routines.use_kernels()
    vectors, search = FACES[0] + 0.01 * FACES[1:500], range_search(64, "cosine")
    search.put(np.arange(len(vectors)), vectors)
    nearest = [found.nearest for found in search.search(FACES[500:], 0, None)]
    assert nearest == pytest.approx(cdist(FACES[500:], vectors, "cosine").min(axis=1), abs=1e-6)
