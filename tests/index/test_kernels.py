"""The compiled kernels against plain NumPy, for this processor and for ones without its instructions."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from faceleaf.index import exact, portable, ranges, simd
from faceleaf.index.arrays import as_stored
from faceleaf.index.coarse_quantizer import FULL, _best_leaves, rank_leaves
from faceleaf.index.codec import in_blocks, make_tables
from faceleaf.index.exact import nearest
from faceleaf.index.metric import metric_named
from faceleaf.index.scan import _scan
from faceleaf.index.space import project_queries
from faceleaf.index.vectors import Kept
from tests.index.faces import distances

rng = np.random.default_rng(0)


def plain_scores(tables, codes):
    subspaces = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), -1)
    entries = tables[:, np.arange(subspaces.shape[1]), subspaces].astype(int)
    return np.minimum(entries.reshape(len(tables), len(codes), -1, 16).sum(axis=3), 255).sum(axis=2)


def random_codes(count, code_bytes, queries):
    tables = rng.integers(0, 32, (queries, 2 * code_bytes, 16), np.uint8)
    tables[:, :2, :4] = 255  # in both halves of a byte, so that even two entries saturate
    return rng.integers(0, 256, (count, code_bytes), np.uint8), tables


@pytest.mark.parametrize("code_bytes", [8, 24, 64])
@pytest.mark.parametrize("queries", [1, 2, 3, 7])
@pytest.mark.parametrize("count", [300, 1100])
def test_the_scan_scores_every_code(code_bytes, queries, count):
    codes, tables = random_codes(count, code_bytes, queries)
    hits, found = np.empty((queries, 2000), np.int64), np.zeros(queries, np.int64)
    runs, rows = np.array([[0, count, 1120]]), np.arange(1120, dtype=np.int32)
    plan, least_cuts = (1, 10, 30_000, 30_000), np.zeros(queries, np.int64)
    _scan(tables, np.arange(queries), runs, in_blocks(codes), rows, np.zeros(0, bool), plan, least_cuts, hits, found)
    assert (found == count).all()
    np.testing.assert_array_equal(hits[:, :count], plain_scores(tables, codes) << 32 | np.arange(count))


def new_run_scorer():
    """A function that has not been compiled yet, around the scan's inner loop."""

    def score(blocks, count, coming, tables, cuts, scores, passing):
        return simd.score_run(blocks, 0, count, 3, coming, 0, 0, tables, (2, 0, 1), cuts, scores, passing)

    return numba.njit(score)


def allow_only_avx2(monkeypatch):
    has = simd._has
    monkeypatch.setattr(simd, "_has", lambda context, feature: feature == "avx2" and has(context, feature))


def emulate_avx_512(monkeypatch):
    """Emit the AVX-512 scan for this processor, with its one special instruction written out as Intel defines it.

    VPSHUFB looks bytes up by their low four bits, within each 16-byte lane, and gives 0 where the top bit is set.
    """
    call, emulated = simd._call, []

    def call_or_shuffle(builder, name, result, *values):
        if name != "llvm.x86.avx512.pshuf.b.512":
            return call(builder, name, result, *values)
        emulated.append(name)
        table, control = values
        lanes = zip(
            *(simd._split(builder, each, 16) for each in (table, builder.and_(control, result(15)))), strict=True
        )
        found = simd._joined(builder, [simd._look_up(None, builder, *lane) for lane in lanes])
        return builder.select(builder.icmp_signed("<", control, result(0)), result(0), found)

    monkeypatch.setattr(simd, "_has", lambda _, feature: feature == "avx512bw")
    monkeypatch.setattr(simd, "_call", call_or_shuffle)
    return emulated


@pytest.mark.parametrize("instructions", ["this processor's", "avx2", "emulated avx_512"])
def test_a_run_lists_the_blocks_within_each_cut(instructions, monkeypatch):
    if instructions == "avx2":
        allow_only_avx2(monkeypatch)
    emulated = emulate_avx_512(monkeypatch) if "emulated" in instructions else None
    score, (codes, tables) = new_run_scorer(), random_codes(8 * 32, 24, 3)
    expected = plain_scores(tables, codes).reshape(3, 8, 32)
    cuts = np.quantile(expected, 0.03, axis=(1, 2)).astype(np.int64)
    for count in (1, 7, 8):
        scores, passing = np.empty((25, 32), np.int16), np.empty(25, np.int64)
        filled = score(in_blocks(codes), count, np.zeros(1, np.int64), tables, cuts, scores, passing)
        bits = (expected <= cuts[:, None, None]) @ (1 << np.arange(32))
        listed = [(query, block) for block in range(count) for query in (2, 0, 1) if bits[query, block]]
        assert passing[:filled].tolist() == [query << 8 | block for query, block in listed]
        assert scores[:filled].tolist() == [expected[place].tolist() for place in listed]
    assert 0 < filled < 24
    assert emulated is None or emulated


