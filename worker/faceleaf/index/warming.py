"""Compiles the kernels, or loads them from the disk cache, before anyone waits for them."""

from threading import get_ident

import numpy as np
from numba.core import event

from faceleaf.index import masks
from faceleaf.index.coarse_quantizer import fit_coarse_quantizer
from faceleaf.index.codec import fit_codec
from faceleaf.index.core import Index
from faceleaf.index.ivf_pq import IvfPq
from faceleaf.index.metric import metric_named
from faceleaf.index.planner import SIGMAS, Needs, Planner
from faceleaf.index.space import fit_space
from faceleaf.index.trained import TrainedIndex


def warm_up() -> None:
    """Run each step of a search and of a change on a toy index. All metrics and sizes share the kernels."""
    rng = np.random.default_rng(0)
    faces = rng.standard_normal((32, 16), np.float32)
    zeros = np.zeros((1, len(SIGMAS)), np.float32)
    needs = Needs(zeros[0, :1], zeros, zeros)
    space, codec = fit_space(faces, metric_named("l1"), 16), fit_codec(faces, 8, True, rng, faces[:, 0], 1)
    ivf_pq = IvfPq(
        space, codec, fit_coarse_quantizer(faces, True, rng), Planner(needs, needs), np.ones(len(faces), np.int32)
    )
    for fetch in (None, faces.__getitem__):
        index = Index(TrainedIndex(16, "l2", len(faces), 1, ivf_pq), fetch=fetch)
        index.put(np.arange(len(faces)), faces)
        index.search(faces[0], leaves=1)
        index.search(faces[0], exact=True)
        index.remove([0])
    masks.use_kernel()


def warm_up_from_cache() -> bool:
    """As `warm_up`, but it gives up at the first kernel that would have to be compiled."""
    try:
        with event.install_listener("numba:compile", _RefuseToCompile()):
            warm_up()
    except _NotCached:
        return False
    return True


class _NotCached(BaseException):
    """Not an `Exception`, which the compiler would wrap in one of its own."""


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    """Stops a compilation that its own thread starts. Numba reports none for a kernel that it finds on disk."""

    def __init__(self) -> None:
        self._thread = get_ident()

    def on_start(self, _: object) -> None:
        if get_ident() == self._thread:
            raise _NotCached

    def on_end(self, _: object) -> None:
        pass


if __name__ == "__main__":
    warm_up()
