"""A build: from a gallery's vectors to a trained index, and each face's leaves in it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from faceleaf.errors import BadField
from faceleaf.index import routines
from faceleaf.index.arrays import Floats, Ints, spans
from faceleaf.index.calibration import RANK_QUERIES, Calibration
from faceleaf.index.coarse_quantizer import CoarseQuantizer, fit_coarse_quantizer
from faceleaf.index.codec import Codec, fit_codec
from faceleaf.index.ivf_pq import IvfPq
from faceleaf.index.metric import Metric, as_matrix, metric_named, padded
from faceleaf.index.population import survey
from faceleaf.index.redundancy import Redundancy, placed
from faceleaf.index.shape import FEWEST_FACES, Shape, choose_shape, sample_size
from faceleaf.index.space import Space, fit_space
from faceleaf.index.target import Target
from faceleaf.index.trained import CHUNK, TrainedIndex
from faceleaf.index.tree import Tree, TreeLimits, centres_of, grow
from faceleaf.late_imports import import_lock

_SPACE_SAMPLE = 2**15
_CODEC_SAMPLE = 2**14
_FEWEST_IN_LEAF = 16  # of the sample; a centre is never one face
_REFINING_ROUNDS = 3
_LENGTH_PENALTY = 0.35  # under cosine. The best weight is a little under the similarity of the hardest matches


class Build(NamedTuple):
    trained: TrainedIndex
    leaves: Ints


def train_index(
    vectors: ArrayLike,
    metric: str,
    *,
    tree: str | TreeLimits = "lk",
    redundancy: Redundancy | None = None,
    max_distance: float | None = None,
    recall: float = 0.99,
    seed: int = 0,
    faces: int | None = None,
    max_bytes_per_face: int | None = None,
) -> Build:
    """`vectors` may be a sample of a gallery of `faces`. The usual `max_distance` and `recall` only affect speed."""
    if tree not in ("lk", "svm") and not isinstance(tree, TreeLimits):
        raise BadField(f"the tree must be lk or svm, not {tree!r}")
    Target.checked(1, max_distance, recall)
    given, rule, rng = as_matrix(vectors), metric_named(metric), np.random.default_rng(seed)
    count, dim = given.shape
    rule.check(given, dim)
    if count < FEWEST_FACES:
        return Build(TrainedIndex.flat(dim, metric), np.zeros((count, 1), np.int32))

    routines.use_kernels()
    faces = faces or count
    shape = choose_shape(faces, dim, rule, max_distance, recall, max_bytes_per_face)
    as_published = redundancy is not None or isinstance(tree, TreeLimits)  # the tree on all faces, and left as it grew
    sampled = rng.permutation(count)[: count if as_published else sample_size(faces)]
    sample = np.empty((len(sampled), padded(dim)), np.float32)
    for span in spans(len(sample), CHUNK):
        sample[span] = rule.prepare(given[sampled[span]], dim)

    population = survey(sample, _SPACE_SAMPLE, rule, rng)
    # The axes and codewords fit their own training faces too well to be measured with them.
    held_out, rest = np.split(population.typical, [min(2 * RANK_QUERIES, len(population.typical) * 2 // 5)])
    training = population.training(rest, rng)
    space = fit_space(training, rule, shape.axes)
    codec = _codec(training[:_CODEC_SAMPLE], space, shape, rule, rng)
    del training
    points = np.empty((len(sample), space.axes.shape[1]), np.float32)
    for span in spans(len(sample), CHUNK):
        points[span] = space.tamed(sample[span])
    grown = _grow(points, shape, rule, tree, rng)
    if as_published:
        coarse = fit_coarse_quantizer(centres_of(points, grown.labels, rule), rule.l1, rng)
    else:
        coarse = _refined(points, grown.labels, rule, rng)
    del points

    if redundancy:
        leaves = placed(sample, grown, rule, redundancy)[np.argsort(sampled)]
    else:
        leaves = np.empty((count, min(shape.copies, coarse.leaf_count)), np.int32)
        for span in spans(count, CHUNK):
            projected = space.project(rule.prepare(given[span], dim))
            leaves[span] = coarse.assign(projected, leaves.shape[1], rule.l1, span.start)
    sizes = (np.bincount(leaves[leaves >= 0], minlength=coarse.leaf_count) * (faces / count)).astype(np.int32)
    planner = Calibration(rule, space, codec, coarse, sample, leaves[sampled], population, rng).planner(held_out)
    ivf_pq = IvfPq(space, codec, coarse, planner, sizes)
    return Build(TrainedIndex(dim, rule.name, faces, leaves.shape[1], ivf_pq), leaves)


def _codec(typical: Floats, space: Space, shape: Shape, metric: Metric, rng: np.random.Generator) -> Codec:
    lengths = np.square(typical - space.middle).sum(axis=1)
    codec = fit_codec(space.project(typical), shape.code_bytes, metric.l1, rng, lengths, shape.spread_power)
    if not metric.unit:
        return codec
    # A long code has a large product with more strangers, and its own matches have score to spare.
    return codec._replace(extras=codec.extras + _LENGTH_PENALTY * (codec.codewords**2 - codec.extras))


def _grow(points: Floats, shape: Shape, metric: Metric, tree: str | TreeLimits, rng: np.random.Generator) -> Tree:
    usual = max(2 * _FEWEST_IN_LEAF, len(points) // shape.leaves)
    limits = TreeLimits(max_size=usual * 8 // 5, min_size=max(_FEWEST_IN_LEAF, usual // 4))
    if tree != "svm":
        return grow(points, metric, tree if isinstance(tree, TreeLimits) else limits, rng)
    with import_lock:
        from faceleaf.index import svm_tree  # brings in scikit-learn, which nothing else here needs

    labels = svm_tree.grow(points, metric=metric.name, min_size=limits.min_size, max_size=limits.max_size, rng=rng)
    return Tree(labels, [(leaf,) for leaf in range(labels.max() + 1)])


def _refined(points: Floats, labels: Ints, metric: Metric, rng: np.random.Generator) -> CoarseQuantizer:
    """A few k-means rounds over all leaves repair the tree's early cuts."""
    for rounds_left in range(_REFINING_ROUNDS, -1, -1):
        sizes = np.bincount(labels)
        kept = sizes[sizes > 0] >= min(_FEWEST_IN_LEAF // 2, sizes.max())
        coarse = fit_coarse_quantizer(centres_of(points, labels, metric)[kept], metric.l1, rng)
        if rounds_left:
            labels = coarse.assign(points, 1, metric.l1)[:, 0]
    return coarse
