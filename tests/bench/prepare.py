"""Build and tune the peers, keeping each result so that a later run carries on from there."""

import json
import time
from importlib.util import find_spec

from tests.bench.peer_indexes import peer
from tests.bench.report import timed
from tests.bench.tuning import BATCHES, tune


def records(data):
    """What is known of each prepared peer: its family, build seconds, and tuned settings by recall."""
    return {path.stem: json.loads(path.read_text()) for path in sorted(data.folder.glob("*.peer"))}


def prepare(name, ground, levels):
    """Build the peer and tune it for `levels`, skipping whatever is already there."""
    if name.startswith("ScaNN") and not find_spec("scann"):
        return
    index, path = peer(name, ground), ground.data.folder / f"{name}.peer"
    if not path.exists():
        ground.reused_seconds = 0.0
        seconds = timed(index.build, time.process_time)[1] + ground.reused_seconds
        path.write_text(json.dumps({"family": index.family, "build_seconds": seconds, "tuned": {}}))
    record = json.loads(path.read_text())
    missing = [level for level in levels if str(level) not in record["tuned"]]
    if missing:
        index.load()
    for level in missing:
        tuned = record["tuned"][str(level)] = tune(index, level)
        path.write_text(json.dumps(record))
        speeds = ", ".join(f"{tuned[mode]['ms']:.3f} ms {mode}" for mode in BATCHES)
        print(f"{ground.data.name} {name}: recall {tuned['batched']['recall']:.4f}, {speeds}", flush=True)
