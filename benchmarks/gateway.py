"""What the gateway adds to a vector search, audit included: one request at a time, beside `Client`.

python -m benchmarks.gateway [--requests N] [--faces N] [--write]
"""

import argparse
import io
import json
from contextlib import closing
from http.client import HTTPConnection
from threading import Event, Thread
from urllib.parse import urlsplit

import numpy as np

from benchmarks.report import add_write_option, machine, publish, table, timed
from benchmarks.stage import NEVER, compile_kernels, event, galleries
from tests.gateway.harness import GatewayProcess, add_key, form
from tests.harness import random_faces, wait_for

DIM = 128
WARM_UP = 100


def percentiles(askers, count):
    """p50 and p99 in milliseconds, for each asker. They take turns."""
    seconds = [[timed(lambda ask=ask, turn=turn: ask(turn))[1] for ask in askers] for turn in range(count)]
    return (1000 * np.percentile(seconds[WARM_UP:], [50, 99], axis=0)).T.tolist()


def upload_photos(gateway, key, stop):
    """Noise: it has no face, so the detector tries it in all four turns."""
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, (1200, 1600, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    upload = form([("noise.jpg", file.getvalue())])
    while not stop.is_set():
        gateway.post("search", key, **upload)


def measure(gallery, gateway, faces, count, with_photos):
    client, key = gallery.client(), add_key(gallery, "search")
    queries = (faces + 0.3 * random_faces(len(faces), DIM, seed=1))[np.arange(count) % len(faces)]
    bodies = [json.dumps({"vector": query.tolist()}).encode() for query in queries]
    path, headers = f"/v1/galleries/{gallery.name}/search", {"Authorization": f"Bearer {key.secret}"}
    with closing(HTTPConnection(urlsplit(gateway.url).netloc)) as connection:

        def over_http(turn):
            connection.request("POST", path, bodies[turn], headers)
            assert json.load(connection.getresponse())["matches"]

        askers = [lambda turn: client.search(queries[turn]), over_http]
        rows = {"Alone": percentiles(askers, count)}
        if with_photos:
            uploader = Thread(target=upload_photos, args=[gateway, key, stop := Event()])
            uploader.start()
            try:
                rows["While photos are read"] = percentiles(askers, count)
                assert uploader.is_alive()
            finally:
                stop.set()
                uploader.join()
    assert len(gallery.records(gallery.topics.audit)) >= count * len(rows)
    return [[name, *direct, *http, http[0] - direct[0]] for name, (direct, http) in rows.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=3000)
    parser.add_argument("--faces", type=int, default=10_000)
    parser.add_argument("--photos", action="store_true", help="again while photos are uploaded; needs the models")
    add_write_option(parser)
    options = parser.parse_args()
    faces = random_faces(options.faces, DIM)
    compile_kernels()
    with galleries() as named, named("gateway") as gallery:
        gallery.create(DIM, partitions=6, max_distance=0.5, rebuild_fraction=NEVER).serve()
        gallery.client().apply(event(row, vector) for row, vector in enumerate(faces))
        if options.faces >= 512:
            wait_for(lambda: gallery.store().head().generation, 600)
        with GatewayProcess(gallery) as gateway:
            rows = measure(gallery, gateway, faces, WARM_UP + options.requests, options.photos)
    headers = [
        f"Milliseconds, {len(faces):,} generated faces",
        "`Client` p50",
        "p99",
        "HTTP p50",
        "p99",
        "Added to p50",
    ]
    publish(f"{table(headers, rows)}\n\n{machine()}.", "gateway", options.write)


if __name__ == "__main__":
    main()
