"""The writer in a real worker, as a producer in any language meets them."""

import json

import pytest

from faceleaf.errors import Stale, WrongModel
from faceleaf.protocol import codec
from faceleaf.store.keyspace import delete_keys
from tests.harness import random_faces, wait_for

FACES = random_faces(4).tolist()


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(max_distance=0.2)
    gallery.serve()
    return gallery


def test_a_refusal_by_the_rules_reaches_its_sender_before_after_passes(gallery):
    client = gallery.client()
    stored = [{"id": "visit", "vector": FACES[0]}, {"op": "label", "id": "visit", "person": "Ann"}]
    client.apply([*stored, {"id": "gone", "vector": FACES[1], "person": "Bob"}, {"op": "erase", "person": "Bob"}])
    again = [
        {"id": "fine", "vector": FACES[2]},
        {"id": "visit", "vector": FACES[3]},
        {"id": "copy", "vector": FACES[1]},
    ]
    partition, offset = gallery.send(json.dumps(again).encode(), 2, headers=[(codec.CORRELATION_ID, b"mine")])

    assert client.search(FACES[2], after=[(partition, offset)]).matches[0].id == "fine"
    records = gallery.records(gallery.topics.rejected)
    assert [record.headers for record in records] == [[(codec.CORRELATION_ID, b"mine")]] * 2
    notices = [json.loads(record.value) for record in records]
    assert [[notice[key] for key in ("code", "id", "partition", "offset", "place")] for notice in notices] == [
        ["conflict", "visit", partition, offset, 1],
        ["erased", "copy", partition, offset, 2],
    ]
    assert gallery.workers[0].metric("faceleaf_rejections_total", code="conflict") == 1


def test_a_replay_admits_each_face_by_the_guards_of_its_time(gallery):
    def send(face_id):
        sent = gallery.send({"id": face_id, "vector": FACES[2], "quality": 0.1})
        gallery.client().search(FACES[2], after=[sent])

    send("before")
    gallery.run("configure", "--min-quality", 0.5)
    send("during")
    gallery.run("configure", "--min-quality", 0.05)
    send("after")
    stored = set(gallery.stored())
    assert stored & {"before", "during", "after"} == {"before", "after"}

    delete_keys(gallery.redis, gallery.name)
    gallery.run("create")
    ends = gallery.cluster.ends(gallery.cluster.topic(gallery.topics.events))
    wait_for(lambda: gallery.store().states()[0].visible == ends)
    assert set(gallery.stored()) == stored


def test_a_gallery_without_a_model_refuses_a_second_one_also_after_a_replay_or_restore(new_gallery, tmp_path):
    gallery = new_gallery().create(max_distance=0.2)
    models = {"none": None, "first": "a", "second": "b", "again": "a"}
    gallery.send([{"id": name, "vector": FACES[at], "model": models[name]} for at, name in enumerate(models)])
    gallery.serve()
    client = gallery.client(max_staleness_ms=0)

    def check():
        wait_for(lambda: _raises(WrongModel, client.search, FACES[1], model="b"))
        assert set(gallery.stored()) == {"none", "first", "again"}
        assert [client.search(FACES[1], model=model).matches[0].id for model in (None, "a")] == ["first"] * 2

    check()
    gallery.send({"id": "seen", "vector": FACES[1], "model": "b"}, topic=gallery.topics.sightings)
    refused = wait_for(lambda: len(found := gallery.messages(gallery.topics.rejected)) == 2 and found)
    assert [(each["id"], each["code"]) for each in refused] == [("second", "wrong_model"), ("seen", "wrong_model")]
    assert "from the model 'a', and this one is from 'b'" in refused[0]["message"]

    gallery.run("export", snapshot := tmp_path / "snapshot")
    for recovery in (["create"], ["restore", snapshot]):
        delete_keys(gallery.redis, gallery.name)
        gallery.run(*recovery)
        wait_for(lambda: gallery.store().head().first_model == "a" and len(gallery.stored()) == 3)
    wait_for(lambda: not _raises(Stale, client.describe))
    check()

    gallery.run("configure", "--model", "b")
    wait_for(lambda: not _raises(WrongModel, client.search, FACES[1], model="b"))
    assert "model cannot change" in gallery.run("configure", "--model", "c", status=1).stderr


def _raises(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind:
        return True
    return False
