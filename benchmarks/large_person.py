"""Listing, exporting and erasing one person with very many generated faces.

    python -m benchmarks.large_person [--faces N] [--visitors N] [--servers KAFKA,REDIS_URL]

Each command is a process of its own. Before the erasure, `--visitors` unnamed faces are compared with the person's.
"""

import argparse
import os
import resource
import subprocess
import time

import numpy as np

from benchmarks import report, stage
from tests.gateway.harness import GatewayProcess, add_key
from tests.harness.worker import FACELEAF

DIM = 128
FEW = 100
PAGES = 30


def run(gallery, *arguments):
    """The command's CPU seconds, and its peak memory in MB."""
    command, peak = [*FACELEAF, *map(str, arguments)], 0
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with subprocess.Popen(command, env=os.environ | gallery.env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, stage.peak_memory(process))
            time.sleep(0.02)
    assert process.returncode == 0
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, peak / 2**20


def fill(client, faces, visitors):
    rng, now = np.random.default_rng(0), int(time.time() * 1000)
    for person, count in (("Many", faces), ("Few", FEW), (None, visitors)):
        vectors = rng.standard_normal((count, DIM), np.float32)
        if person:
            vectors = rng.standard_normal(DIM, np.float32) + vectors / 2
        client.apply(
            {"id": f"{person}-{row}", "vector": vector, "person": person, "camera": "door", "seen_at": now - row}
            for row, vector in enumerate(vectors)
        )


def page_ms(api, key, servers, person):
    """The CPU of the gateway and the worker for one page."""
    api.get("person", key, name=person)
    before = sum(map(stage.cpu_seconds, servers))
    for _ in range(PAGES):
        assert len(api.get("person", key, name=person, limit=FEW)["faces"]) == FEW
    return (sum(map(stage.cpu_seconds, servers)) - before) / PAGES * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faces", type=int, default=100_000)
    parser.add_argument("--visitors", type=int, default=10_000)
    parser.add_argument("--servers", help="use these, and not new ones")
    options = parser.parse_args()
    with stage.galleries(options.servers) as new_gallery, new_gallery(f"large-person-{os.getpid()}") as gallery:
        gallery.create(DIM, max_distance=0.5)
        gallery.callback(gallery.run, "drop", "--yes")
        worker, key, path = gallery.serve(), add_key(gallery, "manage"), gallery.folder / "export.json"
        fill(gallery.client(), options.faces, options.visitors)
        with GatewayProcess(gallery) as api:
            rows = [
                ["A page of `GET /person`, CPU ms", *(page_ms(api, key, (api, worker), who) for who in ("Few", "Many"))]
            ]
        exports = [run(gallery, "people", who, "--export", path) for who in ("Few", "Many")]
        erasures = [run(gallery, "erase", who, "--similar", "--yes") for who in ("Few", "Many")]
        rows += [
            ["`people --export`, CPU s", *(seconds for seconds, _ in exports)],
            [f"Its peak memory, MB; the large file has {path.stat().st_size / 2**20:,.0f}", *(mb for _, mb in exports)],
            ["`erase --similar`, CPU s", *(seconds for seconds, _ in erasures)],
        ]
    print(report.table(["", f"{FEW:,} faces", f"{options.faces:,} faces"], rows), report.machine(), sep="\n\n")


if __name__ == "__main__":
    main()
