"""The whole of Faceleaf against pgvector, Redis's vector sets and Milvus Lite, at the same recall.

python -m benchmarks.databases [--faces N] [--only NAME ...] [--minutes M] [--write]
"""

import argparse
import json
import subprocess
import sys

from benchmarks.databases.trial import BATCH, CALLERS, DATABASES
from benchmarks.datasets import add_cache_option, load
from benchmarks.report import add_write_option, figure, publish, table
from faceleaf.local import Child

TITLES = {
    "faceleaf": "Faceleaf",
    "pgvector": "pgvector",
    "redis": "Redis vector sets",
    "milvus": "Milvus Lite",
    "faiss": "Faiss HNSW",
}
ROWS = {
    "recall": "Recall",
    "ef": "HNSW's `ef` for that recall",
    "p50": "One search, p50 ms",
    "p99": "One search, p99 ms",
    "single_rate": f"Searches a second, {CALLERS} callers",
    "batch_rate": f"The same, in batches of {BATCH}",
    "searchable": "First write until all are searchable, s",
    "indexed": "First write until the index is finished, s",
    "memory": "Memory, MiB",
}


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def run_trial(name, options, path):
    """Leaves its figures in `path`, with the reason if they are incomplete, and its output beside that."""
    path.unlink(missing_ok=True)
    log = path.with_suffix(".log")
    print(f"Measuring {TITLES[name]}; its output is in {log}", flush=True)
    command = [sys.executable, "-m", "benchmarks.databases.trial", name, options.cache, str(options.faces), path]
    with log.open("wb") as output, Child(command, stdout=output, stderr=output) as trial:
        try:
            problem = "failed" if trial.wait(60 * options.minutes) else None
        except subprocess.TimeoutExpired:
            problem = f"was stopped after {options.minutes:g} minutes"
    if problem:
        print(*log.read_text(errors="replace").splitlines()[-10:], sep="\n", file=sys.stderr)
        path.write_text(json.dumps(read(path) | {"problem": problem}))
    return problem


def cell(figures, key):
    value = figures.get(key)
    if value and key == "recall":
        return f"{value:.4f}"
    if value and key == "memory":
        total, *parts = (figure(size / 2**20) for size in (sum(value.values()), *value.values()))
        named = ", ".join(f"{name} {part}" for name, part in zip(value, parts, strict=True))
        return f"{total} ({named})" if len(parts) > 1 else total
    return value


def report(data, results):
    """`results` holds each database's figures, by its title."""
    rows = [[title, *(cell(figures, key) for figures in results.values())] for key, title in ROWS.items()]
    notes = []
    for title, figures in results.items():
        if figures.get("recall", 1) < data.target:
            notes.append(f"{title} does not reach a recall of {data.target}.")
        if "problem" in figures:
            notes.append(f"The run of {title} {figures['problem']}.")
    if started := {title: figures for title, figures in results.items() if "version" in figures}:
        notes.append(", ".join(f"{title} {figures['version']}" for title, figures in started.items()) + ".")
        notes.append(next(iter(started.values()))["machine"] + ".")
    return f"{table([f'{data.label}, {len(data.vectors):,} faces', *results], rows)}\n\n{' '.join(notes)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faces", type=int, default=200_000)
    parser.add_argument("--only", nargs="*", choices=DATABASES, default=[*DATABASES], help="others keep their figures")
    parser.add_argument("--minutes", type=float, default=12, help="time limit for each database")
    add_cache_option(parser)
    add_write_option(parser)
    options = parser.parse_args()
    if missing := [f"{TITLES[name]} needs {each}" for name in options.only for each in DATABASES[name].missing()]:
        sys.exit(
            "\n".join(
                [*missing, "docs/internals/benchmarks.md says how to install them; --only leaves a database out."]
            )
        )
    data = load(options.cache, "faces-512", options.faces)
    paths = {name: data.folder / f"database-{name}.json" for name in DATABASES}
    problems = [run_trial(name, options, paths[name]) for name in options.only]
    results = {TITLES[name]: read(path) for name, path in paths.items() if path.exists()}
    publish(report(data, results), "databases", options.write)
    sys.exit(any(problems))


if __name__ == "__main__":
    main()
