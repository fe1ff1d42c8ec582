"""A small gallery needs no compiler, and a large one needs it only to warm up."""

import subprocess
import sys

import numpy as np

from faceleaf.index import train_index

SMALL_GALLERY = """
import sys
import numpy as np
import faceleaf.worker.rebuild.builder, faceleaf.worker.worker
from faceleaf.index import Auditor, Index, TrainedIndex
from faceleaf.index.masks import mark_within

faces = np.random.default_rng(0).standard_normal((500, 20))
trained = TrainedIndex.from_bytes(TrainedIndex.flat(20, "cosine").to_bytes())
for fetch in (None, faces.__getitem__):
    index = Index(trained, fetch=fetch)
    index.put(np.arange(500), faces, trained.assign(faces))
    index.remove([1])
    mask = np.zeros(500, bool)
    mark_within(np.arange(500.0), np.array([3.0]), np.array([9.0]), mask)
    assert index.search(faces[:3], 1, 0.01)[0].tolist() == [[0], [-1], [2]]
    assert sorted(index.search(faces[0], 7, mask=mask, exact=True)[0][0]) == [*range(3, 10)]
    assert index.search_rows(faces[5], [1, 4, 5], 3)[0].tolist() == [[5, 4, -1]]
    assert Auditor().check(index, faces[:2]) == (20, 20)
assert not {"numba", "llvmlite"} & set(sys.modules)
"""

AFTER_WARMING = """
import sys
import numpy as np
from numba.core import event
from faceleaf.index import Index, TrainedIndex, warm_up

warm_up()
faces = np.random.default_rng(0).standard_normal((3000, 128))
with event.install_recorder("numba:compiler_lock") as loaded:
    index = Index(TrainedIndex.from_bytes(sys.stdin.buffer.read()))
    index.put(np.arange(3000), faces)
    index.remove([1])
    index.search(faces[:3])
    index.search(faces[0], exact=True)
    index.search_passing(faces[0], [np.isfinite], 40)
assert not loaded.buffer
"""


def test_a_small_gallery_never_imports_numba():
    result = subprocess.run([sys.executable, "-c", SMALL_GALLERY], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_warming_up_leaves_no_kernel_for_a_search_or_a_write_to_wait_for():
    trained = train_index(np.random.default_rng(0).standard_normal((3000, 128)), "cosine").trained
    result = subprocess.run([sys.executable, "-c", AFTER_WARMING], input=trained.to_bytes(), capture_output=True)
    assert result.returncode == 0, result.stderr
