"""A worker's first start on a machine, with an empty cache of kernels."""

import os
import secrets
import subprocess
import sys

from faceleaf.index import warming
from faceleaf.worker.rebuild.kernels import KernelLoader
from tests.harness import random_faces, wait_for

FIRST_START = """
import sys
import numpy as np
from faceleaf.index import Index, TrainedIndex, portable, routines
from faceleaf.worker.rebuild.kernels import KernelLoader

loader, faces = KernelLoader(), np.random.default_rng(0).standard_normal((2000, 40))
index = Index(TrainedIndex.flat(40, "cosine"))
index.put(np.arange(2000), faces)
assert "numba" not in sys.modules

from numba.core import event
with event.install_recorder("numba:run_pass") as compiled_here:
    assert not loader.ready(wait_for_cache=True) and loader.compiling
    meanwhile = index.search(faces[:20])
    assert routines.compare_all is portable.compare_all
    assert loader.wait(280) and not loader.compiling
    assert routines.compare_all is not portable.compare_all
    np.testing.assert_array_equal(index.search(faces[:20]), meanwhile)
assert not compiled_here.buffer
assert KernelLoader().ready(wait_for_cache=True)
"""


def test_another_process_compiles_while_searches_get_the_same_answers(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", FIRST_START], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "compiling the search kernels" in done.stdout + done.stderr


def test_a_failure_to_load_is_tried_again(monkeypatch):
    failures = [OSError("the cache is being replaced")]

    def fail_once():
        if failures:
            raise failures.pop()
        return True

    monkeypatch.setattr(warming, "warm_up_from_cache", fail_once)
    loader = KernelLoader()
    assert not loader.ready(wait_for_cache=True)
    assert loader.wait(60)
    loader.check()


WITHOUT_KERNELS = """
import sys
from faceleaf.cli.app import main
sys.modules["faceleaf.index.warming"] = None
main()
"""


def test_only_a_gallery_that_needs_the_kernels_is_given_up_without_them(new_gallery):
    prefix, faces = f"kernels-{secrets.token_hex(3)}-", random_faces(6000)
    needy, small = new_gallery(gallery=prefix + "needy"), new_gallery(gallery=prefix + "small")
    needy.create(partitions=1, memory_budget="1GiB", rebuild_fraction=100)
    small.create(partitions=1)
    needy.client().publish({"id": row, "vector": face} for row, face in enumerate(faces))
    with needy.serve("ingest"):
        wait_for(lambda: needy.store().states()[0].faces == len(faces))
    needy.run("rebuild")

    broken = {"launcher": (sys.executable, "-c", WITHOUT_KERNELS), "wait": False}
    alone, shared = needy.serve("search", **broken), needy.serve("all", "--galleries", f"{prefix}*", **broken)
    assert alone.wait(90) == 1
    assert len(alone.logged("kernels cannot be loaded, so")) >= 3
    last_line = alone.output().splitlines()[-1]
    assert "kernels cannot be loaded" in last_line and "ModuleNotFoundError" in last_line
    wait_for(lambda: "kernels cannot be loaded" in shared.get(f"/readyz/{needy.name}")[1])
    wait_for(lambda: shared.get(f"/readyz/{small.name}")[0] == 200)
