"""The recall target holds, and a search stays cheap, on the galleries that users really have."""

from itertools import product
from unittest.mock import patch

import numpy as np
import pytest

from faceleaf.index import Auditor, Index, TrainedIndex, scanner, train_index
from faceleaf.index.coarse_quantizer import FULL
from faceleaf.index.scan import FLAT
from tests.index.faces import Crowd, compared, distances, recall, true_rows
from tests.shared_data import doors, workloads

PEOPLE = 20_000


def measured(index, queries, vectors, k=10, max_distance=None, target=0.99):
    rows = index.search(queries, k, max_distance, target)[0]
    return recall(rows, true_rows(queries, vectors, index.trained.metric, k, max_distance))


@pytest.fixture(scope="module")
def one_photo_each():
    crowd = Crowd()
    people = crowd.people(PEOPLE)
    vectors = crowd.photos(people)
    return Index.build(vectors, max_distance=0.5), vectors, crowd.photos(people[:2000])


@pytest.mark.parametrize("max_distance", [0.25, 0.35, 0.5, 0.7, None])
@pytest.mark.parametrize("target", [0.9, 0.99])
def test_one_photo_a_person_searched_with_another(one_photo_each, max_distance, target):
    index, vectors, queries = one_photo_each
    assert measured(index, queries, vectors, 10, max_distance, target) >= target
    assert compared(index, queries, max_distance=max_distance, recall=target) < PEOPLE / 40


