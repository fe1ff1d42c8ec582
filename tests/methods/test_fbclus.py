import numpy as np
import pytest
from scipy import ndimage

from faceleaf.errors import TooLarge
from faceleaf.methods import FBCLUS
from faceleaf.methods.fbclus.grid import count_points
from faceleaf.methods.fbclus.masks import design
from tests.methods.shapes import CHAMELEON_TARGETS, GENERATED, ari, blobs, chameleon, discs, with_noise


def rectangle(count, low, high, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (count, len(low)))


@pytest.mark.parametrize(("name", "target"), CHAMELEON_TARGETS.items())
def test_chameleon_shapes_at_any_grid(name, target):
    points, labels = chameleon(name)
    scores = [ari(FBCLUS(grid), points, labels) for grid in (None, 100, 130, 200, 300, 500, 1000)]
    assert scores[0] >= target
    assert np.ptp(scores) <= 0.1


@pytest.mark.parametrize("count", [2000, 20_000])
@pytest.mark.parametrize("name", GENERATED)
def test_generated_shapes(name, count):
    assert ari(FBCLUS(), *GENERATED[name](count, seed=7)) >= 0.88


@pytest.mark.parametrize("shape", ["box", "cross"])
@pytest.mark.parametrize("thresholds", ["adaptive", "single", "multiple"])
@pytest.mark.parametrize("kind", ["gaussian", "butterworth", "ideal"])
def test_every_filter_threshold_and_element(kind, thresholds, shape):
    assert ari(FBCLUS(filter=kind, thresholds=thresholds, shape=shape), *discs(10_000)) >= 0.9


def test_multiple_thresholds_part_a_dense_core_from_its_surroundings():
    points = np.concatenate([rectangle(10_000, (0, 0), (10, 10)), rectangle(6000, (4, 4), (7, 7), seed=1)])
    points, labels = with_noise(points, ((points > 4) & (points < 7)).all(axis=1).astype(int), share=0.05)
    assert ari(FBCLUS(thresholds="multiple"), points, labels) >= 0.75
    assert ari(FBCLUS(thresholds="single"), points, labels) < 0.4


@pytest.mark.parametrize("thresholds", ["adaptive", "single"])
@pytest.mark.parametrize("shape", ["box", "cross"])
def test_a_wall_parts_a_cluster_unless_it_has_a_way_round(thresholds, shape):
    points = rectangle(8000, (0, 0), (10, 4))

    def clusters(*walls):
        return FBCLUS(thresholds=thresholds, shape=shape, obstacles=walls or None).fit_predict(points)

    assert clusters().max() == 0
    assert clusters([(4, -1), (5, 2)]).max() == 0
    parted, left = clusters([(4, -1), (6, 5)]), points[:, 0] - 4 < (points[:, 1] + 1) / 3
    assert len(set(parted[left]) - {-1}) == len(set(parted[~left]) - {-1}) == 1
    assert set(parted[left]) & set(parted[~left]) <= {-1}
    assert (parted >= 0).mean() > 0.9


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_one_even_cloud_is_one_cluster(dim):
    labels = FBCLUS().fit_predict(rectangle(5000, [0] * dim, [1] * dim))
    assert (labels == 0).mean() > 0.95


def test_the_order_of_the_points_does_not_matter():
    points, _ = discs(30_000)
    order = np.random.default_rng(0).permutation(len(points))
    assert (FBCLUS().fit_predict(points)[order] == FBCLUS().fit_predict(points[order])).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(scale, shift):
    points, labels = discs(5000)
    assert ari(FBCLUS(), points * scale + shift, labels) >= 0.9


def test_a_far_outlier_is_noise_and_disturbs_nothing():
    points, labels = blobs(3000)
    points[0], labels[0] = 1e30, -1
    clusterer = FBCLUS()
    assert ari(clusterer, points, labels) >= 0.95
    assert clusterer.labels_[0] == -1


def test_repeated_points():
    points, labels = discs(3000)
    assert ari(FBCLUS(), np.tile(points, (20, 1)), np.tile(labels, 20)) >= 0.9
    assert (FBCLUS().fit_predict(np.ones((100, 2))) == 0).all()


def test_given_sizes_and_thresholds_are_used():
    points = np.concatenate([np.full((50, 2), 0.0), np.full((9, 2), 5.0), np.full((50, 2), 10.0)])
    sizes = {"grid_size": 10, "mask_size": 3, "min_cluster_size": 2}
    assert FBCLUS(**sizes, thresholds=[1]).fit_predict(points).max() == 2
    assert FBCLUS(**sizes, thresholds=[1], element_size=11).fit_predict(points).max() == 0
    assert (FBCLUS(**sizes, thresholds=[10]).fit_predict(points) == -1).sum() == 9


def test_a_box_in_many_dimensions_is_refused():
    with pytest.raises(TooLarge, match="cross"):
        FBCLUS(shape="box").fit(blobs(100, dim=12)[0])


@pytest.mark.parametrize("shape", ["box", "cross"])
def test_sparse_filtering_agrees_with_dense(shape):
    points = rectangle(300, (0, 0, 0), (9, 9, 9))
    stencil, weights = design("butterworth", 1.2, shape, 2, 3)
    cells, cell_of = count_points(points, np.zeros(3), 1.0)

    mask = np.zeros((5, 5, 5))
    mask[stencil.offsets[:, 0] + 2, stencil.offsets[:, 1] + 2] = weights
    dense = ndimage.convolve(np.histogramdd(points, [np.arange(10)] * 3)[0], mask, mode="constant")
    assert np.count_nonzero(mask) == 13 if shape == "cross" else np.count_nonzero(mask) > 27
    assert cells.convolve(stencil, weights)[cell_of] == pytest.approx(dense[*points.astype(int).T])
