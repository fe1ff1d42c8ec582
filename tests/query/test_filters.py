"""Filters, search by person and listings on a replica, against plain Python over the same faces."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest

from faceleaf.replica.lookup import Lookup, Ranges
from tests.harness import random_faces
from tests.replica.replicas import Replicated, search_request

START = 1_700_000_000_000
SIZE = 20_000
QUERIES = random_faces(24, seed=1)
FILTERS = [
    {},
    {"camera": ["c0"]},
    {"camera": ["c1", 7, "nowhere"]},
    {"camera": [f"c{number}" for number in range(2, 14)]},
    {"camera": []},
    {"person": [3, "4", "5"]},
    {"person": list(range(900))},
    {"person": [3], "named": False},
    {"named": True},
    {"named": False},
    {"tags": {"site": "north"}},
    {"tags": {"site": "north", "shift": "night"}},
    {"tags": {"site": "night"}},
    {"tags": {}},
    {"since": START + 100, "until": START + 119},
    {"since": START + 5000},
    {"until": START + 1500},
    {"since": START + 9, "until": START + 8},
    {"since": 0},
    {"camera": ["c0"], "named": True, "tags": {"shift": "night"}, "since": START + 10_000},
]


def random_fields(rng):
    tags = [("site", str(rng.choice(["north", "south"]))), ("shift", "night"), ("visitor", "")]
    return {
        "camera": 7 if rng.random() < 0.01 else f"c{rng.geometric(0.5) - 1}" if rng.random() < 0.9 else None,
        "person": int(rng.integers(3000)) if rng.random() < 0.7 else None,
        "seen_at": START + int(rng.integers(SIZE)) if rng.random() < 0.9 else None,
        "tags": dict(tags[place] for place in rng.permutation(3)[: rng.integers(4)]),
    }


def passes(face, wanted):
    seen_at = face["seen_at"]
    tests = {
        "camera": lambda names: str(face["camera"]) in map(str, names),
        "person": lambda names: (
            face["person"] in names or (face["person"] is not None and str(face["person"]) in names)
        ),
        "named": lambda named: named == (face["person"] is not None),
        "tags": lambda tags: tags.items() <= face["tags"].items(),
        "since": lambda time: seen_at is not None and seen_at >= time,
        "until": lambda time: seen_at is not None and seen_at <= time,
    }
    return all(tests[name](value) for name, value in wanted.items())


def cosine_distances(query, vectors):
    return 1 - vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


def exact_ids(query, vectors, rows, k=10, max_distance=2, person=None):
    distances, best = cosine_distances(query, vectors[rows]), {}
    for place in np.argsort(distances):
        if distances[place] > max_distance or len(best) == k:
            break
        best.setdefault(person(rows[place]) if person else place, str(rows[place]))
    return list(best.values())


def ids(reply):
    return [match.id for match in reply.matches]


@pytest.fixture(scope="module")
def churned():
    """A replica whose faces were replaced, removed and added after every column had been searched."""
    rng, vectors = np.random.default_rng(0), random_faces(SIZE + 2000)
    faces = {row: random_fields(rng) for row in range(SIZE)}
    replicated = Replicated(vectors[:SIZE], faces.get)
    replicated.answer([search_request(QUERIES[0], filter=wanted) for wanted in FILTERS])
    replicated.ask(id="0")
    for _ in range(13):
        gone, changed = np.split(rng.choice(len(vectors), 400, replace=False), [100])
        replicated.replica.remove(gone)
        faces = {row: faces[row] for row in faces.keys() - set(gone.tolist())}
        faces |= {row: random_fields(rng) for row in changed.tolist()}
        replicated.put(changed, vectors[changed], map(faces.get, changed.tolist()))
    return replicated, vectors, faces


@pytest.mark.parametrize("wanted", FILTERS, ids=lambda wanted: str(wanted)[:60])
def test_a_filter_gives_the_nearest_faces_that_pass_it(churned, wanted):
    replicated, vectors, faces = churned
    passing = [row for row, face in faces.items() if passes(face, wanted)]
    named = [row for row in passing if faces[row]["person"] is not None]
    found = expected = 0
    for by, rows, person in (("face", passing, None), ("person", named, lambda row: faces[row]["person"])):
        for max_distance in (np.inf, 0.2, 0.6):
            options = {"filter": wanted, "by": by, "max_distance": max_distance}
            truths = [exact_ids(query, vectors, rows, 10, max_distance, person) for query in QUERIES]
            assert ids(replicated.answer([search_request(QUERIES[0], exact=True, **options)])[0]) == truths[0]
            replies = replicated.answer([search_request(query, **options) for query in QUERIES])
            assert {int(face_id) for reply in replies for face_id in ids(reply)} <= set(rows)
            found += sum(len(set(ids(reply)) & set(truth)) for reply, truth in zip(replies, truths, strict=True))
            expected += sum(map(len, truths))
    assert found >= 0.98 * expected


def test_different_filters_in_one_batch_get_what_each_gets_alone(churned):
    replicated = churned[0]
    requests = [
        search_request(QUERIES[place % 7], filter=wanted, by=by, max_distance=0.25, recall=1)
        for place, wanted in enumerate([*FILTERS, None] * 2)
        for by in ("face", "person")
    ]
    alone = [ids(replicated.answer([request])[0]) for request in requests]
    assert list(map(ids, replicated.answer(requests))) == alone
    assert len(set(map(tuple, alone))) > 10


def test_different_filters_without_a_threshold_share_a_scan_and_need_no_mask(churned):
    replicated, vectors, faces = churned
    filters = [{"since": START + 100 * place, "until": START + 100 * place + 3000} for place in range(len(QUERIES))]
    requests = [
        search_request(query, filter=wanted, max_distance=np.inf)
        for query, wanted in zip(QUERIES, filters, strict=True)
    ]
    index = replicated.replica.index
    with (
        patch.object(index, "search_passing", wraps=index.search_passing) as shared,
        patch.object(index, "search", wraps=index.search) as masked,
    ):
        replies = replicated.answer(requests)
    assert 1 <= shared.call_count <= 3
    assert masked.call_count <= 2
    found = 0
    for query, wanted, reply in zip(QUERIES, filters, replies, strict=True):
        passing = [row for row, face in faces.items() if passes(face, wanted)]
        assert set(map(int, ids(reply))) <= set(passing)
        found += len(set(ids(reply)) & set(exact_ids(query, vectors, passing)))
    assert found >= 0.98 * 10 * len(QUERIES)


def test_a_stored_id_is_found_after_any_change(churned):
    replicated, vectors, faces = churned
    catalog = replicated.replica.catalog
    assert [row for row in range(len(vectors)) if catalog.row_of(str(row)) == row] == sorted(faces)
    assert replicated.ask(id=min(faces), k=1).matches[0].id == str(min(faces))
    assert replicated.ask(id=min(set(range(SIZE)) - faces.keys())).error.code == "not_found"


@pytest.mark.parametrize("limit", [7, 1000])
def test_pages_hold_every_person_once(churned, limit):
    replicated, _, faces = churned
    listed, cursor = [], None
    while not listed or cursor:
        page = replicated.ask(op="people", limit=limit, cursor=cursor)
        listed, cursor = listed + [(entry.person, entry.faces) for entry in page.people], page.cursor
    counts = Counter(str(face["person"]) for face in faces.values() if face["person"] is not None)
    assert sorted(listed) == sorted(counts.items())
    assert replicated.ask(op="people", cursor="f" * 16).error.code == "bad_field"


def test_a_filter_that_leaves_20_of_100_000_faces_gives_the_exact_ten():
    vectors, rows = random_faces(100_000), list(range(17, 100_000, 5000))
    replicated = Replicated(vectors, lambda row: {"camera": "vault" if row % 5000 == 17 else "door"})
    replies = replicated.answer([search_request(query, filter={"camera": ["vault"]}) for query in QUERIES])
    assert list(map(ids, replies)) == [exact_ids(query, vectors, rows) for query in QUERIES]
    assert {len(reply.matches) for reply in replies} == {10}


@pytest.mark.parametrize("max_distance", [np.inf, 0.5])
def test_one_person_with_500_faces_does_not_crowd_out_the_others(max_distance):
    vectors = random_faces(5000)
    vectors[:500] = QUERIES[0] + 0.01 * vectors[:500]
    replicated = Replicated(vectors, lambda row: {"person": max(row, 499)})
    (reply,) = replicated.answer([search_request(QUERIES[0], by="person", k=5, max_distance=max_distance, recall=1)])
    assert [match.person for match in reply.matches][1:] == exact_ids(QUERIES[0], vectors, range(500, 5000), 4)
    assert reply.matches[0].person == "499"

    pages = [replicated.ask(op="faces", person=499, limit=300)]
    pages.append(replicated.ask(op="faces", person=499, limit=300, cursor=pages[0].cursor))
    assert sorted(int(face.id) for page in pages for face in page.faces) == list(range(500))
    assert pages[1].cursor is None


def test_faces_leave_at_their_deadlines():
    replicated = Replicated(random_faces(3000), lambda row: {"expires_at": START + row if row % 2 else None})
    replica = replicated.replica
    assert len(replica.catalog.take_expired(START)) == 0
    replica.remove(replica.catalog.take_expired(START + 2499))
    replicated.put(np.array([0, 2501]), QUERIES[:2], [{"expires_at": START + 7}, {}])
    assert replica.catalog.take_expired(START + 2503).tolist() == [0, 2503]


def test_a_look_up_reads_little_more_than_it_finds():
    column = np.random.default_rng(0).integers(1, 2**64, 100_000, np.uint64)
    lookup = Lookup(column)
    for row in (0, 99_999, int(column.argmin()), int(column.argmax())):
        candidates = lookup.candidates(Ranges.of_keys([int(column[row])]))
        assert row in candidates
        assert len(candidates) <= 32


@pytest.mark.parametrize("count", [0, 1, 12, 300])
def test_marking_a_column_adds_exactly_the_rows_with_a_wanted_key(count):
    rng = np.random.default_rng(0)
    keys = np.append(2**64 - 1 - np.arange(200, dtype=np.uint64), np.arange(200, dtype=np.uint64))  # unfit for floats
    column, wanted, before = rng.choice(keys, 2500), rng.choice(keys, count, replace=False), rng.random(2500) < 0.1
    mask = before.copy()
    Ranges.of_keys(wanted.tolist()).mark(column, mask)
    assert np.array_equal(mask, before | np.isin(column, wanted))
