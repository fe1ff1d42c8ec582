"""Names, guards, retention and groups on a live worker: through Kafka, `Client` and the command line."""

import json
import signal
import time
from contextlib import contextmanager
from itertools import count, permutations

import numpy as np
import pytest

from faceleaf import errors
from tests.harness import freeze, random_faces, wait_for

DIM = 64
MODEL = "sface"
_seeds = count()


def new_faces(number=1):
    return random_faces(number, DIM, next(_seeds))


def photos(face, number):
    return face + 0.1 * new_faces(number)


def now_ms():
    return int(time.time() * 1000)


@contextmanager
def paused(worker):
    freeze(worker.pid)
    try:
        yield
    finally:
        worker.send_signal(signal.SIGCONT)


def unchecked_client(gallery, monkeypatch, **options):
    """As one that may not read the gallery's settings, and leaves those checks to the worker."""
    monkeypatch.setattr("faceleaf.client.checks.read_history", lambda _: None)
    return gallery.client(**options)


def found(client, vector=None, **options):
    return [(match.id, match.person) for match in client.search(vector, **options).matches]


@pytest.fixture(scope="module")
def galleries(new_module_gallery):
    pair = [new_module_gallery().create(DIM, max_distance=0.3, model=MODEL, min_quality=0.5) for _ in range(2)]
    for worker in [gallery.serve(wait=False) for gallery in pair]:
        worker.wait_ready()
    return pair


@pytest.fixture(scope="module")
def gallery(galleries):
    return galleries[0]


@pytest.fixture(scope="module")
def client(gallery):
    return gallery.client(model=MODEL)


def test_a_face_stored_unnamed_then_labelled_then_relabelled_is_still_one_face(gallery, client):
    (face,) = new_faces()
    client.upsert("late", face, camera="door", tags={"site": "north"})
    faces = client.describe().faces
    for person in (None, "Ada", "Zoë 李", None):
        client.label("late", person)
        assert found(client, face) == [("late", person)]
        assert found(client, face, filter={"named": True}) == ([("late", person)] if person else [])
        assert found(client, id="late", by="person") == ([("late", person)] if person else [])
    assert client.describe().faces == faces
    assert client.faces("Ada") == []
    assert gallery.stored()["late"][0].tags == {"site": "north"}


def test_an_integer_id_or_person_is_its_decimal_text(client):
    one, two = new_faces(2)
    client.upsert(41, one, person=7)
    client.upsert("41", two, person="7")
    client.upsert("041", one, person="07")
    assert [face.id for face in client.faces(7)] == ["41"]
    assert found(client, id=41, filter={"person": [7]}) == [("41", "7")]
    client.erase(7)
    assert (found(client, two), found(client, one)) == ([], [("041", "07")])


def test_the_same_id_in_two_galleries_does_not_cross_over(galleries, client):
    other, (ours, theirs) = galleries[1].client(model=MODEL), new_faces(2)
    client.upsert("twin", ours, person="shared")
    other.upsert("twin", theirs, person="shared")
    assert (found(client, ours), found(other, theirs)) == ([("twin", "shared")], [("twin", "shared")])
    assert (found(client, theirs), found(other, ours)) == ([], [])
    client.erase("shared")
    assert (found(client, ours), found(other, theirs)) == ([], [("twin", "shared")])


@pytest.mark.parametrize("model", ["arcface", None])
def test_a_vector_of_another_model_or_none_is_refused_everywhere(gallery, model, monkeypatch):
    client, (face,) = gallery.client(model=model), new_faces()
    with pytest.raises(errors.WrongModel, match=MODEL):
        client.search(face)
    for write in (client.upsert, client.sight):
        with pytest.raises(errors.WrongModel, match=MODEL):
            write("foreign", face)
    client = unchecked_client(gallery, monkeypatch, model=model)
    client.upsert("foreign", face)
    assert [(refusal.id, refusal.code) for refusal in client.sync()] == [("foreign", "wrong_model")]
    assert "foreign" not in gallery.stored()
    client.sight("seen", face)
    assert [(refusal.id, refusal.code) for refusal in wait_for(client.sync)] == [("seen", "wrong_model")]


