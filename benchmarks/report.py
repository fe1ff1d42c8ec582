"""Timing and Markdown tables, shared by the benchmarks."""

import os
import platform
import re
import statistics
import time
from pathlib import Path

import psutil

DOCS = Path(__file__).resolve().parents[1] / "docs"


def timed(work, clock=time.perf_counter):
    """Run `work` once; return its result and the seconds that it took."""
    start = clock()
    return work(), clock() - start


def interleaved(jobs, rounds=5, clock=time.perf_counter):
    """The median seconds of each of `jobs` (name -> callable). They take turns, so a slow spell hits them all."""
    turns = [{name: timed(job, clock)[1] for name, job in jobs.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in jobs}


def figure(value):
    """Three significant digits, and never an exponent for a large number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def ratio(value):
    return f"{figure(value)}×"


def table(headers, rows):
    """A Markdown table. Floats go through `figure`, and None is an empty cell."""

    def line(cells):
        texts = ("" if cell is None else figure(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(headers), "|---" * len(headers) + "|", *map(line, rows)])


def machine():
    """One line on the hardware, with the load so that a figure from a busy machine shows as one."""
    info = Path("/proc/cpuinfo")
    described = info.read_text() if info.exists() else ""
    named = re.search(r"model name\s*: (.+)", described)
    cpu = (named[1] if named else platform.machine()) + (" with AVX-512" if "avx512bw" in described else "")
    memory = psutil.virtual_memory().total / 2**30
    return f"{cpu}, {os.cpu_count()} cores, {memory:.0f} GiB, load average {psutil.getloadavg()[0]:.1f}"


def add_write_option(parser):
    parser.add_argument("--write", action="store_true", help="also put the tables into their page under docs/")


def page_with(marker):
    """The one page under docs/ that has the block of this name."""
    block = re.compile(f"<!-- {marker} -->.*<!-- /{marker} -->", re.DOTALL)
    pages = [page for page in DOCS.rglob("*.md") if block.search(page.read_text(encoding="utf-8"))]
    if len(pages) != 1:
        raise SystemExit(f"one page in {DOCS} must have <!-- {marker} --> and <!-- /{marker} -->, not {len(pages)}")
    return pages[0]


def publish(text, marker, write):
    """Print `text`; with `write`, also put it between `<!-- marker -->` and `<!-- /marker -->` in the manual."""
    print(text, end="\n\n", flush=True)
    if not write:
        return
    page = page_with(marker)
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    after = rest.partition(closing)[2]
    page.write_text(f"{before}{opening}\n\n{text}\n\n{closing}{after}", encoding="utf-8")
