"""Points with known clusters, for FBCLUS's tests and benchmark. Label -1 is noise."""

import numpy as np
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

from tests.shared_data import shared_path

CHAMELEON_TARGETS = {"t4-8k": 0.90, "t7-10k": 0.90, "t8-8k": 0.75}


def chameleon(name):
    with np.load(shared_path(f"shapes/{name}.npz")) as file:
        return file["points"], file["label"]


def with_noise(points, labels, share=0.1, seed=0):
    """Add even noise over a box somewhat larger than the points'."""
    margin = np.ptp(points, axis=0) / 10
    size = (round(len(points) * share / (1 - share)), points.shape[1])
    noise = np.random.default_rng(seed).uniform(points.min(axis=0) - margin, points.max(axis=0) + margin, size)
    return np.concatenate([points, noise]), np.concatenate([labels, np.full(len(noise), -1)])


def blobs(count, dim=2, spreads=(1, 1, 1, 1, 1), seed=0):
    """Bell-shaped clusters, each 12 from the next, on a line that follows no axis."""
    rng = np.random.default_rng(seed)
    direction = rng.uniform(0.5, 1, dim)
    centres = np.outer(np.arange(len(spreads)), 12 * direction / np.linalg.norm(direction))
    return datasets.make_blobs(count, centers=centres, cluster_std=spreads, random_state=seed)


def discs(count, seed=0):
    """The paper's speed test: five clusters and 10% noise."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(5, size=round(count * 0.9))
    places = 3 * np.exp(2j * np.pi * labels / 5) + np.sqrt(rng.random(len(labels))) * np.exp(
        2j * np.pi * rng.random(len(labels))
    )
    return with_noise(np.column_stack([places.real, places.imag]), labels, seed=seed + 1)


def spirals(count, seed=0):
    rng = np.random.default_rng(seed)
    labels, angle = rng.integers(2, size=count), np.sqrt(rng.uniform(0.05, 1, count)) * 3 * np.pi
    places = angle * np.exp(1j * (angle + np.pi * labels))
    return np.column_stack([places.real, places.imag]) + rng.normal(0, 0.25, (count, 2)), labels


GENERATED = {
    "moons": lambda count, seed=0: datasets.make_moons(count, noise=0.06, random_state=seed),
    "rings": lambda count, seed=0: datasets.make_circles(count, noise=0.04, factor=0.5, random_state=seed),
    "spirals in noise": lambda count, seed=0: with_noise(*spirals(count, seed)),
    "discs in noise": discs,
    "blobs of unequal density": lambda count, seed=0: blobs(count, spreads=(0.3, 2, 1, 0.5), seed=seed),
    "blobs in noise, 3-D": lambda count, seed=0: with_noise(*blobs(count, 3, seed=seed)),
    "blobs in noise, 5-D": lambda count, seed=0: with_noise(*blobs(count, 5, seed=seed)),
    "blobs in noise, 8-D": lambda count, seed=0: with_noise(*blobs(count, 8, seed=seed)),
}


def ari(clusterer, points, labels):
    """The adjusted Rand index, with noise as one more class."""
    return adjusted_rand_score(labels, clusterer.fit_predict(points))
