import numpy as np
import pytest
from scipy.spatial.distance import cdist

from faceleaf.index.svm_tree import grow
from faceleaf.methods import KMeansSVMTree
from tests.methods.people import enrolled_queries, hit_rate, kd_tree
from tests.shared_data import workloads

rng = np.random.default_rng(0)
AWKWARD = {
    "noise": rng.normal(size=(800, 64)),
    "identical": np.ones((800, 8)),
    "two values": np.repeat(np.eye(2), (799, 1), axis=0),
    "each farther than all before": np.geomspace(1e-9, 1e9, 800)[:, None],
}


def test_it_finds_real_people_more_often_than_a_kd_tree():
    workload = workloads().load("real-128")
    queries, people = enrolled_queries(workload)
    tree = KMeansSVMTree(metric="cosine").fit(workload.vectors, workload.person)
    rival = kd_tree(tree.means_, tree.leaf_size)
    for count in (200, 300, 400, 500):
        theirs = tree.classes_[rival.nearest(queries, tree.means_, count, count)[0]]
        assert hit_rate(tree.candidates(queries, count, count), people) > hit_rate(theirs, people) + 0.1
    assert tree.candidates(queries, 200).shape == (len(queries), 200)
    assert hit_rate(tree.candidates(queries, 200), people) >= 0.97


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_examining_everyone_gives_the_nearest_means(metric):
    rng = np.random.default_rng(0)
    faces, queries = rng.normal(size=(600, 12)), rng.normal(size=(20, 12))
    names = np.array([f"p{number:03}" for number in range(200)])
    tree = KMeansSVMTree(metric=metric).fit(faces, np.repeat(names, 3))

    if metric == "cosine":
        faces /= np.linalg.norm(faces, axis=1, keepdims=True)
    distances = cdist(queries, faces.reshape(200, 3, 12).mean(axis=1), metric.replace("l2", "euclidean"))
    assert (tree.candidates(queries, 5, examined=200) == names[distances.argsort(axis=1)[:, :5]]).all()
    assert sorted(tree.candidates(queries, 999)[0]) == list(names)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", AWKWARD)
def test_its_size_is_bounded_on_any_data(name, named):
    faces = AWKWARD[name]
    people = np.arange(len(faces)) % 200 if named else None  # everyone straddles every plane
    tree = KMeansSVMTree(max_redundancy=0.5).fit(faces, people)
    leaves, everyone = tree.tree_.leaves(), len(tree.classes_)
    assert set(np.concatenate(leaves)) == set(range(everyone))
    assert sum(map(len, leaves)) <= 1.5 * everyone
    assert 1 <= min(map(len, leaves)) <= max(map(len, leaves)) <= tree.leaf_size
    assert len(set(tree.candidates(faces[:1], 50, 50)[0])) == 50


def test_a_person_on_both_sides_goes_to_both_children():
    faces = np.array([[-5.0], [-4], [-6], [-5.5], [5], [4], [6], [5.5], [-5], [5.1]])
    leaves = KMeansSVMTree(leaf_size=5).fit(faces, [0, 1, 2, 3, 4, 5, 6, 7, 8, 8]).tree_.leaves()
    assert sorted(leaf.tolist() for leaf in leaves) == [[0, 1, 2, 3, 8], [4, 5, 6, 7, 8]]


@pytest.mark.parametrize("name", AWKWARD)
def test_the_workers_leaves_keep_to_their_sizes(name):
    points = AWKWARD[name].astype(np.float32)
    sizes = np.bincount(grow(points, metric="l2", min_size=20, max_size=100, rng=np.random.default_rng(0)))
    assert 20 <= sizes.min() <= sizes.max() <= 100


def test_the_workers_leaves_follow_the_clusters():
    cluster = np.repeat(np.arange(8), 100)
    points = (20 * np.eye(8)[cluster] + np.random.default_rng(0).normal(size=(800, 8))).astype(np.float32)
    leaves = grow(points, metric="l2", min_size=20, max_size=150, rng=np.random.default_rng(0))
    assert len(set(zip(cluster, leaves, strict=True))) == len(set(leaves)) == 8
