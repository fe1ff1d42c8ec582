"""Finding people and their visits, second spellings, and erasing a person in awkward states."""

import json
import time
import tracemalloc
from datetime import UTC, datetime
from itertools import count

import pytest

from faceleaf.errors import NotFound
from faceleaf.jobs import erasure
from faceleaf.jobs.person_export import collect_person, export_person
from tests.harness import random_faces, wait_for

DIM = 64
NOON = 1_750_000_000_000
_seeds = count(1)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(DIM, partitions=1, shards=2, max_distance=0.2)
    gallery.serve()
    return gallery


@pytest.fixture(scope="module")
def client(gallery):
    return gallery.client()


def frames(number):
    """Of somebody new."""
    return random_faces(1, DIM, next(_seeds)) + 0.1 * random_faces(number, DIM, next(_seeds))


def store(client, stem, vectors, **fields):
    client.apply({"id": f"{stem}-{at}", "vector": vector, **fields} for at, vector in enumerate(vectors))


def as_json(gallery, *arguments):
    return json.loads(gallery.run(*arguments, "--json").stdout)


def test_people_and_lists_are_found_by_the_commands(gallery, client):
    for name, watchlist in (("Zoë Finch", "birds"), ("émile Finch", "birds"), ("Ann Fincher", "Directors")):
        store(client, name, frames(1), person=name, tags={"watchlist": watchlist})
    found = as_json(gallery, "people", "--query", "FINCH")
    assert [row["person"] for row in found] == ["Ann Fincher", "émile Finch", "Zoë Finch"]
    assert [row["person"] for row in as_json(gallery, "people", "--list", "Directors")] == ["Ann Fincher"]
    shown = as_json(gallery, "watchlist", "show", "--list", "birds", "--query", "zoe")
    assert [row["person"] for row in shown] == ["Zoë Finch"]
    assert as_json(gallery, "watchlist", "lists")[:2] == [
        {"name": "birds", "size": 2},
        {"name": "Directors", "size": 1},
    ]


def test_visits_are_listed_by_time_with_a_count(gallery, client):
    photo, *seen = frames(5)
    store(client, "Vic", [photo], person="Vic")
    for at, vector in enumerate(seen):
        fields = {"camera": ["front", "back"][at % 2], "seen_at": NOON + at * 1000, "person": [None, "Vic"][at == 1]}
        store(client, f"vic{at}", [vector], **fields)
    store(client, "stranger", frames(1), camera="front", seen_at=NOON)
    result = gallery.run("visits", "Vic", "--json")
    assert [row["id"] for row in json.loads(result.stdout)] == ["vic3-0", "vic2-0", "vic1-0", "vic0-0"]
    assert result.stderr == "Vic: 4 visits\n"
    narrowed = as_json(gallery, "visits", "--id", "Vic-0", "--camera", "back", "--until", NOON + 2000)
    assert [(row["id"], row["person"]) for row in narrowed] == [("vic1-0", "Vic")]
    since = datetime.fromtimestamp(NOON / 1000 + 3, UTC)
    assert [visit.id for visit in client.visits(vector=photo, since=since)] == ["vic3-0"]
    assert "later than" in gallery.run("visits", "Vic", "--since", "1h", "--until", "2h", status=2).stderr
    assert "no face has the name" in gallery.run("visits", "vic", status=1).stderr
    assert "unknown camera" in gallery.run("visits", "Vic", "--camera", "frnt", status=1).stderr


def test_a_second_spelling_of_a_name_or_list_is_made_only_on_purpose(gallery, client, tmp_path):
    store(client, "jose", frames(1), person="José Núñez", tags={"watchlist": "Night shift"})
    store(client, "other", frames(2), person="Other")
    client.watch(person="No Face Yet")
    client.sync()
    for *arguments, existing in (
        ("label", "other-0", "--person", "jose  nunez", "José Núñez"),
        ("label", "other-0", "--person", "NoFace yet", "No Face Yet"),
        ("rename", "Other", "JOSÉ NÚÑEZ", "José Núñez"),
        ("watchlist", "add", "Other", "--list", "night-shift", "Night shift"),
        ("update", "other-0", "--tag", "watchlist=nightshift", "Night shift"),
    ):
        refusal = gallery.run(*arguments, status=1).stderr
        assert existing in refusal and "--yes" in refusal
    assert (client.person("Other").faces, client.person("Other").watchlists) == (2, [])
    gallery.run("rename", "Other", "OTHER")
    gallery.run("label", "other-0", "--person", "José Núñez")
    gallery.run("label", "other-1", "--person", "jose nunez", "--yes")
    row = {"id": "imported", "vector": frames(1)[0].tolist(), "person": "no face yet"}
    (path := tmp_path / "one.jsonl").write_text(json.dumps(row))
    notes = gallery.run("import", path, "--tag", "watchlist=NIGHT SHIFT").stderr
    assert "second person beside 'No Face Yet'" in notes and "second list beside 'Night shift'" in notes


