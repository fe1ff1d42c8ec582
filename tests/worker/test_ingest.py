"""The writer in a real worker, as a producer in any language meets them."""

import json

import pytest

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
