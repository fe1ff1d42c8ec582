"""Private servers for the service benchmarks, and ways to fill and watch them."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.report import timed
from faceleaf.local import Child, LocalServers
from faceleaf.settings import Settings
from tests.harness import Gallery, wait_for

NEVER = 1e9  # as a rebuild fraction
LONG = 3600
ECHO = [sys.executable, "-m", "benchmarks.echo"]
_COMPILE = """
import numpy as np
from faceleaf.index import train_index, warming

faces = np.random.default_rng(0).standard_normal((2000, 128), np.float32)
train_index(faces, "cosine", max_distance=0.5)[0].assign(faces)
warming.warm_up()
"""


@contextmanager
def galleries(running=None):
    """A function from a name, and changes of `Settings`, to a `Gallery` on servers that are deleted afterwards.

    `running` names other servers to use, as KAFKA,REDIS_URL.
    """
    with TemporaryDirectory(prefix="faceleaf-bench-") as folder, ExitStack() as stack:
        if running:
            settings = Settings(**dict(zip(("kafka", "redis"), running.split(","), strict=True)))
        else:
            settings = stack.enter_context(LocalServers(folder)).settings()
        yield lambda name, **changes: Gallery(settings.model_copy(update={"gallery": name} | changes), Path(folder))


def event(row, vector):
    return {"id": f"face-{row:08d}", "vector": vector, "person": f"p{row // 3}", "camera": f"door-{row % 20}"}


def rows_of(answers, k):
    """From each answer's ids, as `event` gives them, to an array of their rows. -1 pads."""
    return np.array([[int(id.removeprefix("face-")) for id in ids] + [-1] * (k - len(ids)) for ids in answers])


def compile_kernels():
    """Fill Numba's disk cache, so that no build or start-up that is timed includes compiling."""
    subprocess.run([sys.executable, "-c", _COMPILE], check=True)


def faces_in(store):
    return sum(state.faces for state in store.states())


def fill(gallery, parts):
    """Stream `parts`, arrays of vectors, through Kafka, and leave them stored with no worker running."""
    worker, client, store = gallery.serve("ingest"), gallery.client(), gallery.store()
    count = faces_in(store)
    for vectors in parts:
        client.publish(event(count + row, vector) for row, vector in enumerate(vectors))
        client.flush()
        wait_for(lambda sent=count: faces_in(store) >= sent, LONG)
        count += len(vectors)
    wait_for(lambda: faces_in(store) == count and store.head().generation, LONG)
    worker.terminate()
    worker.wait()


def rebuild(gallery):
    """Seconds, and the builder's peak memory in bytes."""
    started, peak = time.perf_counter(), 0
    with Child([sys.executable, "-m", "faceleaf", "rebuild"], env=gallery.env) as builder:
        while builder.poll() is None:
            peak = max(peak, peak_memory(builder))
            time.sleep(0.2)
    assert builder.returncode == 0
    return time.perf_counter() - started, peak


def serve_built(gallery, role):
    """A worker and a client, once the worker searches the newest generation."""
    worker, client = gallery.serve(role), gallery.client()
    wait_for(lambda: client.describe().generation == gallery.store().head().generation, LONG)
    return worker, client


def warm_up(client, queries, seconds=5):
    """Kafka is slow until its JIT compiler has seen some thousands of requests."""
    deadline, asked = time.monotonic() + seconds, cycle(queries)
    while time.monotonic() < deadline:
        client.search(next(asked))


def ask_singly(client, queries, k):
    """Each query's rows, and the milliseconds that it took."""
    answers = [timed(lambda query=query: client.search(query, k=k).matches) for query in queries]
    rows = rows_of([[match.id for match in matches] for matches, _ in answers], k)
    return rows, 1000 * np.array([seconds for _, seconds in answers])


def memory(process):
    return psutil.Process(process.pid).memory_info().rss


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def peak_memory(process):
    """The most that a process has had resident. Linux only."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), 0)
