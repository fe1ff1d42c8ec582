"""The cost of a page of people among many, against the same page among a thousand. It needs no servers.

    python -m benchmarks.people [--people N] [--write]

The names are generated, and everyone is watched. The time is a worker's CPU, from a request's bytes to its reply's.
Each filter fills an equally long page at both sizes.
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np

from benchmarks import report
from faceleaf.protocol import codec
from faceleaf.protocol.replies import Person
from faceleaf.query.pages import cursor_after
from tests.replica.replicas import Replicated

FEW = 1000
ROUNDS = 21
FIRST_NAMES = ("Anna", "Björn", "Émile", "Zoë")
PAGES = {
    "People": {"op": "people"},
    "People, a late page": {"op": "people", "cursor": cursor_after(Person("Zoë", 1))},
    "A word that a quarter have": {"op": "people", "query": "zoe"},
    "A word that all have": {"op": "people", "query": "van"},
    "One person's surname": {"op": "people", "query": "baaaa"},
    "Their whole name": {"op": "people", "query": "bjorn van baaaa"},
    "A `prefix`": {"op": "people", "prefix": "Émile"},
    "The people on a list": {"op": "people", "watchlist": "staff"},
    "A watchlist": {"op": "watchlists", "watchlist": "staff"},
    "A watchlist and a word": {"op": "watchlists", "watchlist": "staff", "query": "anna"},
    "The lists": {"op": "lists"},
}
MOMENTS = ("Paging on", "A new filter", "After a rename")


def name_of(number):
    surname = "".join(chr(ord("a") + number // 26**place % 26) for place in range(5))
    return f"{FIRST_NAMES[number % 4]} van {surname.title()}"


class Listed:
    def __init__(self, people):
        self.vectors = np.random.default_rng(0).standard_normal((people, 4), np.float32)
        self.gallery = Replicated(self.vectors, lambda row: {"person": name_of(row)})
        self.gallery.watch({name_of(row): ["guests" if row % 2 else "staff"] for row in range(people)})
        self.name = name_of(0)

    def seconds(self, page, moment=MOMENTS[0]):
        catalog = self.gallery.replica.catalog
        if moment == MOMENTS[1]:
            catalog.people_directory.forget_filters()
            catalog.watch_directory.forget_filters()
        elif moment == MOMENTS[2]:
            self.rename()
        reply, seconds = report.timed(partial(self._answer, codec.encode(page | {"limit": 100})), time.thread_time)
        assert codec.decode(reply).messages[0]["total"]
        return seconds

    def rename(self):
        old, self.name = self.name, self.name.swapcase()
        self.gallery.put(np.array([0]), self.vectors[:1], [{"person": self.name}], settle=False)
        self.gallery.watch({old: [], self.name: ["staff"]})

    def _answer(self, request):
        return codec.encode(self.gallery.ask(**codec.decode(request).messages[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=200_000)
    report.add_write_option(parser)
    options = parser.parse_args()
    galleries = Listed(FEW), Listed(options.people)
    first_uses = [[gallery.seconds(page) for page in PAGES.values()] for gallery in galleries]
    rows = []
    for (label, page), first_use in zip(PAGES.items(), first_uses[1], strict=True):
        cells = [label]
        for moment in MOMENTS:
            turns = [[gallery.seconds(page, moment) for gallery in galleries] for _ in range(ROUNDS)]
            few, many = map(statistics.median, zip(*turns, strict=True))
            cells.append(f"{report.figure(many * 1000)} ({report.ratio(many / few)})")
        rows.append([*cells, first_use * 1000])
    text = report.table([f"Ms among {options.people:,} (against {FEW:,})", *MOMENTS, "First after a load"], rows)
    rename_ms = 1000 * report.interleaved({"": galleries[1].rename}, ROUNDS, time.thread_time)[""]
    note = f"Following one rename takes the worker {report.figure(rename_ms)} ms."
    report.publish(f"{text}\n\n{note} {report.machine()}.", "people", options.write)


if __name__ == "__main__":
    main()
