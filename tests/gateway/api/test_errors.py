"""Bad requests, and those past a limit."""

import socket
from urllib.parse import urlsplit

import pytest

from faceleaf.gateway import limits
from tests.gateway.api.calls import DIM


@pytest.mark.parametrize(
    ("method", "path", "body", "error"),
    [
        ("POST", "events", b"{", (400, "malformed")),
        ("POST", "events", b"", (400, "malformed")),
        ("POST", "events", b"[" * 100_000, (413, "too_large")),
        ("POST", "search", {"vector": [0.5] * DIM, "filtre": {}}, (400, "bad_field")),
        ("POST", "search", {"vector": [0.5] * DIM, "after": [[0, 10**30]]}, (400, "bad_field")),
        ("POST", "search", {"vector": [0] * DIM}, (400, "bad_vector")),
        ("POST", "search", {"vector": [0.5] * DIM, "k": 1001}, (413, "too_large")),
        ("POST", "search", {"vector": [0.5] * DIM, "after": [[0, 10**9]], "timeout_ms": 50}, (503, "stale")),
        ("POST", "person/rename", [], (400, "malformed")),
        ("POST", "person/rename", {"person": "\ud800", "to": "b"}, (400, "bad_field")),
        ("POST", "person/erase", {"person": "nobody"}, (400, "bad_field")),
        ("POST", "person/erase", {"person": "nobody", "similar": []}, (404, "not_found")),
        ("GET", "person", None, (400, "bad_field")),
        ("GET", "events", None, (405, "method_not_allowed")),
        ("GET", "nothing", None, (404, "not_found")),
        ("GET", "/../app.py", None, (404, "not_found")),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_have_their_status_and_body(api, key, method, path, body, error):
    assert api.call(method, path, key.manage, body).error == error


def test_bad_queries_are_refused(api, key):
    for query in ({"limit": 0}, {"limit": "x"}, {"cursor": "x"}, {"since": 1700000000}, {"persn": "Ida"}):
        assert api.call("GET", "alerts", key.manage, **query).error == (400, "bad_field"), query


def test_a_query_that_would_be_ignored_is_refused(api, key):
    asked = {"person": "Ida", "vector": [0.5] * DIM}
    assert (
        "go in the body" in api.call("POST", "verify", key.search, asked, min_similarity=0.99).json["error"]["message"]
    )
    assert api.call("GET", "status", key.manage, gallery="other").error == (400, "bad_field")
    for query in ("prefix=a&prefix=b", "prefix=Zo%EB"):
        assert api.call("GET", f"people?{query}", key.manage).error == (400, "bad_field")


def test_a_body_past_the_limit_is_refused_before_it_is_sent_or_as_it_passes(api, key):
    for path, kind in (("events", "application/json"), ("search", "multipart/form-data; boundary=b")):
        headers = {"Content-Length": str(10**9), "Content-Type": kind}
        assert api.call("POST", path, key.manage, headers=headers).error == (413, "too_large")
    chunks = iter([b" " * limits.BODY_BYTES, b"{}"])
    assert api.call("POST", "events", key.manage, chunks).error == (413, "too_large")


def test_headers_without_end_are_cut_off(api):
    with socket.create_connection(("127.0.0.1", urlsplit(api.url).port), 60) as link:
        link.sendall(b"GET /healthz HTTP/1.1\r\nCookie: ".ljust(limits.HEAD_BYTES + 1, b"a"))
        assert link.recv(1000).startswith(b"HTTP/1.1 431 ")