def test_a_face_below_the_minimum_quality_is_refused(gallery, monkeypatch):
    client, (face,) = unchecked_client(gallery, monkeypatch, model=MODEL), new_faces()
    for quality in (0.49, 0.5, 0):
        client.upsert(f"quality {quality}", face, quality=quality)
    assert {(refusal.id, refusal.code) for refusal in client.sync()} == {
        ("quality 0.49", "low_quality"),
        ("quality 0", "low_quality"),
    }
    assert found(client, face) == [("quality 0.5", None)]


def test_a_time_in_another_unit_is_refused_by_name(gallery, client):
    (face,) = new_faces()
    units = {"seconds": now_ms() // 1000 + 3600, "microseconds": now_ms() * 1000}
    cases = [(field, unit) for field in ("seen_at", "expires_at") for unit in units]
    events = [
        {"id": f"{field} {unit}", "vector": face.tolist(), "model": MODEL, field: units[unit]} for field, unit in cases
    ]
    assert found(client, face, after=[gallery.send(json.dumps(events).encode())]) == []
    refusals = {refusal["id"]: refusal["message"] for refusal in gallery.messages(gallery.topics.rejected)}
    for field, unit in cases:
        assert f"looks like {unit}" in refusals[f"{field} {unit}"]
        with pytest.raises(errors.BadField, match=f"looks like {unit}"):
            client.upsert("f", face, **{field: units[unit]})
    with pytest.raises(errors.BadField, match="looks like seconds"):
        client.search(face, filter={"since": units["seconds"]})


def test_events_on_three_partitions_take_effect_in_their_true_order(galleries):
    """The worker is paused while they are sent, so it finds them all waiting, and reads a partition at a time."""
    gallery, (face,) = galleries[1], new_faces()
    client, (worker,), expected = gallery.client(model=MODEL), gallery.workers, {}
    with paused(worker):
        for order in permutations(("upsert", "label", "erase")):
            for partitions in permutations(range(3)):
                name = f"{' '.join(order)} {partitions}"
                events = {
                    "upsert": {"id": name, "vector": photos(face, 1).tobytes(), "model": MODEL},
                    "label": {"op": "label", "id": name, "person": name},
                    "erase": {"op": "erase", "person": name},
                }
                for op, partition in zip(order, partitions, strict=True):
                    gallery.send(events[op], partition)
                    time.sleep(0.002)  # Kafka's append times order partitions to the millisecond
                if order != ("upsert", "label", "erase"):
                    expected[name] = name if order.index("upsert") < order.index("label") else None
    client.catch_up()
    assert dict(found(client, face, k=100)) == expected


def test_filters_and_search_by_person_work_through_kafka(client):
    (face,), start = new_faces(), now_ms()
    client.publish(
        {"id": f"v{at}", "vector": photo, "person": f"q{at % 3}", "camera": at % 2, "seen_at": start + at}
        | {"tags": {"half": "late" if at >= 6 else "early"}}
        for at, photo in enumerate(photos(face, 12))
    )
    wanted = {"camera": [0], "person": ["q0", "q1"], "tags": {"half": "late"}, "since": start, "until": start + 10}
    assert sorted(found(client, face, filter=wanted)) == [("v10", "q1"), ("v6", "q0")]
    assert sorted(person for _, person in found(client, face, by="person")) == ["q0", "q1", "q2"]


def test_listings_run_over_many_pages(galleries):
    client = galleries[1].client(model=MODEL)
    names = [f"crowd {number:04}" for number in range(1100)]
    client.publish(
        {"id": name, "vector": face, "person": name} for name, face in zip(names, new_faces(1100), strict=True)
    )
    assert [person.person for person in client.people() if person.person.startswith("crowd")] == names
    client.publish({"op": "label", "id": name, "person": "everyone"} for name in names)
    assert [face.id for face in client.faces("everyone")] == names


def test_the_commands_label_list_and_delete(gallery, client):
    (face,), name = new_faces(), "=Grace\x1b[2J"
    client.publish({"id": f"g{at}", "vector": photo, "ref": f"s3://g{at}"} for at, photo in enumerate(photos(face, 3)))
    client.flush()
    assert "no face has the id g9" in gallery.run("label", "g0", "g1", "g9", "--person", name, status=1).stderr
    assert {"person": name, "faces": 2, "watchlists": []} in json.loads(gallery.run("people", "--json").stdout)
    assert [row["ref"] for row in json.loads(gallery.run("people", name, "--json").stdout)] == ["s3://g0", "s3://g1"]
    assert "=Grace\\x1b[2J" in gallery.run("people").stdout
    assert "\"'=Grace" in gallery.run("people", "--csv").stdout
    gallery.run("label", "g0", "--clear")
    gallery.run("delete", "g1")
    client.catch_up()
    assert sorted(found(client, face)) == [("g0", None), ("g2", None)]
    assert "no face has the name" in gallery.run("people", name, status=1).stderr
    assert "--person" in gallery.run("label", "g0", status=2).stderr


def test_group_offers_each_unknown_person_for_a_name(gallery, client):
    faces = dict(zip(("often", "seldom"), new_faces(2), strict=True))
    for visitor, number in (("often", 30), ("seldom", 20)):
        client.publish({"id": f"{visitor} {at}", "vector": v} for at, v in enumerate(photos(faces[visitor], number)))
    client.upsert("known", faces["often"], person="Known")
    client.sync()
    rows = json.loads(gallery.run("group", "--json", "--min-faces", 10).stdout)
    assert [(row["group"], row["id"].split()[0]) for row in rows] == [(1, "often")] * 30 + [(2, "seldom")] * 20
    gallery.run("group", "--ask", "--min-faces", 10, input="\nMax\n")
    client.catch_up()
    assert {face.id for face in client.faces("Max")} == {f"seldom {at}" for at in range(20)}
    assert len(found(client, faces["often"], k=50, filter={"named": False})) == 30
    assert "already a 'Max'" in gallery.run("group", "--ask", "--min-faces", 10, input="max\ny\n").stdout
    client.catch_up()
    assert client.person("Max").faces == 50


def test_erase_lists_what_it_removes_and_offers_similar_faces(gallery, client):
    for answer, left in (("n", ["unnamed"]), ("y", [])):
        (face,) = new_faces()
        for name, person, photo in zip(("own", "unnamed", "twin"), ("Eve", None, "Twin"), photos(face, 3), strict=True):
            client.upsert(name, photo, person=person, ref=f"s3://{name}", readmit=True)
        client.flush()
        result = gallery.run("erase", "Eve", "--similar", "--csv", input=answer)
        assert "s3://unnamed" in result.stderr
        assert [f"s3://{name}" in result.stdout for name in ("own", "unnamed", "twin")] == [True, not left, False]
        assert sorted(gallery.stored().keys() & {"own", "unnamed", "twin"}) == ["twin", *left]
    assert "'Eve' was erased at" in gallery.run("erase", "Eve").stderr


def test_a_face_goes_at_its_expiry(gallery, client):
    (face,) = new_faces()
    client.upsert("brief", face, person="Visitor", expires_at=(expiry := now_ms() + 1500))
    client.upsert("lasting", face, expires_at=expiry + 3_600_000)
    wait_for(lambda: found(client, face) == [("lasting", None)])
    assert now_ms() >= expiry
    wait_for(lambda: "brief" not in gallery.stored())
    assert client.faces("Visitor") == []


def test_a_lifetime_removes_old_and_new_unnamed_faces_but_no_named_one(galleries):
    gallery, (face,) = galleries[1], new_faces()
    client = gallery.client(model=MODEL)
    client.publish([{"id": "old", "vector": face}, {"id": "named", "vector": face, "person": "Kept"}])
    assert len(found(client, face)) == 2
    gallery.run("configure", "--unnamed-lifetime", "1s")
    label = {"op": "label", "id": "saved", "person": "Kept"}
    client.publish([{"id": "new", "vector": face}, {"id": "saved", "vector": face}, label])
    wait_for(lambda: sorted(found(client, face)) == [("named", "Kept"), ("saved", "Kept")])
    wait_for(lambda: all(face.person for face, _ in gallery.stored().values()))
    assert np.array_equal(gallery.stored()["saved"][1], face)
