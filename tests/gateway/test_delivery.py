"""Alerts on their way to webhooks, chat services and a real MQTT broker, all on loopback."""

import base64
import getpass
import json
import re
import socket
import subprocess
import time
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import standardwebhooks
from msgspec.structs import replace
from paho.mqtt import client as mqtt
from pydantic import SecretStr

from faceleaf.admin import destinations as admin
from faceleaf.admin import doctor
from faceleaf.errors import SetupError
from faceleaf.gateway.delivery import Deliverer, is_wanted
from faceleaf.gateway.galleries import SharedRedis
from faceleaf.gateway.senders import FinalRefusal, Message, NotDelivered, sender_for
from faceleaf.local import Child, free_port, program
from faceleaf.protocol.alerts import Alert, Sighting
from faceleaf.protocol.replies import Match
from faceleaf.settings import Notification, Settings, Webhook
from faceleaf.store import Store, destinations
from tests.gateway.api.calls import JPEG, PICTURE
from tests.gateway.harness import GatewayProcess, add_key, receiver
from tests.harness import wait_for
from tests.security.locked import Certificates

PAGE = (Path(__file__).parents[2] / "docs/using/webhooks.md").read_text()
EXAMPLES = Settings(**tomllib.loads("".join(re.findall(r"```toml(.+?)```", PAGE, re.DOTALL))))
SECRET = EXAMPLES.webhooks["front-desk"].secret.get_secret_value()
ZOE = Alert("a", Sighting("s", "back-door"), Match("f", 0.1, "Zoë", tags={"watchlist": "banned"}), 1_800_000_000_000)
STRANGER = replace(ZOE, match=None, rule="night-stranger")


