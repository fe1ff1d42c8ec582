"""Watchlists, tags and names in a replica's answers."""

import numpy as np
import pytest

from tests.harness import random_faces
from tests.replica.replicas import Replicated

FACES = random_faces(400)


def pages(replicated, field, **request):
    entries, cursor = [], None
    while True:
        page = replicated.ask(cursor=cursor, **request)
        entries += getattr(page, field)
        if (cursor := page.cursor) is None:
            return entries


def on_list(replicated, name):
    reply = replicated.ask(vector=FACES[0].tobytes(), k=400, filter={"tags": {"watchlist": name}})
    return sorted(int(match.id) for match in reply.matches)


def test_a_watch_covers_a_persons_faces_now_and_later_and_a_filter_matches_any_list():
    replicated = Replicated(FACES[:3], lambda row: {"person": "Ada" if row else "Bo", "tags": {"site": "n"}})
    replicated.watch({"Ada": ["vip", "staff"], "Nobody yet": ["vip"]})
    replicated.put(np.array([3]), FACES[3:4], [{"person": "Ada"}])
    assert on_list(replicated, "vip") == on_list(replicated, "staff") == [1, 2, 3]
    (match,) = replicated.ask(id=1, k=1).matches
    assert (match.watchlists, match.tags) == (["vip", "staff"], {"site": "n", "watchlist": "staff"})
    assert [face.watchlists for face in replicated.ask(op="faces", person="Ada").faces] == [["vip", "staff"]] * 3
    assert {entry.person: entry.watchlists for entry in replicated.ask(op="people").people} == {
        "Ada": ["vip", "staff"],
        "Bo": [],
    }
    replicated.put(np.array([1]), FACES[1:2], [{"person": "Bo"}])
    assert on_list(replicated, "vip") == [2, 3]
    replicated.watch({"Bo": ["vip"]}, whole=True)
    assert (on_list(replicated, "vip"), on_list(replicated, "staff")) == ([0, 1], [])


def test_a_watch_on_a_face_covers_whoever_it_is_labelled_as_for_as_long_as_it_is():
    replicated = Replicated(FACES[:3], lambda row: {"person": [None, "Ada", "Bo"][row]})
    for person, covered in ((None, [0]), ("Ada", [0, 1]), ("Bo", [0, 2]), (None, [0])):
        replicated.put(np.array([0]), FACES[:1], [{"person": person, "watches": ["banned"]}])
        assert on_list(replicated, "banned") == covered
        assert len(replicated.replica.watched) == len(covered)
        (entry,) = replicated.ask(op="watchlists").watched
        assert (entry.person, entry.id, entry.watchlists) == (person, None if person else "0", ["banned"])
    replicated.replica.remove(np.array([0]))
    assert (on_list(replicated, "banned"), replicated.ask(op="watchlists").watched) == ([], [])


def test_a_list_that_was_joined_twice_takes_the_later_place():
    replicated = Replicated(FACES[:1], lambda _: {"person": "Ada", "watches": ["banned"]})
    replicated.watch({"Ada": ["guests", "staff", "banned"]})
    assert replicated.ask(id=0).matches[0].watchlists == ["guests", "staff", "banned"]


def test_pages_hold_everyone_who_is_watched_once_even_where_a_name_is_an_id():
    replicated = Replicated(FACES[:30], lambda _: {"watches": ["faces"]})
    replicated.watch({str(number): ["people"] for number in range(30)})
    listed = [(entry.person, entry.id) for entry in pages(replicated, "watched", op="watchlists", limit=7)]
    assert len(listed) == 60
    assert set(listed) == {pair for name in map(str, range(30)) for pair in ((name, None), (None, name))}


@pytest.mark.parametrize("prefix", ["employee-1", "employee-", "É", "E\u0301", "\U0010ffff", "nobody"])
def test_people_by_prefix_follow_every_change(prefix):
    rng = np.random.default_rng(0)
    names = [None, "Émile", "\U0010ffff!", *(f"employee-{number}" for number in range(150))]
    people = {row: names[row % len(names)] for row in range(400)}
    replicated = Replicated(FACES, lambda row: {"person": people[row]})
    for _ in range(4):
        wanted = [name for name in people.values() if name and name.startswith(prefix.replace("E\u0301", "É"))]
        listed = pages(replicated, "people", op="people", prefix=prefix, limit=9)
        assert sorted((entry.person, entry.faces) for entry in listed) == [
            (name, wanted.count(name)) for name in sorted(set(wanted))
        ]
        gone, changed = np.split(rng.choice(400, 250, replace=False), [150])
        replicated.replica.remove(gone)
        people = {row: name for row, name in people.items() if row not in gone}
        people |= {row: names[rng.integers(len(names))] for row in changed.tolist()}
        replicated.put(changed, FACES[changed], [{"person": people[row]} for row in changed.tolist()])
    assert replicated.ask(op="people").total == len(set(people.values()) - {None})


def test_get_gives_the_faces_that_exist_with_a_checksum_of_each_vector():
    replicated = Replicated(FACES[[0, 1, 0]], lambda _: {"person": "Ada"})
    replicated.watch({"Ada": ["vip"]})
    stored = replicated.ask(op="get", ids=[2, "absent", 1, 0, "2"])
    assert [(face.id, face.watchlists) for face in stored.faces] == [(face_id, ["vip"]) for face_id in "210"]
    assert stored.checksums[0] == stored.checksums[2] != stored.checksums[1]


def test_one_face_with_32_tags_widens_no_other_and_old_tags_are_freed():
    replicated = Replicated(FACES, lambda _: {"tags": {"site": "north"}})
    tags, rows = replicated.replica.catalog.tags, np.arange(400)
    narrow = tags.nbytes
    replicated.put(rows[7:8], FACES[7:8], [{"tags": {f"k{number}": "v" for number in range(32)}}])
    assert tags.nbytes < 1.25 * narrow
    for turn in map(str, range(30)):
        replicated.put(rows[8:], FACES[8:], [{"tags": {"turn": turn, "site": "south"}}] * 392)
        for wanted, count in (({"k31": "v"}, 1), ({"site": "north"}, 7), ({"turn": turn}, 392), ({"turn": "-"}, 0)):
            assert len(replicated.ask(id=0, k=400, filter={"tags": wanted}).matches) == count
    assert tags.nbytes < 6 * narrow
