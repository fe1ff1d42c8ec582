"""A client that openapi-python-client generates from the gateway's document."""

import base64
import importlib
import io
import json
import subprocess
import sys

from tests.gateway.api.calls import near, operations, vector
from tests.gateway.api.test_photos import photo_of


def schemas_in(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from schemas_in(each)


def test_no_type_is_a_union_or_unknown(api):
    """Generators for Java and TypeScript make code that does not compile of those."""
    for _, path, operation in operations(api):
        assert all(len(each.get("content", ())) <= 1 for each in schemas_in(operation)), path
    for name, component in api.openapi["components"]["schemas"].items():
        for field, schema in component.get("properties", {}).items():
            assert schema.keys() & {"type", "$ref", "anyOf"}, f"{name}.{field} has no type"
        for schema in schemas_in(component):
            assert schema.get("anyOf", [None, {"type": "null"}])[1:] == [{"type": "null"}], name
            assert "prefixItems" not in schema and "oneOf" not in schema, name


def test_a_generated_client_stores_searches_and_uploads(api, key, tmp_path, monkeypatch):
    (tmp_path / "openapi.json").write_text(json.dumps(api.openapi))
    # Without this, it would leave out pictures and run a formatter.
    (tmp_path / "config.json").write_text(
        '{"post_hooks": [], "content_type_overrides": {"image/jpeg": "application/octet-stream"}}'
    )
    options = "--path", "openapi.json", "--config", "config.json", "--meta", "none", "--fail-on-warning"
    subprocess.run([sys.executable, "-m", "openapi_python_client", "generate", *options], cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    package, models, types = (importlib.import_module(f"faceleaf_client{part}") for part in ("", ".models", ".types"))

    def call(operation, **arguments):
        return importlib.import_module(f"faceleaf_client.api.{operation}").sync(
            api.gallery.name, client=client, **arguments
        )

    with package.AuthenticatedClient(api.url, key.manage.secret, httpx_args={"trust_env": False}) as client:
        face = models.Event(id="generated", person="Gen Client", vector=vector(), seen_at=1_800_000_000_000)
        watch = models.Event(op=models.EventOp.WATCH, person="Gen Client", watchlist="generated")
        assert call("events.send_events", body=[face, watch]).accepted == 2
        (match,) = call("search.search", body=models.SearchInput(vector=near(face.vector), k=1)).matches
        assert (match.person, match.seen_at, match.watchlists) == ("Gen Client", face.seen_at, ["generated"])
        assert call("search.verify", body=models.VerifyRequest(person="Gen Client", vector=face.vector)).verified
        assert call("search.search", body=models.SearchInput(id="nobody")).error.code == "not_found"
        name, jpeg = photo_of(20, 0)
        assert call("events.enroll", body=models.EnrollBody("Gen Photo", [types.File(io.BytesIO(jpeg), name)])).new == 1
        by_photo = models.VerifyRequest(person="Gen Photo", photo=base64.b64encode(jpeg).decode())
        assert call("search.verify", body=by_photo).verified
        assert call("search.search", body=models.SearchInput(photo=by_photo.photo, k=1)).faces[0].box
        assert call("service.get_status").settings.dim == len(face.vector)
        assert call("alerts.get_alerts", watchlist="generated").alerts == []
