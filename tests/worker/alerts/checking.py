"""The alert path up to its cool-downs, on a replica without servers."""

from faceleaf.kafka import Record
from faceleaf.protocol import codec
from faceleaf.protocol.rules import Rule
from faceleaf.worker.alerts.check import compare, find_candidates, learn, read_sightings

SENT_AT = 1_700_000_000_000


def set_rules(replicated, **rules):
    replicated.gallery = replicated.gallery.changed(rules=[Rule.of(name=name, **rule) for name, rule in rules.items()])
    replicated.replica.watched.keep_looks(replicated.gallery.rated_lists)


def alerts_of(replicated, vectors, since=None, learners=None, sent_at=SENT_AT, **fields):
    """The candidates. A sighting's id is its place in `vectors`."""
    gallery, watched, learners, found = replicated.gallery, replicated.replica.watched, learners or {}, []
    sightings = [{"id": at, "vector": vector.astype("<f4").tobytes(), **fields} for at, vector in enumerate(vectors)]
    records = [Record("s", 0, at, sent_at, None, codec.encode(each), []) for at, each in enumerate(sightings)]
    seen, refused = read_sightings(records, gallery)
    assert not refused
    for part in compare(seen, watched, gallery, since):
        found += find_candidates(part, watched, gallery, learners)
        learn(part, watched, gallery, learners)
    return found


def people_of(replicated, vectors, since=None):
    return [alert.match.person for alert in alerts_of(replicated, vectors, since)]
