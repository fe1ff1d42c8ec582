"""Finding people by name and by list, a person's faces by time, and visits."""

import random
from collections import Counter

import numpy as np
import pytest

from faceleaf.protocol.words import spelling_of
from tests.harness import random_faces
from tests.query.test_watchlists import pages
from tests.replica.replicas import Replicated

NOON = 1_750_000_000_000
NAMES = [
    "---",
    "ann archer",
    "Anna DeVries",
    "Émile  Zola",
    "Eve O\u2019Brien-Smith",
    "Jan van den Berg",
    "Łukasz Søren Weiß",
    "Zoë\0",
    "Ольга Ёлкина",
    "王小明",
]


@pytest.fixture(scope="module")
def named():
    return Replicated(random_faces(len(NAMES)), lambda row: {"person": NAMES[-1 - row]})


def test_people_are_in_one_order_whatever_their_case_or_accents(named):
    assert [entry.person for entry in pages(named, "people", op="people", limit=3)] == NAMES


@pytest.mark.parametrize(
    ("query", "places"),
    [
        ("ANN", [1, 2]),
        ("anna", [2]),
        ("arch  an", [1]),
        ("annarcher", [1]),
        ("de vries", [2]),
        (" zola emile ", [3]),
        ("E\u0301", [3, 4]),
        ("obrien", [4]),
        ("o'bri smith", [4]),
        ("vandenberg", [5]),
        ("lukasz soren weiss", [6]),
        ("zoe", [7]),
        ("елк", [8]),
        ("小明", [9]),
        ("--", [0]),
        ("rcher", []),
        ("ann zola", []),
        ("*", []),
        (" ", range(10)),
    ],
)
def test_a_query_matches_the_start_of_any_word(named, query, places):
    page = named.ask(op="people", query=query)
    assert ([entry.person for entry in page.people], page.total) == ([NAMES[at] for at in places], len(places))


def test_like_matches_only_a_whole_name(named):
    assert [entry.person for entry in named.ask(op="people", like="EmileZola").people] == ["Émile  Zola"]
    assert named.ask(op="people", like="Emile").total == 0
    assert spelling_of("badge 1-23") != spelling_of("badge 12-3")


@pytest.mark.parametrize("cursor", ["0123456789abcdef", "n_w", "nA", "t0"])
def test_a_cursor_from_elsewhere_is_refused(named, cursor):
    for request in ({"op": "people"}, {"op": "faces", "person": "---"}):
        assert "`cursor`" in named.ask(cursor=cursor, **request).error.message


