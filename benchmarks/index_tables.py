"""The index benchmark's results as Markdown."""

import numpy as np

from benchmarks.contest import FACELEAF
from benchmarks.datasets import TARGETS
from benchmarks.peer_indexes import Exact
from benchmarks.report import figure, ratio, table
from benchmarks.tuning import BATCHES, rank

BUILD_PEER = "HNSW32"
PERFECT = 0.9999  # where a recall of 1 stands on a scale of nines


def nines(recall):
    return -np.log10(1 - np.minimum(recall, PERFECT))


def families(result):
    return list(dict.fromkeys(point["family"] for point in result["points"]))


def curve(result, family, mode):
    """A family's best point for each recall that it was asked for."""
    points = [point for point in result["points"] if (point["family"], point["mode"]) == (family, mode)]
    return {
        level: min((point for point in points if point["level"] == level), key=lambda point: rank(point, level))
        for level in sorted({point["level"] for point in points})
    }


def at_target(result, family, mode):
    return curve(result, family, mode).get(result["target"])


def rivals(result, mode):
    """The best point of each family of peers that reaches the target. Recounting may take a face or two off it."""
    points = [at_target(result, family, mode) for family in families(result) if family != FACELEAF]
    return [point for point in points if point["recall"] >= result["target"] - 0.001]


def headline_row(result, mode):
    ours, peers = at_target(result, FACELEAF, mode), rivals(result, mode)
    best = min(peers, key=lambda point: point["ms"])
    short = ours["recall"] < result["target"]
    return [
        result["label"],
        BATCHES[mode],
        ours["ms"],
        f"{ours['recall']:.4f}" + (f", under {result['target']}" if short else ""),
        f"`{best['name']}`",
        best["ms"],
        f"{best['recall']:.4f}",
        f"**{ratio(best['ms'] / ours['ms'])}**",
        ratio(at_target(result, Exact.family, mode)["ms"] / ours["ms"]),
    ]


def headline(results):
    headers = ["Workload", "Batch", "Faceleaf, ms", "Recall", "Best peer", "Peer, ms", "Recall"]
    headers += ["Speed-up", "Over exact search"]
    rows = [headline_row(result, mode) for result in results for mode in BATCHES]
    absent = [f"`{name}`" for name in TARGETS if name not in {result["name"] for result in results}]
    note = f"Not measured: {', '.join(absent)}. " if absent else ""
    return f"{table(headers, rows)}\n\n{note}{results[-1]['conditions']}."


def family_cell(result, family):
    points = [at_target(result, family, mode) for mode in BATCHES]
    if None in points:
        return None
    reached = min(point["recall"] for point in points)
    speeds = " / ".join(figure(point["ms"]) for point in points)
    return speeds + (f" (recall {reached:.3f})" if reached < result["target"] else "")


def by_family(results):
    names = sorted({family for result in results for family in families(result)})
    rows = [[family, *(family_cell(result, family) for result in results)] for family in names]
    return table(["Milliseconds a query, alone / batched", *(result["label"] for result in results)], rows)


def lineup(results):
    rows = [
        [f"`{result['name']}`", " ".join(f"`{name}`" for name in result["builds"] if name != FACELEAF)]
        for result in results
    ]
    return table(["Workload", "Peers measured"], rows)


def growth(result):
    grown, builds = result["growth"], result["builds"]
    sizes = f"{result['faces']:,} faces against {grown['small_faces']:,}"
    rows = [
        (f"Build, CPU s: {sizes}", builds[FACELEAF], grown["small_build_seconds"]),
        *((f"Search {mode}, ms: {sizes}", ms["large"], ms["small"]) for mode, ms in grown["search"].items()),
        ("Search batched, ms: one thread against two", grown["threads"]["one"], grown["threads"]["two"]),
    ]
    if BUILD_PEER in builds:
        rows.append((f"Build, CPU s: Faceleaf against {BUILD_PEER}", builds[FACELEAF], builds[BUILD_PEER]))
    text = table([result["label"], "First", "Second", "Ratio"], [[*row, ratio(row[1] / row[2])] for row in rows])
    return f"{text}\n\nRecall on {grown['small_faces']:,} faces is {grown['small_recall']:.4f}. {result['conditions']}."


def sections(results):
    """The text for each marker of the page."""
    texts = {"speed": headline(results), "families": by_family(results), "lineup": lineup(results)}
    grown = next((result for result in results if result["growth"]), None)
    return texts | ({"growth": growth(grown)} if grown else {})
