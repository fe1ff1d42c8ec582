"""What the verdict `wrong` does on the door workloads: repeat false alerts removed, and true alerts lost.

    python -m benchmarks.exclusions [--lists N] [--write]

The photos are of real people, and their visits are simulated. The people are dealt into lists of 50. All visits come to
each list in a random order, and an operator marks every false alert as wrong. A false alert is a repeat if that visitor
has already raised one for that person. The threshold lets the given share of strangers' visits raise an alert.
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks import report
from faceleaf.replica.exclusions import Exclusions
from tests import shared_data

LIST_SIZE = 50
RATES = (0.001, 0.01, 0.1)


def replay(doors, people, distances, threshold, rng):
    """Counts each kind of alert without verdicts, and how many of each the exclusions stop."""
    exclusions, learnt, mistaken, counts = Exclusions(doors.pooled.shape[1], "cosine"), [], set(), Counter()
    for visit, column in rng.permutation(np.argwhere(distances <= threshold)):
        visitor, person, vector = doors.person[visit], people[column], doors.pooled[visit]
        kind = "true" if visitor == person else "repeat" if (visitor, person) in mistaken else "first"
        is_stopped = exclusions.excludes(str(person), "", vector, distances[visit, column])
        counts.update({kind: 1, f"{kind} stopped": is_stopped})
        if kind == "true" and any(name == str(person) for name, _, _ in learnt):
            counts.update({"exposed": 1, "exposed stopped": is_stopped})
        if kind != "true" and not is_stopped:
            mistaken.add((visitor, person))
            learnt.append((str(person), "", vector.astype("<f4").tobytes()))
            exclusions.replace(learnt)
    return counts


def share(counts, kind):
    return f"{counts[f'{kind} stopped']:,} of {counts[kind]:,} ({counts[f'{kind} stopped'] / max(1, counts[kind]):.1%})"


def rows(workloads, lists):
    for name in workloads.NAMES:
        doors = workloads.load(name)
        everyone = np.random.default_rng(0).permutation(np.intersect1d(doors.photo_person, doors.person))
        listed = everyone[: len(everyone) // LIST_SIZE * LIST_SIZE].reshape(-1, LIST_SIZE)[:lists]
        distances = [1 - workloads.nearest_face(doors, doors.pooled, people) for people in listed]
        pairs = list(zip(listed, distances, strict=True))
        of_strangers = np.concatenate([its[~np.isin(doors.person, people)].min(axis=1) for people, its in pairs])
        for rate in RATES:
            threshold, rng = np.quantile(of_strangers, rate), np.random.default_rng(0)
            counts = sum((replay(doors, people, its, threshold, rng) for people, its in pairs), Counter())
            shares = (share(counts, kind) for kind in ("repeat", "first", "true", "exposed"))
            yield [
                f"`{name}`",
                f"{rate:.1%}",
                f"{sum(counts[kind] - counts[f'{kind} stopped'] for kind in ('first', 'repeat')):,}",
                *shares,
            ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lists", type=int, help="use no more than this many")
    report.add_write_option(parser)
    options = parser.parse_args()
    headers = ["Workload", "False-alert rate", "Verdicts", "Repeat false alerts removed", "Others removed"]
    headers += ["True alerts lost", "Among people with an exclusion"]
    found = rows(shared_data.doors(), options.lists)
    report.publish(report.table(headers, found), "exclusions", options.write)


if __name__ == "__main__":
    main()
