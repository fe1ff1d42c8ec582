"""Faceleaf's index against tuned Faiss and ScaNN indexes, one thread each.

python -m benchmarks.index_speed [WORKLOAD ...] [--only prepare|measure|report] [--faces N] [--cache DIR] [--write]
"""

import argparse
import json
import time

import faiss
from threadpoolctl import threadpool_limits

from benchmarks import growth, index_tables
from benchmarks.contest import FACELEAF, built, contest
from benchmarks.curves import draw
from benchmarks.datasets import TARGETS, add_cache_option, folder_of, load
from benchmarks.peer_indexes import Ground
from benchmarks.prepare import prepare_all, prepared
from benchmarks.report import DOCS, add_write_option, machine, publish

CLOCKS = {"wall": time.perf_counter, "CPU": time.process_time}


def result_path(cache, name, faces):
    return folder_of(cache, name, faces) / "measured.json"


def measure(cache, name, faces, clock):
    data = load(cache, name, faces)
    ground = Ground(data)
    records = {index.name: record for index, record in prepared(ground).items() if record["tuned"]}
    if "Flat" not in records:
        raise SystemExit(f"the peers of {name} are not prepared: run this without --only")
    with_growth = name == growth.WORKLOAD and not faces  # which compares the times of builds
    index, build_seconds = built(data, afresh=with_growth)
    result = {
        "name": name,
        "label": data.label,
        "faces": len(data.vectors),
        "target": data.target,
        "builds": {FACELEAF: build_seconds} | {peer: record["build_seconds"] for peer, record in records.items()},
        "points": contest(index, ground, CLOCKS[clock]),
        "growth": growth.growth(cache, data, index, CLOCKS[clock]) if with_growth else None,
        "conditions": f"{machine()}; Faiss {faiss.__version__}; {clock} time",
    }
    result_path(cache, name, faces).write_text(json.dumps(result))


def report(cache, faces, write):
    """Print the latest measurement of each workload."""
    paths = [result_path(cache, name, faces) for name in TARGETS]
    results = [json.loads(path.read_text()) for path in paths if path.exists()]
    if not results:
        raise SystemExit(f"nothing has been measured in {cache}")
    for marker, text in index_tables.sections(results).items():
        publish(text, marker, write)
    plot = (DOCS / "images" if write else cache) / "recall-speed.png"
    draw(results, plot)
    print(f"The plot is {plot}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(TARGETS)}; default all")
    parser.add_argument("--only", choices=("prepare", "measure", "report"), help="measure also reports")
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="CPU gives usable ratios on a busy machine")
    parser.add_argument("--faces", type=int, help="resize the generated workloads, for a quick look")
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    if options.faces and options.write:
        parser.error("the page is for the full sizes: leave out --faces or --write")
    if unknown := set(options.workloads) - set(TARGETS):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")

    with threadpool_limits(1):
        for name in options.workloads or TARGETS:
            if options.only in (None, "prepare"):
                prepare_all(Ground(load(options.cache, name, options.faces)))
            if options.only in (None, "measure"):
                start = time.perf_counter()
                measure(options.cache, name, options.faces, options.clock)
                print(f"{name}: measured in {time.perf_counter() - start:.0f} s", flush=True)
    if options.only != "prepare":
        report(options.cache, options.faces, options.write)


if __name__ == "__main__":
    main()
