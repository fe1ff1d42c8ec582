"""A picture follows its face or its alert, and goes nowhere else."""

import base64
import json
import time

import pytest

from faceleaf.errors import BadField, Conflict, TooLarge
from faceleaf.store import thumbnails
from faceleaf.store.history import sightings
from faceleaf.store.history.tables import tables_of
from faceleaf.store.keyspace import delete_keys
from tests.harness import random_faces, wait_for

FACES = random_faces(8)


def jpeg(name):
    return b"\xff\xd8\xff picture of " + name.encode()


def pictures(gallery, *ids):
    return thumbnails.of_faces(gallery.store(), ids)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(max_distance=0.2, shards=2, thumbnails=True, alert_cooldown=0)
    gallery.serve()
    return gallery


@pytest.fixture(scope="module")
def client(gallery):
    return gallery.client()


def test_a_faces_picture_stays_through_a_label_and_goes_with_the_face(gallery, client):
    soon = time.time() * 1000 + 1500
    client.apply({"id": key, "vector": FACES[0], "thumbnail": jpeg(key)} for key in "abcd")
    client.apply([{"op": "label", "id": "a", "person": "Ann"}, {"op": "update", "id": "d", "thumbnail": jpeg("new")}])
    client.apply([{"id": "b", "vector": FACES[1]}, {"op": "delete", "id": "c"}])
    assert pictures(gallery, *"abcd") == [jpeg("a"), None, None, jpeg("new")]
    assert not any(b"picture of" in record for block in gallery.store().scan() for record in block.records)
    client.apply([{"op": "erase", "person": "Ann"}, {"op": "update", "id": "d", "expires_at": soon}])
    wait_for(lambda: pictures(gallery, *"abcd") == [None] * 4)


def test_a_bad_picture_is_refused_with_its_cause(client):
    for picture, error in [(b"\x89PNG", BadField), (jpeg("x" * 8192), TooLarge), ("s3://photo", BadField)]:
        with pytest.raises(error, match="thumbnail"):
            client.upsert("bad", FACES[0], thumbnail=picture)


def test_a_sightings_picture_is_kept_only_with_an_alert_and_goes_when_its_person_is_erased(gallery, client):
    client.apply([{"id": "w", "vector": FACES[2], "person": "Jhon", "tags": {"watchlist": "x"}}])
    client.apply([{"id": "v", "vector": FACES[3], "person": "Vi", "tags": {"watchlist": "x"}}])
    feed = client.alerts(seconds=90)
    seen = [(FACES[4], jpeg("stranger")), (FACES[2], jpeg("Jhon")), (FACES[3], jpeg("Vi")), (FACES[3], b"bad")]
    records = [{"id": 1, "vector": face.tolist(), "thumbnail": base64.b64encode(its).decode()} for face, its in seen]
    gallery.send(json.dumps(records).encode(), topic=gallery.topics.sightings)
    alerts, history = [next(feed) for _ in range(3)], client.open_history()
    ids = [alert.alert_id for alert in alerts]
    wait_for(lambda: history.thumbnails(ids) == [jpeg("Jhon"), jpeg("Vi"), None])
    assert gallery.redis.hlen(tables_of(history.store).keys.alert_thumbnails) == 2
    assert not any(b"thumbnail" in record.value for record in gallery.records(gallery.topics.alerts))

    client.apply([{"op": "rename", "person": "Jhon", "to": "John"}, {"op": "erase", "person": "John"}])
    assert history.as_of_today(alerts) == [None, *alerts[1:]]
    history.update()
    sightings.keep(
        history.store, [sightings.KeptSighting(ids[0], alerts[0].at, b"", jpeg("by a worker that is behind"))]
    )
    assert history.thumbnails(ids) == [None, jpeg("Vi"), None]


def test_a_gateway_key_touches_only_its_own_faces_and_cannot_expire_a_named_one(gallery, client):
    client.apply([{"id": "own", "vector": FACES[5], "gateway_key": "door"}, {"id": "other", "vector": FACES[6]}])
    for face_id, key in [("own", "gate"), ("other", "door")]:
        with pytest.raises(Conflict, match="another sender"):
            client.apply([{"id": face_id, "vector": FACES[5], "gateway_key": key}])
    client.label("own", "Olu")
    client.apply([{"id": "own", "vector": FACES[5], "gateway_key": "door", "expires_at": 10**12}])
    with pytest.raises(Conflict, match="another name"):
        client.apply([{"id": "own", "vector": FACES[5], "gateway_key": "door", "person": "Someone"}])
    assert [(face.id, face.expires_at) for face in client.faces("Olu")] == [("own", None)]


def test_pictures_are_exported_and_restored(gallery, client, new_gallery, tmp_path):
    client.apply([{"id": "kept", "vector": FACES[7], "person": "Kim", "thumbnail": jpeg("Kim")}])
    gallery.run("export", tmp_path / "snapshot")
    copy = new_gallery()
    copy.run("restore", tmp_path / "snapshot")
    assert pictures(copy, "kept", "other") == [jpeg("Kim"), None]
    gallery.run("people", "Kim", "--export", tmp_path / "kim.json")
    (face,) = json.loads((tmp_path / "kim.json").read_text())["faces"]
    assert base64.b64decode(face["thumbnail"]) == jpeg("Kim")


def test_turning_pictures_off_removes_them_and_drops_new_ones(gallery, client):
    gallery.run("configure", "--no-thumbnails")
    keys = [
        shard.key(name)
        for shard in gallery.store().shards
        for name in ("thumbnails", "alert_thumbnails", "alert_vectors")
    ]
    wait_for(lambda: not gallery.redis.exists(*keys))
    events = [
        {"id": "late", "vector": FACES[7].tolist(), "thumbnail": "any"},
        {"op": "update", "id": "late", "thumbnail": 1},
    ]
    assert client.search(id="late", after=[gallery.send(events)]).matches
    assert pictures(gallery, "late") == [None]

    gallery.run("configure", "--thumbnails")
    delete_keys(gallery.redis, gallery.name)
    gallery.run("create")
    wait_for(lambda: "late" in gallery.stored())
    assert pictures(gallery, "kept", "late") == [None, None]
