"""The audit log."""

import json
import secrets
import time

from kafka.admin import ConfigResource, ConfigResourceType

from faceleaf.kafka import open_producer
from tests.gateway.api.calls import (
    audited,
    new_face,
    new_person,
    stored,
    vector,
)
from tests.gateway.harness import add_key, form
from tests.harness.waiting import wait_for


def test_the_audit_log_says_who_searched_for_whom_and_holds_no_vector(api, key, gallery):
    face, started = new_person(api, key), time.time() * 1000
    api.post("search", key.search, {"vector": face["vector"]})
    search, upsert = audited(api, key, person=face["person"])
    assert (search["key"], search["action"], search["ids"]) == (key.search.name, "search", [face["id"]])
    assert search["address"] == "127.0.0.1" and search["at"] >= int(started)
    assert (upsert["key"], upsert["action"]) == (key.manage.name, "upsert")
    records = gallery.records(gallery.topics.audit)
    assert not any(str(face["vector"][0]).encode() + b"," in record.value for record in records)
    api.post("sightings", key.camera, {"id": "unaudited", "vector": vector()})
    new_face(api, key.camera)
    assert len(gallery.records(gallery.topics.audit)) == len(records)


def test_the_audit_log_names_what_was_asked_for_in_vain(api, key):
    nobody = secrets.token_hex(6)
    assert api.call("POST", "search", key.search, {"id": nobody}).error == (404, "not_found")
    assert audited(api, key, action="search", limit=1)[0]["ids"] == [nobody]
    assert api.get("alerts", key.monitor, person=nobody)["alerts"] == []
    assert [record["action"] for record in audited(api, key, person=nobody)] == ["view_alerts"]


def test_a_change_is_shown_once_with_its_outcome_on_any_page(api, key):
    face, nobody = new_person(api, key), secrets.token_hex(6)
    person = face["person"]
    assert api.call("POST", "person/rename", key.manage, {"person": nobody, "to": person}).status == 404
    api.post("person/erase", key.manage, {"person": person, "similar": []})
    api.post("events", key.manage, face)
    api.post("events", key.manage, [face, {"id": nobody, "vector": vector(), "person": person}])
    api.post("enroll", key.manage, **form([("notes.txt", b"no photo")], person=person))
    expected = [
        ("enroll", "failed", {"photos": "1", "done": "0", "refused": "1"}),
        ("upsert", "partial", {"done": "1", "refused": "1"}),
        ("upsert", "failed", {"done": "0", "refused": "1"}),
        ("erase", "done", {}),
        ("rename", "failed", {"from": nobody, "to": person, "error": "not_found"}),
        ("upsert", "done", {}),
    ]
    shown, cursor = [], None
    for _ in expected:
        page = api.get("audit", key.manage, person=person, limit=1, **{"cursor": cursor} if cursor else {})
        shown, cursor = shown + page["records"], page["cursor"]
    assert [(record["action"], record["outcome"], record["detail"]) for record in shown] == expected
    assert api.call("POST", "person/erase", key.manage, {"person": nobody * 2, "similar": []}).status == 404
    assert audited(api, key, action="erase", limit=1)[0]["outcome"] == "failed"


def test_a_person_is_found_under_former_names_until_each_was_given_up(api, key, gallery):
    first = new_person(api, key)["person"]
    second, third = f"{first} II", f"{first} III"
    api.post("person/rename", key.manage, {"person": first, "to": second})
    api.get("person", key.manage, name=second)
    gallery.run("rename", second, third)  # which leaves no record in the log
    new_face(api, key.manage, person=first)  # somebody else
    records = audited(api, key, person=third)
    assert [record["action"] for record in records] == ["view_person", "rename", "upsert"]
    assert audited(api, key, person=third, until=records[-1]["at"]) == records[-1:]


def test_an_early_record_is_found_at_the_first_try_among_300_000_and_by_its_time(api, key, new_gallery):
    crowded = new_gallery().create(4, partitions=1)
    its_key, path = add_key(crowded, "manage"), f"/v1/galleries/{crowded.name}/audit"
    api.get(path, its_key, person="Early")
    (early,) = api.get(path, its_key, person="Early")["records"]
    other = json.dumps(early | {"at": early["at"] + 10**6, "people": ["Other"]}).encode()
    with open_producer(crowded.settings) as producer:
        for _ in range(300_000):
            producer.send(crowded.topics.audit, other, partition=0)
        assert producer.flush()
    assert api.get(path, its_key, person="Early")["records"][-1] == early
    assert api.get(path, its_key, since=early["at"], until=early["at"]) == {"records": [early], "cursor": None}
    backwards = api.call("GET", path, its_key, since=early["at"] + 1, until=early["at"])
    assert backwards.status == 400 and "`since` is later than `until`" in backwards.json["error"]["message"]


def test_nothing_is_shown_or_changed_if_the_audit_record_cannot_be_written(api, key, gallery):
    face = new_person(api, key)
    limit_audit_records(gallery, 1)
    try:
        wait_for(lambda: api.call("GET", "people", key.manage).status == 503)
        search = api.call("POST", "search", key.search, {"vector": face["vector"]})
        assert search.error == (503, "unavailable") and b"audit" in search.body
        assert api.call("POST", "events", key.manage, {"op": "delete", "id": face["id"]}).status == 503
        new_face(api, key.camera)
    finally:
        limit_audit_records(gallery, 2**20)
    wait_for(lambda: api.call("GET", "people", key.manage).status == 200)
    assert stored(api, key, face["id"])


def limit_audit_records(gallery, size):
    resource = ConfigResource(ConfigResourceType.TOPIC, gallery.topics.audit, {"max.message.bytes": str(size)})
    gallery.kafka_admin.alter_configs([resource])
