"""Rules with a false-alert rate, through Kafka: the rate that comes out, and the visits that are missed.

python -m benchmarks.rules [--lists N] [--seed N] [--servers KAFKA,REDIS_URL] [--write]
"""

import argparse
import secrets
from collections import defaultdict
from itertools import product

import numpy as np

from benchmarks.alerts import send_all
from benchmarks.report import add_write_option, publish, ratio, table
from benchmarks.stage import LONG, NEVER, galleries
from faceleaf import limits
from tests.harness import wait_for
from tests.shared_data import doors

SIZES, RATES = (50, 250), (0.001, 0.005)
LEARNING = 1000  # sightings
LISTS_AT_ONCE = limits.MAX_RULES // (len(SIZES) * len(RATES))


def raise_alerts(gallery, data, lists, order):
    """By rule, the (visit, person) of its alerts. `lists` are arrays of people, by name."""
    worker, client = gallery.serve(), gallery.client(timeout=LONG)
    for row in np.flatnonzero(np.isin(data.photo_person, np.concatenate(list(lists.values())))).tolist():
        client.upsert(row, data.photos[row], person=int(data.photo_person[row]))
    client.sync()
    client.apply(
        {"op": "watch", "person": person, "watchlist": name}
        for name, people in lists.items()
        for person in people.tolist()
    )
    for name, rate in product(lists, RATES):
        client.add_rule(f"{name} {rate}", watchlist=name, false_alert_rate=rate)
    wait_for(lambda: worker.get("/metrics")[1].count("faceleaf_rule_learning{") == len(lists) * len(RATES), LONG)

    for visits, sent in ((order[:LEARNING], LEARNING), (order[LEARNING:], len(order))):
        sightings = (
            {"id": visit, "vector": data.pooled[visit].tobytes(), "camera": doors().CAMERAS[data.camera[visit]]}
            for visit in visits.tolist()
        )
        send_all(gallery, gallery.topics.sightings, sightings, 1)
        wait_for(lambda sent=sent: worker.metric("faceleaf_sightings_total") >= sent, LONG, 0.5)
        wait_for(lambda: not worker.metric("faceleaf_rule_learning"), LONG, 0.5)
    worker.stop()
    raised = defaultdict(set)
    for alert in client.alerts(since=0, seconds=0):
        raised[alert.rule].add((int(alert.sighting.id), int(alert.person)))
    return raised


def outcomes(data, people, visits, raised):
    """Whether each stranger's visit alerted and each listed person's was missed, then the same visits' plain scores."""
    alerted, person = {visit for visit, _ in raised}, data.person[visits]
    listed, plain = np.isin(person, people), doors().nearest_face(data, data.best[visits], people)
    false = [visit in alerted for visit in visits[~listed].tolist()]
    missed = [pair not in raised for pair in zip(visits[listed].tolist(), person[listed].tolist(), strict=True)]
    return false, missed, plain[~listed].max(axis=1), plain[person[:, None] == people]


def measure(new_gallery, name, count, seed):
    data, found = doors().load(name), defaultdict(list)
    for first in range(0, count, LISTS_AT_ONCE):
        order = np.random.default_rng([seed, first]).permutation(len(data.pooled))
        lists = {
            f"{size}-{number}": people
            for size in SIZES
            for number, people in enumerate(doors().watchlists(data, size, count, seed)[first : first + LISTS_AT_ONCE])
        }
        settings = {"max_distance": 0.5, "alert_cooldown": 0, "rebuild_fraction": NEVER}
        with new_gallery(f"rules-{secrets.token_hex(4)}").create(data.pooled.shape[1], **settings) as gallery:
            raised = raise_alerts(gallery, data, lists, order)
        for (list_name, people), rate in product(lists.items(), RATES):
            found[len(people), rate].append(outcomes(data, people, order[LEARNING:], raised[f"{list_name} {rate}"]))
    for (size, rate), of_each_list in found.items():
        false, missed, strangers, listed = map(np.concatenate, zip(*of_each_list, strict=True))
        plainly_missed = np.mean(listed <= np.quantile(strangers, 1 - false.mean()))
        yield name, size, rate, int(false.sum()), false.mean() / rate, missed.mean(), missed.mean() / plainly_missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lists", type=int, default=LISTS_AT_ONCE, help="of each size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--servers", help="use a running `faceleaf local`")
    add_write_option(parser)
    options = parser.parse_args()
    with galleries(options.servers) as new_gallery:
        results = [row for name in doors().NAMES for row in measure(new_gallery, name, options.lists, options.seed)]
    rows = [
        [f"`{name}`", size, f"{rate:.1%}", count, ratio(of_asked), f"{missed:.1%}", ratio(of_plain)]
        for name, size, rate, count, of_asked, missed, of_plain in results
    ]
    headers = ["Workload", "People", "Rate asked", "False alerts", "Over the rate asked", "Missed", "Over nearest face"]
    mean = f"The last column's mean is {np.mean([row[-1] for row in results]):.2f}."
    publish(f"{table(headers, rows)}\n\nEach row pools {options.lists} lists. {mean}", "rules", options.write)


if __name__ == "__main__":
    main()