@pytest.mark.parametrize("changes", [3, 400], ids=["entered one by one", "sorted anew"])
def test_pages_and_totals_follow_every_change(changes):
    rng, vectors = random.Random(changes), random_faces(600)
    names = [f"{first} {last}{number}" for first in ("al", "bo") for last in ("ames", "cole") for number in range(150)]
    people, lists = {row: rng.choice(names) for row in range(600)}, {}
    replicated = Replicated(vectors, lambda row: {"person": people[row]})
    for _ in range(8):
        rows = rng.sample(range(600), 2 * changes // 3 + 2)
        replicated.replica.remove(np.array(rows[::2]))
        people = {row: name for row, name in people.items() if row not in rows}
        people |= {row: rng.choice(names) for row in rows[1::2]}
        replicated.put(np.array(rows[1::2]), vectors[rows[1::2]], [{"person": people[row]} for row in rows[1::2]])
        changed = {name: rng.sample("xy", rng.randrange(3)) for name in rng.sample(names[::4], min(150, 5 * changes))}
        replicated.watch(changed)
        lists |= changed

        faces = Counter(people.values())
        for query, watchlist in (("", None), ("a", None), ("cole1 b", None), ("", "x"), ("ames", "y")):
            wanted = [
                name
                for name in sorted(names)
                if all(f" {word}" in f" {name}" for word in query.split()) and watchlist in (None, *lists.get(name, ()))
            ]
            request = {"query": query, "watchlist": watchlist, "limit": 50}
            listed = [(each.person, each.faces) for each in pages(replicated, "people", op="people", **request)]
            assert listed == [(name, faces[name]) for name in wanted if faces[name]]
            assert replicated.ask(op="people", **request).total == len(listed)
            listed = [
                (each.person, each.watchlists) for each in pages(replicated, "watched", op="watchlists", **request)
            ]
            assert listed == [(name, lists[name]) for name in wanted if lists.get(name)]
            assert replicated.ask(op="watchlists", **request).total == len(listed)
        sizes = Counter(name for names_of_lists in lists.values() for name in names_of_lists)
        assert [(each.name, each.size) for each in pages(replicated, "lists", op="lists", limit=1)] == sorted(
            sizes.items()
        )


def test_a_name_leaves_memory_with_its_last_face_although_nobody_lists_people_again():
    replicated = Replicated(random_faces(2), lambda row: {"person": ["Ada", "Bo"][row]})
    assert replicated.ask(op="people", query="a").total == 1
    replicated.replica.remove(np.array([0]))
    replicated.watch({})
    assert [entry.person for entry in replicated.replica.catalog.people_directory._entries] == ["Bo"]


def test_a_persons_faces_come_newest_first_and_follow_changes():
    vectors = random_faces(50)
    replicated = Replicated(vectors, lambda row: {"person": "Ada", "seen_at": NOON + row // 4 if row else None})
    listed = pages(replicated, "faces", op="faces", person="Ada", limit=3)
    assert sorted(int(face.id) for face in listed) == list(range(50))
    assert [face.seen_at for face in listed] == [*(NOON + row // 4 for row in range(49, 0, -1)), None]
    replicated.put(np.array([3, 49]), vectors[:2], [{"person": "Ada", "seen_at": NOON + 99}, {"person": "Bo"}])
    page = replicated.ask(op="faces", person="Ada", limit=1)
    assert (page.faces[0].id, page.total) == ("3", 49)


@pytest.fixture(scope="module")
def door():
    """Rows 0 and 1 are Ada's two looks, and rows 2 to 1,499 resemble them in turn. Row 2 is Bo; row 3 is Ada."""
    vectors = random_faces(3000, 32)
    vectors[2:1500] = vectors[np.arange(2, 1500) % 2] + 0.2 * vectors[2:1500]

    def describe(row):
        seen = {"camera": f"c{row % 3}", "seen_at": NOON + row} if row > 1 else {}
        return {"person": {0: "Ada", 1: "Ada", 2: "Bo", 3: "Ada"}.get(row), **seen}

    return Replicated(vectors, describe, max_distance=0.15), vectors


def visits(replicated, **request):
    found = [int(match.id) for match in pages(replicated, "visits", op="visits", limit=400, **request)]
    assert replicated.ask(op="visits", limit=1, **request).total == len(found)
    return found


def test_a_persons_visits_are_their_camera_faces_and_the_unnamed_ones_that_match_any_of_theirs(door):
    assert visits(door[0], person="Ada") == list(range(1499, 2, -1))
    assert visits(door[0], person="Ada", since=NOON + 3, until=NOON + 12, camera="c0") == [12, 9, 6, 3]


def test_a_persons_visits_leave_out_the_unnamed_faces_of_a_lookalike_who_was_marked_wrong():
    vectors = random_faces(1400, 64)
    ada, double = vectors[0].copy(), vectors[0] + 0.7 * vectors[1]
    vectors[1::2], vectors[2::2] = double + 0.1 * vectors[1::2], ada + 0.1 * vectors[2::2]

    def describe(row):
        return {"person": "Ada" if row < 2 else None, "camera": "door" if row else None, "seen_at": NOON + row}

    vectors[1] = ada
    replicated = Replicated(vectors, describe, max_distance=0.4)
    for person, wanted in (("Bo", range(1399, 0, -1)), ("Ada", [*range(1398, 0, -2), 1])):
        replicated.replica.watched.exclusions.replace([(person, "0", double.astype("<f4").tobytes())])
        assert visits(replicated, person="Ada") == list(wanted)


def test_a_vectors_visits_are_named_or_not(door):
    replicated, vectors = door
    assert visits(replicated, vector=vectors[0].tobytes()) == visits(replicated, id=0) == list(range(1498, 1, -2))
    newest = replicated.ask(op="visits", id=0, limit=1).visits[0]
    cosine = vectors[0] @ vectors[1498] / np.linalg.norm(vectors[0]) / np.linalg.norm(vectors[1498])
    assert (newest.camera, newest.similarity) == ("c1", pytest.approx(cosine, abs=1e-4))
    assert visits(replicated, id=0, min_similarity=0.9999) == []


def test_visits_name_the_cause_of_a_refusal(door, named):
    assert door[0].ask(op="visits", person="ada").error.code == "not_found"
    assert door[0].ask(op="visits", vector=[0] * 32).error.code == "bad_vector"
    assert "no threshold" in named.ask(op="visits", person="---").error.message
    for period, cause in (({"since": NOON + 1, "until": NOON}, "later than"), ({"until": NOON // 1000}, "seconds")):
        with pytest.raises(ValueError, match=cause):
            door[0].ask(op="visits", person="Ada", **period)
