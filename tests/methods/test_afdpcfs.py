import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from faceleaf.errors import BadField
from faceleaf.methods import AFDPCFS, afdpcfs
from tests.methods.pixels import PIXEL_SETS, accuracy, knn, pixel_set, random_selections


def echoes(sources, copies, samples=200, seed=0):
    """Noisy copies of a few independent signals, and the signal behind each."""
    rng = np.random.default_rng(seed)
    source = np.repeat(np.arange(sources), copies)
    return rng.normal(size=(samples, sources))[:, source] + rng.normal(0, 0.3, (samples, len(source))), source


def test_the_default_beats_as_many_random_pixels():
    gains = []
    for pixels, labels in map(pixel_set, PIXEL_SETS):
        chosen = AFDPCFS().fit(pixels).get_support(indices=True)
        at_random = random_selections(pixels.shape[1], len(chosen))
        assert len(chosen) < pixels.shape[1] / 10
        gains.append(accuracy(knn(), pixels, labels, [chosen], 2) - accuracy(knn(), pixels, labels, at_random, 2))
    assert np.mean(gains) > 0.01


@pytest.mark.parametrize("selector", [AFDPCFS(), AFDPCFS.published()], ids=repr)
@pytest.mark.parametrize("sources", [3, 12])
def test_it_keeps_every_signal_and_few_copies(selector, sources):
    features, source = echoes(sources, 20)
    kept = source[selector.fit(features).get_support()]
    assert set(kept) == set(range(sources))
    assert len(kept) <= (1.25 if selector.ranking == "damped" else 2.5) * sources


def test_noise_and_constants_do_not_become_centres():
    features, source = echoes(5, 20)
    useless = np.hstack([np.random.default_rng(1).normal(size=(200, 50)), np.ones((200, 10))])
    selector = AFDPCFS().fit(np.hstack([features, useless]))
    assert source[selector.get_support(indices=True)].tolist() == list(range(5))
    assert (selector.feature_labels_[-10:] == -1).all()


def test_units_do_not_matter():
    features, _ = echoes(6, 15)
    rescaled = features * np.geomspace(1e-6, 1e6, features.shape[1]) + 5
    assert (AFDPCFS().fit(features).get_support() == AFDPCFS().fit(rescaled).get_support()).all()


def test_a_given_count_is_met_among_twins():
    features = np.tile(echoes(2, 1)[0], 10)
    assert AFDPCFS(7).fit(features).get_support().sum() == 7


def test_constant_features_are_refused():
    with pytest.raises(BadField, match="constant"):
        AFDPCFS().fit(np.ones((5, 5)))


def test_the_published_centres_follow_the_formulas_across_blocks(monkeypatch):
    monkeypatch.setattr(afdpcfs, "BLOCK", 16)
    samples, _ = echoes(4, 25, samples=40)
    selector = AFDPCFS.published(9).fit(samples)

    features = ((samples - samples.min(axis=0)) / np.ptp(samples, axis=0)).T
    distances = cdist(features, features)
    density = np.exp(-((distances / selector.cutoff_) ** 2)).sum(axis=1)
    separation = [row[density > own].min(initial=row.max()) for row, own in zip(distances, density, strict=True)]
    centres = np.argsort(-density * separation)[:9]
    assert selector.feature_labels_.tolist() == distances[:, centres].argmin(axis=1).tolist()


def test_ten_thousand_features_need_no_square_matrix():
    features, source = echoes(20, 500, samples=60)
    tracemalloc.start()
    try:
        chosen = AFDPCFS().fit(features).get_support()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300e6  # one matrix of all pairs is 400 MB in single precision
    assert set(source[chosen]) == set(range(20))
