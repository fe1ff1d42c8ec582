"""Making and revoking keys, signing in, and the limits on wrong keys."""

import json
import secrets

import pytest

from faceleaf.gateway import limits
from faceleaf.gateway.keys import revoke_key
from tests.gateway.api.calls import vector
from tests.gateway.harness import STREAM, Key, add_key, next_event
from tests.harness.waiting import wait_for

CONSOLE = {"X-Faceleaf-Console": "1"}


def sign_in(gateway, key):
    answer = gateway.call("POST", "/v1/session", body={"key": key.secret}, headers=CONSOLE)
    assert answer.json["key"] == key.name
    return {"Cookie": answer.headers["set-cookie"].partition(";")[0]}


def test_the_key_commands_keep_only_a_hash(api, gallery):
    name = f"desk {secrets.token_hex(4)}"
    add = "key", "add", name, "--scope", "search", "monitor", "--scope", "enroll", "--galleries", gallery.name
    (secret,) = gallery.run(*add).stdout.splitlines()
    assert api.get("/v1/session", Key(name, secret))["scopes"] == ["enroll", "search", "monitor"]
    assert "revoke it first" in gallery.run(*add, status=1).stderr
    assert not any(secret[4:].encode() in record.value for record in gallery.records("faceleaf.keys"))
    assert name in gallery.run("key", "list").stdout
    gallery.run("key", "revoke", name)
    assert name not in gallery.run("key", "list").stdout
    assert "no valid key" in gallery.run("key", "revoke", name, status=1).stderr
    again = Key(name, gallery.run(*add).stdout.strip())
    assert api.get("/v1/session", again)["key"] == name
    assert api.call("GET", "/v1/session", Key(name, secret)).status in (401, 429)


def test_a_sign_in_holds_on_every_gateway_until_it_is_ended_and_serves_no_other_site(api, other, key):
    assert api.call("POST", "/v1/session", body={"key": key.manage.secret}).error == (403, "forbidden")
    answer = api.call("POST", "/v1/session", body={"key": key.manage.secret}, headers=CONSOLE)
    assert {"HttpOnly", "SameSite=strict"} <= set(answer.headers["set-cookie"].split("; "))
    assert key.manage.secret not in answer.headers["set-cookie"]
    cookie, describe = sign_in(api, key.manage), {"op": "describe"}
    assert other.call("POST", "search", body=describe, headers=cookie | CONSOLE).status == 200
    assert api.call("POST", "search", body=describe, headers=cookie).error == (403, "forbidden")
    for site in ("cross-site", "same-site"):
        assert api.call("GET", "people", headers=cookie | {"Sec-Fetch-Site": site}).error == (403, "forbidden")
    assert api.call("DELETE", "/v1/session", headers=cookie | CONSOLE).status == 204
    assert api.call("GET", "/v1/session", headers=cookie).status in (401, 429)
    wait_for(lambda: other.call("GET", "/v1/session", headers=cookie).status == 401, every=0.25)
    headers = CONSOLE | {"Host": "faces.example"}
    proxied = other.call("POST", "/v1/session", body={"key": key.manage.secret}, headers=headers).headers["set-cookie"]
    assert proxied.startswith("__Host-") and "Secure" in proxied


def test_revoking_a_key_ends_its_sign_ins_and_streams(api, gallery):
    doomed = add_key(gallery, "monitor")
    cookie = sign_in(api, doomed)
    with (
        api.open("GET", "alerts", doomed, headers=STREAM) as one,
        api.open("GET", "alerts", None, None, STREAM | cookie) as two,
    ):
        assert (one.status, two.status) == (200, 200)
        gallery.run("key", "revoke", doomed.name)
        assert (next_event(one), next_event(two)) == (None, None)
    assert api.call("GET", "status", doomed).status in (401, 429)
    assert api.call("GET", "status", headers=cookie).status in (401, 429)


@pytest.mark.parametrize("path", ["events", "sightings", "search"])
def test_revoking_a_key_fails_a_request_whose_body_is_still_arriving(other, gallery, path):
    doomed, address = add_key(gallery, "manage"), {"X-Forwarded-For": f"2001:db8:{secrets.token_hex(2)}::1"}
    other.get("", doomed)

    def body():
        yield b" "
        other.get("", doomed)  # by now the first request has been admitted
        revoke_key(gallery.cluster, doomed.name)
        wait_for(lambda: other.call("GET", "", doomed, headers=address).status != 200, every=0.1)
        yield json.dumps({"vector": vector()} | ({} if path == "search" else {"id": "too late"})).encode()

    assert other.call("POST", path, doomed, body()).error == (401, "unauthorized")


def test_wrong_keys_are_limited_by_address_and_lock_out_no_right_one(other, key):
    def attempt(address, who):
        return other.call(
            "GET", "/v1/galleries", who, headers={"X-Forwarded-For": f"{secrets.token_hex(2)}, {address}"}
        )

    answers = [attempt("192.0.2.1", Key("", "flk_wrong")) for _ in range(limits.FAILURES_AT_ONCE + 10)]
    assert {answer.status for answer in answers[: limits.FAILURES_AT_ONCE]} == {401}
    assert next(answer for answer in answers if answer.status == 429).headers["retry-after"] == "5"
    assert attempt("192.0.2.1", key.monitor).status == 200
    just_signed_in = sign_in(other, key.monitor) | {"X-Forwarded-For": "192.0.2.1"}
    assert other.call("GET", "/v1/session", headers=just_signed_in).status == 200
    assert attempt("192.0.2.2", Key("", "flk_wrong")).status == 401


@pytest.mark.parametrize("address", ["192.0.2.9", "[2001:db8::9]"])
def test_a_port_that_a_proxy_adds_to_an_address_lifts_no_limit(other, address):
    forwarded = ({"X-Forwarded-For": f"{address}:{port}"} for port in range(5000, 5010 + limits.FAILURES_AT_ONCE))
    assert 429 in {other.call("GET", "/v1/galleries", Key("", "flk_wrong"), headers=each).status for each in forwarded}


def test_the_cookie_is_secure_unless_the_page_is_plain_http_on_loopback(api, other, key):
    def is_secure(gateway, **origin):
        answer = gateway.call("POST", "/v1/session", body={"key": key.search.secret}, headers=CONSOLE | origin)
        return "Secure" in answer.headers["set-cookie"]

    assert is_secure(api, Origin="https://faces.example") and is_secure(other)
    assert not is_secure(api) and not is_secure(other, Origin="http://127.0.0.1:8464")
