"""TLS, the loopback rule, rates, and keys while Redis or Kafka is lost."""

import ssl
from itertools import pairwise
from types import SimpleNamespace

import msgspec
import pytest
from pydantic import SecretStr

from faceleaf.errors import SetupError, Unavailable
from faceleaf.gateway import history, keys, limits
from faceleaf.gateway.server import Listener, check_listener
from faceleaf.gateway.throttles import TokenBuckets
from faceleaf.kafka import open_producer
from faceleaf.local import RedisServer
from faceleaf.protocol.events import Rejection
from tests.gateway.harness import GatewayProcess, add_key, next_event
from tests.harness import wait_for
from tests.security.locked import Certificates


def test_beyond_loopback_it_listens_only_with_tls_or_a_proxy(tmp_path):
    certificate = Certificates(tmp_path).server
    for address in ("0.0.0.0", "::", "192.0.2.1"):
        with pytest.raises(SetupError, match=r"--tls-cert.*--behind-proxy"):
            check_listener(Listener(address, 0), address, is_behind_proxy=False)
        check_listener(Listener(address, 0), address, is_behind_proxy=True)
        check_listener(Listener(address, 0, certificate), address, is_behind_proxy=False)
    check_listener(Listener("localhost", 0), "::1", is_behind_proxy=False)
    with pytest.raises(SetupError, match="PEM certificate and its key"):
        check_listener(Listener("::1", 0, tmp_path / "ca.pem"), "::1", is_behind_proxy=False)


def test_over_tls_a_revoked_key_stays_so_and_alerts_go_on_when_redis_is_lost(new_gallery, tmp_path):
    certificates = Certificates(tmp_path)
    trusting = ssl.create_default_context(cafile=certificates.authority)
    with RedisServer(tmp_path / "redis") as redis:
        gallery = new_gallery(redis=SecretStr(redis.url)).create(2, partitions=1, max_distance=0.5)
        kept, revoked, hasty = (add_key(gallery, "manage") for _ in range(3))
        gallery.run("key", "revoke", revoked.name)
        gallery.redis.flushall()
    with GatewayProcess(gallery, "--tls-cert", certificates.server, "--rate-limit", 3, tls=trusting) as api:
        assert api.url.startswith("https://127.0.0.1:")
        assert api.call("GET", "", revoked).error == (401, "unauthorized")
        assert api.post("sightings", kept, {"id": "s", "vector": [1, 0]})["accepted"] == 1
        assert api.call("GET", "status", kept).error == (503, "unavailable")
        answer = api.call("POST", "/v1/session", body={"key": kept.secret}, headers={"X-Faceleaf-Console": "1"})
        assert answer.headers["set-cookie"].startswith("__Host-") and "Secure" in answer.headers["set-cookie"]
        wait_for(lambda: api.call("GET", "/v1/nothing", hasty).status == 429, every=0)
        with api.open("GET", "alerts", kept, headers={"Accept": "text/event-stream"}) as stream:
            alert = {"alert_id": "a", "sighting": {"id": "s"}, "match": {"id": "f", "distance": 0}}
            gallery.send(alert, topic=gallery.topics.alerts)
            assert next_event(stream)["data"]["alert_id"] == "a"
            api.terminate()
            assert next_event(stream) is None
        assert api.wait(60) == 0


def test_a_sign_in_expires_and_a_keyring_that_cannot_read_kafka_accepts_nothing(new_gallery, monkeypatch):
    gallery = new_gallery()
    digest = keys.digest_of(add_key(gallery, "search").secret)
    with open_producer(gallery.settings) as producer:
        ring = keys.Keyring(gallery.cluster, producer)
        ring.refresh()
        session = keys.digest_of(ring.sign_in(key := ring.key(digest)))
        ring.refresh()
    assert ring.key_of_session(session) == key
    late_ms, late = keys.now_ms() + limits.SESSION_SECONDS * 1000, keys.time.monotonic() + 16
    monkeypatch.setattr(keys, "now_ms", lambda: late_ms)
    assert ring.key_of_session(session) is None
    monkeypatch.setattr(keys, "time", SimpleNamespace(monotonic=lambda: late))
    with pytest.raises(Unavailable):
        ring.key(digest)


def test_a_revocation_is_final_in_any_order():
    entries = keys.Revocation("d", 2), keys.Key("d", "name", ("manage",), "*", 1)
    credentials = keys.Credentials()
    credentials.add(SimpleNamespace(value=value) for value in (b"junk", None, *map(msgspec.json.encode, entries)))
    assert "d" in credentials.granted and credentials.valid("d") is None


def test_tokens_come_back_at_the_rate_and_never_beyond_the_burst():
    buckets = TokenBuckets(burst=2, rate=0.5)
    taken = [buckets.take("a", now) for now in (0, 0, 0, 1, 2, 2, 100, 100, 100)]
    assert taken == [True, True, False, False, True, False, True, True, False]
    assert buckets.take("b", 100)


def test_history_gives_each_record_of_several_partitions_once_newest_first(new_gallery, monkeypatch):
    gallery = new_gallery().create(2, partitions=2)
    topic = gallery.topics.sightings
    for place in range(12):
        gallery.send(Rejection("code", "", None, "", 0, 0, place), partition=place % 3 % 2, topic=topic)
    monkeypatch.setattr(history, "_FIRST_WINDOW", 3)
    monkeypatch.setattr(history, "_JUDGED_AT_ONCE", 2)
    monkeypatch.setattr(limits, "TOPIC_SEARCH_SECONDS", 0)

    def read(cursor):
        return history.read_page(
            gallery.cluster, topic, Rejection, 4, cursor, None, lambda each: [one.place % 2 == 0 for one in each]
        )

    pages = [read(None)]
    while pages[-1].cursor:
        pages.append(read(pages[-1].cursor))
    found = [entry for page in pages for entry in page.entries]
    assert sorted(entry.place for _, entry in found) == list(range(0, 12, 2)) and len(pages) > 1
    assert all(newer[0] >= older[0] for newer, older in pairwise(found))
