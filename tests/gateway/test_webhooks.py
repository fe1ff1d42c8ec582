"""Webhooks, with receivers on loopback. The alerts are written straight to their topic, so no worker is needed."""

import base64
import hashlib
import hmac
import json
import time
from contextlib import ExitStack

import pytest

from faceleaf.errors import SetupError
from faceleaf.settings import Settings
from tests.gateway.harness import GatewayProcess, receiver
from tests.harness import wait_for

SECRET = "sixteen or more characters"


def test_alerts_are_delivered_signed_once_and_in_order_whatever_other_receivers_do(new_gallery):
    gallery = new_gallery().create(4, partitions=1)

    def alert(alert_id, watchlist="caf\u00e9"):
        match = {"id": "f", "distance": 0.1, "person": "Zoë", "tags": {"watchlist": watchlist}}
        sent = {"alert_id": alert_id, "sighting": {"id": "s"}, "match": match, "at": int(time.time() * 1000)}
        gallery.send(sent, topic=gallery.topics.alerts)

    alert("before the webhook was set")
    with receiver() as server, ExitStack() as running:
        base = f"http://127.0.0.1:{server.server_port}"
        hooks = {
            name: {"url": f"{base}/{name}?token=hush", "secret": SECRET} for name in ("ok", "flaky", "moved", "dead")
        }
        hooks["flaky"]["watchlists"] = ["cafe\u0301"]  # the same name, decomposed
        env = {"FACELEAF_WEBHOOKS": json.dumps(hooks)}
        gateways = [running.enter_context(GatewayProcess(gallery, env=env)) for _ in range(2)]
        for group in map(gallery.topics.webhook_group, hooks):
            wait_for(lambda group=group: gallery.cluster.group_members(group) == 2, every=0.2)
            wait_for(lambda group=group: gallery.cluster.committed(group, gallery.cluster.topic(gallery.topics.alerts)))

        alert("a")
        gallery.send(b"no alert", topic=gallery.topics.alerts)
        alert("b", "vip")
        alert("c")
        wait_for(lambda: "c" in server.ids("/ok") and "c" in server.ids("/flaky") and len(server.ids("/moved")) > 1)
        assert (server.ids("/ok"), server.ids("/flaky")) == (["a", "b", "c"], ["a", "a", "a", "c"])
        assert set(server.ids("/dead")) == set(server.ids("/moved")) == {"a"} and "/elsewhere" not in server.calls
        for headers, body in server.calls["/ok"]:
            signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
            expected = base64.b64encode(hmac.new(SECRET.encode(), signed, hashlib.sha256).digest()).decode()
            assert headers["webhook-signature"] == f"v1,{expected}"

        server.released.set()
        for gateway in gateways:
            gateway.stop()
        logs = "".join(gateway.log.read_text() for gateway in gateways)
        assert "delivery failed" in logs and "hush" not in logs and SECRET not in logs
        alert("d")  # while no gateway runs
        server.revived.set()
        running.enter_context(GatewayProcess(gallery, env=env))
        wait_for(lambda: "d" in server.ids("/dead") and "d" in server.ids("/ok"))
        assert (server.ids("/ok"), server.ids("/dead")[-4:]) == (list("abcd"), list("abcd"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": "http://desk.example/hush"}, "https beyond loopback"),
        ({"url": "file:///hush"}, "must look like"),
        ({"url": "https://user:hush@desk.example", "headers": {"authorization": "Bearer hush"}}, "either"),
        ({"headers": {"Authorization": "Bearer hush\r\nHost: other"}}, "one line"),
        ({"url": "https://desk.example:hush"}, "must look like"),
        ({"secret": "hush"}, "at least 16"),
        ({"secret": "whsec_hushhushhush"}, "at least 16"),
    ],
)
def test_an_unsafe_webhook_is_refused_without_showing_its_secrets(fields, cause):
    with pytest.raises(SetupError, match=cause) as refusal:
        Settings.load(webhooks={"desk": {"url": "https://desk.example", "secret": SECRET} | fields})
    assert "hush" not in str(refusal.value)
