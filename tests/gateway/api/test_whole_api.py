"""The gateway as a whole. This file runs last, since it counts the operations that the others called."""

import re

from openapi_spec_validator import validate

from tests.gateway.api.calls import DIM, operations
from tests.gateway.harness import add_key, form
from tests.harness.waiting import wait_for


def test_status(api, key):
    assert api.get("", key.search)["photos"] is True
    status = api.get("status", key.monitor)
    assert (status["settings"]["dim"], len(status["workers"]), status["problems"]) == (DIM, 1, [])


def test_a_gallery_that_is_dropped_and_made_again_is_followed_and_keys_outlast_it(api, new_gallery):
    brief = new_gallery().create(4, partitions=1, max_distance=0.5)
    its_key, path = add_key(brief, "manage"), f"/v1/galleries/{brief.name}"
    assert api.get(path, its_key)["dim"] == 4
    assert api.call("POST", f"{path}/search", its_key, {"op": "describe", "timeout_ms": 10}).error == (504, "timeout")
    assert api.call("POST", f"{path}/search", its_key, **form([("a", b"")])).error == (400, "wrong_model")
    assert "none is running" in api.get(f"{path}/status", its_key)["problems"][0]["text"]
    brief.run("drop", "--yes")
    wait_for(lambda: api.call("GET", path, its_key).status == 404)
    wait_for(lambda: not any(name.startswith(brief.name) for name in brief.cluster.topic_names()))
    brief.create(2, partitions=1, max_distance=0.5)
    assert api.post(f"{path}/sightings", its_key, {"id": "a", "vector": [1, 2]})["accepted"] == 1


def test_the_document_is_valid_and_every_operation_in_it_was_tested(api, key, request):
    validate(api.openapi)
    for path in ("/healthz", "/readyz", "/openapi.json"):
        policy = api.call("GET", path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    folder = request.path.parent
    written = {
        name for path in folder.glob("test_*.py") for name in re.findall(r"^def (test_\w+)", path.read_text(), re.M)
    }
    selected = [item for item in request.session.items if item.path.parent == folder]
    if {item.originalname for item in selected} >= written:
        assert selected[-1] is request.node, "no file's name may sort after this one's"
        assert api.succeeded == {operation["operationId"] for *_, operation in operations(api)}