@pytest.mark.parametrize("k", [1, 3, 100, 1000])
def test_any_k(one_photo_each, k):
    index, vectors, _ = one_photo_each
    crowd = Crowd()
    strangers = crowd.photos(crowd.people(PEOPLE + 2000))[-max(20, 2000 // k) :]
    assert measured(index, strangers, vectors, k, target=0.95) >= 0.95


@pytest.mark.parametrize("share", [0.001, 0.02, 0.3])
@pytest.mark.parametrize("far_side", [False, True])
def test_a_mask_keeps_the_target_wherever_its_faces_lie(one_photo_each, share, far_side):
    index, vectors, queries = one_photo_each
    order = np.argsort(vectors[:, 0]) if far_side else np.arange(PEOPLE)
    allowed, queries = order[: int(share * PEOPLE)], queries[np.argsort(queries[:, 0])[-200:]]
    mask = np.isin(np.arange(PEOPLE), allowed)
    rows = np.concatenate([index.search(query, recall=0.9, mask=mask)[0] for query in queries])
    assert mask[rows].all()
    assert recall(rows, allowed[true_rows(queries, vectors[allowed], "cosine")]) >= 0.9


def test_each_query_of_a_batch_can_have_its_own_filter(one_photo_each):
    index, vectors, queries = one_photo_each
    queries, seen = queries[:300], []

    def every_fifth(first):
        return lambda rows: seen.append(len(rows)) or rows % 5 == first

    rows = index.search_passing(queries, [every_fifth(place % 5) for place in range(300)], among=100)[0]
    settled = rows[:, 0] >= 0
    assert settled.mean() > 0.97
    assert (rows[~settled] == -1).all()
    assert sum(seen) / 300 < PEOPLE / 4
    truth = np.empty_like(rows)
    for first in range(5):
        truth[first::5] = first + 5 * true_rows(queries[first::5], vectors[first::5], "cosine")
    assert (rows % 5 == truth % 5)[settled].all()
    assert recall(rows[settled], truth[settled]) >= 0.99


def test_narrow_filters_share_a_flat_scan_whose_cut_comes_from_a_sample(one_photo_each):
    index, vectors, queries = one_photo_each
    with patch.object(index._scanner, "_score_at", wraps=index._scanner._score_at) as sampled:
        rows = index.search_passing(queries[:200], [lambda rows: rows % 25 == 0] * 200, among=500)[0]
    assert sampled.called
    settled = rows[:, 0] >= 0
    assert settled.mean() > 0.9
    assert recall(rows[settled], 25 * true_rows(queries[:200][settled], vectors[::25], "cosine")) >= 0.99


def test_few_rows_are_compared_and_many_are_scanned(one_photo_each):
    index = one_photo_each[0]
    assert index.prefers_rows(PEOPLE // 100)
    assert not index.prefers_rows(PEOPLE // 2)


def test_a_filter_whose_faces_lie_far_from_the_query_is_left_to_a_mask(one_photo_each):
    index, vectors, queries = one_photo_each
    far = distances(queries[0], vectors, "cosine")[0] > 1
    assert (index.search_passing(queries[0], [far.__getitem__], among=100)[0] == -1).all()


def test_more_leaves_find_more(one_photo_each):
    index, vectors, queries = one_photo_each
    truth = true_rows(queries[:300], vectors, "cosine")
    few, more, every = (recall(index.search(queries[:300], leaves=count)[0], truth) for count in (1, 5, 10**6))
    assert few < more < every
    assert every > 0.998


@pytest.mark.parametrize(("dim", "max_distance"), [(64, 0.5), (64, None), (512, 0.5), (512, None)])
def test_newcomers_are_found_before_any_rebuild(dim, max_distance):
    crowd = Crowd(dim)
    first = crowd.photos(crowd.people(1000), each=3)
    index = Index.build(first, max_distance=0.5)  # the shortest codes
    newcomers = Crowd(dim, seed=1).people(2000)
    vectors = np.concatenate([first, crowd.photos(newcomers, each=3)])
    index.put(np.arange(len(first), len(vectors)), vectors[len(first) :])
    assert measured(index, crowd.photos(newcomers[:500]), vectors, 10, max_distance) >= 0.99


@pytest.mark.parametrize("regulars", [20, 100])
def test_a_gallery_of_a_few_peoples_many_frames_still_finds_everyone_else(regulars):
    crowd = Crowd(128)
    frames = np.repeat(crowd.people(regulars), 6000 // regulars, axis=0)
    frames = (frames + 0.3 * crowd.scatter(len(frames))).astype(np.float32)
    index, visitors = Index.build(frames), crowd.people(500)
    assert measured(index, crowd.photos(visitors), frames, target=0.95) >= 0.95
    vectors = np.concatenate([frames, crowd.photos(visitors)])
    index.put(np.arange(len(frames), len(vectors)), vectors[len(frames) :])
    assert measured(index, crowd.photos(visitors), vectors, 10, 0.5) >= 0.99


def test_searches_read_on_past_a_region_that_was_deleted():
    spread = np.arange(1, 65) ** -1.0
    vectors, queries = (np.random.default_rng(n).standard_normal((n, 64)) * spread for n in (20_000, 2000))
    index, kept = Index.build(vectors, "l2"), np.flatnonzero(vectors[:, 0] <= 1)
    index.remove(np.flatnonzero(vectors[:, 0] > 1))
    queries = queries[queries[:, 0] > 1]
    assert recall(index.search(queries)[0], kept[true_rows(queries, vectors[kept], "l2")]) >= 0.99


@pytest.mark.parametrize("max_distance", [0.5, None])
def test_a_slice_keeps_the_target_and_does_not_take_its_leaves_for_emptied(one_photo_each, max_distance):
    built, vectors, queries = one_photo_each
    index, own = Index(built.trained.for_slice(2)), vectors[::2]
    index.put(np.arange(len(own)), own)
    assert measured(index, queries, own, 10, max_distance) >= 0.99
    fullness = index._scanner._contents()[0]
    assert fullness.mean() > 0.9 * FULL


def test_the_live_figure_follows_the_true_one_through_growth_and_drift():
    crowd, auditor = Crowd(), Auditor(window=400)
    vectors = crowd.photos(crowd.people(2000), each=2)
    index = Index.build(vectors, "l2")
    for _ in range(4):
        crowd.groups, crowd.spread = crowd.groups + crowd.scatter(1), np.roll(crowd.spread, 8)
        people = crowd.people(2000)
        index.put(len(vectors) + np.arange(4000), added := crowd.photos(people, each=2))
        vectors = np.concatenate([vectors, added])
        for batch in np.array_split(crowd.photos(people[:800]), 25):
            auditor.check(index, batch, recall=0.9)
        true = measured(index, crowd.photos(people[-400:]), vectors, target=0.9)
        assert true >= 0.9
        assert auditor.recall == pytest.approx(true, abs=0.02)


def test_re_checks_correct_a_plan_that_falls_short(one_photo_each):
    built, vectors, queries = one_photo_each
    ivf_pq = built.trained.ivf_pq
    by_rank = ivf_pq.planner.by_rank
    planner = ivf_pq.planner._replace(by_rank=by_rank._replace(probes=by_rank.probes - 1.5))
    index = Index(TrainedIndex(64, "cosine", PEOPLE, built.trained.copies, ivf_pq._replace(planner=planner)))
    index.put(np.arange(PEOPLE), vectors)
    assert measured(index, queries[:500], vectors, target=0.95) < 0.9
    auditor = Auditor()
    for batch in np.array_split(queries[500:1000], 50):
        auditor.check(index, batch, recall=0.95)
    assert measured(index, queries[:500], vectors, target=0.95) >= 0.94


@pytest.mark.parametrize("threshold", [False, True])
def test_vectors_far_from_the_origin(threshold):
    crowd = Crowd()
    people = crowd.people(10_000) + 30
    vectors, queries = crowd.photos(people), crowd.photos(people[:1000])
    assert distances(queries[:50], vectors, "cosine").max() < 0.2
    index, max_distance = Index.build(vectors, "l2"), 11 if threshold else None
    assert measured(index, queries, vectors, 10, max_distance) >= 0.99
    assert compared(index, queries, max_distance=max_distance) < 400


@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_one_absurd_vector_harms_no_other_and_is_still_found(metric):
    crowd = Crowd()
    people = crowd.people(10_000)
    vectors, queries = crowd.photos(people), crowd.photos(people[:300])
    usual = compared(Index.build(vectors, metric), queries)
    vectors[17] *= 1e6
    index = Index.build(vectors, metric)
    assert measured(index, queries, vectors) >= 0.99
    assert compared(index, queries) < 1.5 * usual
    assert index.search(vectors[17], k=1, max_distance=1)[0].tolist() == [[17]]


@pytest.mark.parametrize(("metric", "offset", "unlike"), [("cosine", 3, 30), ("l2", 50, 200), ("l1", 50, 200)])
def test_a_stored_vector_always_finds_itself(metric, offset, unlike):
    """Also where the codes rank a few faces badly, because those are unlike nearly all that trained them."""
    vectors = np.random.default_rng(1).standard_normal((5400, 16), np.float32)
    vectors[:5000] += offset
    index, rows = Index.build(vectors[: 5000 + unlike], metric, max_distance=1), np.arange(4000, 5400)
    index.put(rows, vectors[rows])
    for max_distance, target in product([0.01, None], [0.5, 0.99]):
        np.testing.assert_array_equal(index.search(vectors[rows], 1, max_distance, target)[0][:, 0], rows)
    found = index.search_passing(vectors[rows], [lambda rows: rows >= 0] * len(rows), 40, 1, 0.5)[0][:, 0]
    np.testing.assert_array_equal(found, rows)


def test_fifty_frames_of_the_person_give_the_true_top_k():
    crowd = Crowd()
    people = crowd.people(10_000)
    visits = np.repeat(crowd.photos(people[:40]), 50, axis=0)
    vectors = np.concatenate([crowd.photos(people), visits + 0.02 * crowd.scatter(len(visits))]).astype(np.float32)
    index, queries = Index.build(vectors), np.concatenate([crowd.photos(people[:40]), visits[::50]])
    assert measured(index, queries, vectors, 10, 0.5) >= 0.995


def test_a_crowded_query_is_scanned_again_without_its_batch(one_photo_each):
    built, vectors, queries = one_photo_each
    index, queries = Index(built.trained), np.concatenate([queries[1:20], vectors[:1], queries[20:40]])
    index.put(np.arange(2 * PEOPLE), np.concatenate([vectors, np.repeat(vectors[:1], PEOPLE, axis=0)]))
    with patch.object(scanner, "find_candidates", wraps=scanner.find_candidates) as again:
        rows, found = index.search(queries, max_distance=0.4)
    assert {len(call.args[0]) for call in again.call_args_list} == {1}
    assert rows[19].tolist() == [0, *range(PEOPLE, PEOPLE + 9)]
    alone = [index.search(query, max_distance=0.4)[1][0] for query in queries]
    np.testing.assert_array_equal(found, alone)


@pytest.mark.parametrize(
    ("options", "code_bytes"), [({"max_distance": 0.5}, 24), ({"max_distance": 0.68}, 32), ({}, 64)]
)
def test_codes_suit_the_threshold_and_its_lack(options, code_bytes):
    crowd = Crowd(256)
    assert Index.build(crowd.photos(crowd.people(600)), **options).trained.ivf_pq.codec.code_bytes == code_bytes


def test_a_flood_of_identical_vectors_leaves_the_rest_alone():
    crowd = Crowd()
    people = crowd.people(10_000)
    faces, queries = crowd.photos(people), crowd.photos(people[:1000])
    same, alike = crowd.photos(crowd.people(2))
    vectors = np.concatenate([faces, np.tile(same, (5000, 1)), alike + 1e-3 * crowd.scatter(5000)]).astype(np.float32)
    index, clean = Index.build(vectors), Index.build(faces)
    assert index.leaf_sizes().max() < 2500
    apart = queries[distances(queries, [same, alike], "cosine").min(axis=1) > 0.8]
    assert measured(index, apart, vectors, 10, 0.5) >= 0.99
    assert compared(index, apart, max_distance=0.5) < 1.5 * compared(clean, apart, max_distance=0.5) + 10
    rows, gaps = index.search([same, alike], k=100)
    assert (rows >= len(faces)).all()
    assert gaps.max() < 1e-4


@pytest.mark.parametrize("metric", ["cosine", "l2", "l1"])
def test_a_gallery_of_one_vector_builds(metric):
    index = Index.build(np.ones((20_000, 20)), metric)
    assert index.search(np.ones(20), k=3)[0].tolist() == [[0, 1, 2]]


def test_a_leaf_that_swells_between_rebuilds_costs_other_searches_nothing(one_photo_each):
    built, vectors, queries = one_photo_each
    index = Index(TrainedIndex.from_bytes(built.trained.to_bytes()))
    index.put(np.arange(PEOPLE), vectors)
    apart = queries[distances(queries, vectors[:1], "cosine")[:, 0] > 0.8]
    usual = compared(index, apart, max_distance=0.5)
    index.put(PEOPLE + np.arange(4000), np.tile(vectors[0], (4000, 1)))
    assert index.leaf_sizes().max() > 4000
    assert compared(index, apart, max_distance=0.5) < 1.5 * usual


def test_codes_alone_keep_the_recall_and_fetch_few_vectors(one_photo_each):
    _, vectors, queries = one_photo_each
    fetched = []

    def fetch(rows):
        fetched.append(len(rows))
        return vectors[rows]

    trained = train_index(vectors[:5000], "cosine", faces=PEOPLE, max_bytes_per_face=150).trained
    index = Index(trained, fetch=fetch)
    index.put(np.arange(PEOPLE), vectors)
    assert index.nbytes / PEOPLE < 150
    for max_distance in (0.5, None):
        assert measured(index, queries[:500], vectors, 10, max_distance) >= 0.99
    assert sum(fetched) / 1000 < 100
    fetched.clear()
    index.caution = 1e6
    Auditor().check(index, queries[:1], max_distance=0.5)
    assert sum(fetched) < PEOPLE / 2


@pytest.mark.parametrize(("name", "target"), [("real-128", 0.99), ("real-120", 0.95)])
def test_real_faces(name, target):
    data = workloads().load(name)
    index = Index.build(data.vectors, data.metric, max_distance=data.max_distance)
    assert measured(index, data.queries[::2], data.vectors, 10, data.max_distance, target) >= target


@pytest.mark.parametrize(("name", "built_for"), [("door-128", 0.5), ("door-512", 0.5), ("door-512", 0.68)])
def test_real_photos_searched_with_simulated_visits(name, built_for):
    data = doors().load(name)
    index, queries = Index.build(data.photos, max_distance=built_for), data.best[:3000]
    assert index.trained.ivf_pq
    for max_distance in (built_for, None):
        rows = index.search(queries, 10, max_distance)[0]
        truth = true_rows(queries, data.photos, "cosine", 10, max_distance)
        assert recall(rows, truth) >= 0.99
        if max_distance:
            similarities = np.einsum("qd,qkd->qk", queries, data.photos[truth])
            assert recall(rows, np.where(1 - similarities > 0.8 * max_distance, truth, -1)) >= 0.99


def test_matches_just_within_the_threshold_are_found_in_leaves_and_in_the_flat_codes(one_photo_each):
    """So many that a shortfall of a fifth of the allowed misses shows."""
    built = one_photo_each[0]
    rng, count = np.random.default_rng(0), 30_000
    own = rng.integers(PEOPLE, size=count)
    faces, away = built.vectors(own), built.vectors((own + rng.integers(1, PEOPLE, count)) % PEOPLE)
    away -= faces * np.vecdot(faces, away)[:, None]
    away /= np.linalg.norm(away, axis=1, keepdims=True)
    for max_distance, is_flat in [(0.2, False), (0.4, True)]:
        similarity = 1 - max_distance * rng.uniform(0.8, 1, (count, 1))
        queries = similarity * faces + np.sqrt(1 - similarity**2) * away
        with patch.object(scanner, "find_and_rerank", wraps=scanner.find_and_rerank) as scans:
            rows = built.search(queries, 10, max_distance)[0]
        assert (scans.call_args.args[4][0] == FLAT) == is_flat
        assert recall(rows, own[:, None]) >= 0.99