def run_scorer_assembly():
    score = new_run_scorer()
    score.compile("(u1[:, :, ::1], i8, i8[::1], u1[:, :, ::1], i8[::1], i2[:, ::1], i8[::1])")
    return score.inspect_asm(score.signatures[0])


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX-512 is an x86 extension")
@pytest.mark.parametrize(("more", "shuffle"), [("", "vpshufb"), (",+avx512vbmi", "vpermb")])
def test_a_processor_with_avx_512_gets_its_shuffles(tmp_path, more, shuffle):
    """This only compiles. The other tests run those instructions where the processor has them."""
    target = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": f"+avx2,+avx512f,+avx512bw{more}"}
    command = [sys.executable, "-c", "from tests.index.test_kernels import run_scorer_assembly as text; print(text())"]
    env = os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert set(re.findall(rf"{shuffle}.*%(.mm)\d+$", result.stdout, re.MULTILINE)) == {"zmm"}, result.stderr


def test_leaves_are_ranked_by_score_with_their_ties():
    codes, tables = random_codes(500, 16, 4)
    ranked, counts = rank_leaves(tables, in_blocks(codes), np.full(500, FULL, np.int32), 40)
    for leaves, count, scores in zip(ranked, counts, plain_scores(tables, codes), strict=True):
        expected = np.argsort(scores, kind="stable")
        np.testing.assert_array_equal(leaves[:count], expected[scores[expected] <= np.sort(scores)[39]])


@pytest.mark.parametrize(("leaves", "wanted"), [(5, 5), (20, 16), (33, 1), (500, 16), (500, 40)])
def test_a_face_is_offered_its_best_leaves(leaves, wanted):
    codes, tables = random_codes(leaves, 16, 4)
    tables[:, :, 0] = 0  # so that the last block's padding would win
    best = _best_leaves(tables, in_blocks(codes), leaves, wanted, 0) & (2**24 - 1)
    for chosen, scores in zip(best, plain_scores(tables, codes), strict=True):
        assert len(set(chosen)) == wanted
        assert sorted(scores[chosen]) == sorted(scores)[:wanted]


@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_exact_distances(metric):
    queries, vectors = rng.standard_normal((2, 200, 48), np.float32)
    rows, found = nearest(queries, vectors, np.arange(200), 7, metric == "l1")
    true = distances(queries, vectors, metric)
    np.testing.assert_array_equal(rows, np.argsort(true)[:, :7])
    np.testing.assert_allclose(found, np.sort(true)[:, :7], rtol=1e-5)


@pytest.mark.parametrize("name", ["cosine", "l2", "l1"])
@pytest.mark.parametrize("count", [1, 200])
def test_re_ranking_gives_the_distances_of_an_exact_search_to_the_bit(name, count):
    metric, rows = metric_named(name), rng.permutation(200)[:count]
    vectors, kept = metric.prepare(rng.standard_normal((200, 528)), 528), Kept(metric, 528)
    kept.write(np.arange(200), vectors)
    heaps = np.full((2, 1, 7), portable.EMPTY)
    for routines, its_heaps in zip((portable, exact), heaps, strict=True):
        routines.compare_all(vectors[:1], kept.stored, rows, rows, metric.l1, its_heaps)
    found = exact.compare_own(vectors[:1], kept.stored, rows, rows, np.array([count]), metric.l1, 7)
    np.testing.assert_array_equal(np.sort(heaps), np.sort([found, found]))


