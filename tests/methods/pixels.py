"""The pixel sets and their scoring, for AFDPCFS's tests and benchmark."""

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import minmax_scale

from tests.shared_data import shared_path

PIXEL_SETS = ("Yale", "ORL", "warpAR10P", "warpPIE10P", "COIL20")


def pixel_set(name):
    """Each pixel is scaled to [0, 1], as in the patent's experiment."""
    with np.load(shared_path(f"pixels/{name}.npz")) as file:
        return minmax_scale(file["pixels"].astype(np.float32)), file["label"]


def knn():
    return KNeighborsClassifier(5, metric="manhattan", algorithm="brute")


def accuracy(classifier, pixels, labels, selections, repeats=5):
    """Repeated 10-fold cross-validation. The folds take turns through `selections`, each a set of columns."""
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=repeats, random_state=0).split(pixels, labels)
    scores = []
    for fold, (train, test) in enumerate(folds):
        chosen = pixels[:, selections[fold % len(selections)]]
        scores.append(classifier.fit(chosen[train], labels[train]).score(chosen[test], labels[test]))
    return float(np.mean(scores))


def random_selections(features, count, draws=50):
    rng = np.random.default_rng(0)
    return [rng.choice(features, count, replace=False) for _ in range(draws)]