def test_lookalikes_that_overflow_a_reply_are_erased(gallery, client):
    own, *others = frames(901)
    store(client, "Lou", [own], person="Lou")
    store(client, "like-lou", others, ref="r" * 2000)
    assert len(as_json(gallery, "erase", "Lou", "--similar", "--yes")["faces"]) == 901
    assert client.search(own).matches == []


@pytest.mark.parametrize("expiring", [1, 3], ids=["one frame", "all frames"])
def test_an_erasure_completes_while_the_persons_frames_expire(gallery, client, monkeypatch, expiring):
    name, (lookalike, *own) = f"Brief {expiring}", frames(4)
    store(client, name, own, person=name)
    store(client, f"like {name}", [lookalike])
    search = erasure.search_remaining

    def expire():
        soon = time.time() * 1000 + 50
        client.apply({"op": "update", "id": f"{name}-{at}", "expires_at": soon} for at in range(expiring))
        wait_for(lambda: client.person(name).faces == 3 - expiring)

    def search_while_they_expire(*arguments, **options):
        if expiring < 3:
            expire()
        yield from search(*arguments, **options)
        expire()

    monkeypatch.setattr(erasure, "search_remaining", search_while_they_expire)
    erased = as_json(gallery, "erase", name, "--similar", "--yes")["faces"]
    assert len(erased) == 4 - expiring and client.search(lookalike).matches == []


def test_a_person_with_many_faces_is_exported_in_little_memory_and_erased_without_a_search_for_each(
    gallery, client, tmp_path, monkeypatch
):
    monkeypatch.setattr("faceleaf.store.people._PAGE", 64)
    lookalike, *own = frames(3001)
    store(client, "Many", own, person="Many")
    store(client, "like-many", [lookalike])
    tracemalloc.start()
    try:
        assert export_person(client, "Many", path := tmp_path / "many.json").faces == len(own)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert len({face["id"] for face in collect_person(client, "Many").faces}) == len(own)

    before = gallery.workers[0].metric("faceleaf_requests_total", outcome="ok")
    assert len(as_json(gallery, "erase", "Many", "--similar", "--yes")["faces"]) == len(own) + 1
    assert gallery.workers[0].metric("faceleaf_requests_total", outcome="ok") - before < len(own) / 20


def test_an_erasure_that_is_sent_again_says_when_it_was_done(gallery, client):
    store(client, "Twice", frames(1), person="Twice")
    before = datetime.now(UTC).replace(microsecond=0)
    first = erasure.erase_person(client, "Twice")
    result = gallery.run("erase", "Twice", "--json")
    again = json.loads(result.stdout)
    assert (first.already_erased, again["already_erased"], again["faces"]) == (False, True, [])
    assert before <= datetime.fromisoformat(again["erased_at"]) <= first.erased_at and "was erased at" in result.stderr
    assert gallery.topics.events in [copy["place"] for copy in again["remaining"]]
    with pytest.raises(NotFound, match="was erased at"):
        collect_person(client, "Twice")
    assert "no face has the name" in gallery.run("erase", "Never", status=1).stderr


def test_the_receipt_lists_a_callers_own_reply_topic_and_no_topic_that_is_missing(gallery, client):
    gallery.cluster.create_topic(own := f"{gallery.topics.replies}.own", 1, None, {"retention.ms": "60000"})
    store(client, "Own", frames(1), person="Own")
    until = {copy.place: copy.until for copy in erasure.erase_person(client, "Own").remaining}
    assert until[own] and gallery.topics.partials not in until
