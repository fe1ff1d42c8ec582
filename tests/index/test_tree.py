"""The L-K means tree and its redundancy, as published."""

import numpy as np
import pytest

from faceleaf.index import Index, Redundancy, TreeLimits
from faceleaf.index.metric import metric_named
from faceleaf.index.redundancy import placed
from faceleaf.index.tree import grow
from tests.index.faces import Crowd, distances, recall, true_rows

L1 = metric_named("l1")
crowd = Crowd(16)
FACES, QUERIES = crowd.photos(crowd.people(3000)), crowd.photos(crowd.people(200))


def grown(points=FACES, metric=L1, **limits):
    return grow(points, metric, TreeLimits(**{"max_size": 200, "min_size": 40} | limits), np.random.default_rng(0))


@pytest.mark.parametrize("metric", ["l1", "l2"])
@pytest.mark.parametrize("one_step_above", [500, 10**6])
def test_leaves_keep_to_their_limits_and_gather_neighbours(metric, one_step_above):
    tree = grown(metric=metric_named(metric), one_step_above=one_step_above, max_children=4)
    sizes = np.bincount(tree.labels)
    assert sizes.min() >= 40
    assert sizes.max() <= 200
    assert max(max(path) for path in tree.paths) < 4
    neighbour = np.argsort(distances(FACES[:500], FACES, metric))[:, 1]
    assert np.mean(tree.labels[:500] == tree.labels[neighbour]) > 5 / len(sizes)


def test_a_few_strays_get_no_leaf_of_their_own():
    points = FACES.copy()
    points[:5] += 1000
    assert np.bincount(grown(points).labels).min() >= 40


def test_identical_points_are_cut_into_bounded_leaves():
    assert np.bincount(grown(np.ones((5000, 16), np.float32)).labels).max() <= 200


@pytest.mark.parametrize("rule", [Redundancy(3), Redundancy(3, within=10), Redundancy(2, scope=1)])
def test_a_leaf_holds_its_faces_neighbours_within_scope_and_distance(rule):
    tree = grown()
    scope = np.array([hash(path[: rule.scope]) for path in tree.paths])[tree.labels]
    gaps = np.where(scope[:, None] == scope, distances(FACES, FACES, "l1"), np.inf)
    expected = {(face, leaf) for face, leaf in enumerate(tree.labels)}
    for face, near in enumerate(np.argsort(gaps)[:, 1 : rule.neighbours + 1]):
        expected |= {(other, tree.labels[face]) for other in near if gaps[face, other] < rule.within}
    table = placed(FACES, tree, L1, rule)
    assert {(face, leaf) for face, leaves in enumerate(table) for leaf in leaves if leaf >= 0} == expected
    assert len(expected) > len(FACES)


def test_redundancy_raises_the_accuracy_of_one_leaf():
    truth = true_rows(QUERIES, FACES, "l1")
    bare, redundant = (
        Index.build(FACES, "l1", tree=TreeLimits(200, 40), redundancy=Redundancy(count)) for count in (0, 6)
    )
    assert bare.leaf_sizes().sum() == len(FACES)
    assert (
        recall(redundant.search(QUERIES, leaves=1)[0], truth) > recall(bare.search(QUERIES, leaves=1)[0], truth) + 0.2
    )
    assert recall(redundant.search(QUERIES)[0], truth) >= 0.99
