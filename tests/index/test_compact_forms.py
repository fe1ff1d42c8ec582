"""Vectors in 16 bits, second codes and vectors in bytes lose no more than they promise to."""

import numpy as np
import pytest

from faceleaf.index import Index, TrainedIndex, routines
from faceleaf.index.byte_vectors import ByteVectors
from faceleaf.index.metric import metric_named
from faceleaf.index.second_codes import SecondCodes, _least_gaps
from tests.index.faces import Crowd, compared, distances

rng = np.random.default_rng(0)


@pytest.mark.parametrize("metric", ["cosine", "l2", "l1"])
@pytest.mark.parametrize("dim", [8, 128, 512])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e9, 0), (1e-2, 50)])
def test_distances_are_right_to_five_decimals_and_a_vector_is_at_zero_from_itself(metric, dim, scale, offset):
    vectors = Crowd(dim).scatter(200).astype(np.float32) * np.float32(scale) + np.float32(offset)
    index = Index(TrainedIndex.flat(dim, metric))
    index.put(np.arange(200), vectors)
    rows, found = index.search(vectors[:20], 200)
    true = np.take_along_axis(distances(vectors[:20], vectors, metric), rows, axis=1)
    np.testing.assert_allclose(found, true, **{"atol": 1e-5, "rtol": 0} if metric == "cosine" else {"rtol": 1e-6})
    assert index.search(vectors, 1, max_distance=0)[0][:, 0].tolist() == [*range(200)]


def test_long_cosine_vectors_take_two_bytes_a_number_and_are_wiped_with_their_second_codes():
    crowd = Crowd(512)
    index = Index.build(crowd.photos(crowd.people(600)))
    assert index._vectors.bytes_a_face == 2 * 512 + 4
    shorts, codes = index._vectors.stored[1], index._scanner._second.arrays[2]
    assert shorts[7].any()
    assert codes[7].any()
    index.remove([7])
    assert not shorts[7].any()
    assert not codes[7].any()
    assert 7 not in index.search(np.ones(512), 600, exact=True)[0]


SHAPES = {
    "dense": lambda count, dim: rng.standard_normal((count, dim)),
    "few wide axes": lambda count, dim: rng.standard_normal((count, dim)) / np.arange(1, dim + 1),
    "sparse": lambda count, dim: np.eye(dim)[rng.integers(dim, size=(count, 3))].sum(axis=1),
    "of any length": lambda count, dim: rng.standard_normal((count, dim)) * 10 ** rng.uniform(-3, 3, (count, 1)),
}


@pytest.mark.parametrize("dim", [20, 128, 512, 700])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_second_code_errs_as_seldom_as_its_deviations_say_on_any_model(dim, shape):
    vectors, rows = metric_named("l2").prepare(SHAPES[shape](2000, dim), dim), np.arange(2000)
    second = SecondCodes(np.zeros(vectors.shape[1], np.float32), is_used=True)
    second.add(rows, vectors)
    bounds = np.array([_least_gaps(vectors, query, second.arrays, rows, 3.0) for query in range(50)])
    gaps = distances(vectors[:50], vectors, "l2") ** 2
    assert (bounds > gaps).mean() < 0.002
    assert (bounds.diagonal() < 0).all(), "a stored vector is never ruled out"
    assert np.median(bounds / (gaps + 1e-30)) > 0.85


def test_second_codes_spare_most_exact_comparisons():
    crowd = Crowd(256)
    vectors, strangers = np.split(crowd.photos(crowd.people(10_050)), [10_000])
    index = Index.build(vectors, max_distance=0.5)
    without = Index(index.trained, fetch=vectors.__getitem__)
    without.put(np.arange(len(vectors)), vectors)
    assert compared(index, strangers) < compared(without, strangers) / 4


@pytest.mark.parametrize("dim", [3, 130, 2048])
@pytest.mark.parametrize("shape", SHAPES)
def test_bytes_miss_no_score_at_its_floor(dim, shape):
    routines.use_kernels()
    vectors, queries = (SHAPES[shape](count, dim).astype(np.float32) for count in (203, 11))
    offsets, held = -np.vecdot(vectors, vectors) / 2, ByteVectors(dim)
    held.put(np.arange(203), vectors, offsets)
    held.remove(np.array([5]))
    scores = queries.astype(np.float64) @ vectors.T + offsets
    scores[:, 5] = -np.inf
    floors = np.sort(scores)[:, -7]
    pairs = [*zip(*held.candidates(queries, floors, 203 * 11), strict=True)]
    assert len(pairs) == len(set(pairs))
    assert set(pairs) >= set(zip(*np.nonzero(scores >= floors[:, None]), strict=True))
    assert {slot for _, slot in pairs} <= set(range(203)) - {5}
    assert held.candidates(queries, floors, 20) is None


def test_bytes_allow_for_rounding_errors_that_all_point_one_way():
    routines.use_kernels()
    vectors, queries = np.full((1, 64), 10.49, np.float32), np.full((1, 64), 20.49, np.float32)
    vectors[0, 0], queries[0, 0] = 63, 127
    held = ByteVectors(64)
    held.put(np.arange(2), np.r_[vectors, 2 * vectors], np.zeros(2, np.float32))
    assert held.candidates(queries, queries[0].astype(np.float64) @ vectors.T, 9)[1].tolist() == [0, 1]
