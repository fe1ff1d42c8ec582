import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from faceleaf.errors import BadField
from faceleaf.methods import AFDPCFS, FBCLUS, KMeansSVMTree


@pytest.mark.parametrize(
    "estimator", [AFDPCFS(), AFDPCFS.published(), FBCLUS(), FBCLUS(thresholds="multiple"), KMeansSVMTree()], ids=repr
)
def test_scikit_learn_accepts_it(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (AFDPCFS, "n_features_to_select", 3),
        (AFDPCFS, "n_features_to_select", 0),
        (AFDPCFS, "scaling", "minmax"),
        (FBCLUS, "mask_size", 4),
        (FBCLUS, "grid_size", 0),
        (FBCLUS, "filter", "median"),
        (FBCLUS, "thresholds", [2, 1]),
        (FBCLUS, "thresholds", 2),
        (FBCLUS, "obstacles", [[0, 0], [1, 1]]),
        (KMeansSVMTree, "metric", "l1"),
        (KMeansSVMTree, "max_redundancy", -1),
        (KMeansSVMTree, "leaf_size", 1.5),
    ],
)
def test_a_bad_parameter_is_named(kind, name, value):
    with pytest.raises(BadField, match=name):
        kind(**{name: value}).fit(np.random.default_rng(0).random((30, 2)))
