"""The CPU that idle `Client`s take, once each has written, read its rejections and searched.

python -m benchmarks.idle_clients [--clients N] [--write]
"""

import argparse
import time

from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import galleries
from tests.harness import KAFKA_CLIENTS, random_faces

SETTLING_SECONDS, SECONDS = 5, 30


def idle_share(gallery, clients):
    (face,) = random_faces(1)
    for client in [gallery.client() for _ in range(clients)]:
        client.upsert("idle", face)
        assert client.sync() == [] and client.search(face).matches
    time.sleep(SETTLING_SECONDS)
    before = time.process_time()
    time.sleep(SECONDS)
    return (time.process_time() - before) / SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clients", type=int, default=50)
    add_write_option(parser)
    options = parser.parse_args()
    rows = []
    with galleries() as named, named("idle") as served:
        served.create(partitions=1).serve()
        for backend in KAFKA_CLIENTS:
            with named("idle", kafka_client=backend) as gallery:
                rows.append([backend, 100 * idle_share(gallery, options.clients)])
    headers = ["Back end", f"{options.clients} idle clients, % of a core"]
    publish(f"{table(headers, rows)}\n\n{machine()}.", "benchmarks.md", "idle-clients", options.write)


if __name__ == "__main__":
    main()
