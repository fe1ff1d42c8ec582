"""Galleries share a worker's search thread and its executor."""

import secrets
import sys

from faceleaf.protocol import codec
from tests.harness import random_faces, wait_for
from tests.kafka.raw import append_batch, connect_raw, record_batch
from tests.worker.search.caller import Caller, code
from tests.worker.search.rigged import SLOW_K

SEARCH = {"vector": random_faces(1).tobytes(), "timeout_ms": 60_000}


def test_a_flooded_gallery_starves_no_other(new_gallery):
    prefix = f"fair-{secrets.token_hex(3)}-"
    flooded, quiet = sites = [new_gallery(gallery=prefix + name).create(partitions=1) for name in "ab"]
    launcher = sys.executable, "-m", "tests.worker.search.rigged"
    worker = flooded.serve("search", "--galleries", f"{prefix}*", launcher=launcher, wait=False)
    wait_for(lambda: all(worker.get(f"/readyz/{site.name}")[0] == 200 for site in sites))

    def outcomes(**labels):
        return worker.metric("faceleaf_requests_total", gallery=flooded.name, **labels)

    # Each kind is minutes of work, with earlier deadlines than the quiet gallery's requests have.
    slow = SEARCH | {"k": SLOW_K}
    with connect_raw(flooded.settings) as connection:
        append_batch(connection, flooded.topics.search, record_batch([(None, codec.encode([slow] * 12), [])] * 500))
        for _ in range(4):
            append_batch(connection, flooded.topics.search, record_batch([(None, codec.encode(slow), [])] * 4000))
    wait_for(outcomes)
    with Caller(quiet) as caller:
        for request in SEARCH, {"op": "people"}, SEARCH:
            assert code(caller.ask(request)) is None
    assert outcomes(outcome="overloaded") == 0, "the quiet gallery waited until the flood had run out of time"
