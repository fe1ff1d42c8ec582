"""`python -m benchmarks.backup [FACES] [--write]`: the cost of an export, a restore and a migration.

The first release, taken from its commit, fills the gallery that is migrated.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.report import add_write_option, machine, publish, table
from faceleaf.local import Child, LocalServers
from faceleaf.protocol import codec
from faceleaf.store import keys
from tests.admin.backup.contents import upserts
from tests.admin.migration.released import Released
from tests.harness import Gallery, random_faces, wait_for
from tests.harness.worker import FACELEAF

DIM, STEP = 512, 400


def fill(gallery, released, count):
    released.run(gallery, "create", "--dim", DIM, "--metric", "cosine", "--no-threshold")
    gallery.redis.set(lease := keys.key(gallery.name, "lease"), "no rebuild")
    worker = released.serve(gallery)
    for first in range(0, count, STEP):
        faces = upserts(random_faces(min(STEP, count - first), DIM, first), first, person=first, camera="door")
        gallery.producer.send(gallery.topics.events, codec.encode(faces)).get(60)
    wait_for(lambda: gallery.redis.hlen(keys.key(gallery.name, "faces")) == count, seconds=3600, every=0.5)
    worker.stop()
    gallery.redis.delete(lease)


def measure(gallery, *command):
    start = time.monotonic()
    with Child([*FACELEAF, *command], env=os.environ | gallery.env) as run:
        _, status, used = os.wait4(run.pid, 0)
    assert status == 0
    seconds, cpu = time.monotonic() - start, used.ru_utime + used.ru_stime
    return [f"`{command[0]}`", f"{seconds:.1f}", f"{cpu:.1f}", f"{used.ru_maxrss / 1024:.0f}"]


def main(count, write):
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalServers(folder) as servers,
        Gallery(servers.settings(), Path(folder)) as gallery,
    ):

        def redis_bytes(kind="used_memory"):
            wait_for(lambda: not gallery.redis.info("memory")["lazyfree_pending_objects"])
            return f"{gallery.redis.info('memory')[kind] / count:,.0f}"

        fill(gallery, Released(Path(folder, "released"), 1), count)
        before, path = redis_bytes(), Path(folder, "faces.snapshot")
        migration = measure(gallery, "migrate")
        peak, after = redis_bytes("used_memory_peak"), redis_bytes()
        rows = [measure(gallery, "export", path), measure(gallery, "restore", path, "--replace"), migration]
        sizes = (
            f"The snapshot takes {path.stat().st_size / count:,.0f} bytes a face. "
            f"Redis takes {before} before the migration, {peak} at its peak and {after} after it."
        )
    costs = table([f"{count:,} generated {DIM}-d faces", "Seconds", "CPU seconds", "Peak memory, MiB"], rows)
    publish(f"{costs}\n\n{sizes} {machine()}.", "backup", write)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=int, nargs="?", default=100_000)
    add_write_option(parser)
    options = parser.parse_args()
    main(options.faces, options.write)