@pytest.mark.parametrize("instructions", ["this processor's", "avx2"])
def test_products_of_bytes(instructions, monkeypatch):
    if instructions == "avx2":
        allow_only_avx2(monkeypatch)

    @numba.njit
    def multiply(faces, queries, products, code, weights):
        simd.byte_products(faces, 0, len(faces), queries, 0, products)
        return simd.two_bit_product(code, 0, len(code), weights)

    faces, queries = rng.integers(0, 128, (9, 16, 4), np.uint8), rng.integers(-127, 128, (9, 8, 4), np.int8)
    faces[:, 0], queries[:, 0], queries[:, 1] = 127, 127, -127  # where a sum of two products is largest
    code, weights = rng.integers(0, 256, (2, 1, 64), np.uint8), rng.integers(-127, 128, (2, 4, 64), np.int8)
    products = np.empty((8, 16), np.float32)
    found = multiply(faces, queries.view(np.uint32), products, code, weights)
    np.testing.assert_array_equal(products, np.einsum("lfn,lqn->qf", faces.astype(int), queries.astype(int)))
    assert found == ((code >> np.arange(0, 8, 2)[:, None] & 3) * weights).sum()


@pytest.mark.parametrize("dim", [16, 128, 528])
@pytest.mark.parametrize(("l1", "unit"), [(False, True), (False, False), (True, False)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 50), (1e12, 0), (1e-21, 0)])
def test_numpy_gives_the_kernels_answers_to_the_bit(dim, l1, unit, scale, offset):
    given = rng.standard_normal((300, dim), np.float32) * np.float32(scale) + np.float32(offset)
    given[100:130] = given[0]  # ties
    answers = []
    for routines in (portable, exact):
        vectors = given.copy()
        assert routines.normalise(vectors, unit) == -1
        vectors[50] = np.nan  # a face that is gone
        found = [vectors]
        for k, count in [(1, 300), (10, 300), (10, 4), (400, 300)]:
            heaps = np.full((5, min(k, count)), portable.EMPTY)
            for places in np.array_split(np.arange(count), 2):
                routines.compare_all(vectors[:5], as_stored(vectors), places, 1000 - places, l1, heaps)
            rows, near = routines.in_order(heaps.copy(), k, l1, unit, np.inf)
            just_under = float(np.nextafter(np.float64(near[1, min(k - 1, 2)]), 0))
            found += [rows, near, *routines.in_order(heaps, k, l1, unit, just_under)]
        answers.append(found)
    for ours, theirs in zip(*answers, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("bad", [0, np.nan, np.inf, 1e15])
def test_numpy_refuses_the_vectors_that_the_kernel_does(bad, unit):
    vectors = np.ones((4, 16), np.float32)
    vectors[2:] = bad
    expected = -1 if bad == 0 and not unit else 2
    assert portable.normalise(vectors.copy(), unit) == exact.normalise(vectors, unit) == expected


@pytest.mark.parametrize("routines", [portable, ranges])
def test_marking_ranges(routines):
    values, mask = rng.integers(0, 20, 3000, np.uint64) + np.uint64(2**63), np.arange(3000) < 5
    lows, highs = np.uint64([[3, 10], [3, 12]]) + np.uint64(2**63)
    routines.mark_within(values, lows, highs, mask)
    assert mask.tolist() == [row < 5 or value - 2**63 in (3, 10, 11, 12) for row, value in enumerate(values.tolist())]


@pytest.mark.parametrize("l1", [False, True])
def test_projection_and_tables(l1):
    queries, axes, middle = (rng.standard_normal(shape, np.float32) for shape in [(3, 48), (48, 32), 48])
    points = project_queries(queries, middle, axes)
    np.testing.assert_allclose(points, (queries - middle) @ axes, atol=1e-4)

    codewords, extras = rng.random((2, 32, 16), np.float32) * 9
    subspaces, shares = (
        np.arange(16, dtype=np.int32)[:, None] * 2 + np.int32([0, 2]),
        np.full((16, 16), 1 / 16, np.float32),
    )
    gaps = np.sqrt((points[..., None] - codewords) ** 2 + extras) if l1 else extras - 2 * points[..., None] * codewords
    gaps = gaps.reshape(3, 16, 2, 16).sum(axis=2)
    gaps -= gaps.min(axis=2, keepdims=True)
    expected = gaps * 150 / gaps.mean(axis=2).sum(axis=1)[:, None, None]
    np.testing.assert_allclose(
        make_tables(points, subspaces, codewords, extras, shares, l1), expected.clip(0, 255), atol=0.501
    )


def test_all_of_these_on_the_plainest_processor(tmp_path):
    """Numba's generic target has no AVX2, so it takes the portable path that ARM takes too."""
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "not plainest and not avx",
    ]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
