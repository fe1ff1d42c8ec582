"""Two threads may be the first to need a slow library at the same moment."""

import ast
import subprocess
import sys
from pathlib import Path

import faceleaf
from faceleaf.index import train_index
from tests.harness import random_faces

PACKAGE = Path(faceleaf.__file__).parent
SINGLE_THREADED = "cli/", "worker/rebuild/builder"

# As when an erasure reads a gallery's first trained index, and the kernels' loader starts in the middle of that.
ERASURE_AND_LOADER = """
import sys, time
from faceleaf.index import TrainedIndex
from faceleaf.worker.rebuild.kernels import KernelLoader

loader = KernelLoader()

class StartsTheLoader:
    def find_spec(self, name, *_):
        if name == "numba._version":
            loader.ready()
            time.sleep(0.5)

sys.meta_path.insert(0, StartsTheLoader())
assert TrainedIndex.from_bytes(sys.stdin.buffer.read()).ivf_pq
assert loader.wait(200)
"""


def test_an_index_is_read_while_the_kernels_begin_to_load():
    stored = train_index(random_faces(3000, 32), "cosine").trained.to_bytes()
    ran = subprocess.run([sys.executable, "-c", ERASURE_AND_LOADER], input=stored, capture_output=True, timeout=250)
    assert ran.returncode == 0 and b"cannot be loaded" not in ran.stdout + ran.stderr, ran.stdout + ran.stderr


def unlocked_imports(node, is_in_function=False):
    if isinstance(node, ast.With) and ast.unparse(node.items[0]) == "import_lock":
        return
    if is_in_function and isinstance(node, ast.Import | ast.ImportFrom):
        yield ast.unparse(node)
    for child in ast.iter_child_nodes(node):
        yield from unlocked_imports(child, is_in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))


def test_every_late_import_holds_the_lock():
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
    found = {name: list(unlocked_imports(ast.parse(source))) for name, source in sources.items()}
    assert {name for name, imports in found.items() if imports and name.startswith(SINGLE_THREADED)}
    assert {name: imports for name, imports in found.items() if imports and not name.startswith(SINGLE_THREADED)} == {}
