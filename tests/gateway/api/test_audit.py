"""The audit log."""

import secrets
import time

from kafka.admin import ConfigResource, ConfigResourceType

from tests.gateway.api.calls import (
    audited,
    new_face,
    new_person,
    stored,
    vector,
)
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