@pytest.fixture
def server():
    with receiver() as server:
        server.address = f"127.0.0.1:{server.server_port}"
        yield server


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Mosquitto, with a plain port and a TLS port, and the password of the user `door`."""
    folder = tmp_path_factory.mktemp("mosquitto")
    certificates, plain, secure = Certificates(folder), free_port(), free_port()
    make_passwords = program("mosquitto_passwd", "mosquitto")
    subprocess.run([make_passwords, "-b", "-c", folder / "passwords", "door", "p@ss"], check=True)
    (folder / "acl").write_text("user door\ntopic doors/#\n")
    (folder / "mosquitto.conf").write_text(
        f"user {getpass.getuser()}\npassword_file {folder / 'passwords'}\nacl_file {folder / 'acl'}\n"
        f"listener {plain} 127.0.0.1\n"
        f"listener {secure} 127.0.0.1\ncertfile {certificates.server}\nkeyfile {certificates.server}\n"
    )
    executable = make_passwords.parents[1] / "sbin/mosquitto"
    with Child([executable, "-c", folder / "mosquitto.conf"], stderr=subprocess.DEVNULL) as broker:

        def is_listening():
            assert broker.poll() is None
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", secure)):
                return True

        wait_for(is_listening)
        broker.plain, broker.secure, broker.authority = plain, secure, certificates.authority
        yield broker


@contextmanager
def subscribed(broker, topic):
    """The list of its messages, which grows."""
    messages, subscriptions = [], []
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.username_pw_set("door", "p@ss")
    client.on_message = lambda _client, _data, message: messages.append(json.loads(message.payload))
    client.on_subscribe = lambda *granted: subscriptions.append(granted)
    client.connect("127.0.0.1", broker.plain)
    client.subscribe(topic, qos=1)
    client.loop_start()
    try:
        wait_for(lambda: subscriptions)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


def send(destination, alert=ZOE, picture=None):
    sender_for("desk", destination).send(Message("lobby", alert, picture, "https://faces.example/"))


def test_the_standard_library_verifies_the_example_secret_with_or_without_a_match(server):
    assert f'Webhook("{SECRET}")' in PAGE
    for alert in (ZOE, STRANGER):
        send(Webhook(url=f"http://{server.address}/ok", secret=SECRET), alert)
    verified = [standardwebhooks.Webhook(SECRET).verify(body, dict(headers)) for headers, body in server.calls["/ok"]]
    assert [each["match"] and each["match"]["person"] for each in verified] == ["Zoë", None]


def test_a_receiver_gets_basic_or_bearer_authentication(server):
    send(Webhook(url=f"http://door:p%40ss@{server.address}/ok", secret=SECRET))
    send(Webhook(url=f"http://{server.address}/ok", secret=SECRET, headers={"Authorization": "Bearer hush"}))
    basic = f"Basic {base64.b64encode(b'door:p@ss').decode()}"
    assert [headers["Authorization"] for headers, _ in server.calls["/ok"]] == [basic, "Bearer hush"]


@pytest.mark.parametrize(
    ("status", "kind"), [(400, FinalRefusal), (422, FinalRefusal), (401, NotDelivered), (503, NotDelivered)]
)
def test_only_a_fault_of_the_message_is_final(server, status, kind):
    alert = replace(ZOE, rule=f"answer-{status}")
    for each in (Webhook(url=f"http://{server.address}", secret=SECRET), Notification(url=f"json://{server.address}")):
        with pytest.raises(NotDelivered) as failure:
            send(each, alert)
        assert (failure.type, str(failure.value)) == (kind, f"HTTP {status}")


def test_a_phone_gets_the_picture_and_the_link(server):
    send(Notification(url=f"ntfy://{server.address}/guards?mode=private"), picture=JPEG)
    ((_, body),) = server.calls["/guards"]
    assert body == JPEG
    send(Notification(url=f"ntfy://{server.address}/guards?mode=private"), STRANGER)
    told = json.loads(server.calls["/"][0][1])
    assert told["title"] == "A stranger was seen at back-door"
    assert {"Rule: night-stranger", "https://faces.example/#/lobby/alerts"} < set(told["message"].splitlines())


def test_a_name_can_neither_mention_anyone_nor_forge_a_line():
    message = Message("lobby", replace(ZOE, sighting=Sighting("s", "@everyone <!channel>"), rule="a\nList: vip"))
    assert not re.search("@everyone|<!channel>", message.title) and "List: vip" not in message.text.splitlines()


def test_mqtt_over_tls_needs_a_trusted_broker_the_right_password_and_an_allowed_topic(broker):
    url = f"mqtts://door:p%40ss@127.0.0.1:{broker.secure}/doors/tls"
    with subscribed(broker, "doors/tls") as messages:
        with pytest.raises(NotDelivered, match="certificate verify failed"):
            send(Notification(url=url))
        with pytest.raises(NotDelivered, match="Not authorized"):
            send(Notification(url=url.replace("p%40ss", "wrong"), ca_file=broker.authority))
        with pytest.raises(NotDelivered, match="Not authorized"):
            send(Notification(url=url.replace("doors/", "forbidden/"), ca_file=broker.authority))
        send(Notification(url=url, ca_file=broker.authority), STRANGER)
        assert [(each["match"], each["rule"]) for each in wait_for(lambda: messages)] == [(None, "night-stranger")]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ntfy://door:hush@ntfy.example/guards", "allow_unencrypted"),
        ("mqtt://door:hush@broker.example/doors", "allow_unencrypted"),
        ("mqtts://door:hush@broker.example/doors/+", "wildcard"),
        ("mqtts://broker.example:hush/doors", "must look like"),
        ("nothing://hush", "Apprise cannot use"),
    ],
)
def test_an_unsafe_notification_is_refused_without_showing_its_secrets(url, cause):
    """Making a sender connects to nothing."""
    with pytest.raises(SetupError, match=cause) as refusal:
        sender_for("guards", Notification(url=url))
    assert "hush" not in str(refusal.value)


def test_a_destination_chooses_lists_or_rules_and_then_cameras():
    guards, building = EXAMPLES.notifications.values()
    others = (
        replace(STRANGER, rule="day"),
        replace(ZOE, sighting=Sighting("s", "front")),
        replace(ZOE, sighting=Sighting("s")),
    )
    assert [is_wanted(guards, alert) for alert in (ZOE, STRANGER, *others)] == [True, True, False, False, False]
    assert all(is_wanted(building, alert) for alert in others)


def test_without_redis_an_alert_goes_unless_someone_was_erased_since(new_gallery, server):
    gallery = new_gallery().create(2, partitions=1)
    cut_off = gallery.settings.model_copy(update={"redis": SecretStr(f"redis://127.0.0.1:{free_port()}")})
    chat = Notification(url=f"json://{server.address}/chat")
    deliverer, now = Deliverer("chat", chat, cut_off, gallery.cluster, SharedRedis(cut_off)), int(time.time() * 1000)
    gallery.send(b"an erasure", topic=gallery.topics.erasures, key=b"someone")
    with pytest.raises(NotDelivered, match="was erased"):
        deliverer.deliver(replace(ZOE, at=now))
    deliverer.deliver(replace(ZOE, at=now + 60_000))
    assert len(server.calls["/chat"]) == 1


def test_alerts_reach_each_destination_and_every_trouble_shows(new_gallery, server, broker, monkeypatch):
    gallery = new_gallery().create(2, partitions=1, max_distance=0.5, thumbnails=True, alert_cooldown=0)
    worker, store = gallery.serve(wait=False), Store.open(gallery.settings)
    settings = gallery.folder / "gateway.toml"
    settings.write_text(f"""
        console_url = "https://faces.example"
        webhooks.desk = {{url = "http://{server.address}/ok", secret = "{SECRET}"}}
        webhooks.gone = {{url = "http://127.0.0.1:{free_port()}/hush", secret = "{SECRET}"}}
        notifications.building = {{url = "mqtt://door:p%40ss@127.0.0.1:{broker.plain}/doors/all"}}
        [notifications.chat]
        url = "json://{server.address}/chat"
        cameras = ["back-*"]
        watchlists = ["banned", "baned"]
        rules = ["nigth"]
    """)

    def shown():
        found = admin.read_destinations(gallery.cluster, store)
        return {each.name: (each.state, each.backlog, each.set_aside) for each in found}

    def metric(name, destination):
        return worker.metric(f"faceleaf_destination_{name}", destination=destination)

    with subscribed(broker, "doors/all") as published, GatewayProcess(gallery, "--config", settings) as api:
        key = add_key(gallery, "manage")
        worker.wait_ready()
        api.post("events", key, {"id": "f", "vector": [1, 0], "person": "Zoë", "tags": {"watchlist": "banned"}})
        for camera in ("answer-422", "back-door"):
            api.post("sightings", key, {"id": camera, "vector": [1, 0], "camera": camera, "thumbnail": PICTURE})
        expected = {"building": ("ok", 0, 0), "chat": ("ok", 0, 0), "desk": ("ok", 0, 1), "gone": ("failing", 2, 0)}
        wait_for(lambda: shown() == expected, every=0.25)
        problems = [each["text"] for each in api.get("status", key)["problems"]]

    refused, _ = server.ids("/ok")
    (told,) = [json.loads(body) for _, body in server.calls["/chat"]]
    link = f"https://faces.example/#/{gallery.name}/alerts"
    assert (told["title"], told["attachments"][0]["base64"]) == ("Zoë was seen at back-door", PICTURE)
    assert told["message"].endswith(link) and "List: banned" in told["message"]
    assert [(each["picture"], each["link"]) for each in published] == [(PICTURE, link)] * 2

    assert "Delivery: gone gets no alerts, and 2 alerts wait: Connection refused" in problems
    findings = [each for each in doctor.examine(gallery.settings) if each.subject == "Delivery"]
    assert [each.level for each in findings] == ["warn", "fail", "warn", "warn"]
    assert "chat chooses the rule 'nigth'" in findings[2].text and "chat chooses the list 'baned'" in findings[3].text
    assert re.search(r"gone  failing  2 waiting, [1-9]", gallery.run("status").stdout)
    assert refused in gallery.run("destinations", "list", "--json").stdout
    wait_for(lambda: "faceleaf_destination_set_aside{" in worker.get("/metrics")[1], every=0.25)
    wait_for(lambda: (metric("set_aside", "desk"), metric("backlog", "gone")) == (1, 2), every=0.25)
    assert (metric("up", "desk"), metric("up", "gone")) == (1, 0) and metric("failures", "gone") > 0
    assert "hush" not in api.log.read_text()

    monkeypatch.setattr(destinations, "SILENT_SECONDS", 0)
    gallery.send(b"raised while no gateway runs", topic=gallery.topics.alerts)
    gallery.run("destinations", "forget", "gone")
    assert shown() == {"building": ("silent", 1, 0), "chat": ("silent", 1, 0), "desk": ("silent", 1, 1)}
    assert "Connection refused" in gallery.run("destinations", "test", "gone", "--config", settings, status=1).stderr


def test_a_slow_receiver_is_late():
    states = [destinations.DestinationReport("a", 100, {}, waiting_since=at).state(100) for at in (None, 90, 60)]
    assert states == ["ok", "ok", "late"]
