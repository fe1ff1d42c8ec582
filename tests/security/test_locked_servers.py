"""Everything here runs over TLS, with just the ACLs that `create --print-topics` lists."""

import json
import logging
import os
import signal
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from kafka.admin import (
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePatternFilter,
    ResourceType,
)
from redis import Redis

from faceleaf.admin import lifecycle, topics
from faceleaf.client import Client, UnconfirmedWarning
from faceleaf.client.feeds import Tail
from faceleaf.errors import SetupError, Unavailable
from faceleaf.jobs.freshness import current_store
from faceleaf.kafka import (
    Cluster,
    Denied,
    KafkaFailure,
    TopicPartition,
    join_group,
    open_producer,
    read_partitions,
    timeouts,
)
from faceleaf.protocol import codec
from faceleaf.settings import Settings
from faceleaf.store.connect import connect as connect_redis
from tests.admin.backup.contents import faces_of, send_and_apply, upserts
from tests.gateway.harness import GatewayProcess, add_key, next_event, receiver
from tests.harness import KAFKA_CLIENTS, Gallery, freeze, random_faces, wait_for
from tests.security.locked import MECHANISMS, SECRET, TOKEN, LockedRedis, Sheet, UnsignedToken, acls_of

DIM = 512
FACES = random_faces(400, DIM)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(timeouts, "CONNECT", 1.5)


def on(backend, gallery):
    """The same user, on that back end."""
    return Gallery(gallery.settings.model_copy(update={"kafka_client": backend}), gallery.folder)


@pytest.fixture(scope="module")
def site(locked_kafka, locked_redis, tmp_path_factory):
    """An administrator follows the sheet; each user then has a view of the one gallery."""
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:

        def view(**settings):
            return stack.enter_context(Gallery(Settings(gallery="doors", **settings), folder))

        admin = view(kafka=locked_kafka.bootstrap, redis=locked_redis.url_of("admin"))
        sheet = Sheet(admin)
        for user in MECHANISMS:
            sheet.grant(user, role={"keeper": "key administrator", "camera": "writer of faces"}.get(user, user))
        sheet.grant("restorer", role="worker")
        sheet.grant("sender", role="checked writer")
        sheet.make_topics()
        sheet.add_redis_user(admin.redis, "worker")
        sheet.add_redis_user(admin.redis, "operator", "restore")
        admin.redis.acl_log_reset()

        # No port has that number, so a user who should need no Redis cannot reach one.
        users = {user: view(**locked_kafka.credentials(user), redis="redis://127.0.0.1:0") for user in MECHANISMS}
        users["worker"] = view(**locked_kafka.credentials("worker"), redis=locked_redis.url_of("worker"))
        users["configurer"] = view(**locked_kafka.credentials("configurer"), redis=locked_redis.url_of("worker"))
        operator = view(**locked_kafka.credentials("restorer"), redis=locked_redis.url_of("operator"))
        operator.run("create", "--dim", DIM, "--metric", "cosine", "--max-distance", 0.3)
        process = users["worker"].serve(env={"FACELEAF_LOG_LEVEL": "debug"})
        yield SimpleNamespace(**users, admin=admin, operator=operator, process=process)


def test_each_user_does_its_whole_job_and_no_password_shows(site, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    camera, searcher = site.camera.client(), site.searcher.client()
    camera.upsert("wanted", FACES[0], person="p0", expires_at=4 * 10**12, tags={"watchlist": "banned"})
    camera.publish({"id": row, "vector": FACES[row], "person": row} for row in range(1, len(FACES)))
    camera.delete(1)
    camera.label(2, "renamed")
    camera.erase(3)
    site.camera.send(b"garbage")
    after = camera.flush()

    def found(row):
        return [(match.id, match.person) for match in searcher.search(FACES[row], after=after).matches]

    assert [found(row) for row in range(4)] == [[("wanted", "p0")], [], [("2", "renamed")], []]
    site.camera.send({"id": "s", "vector": FACES[0].tobytes()}, topic=site.camera.topics.sightings)
    (alert,) = wait_for(lambda: site.monitor.messages(site.monitor.topics.alerts))
    assert alert["match"]["id"] == "wanted"
    assert [notice["code"] for notice in site.monitor.messages(site.monitor.topics.rejected)] == ["malformed"]
    wait_for(lambda: site.worker.store().head().generation, seconds=240)  # the builder authenticates too

    evictable = [key for key in site.admin.redis.scan_iter() if site.admin.redis.ttl(key) > 0]
    assert {key.split(b":")[3] for key in evictable} <= {b"lease", b"cooldown"}

    snapshot = tmp_path / "doors.snapshot"
    results = [site.worker.run(*command) for command in (["status"], ["status", "--json"], ["export", snapshot])]
    assert results[-1].stderr == ""
    assert site.process.logged("retrying") == []
    results.append(site.operator.run("restore", snapshot, "--replace"))
    assert searcher.describe().faces == len(FACES) - 2

    denied = {entry["object"] for entry in site.admin.redis.acl_log(128)}
    assert denied - {"client|setinfo"} == {"config|get"}  # both are asked in passing, and nothing needs the answer
    assert site.process.logged("events refused"), "the worker does not log at DEBUG"
    shown = [result.output for result in results] + [site.process.output(), site.process.get("/metrics")[1]]
    shown += [caplog.text, snapshot.read_bytes().decode("latin-1"), repr(site.worker.settings), repr(searcher)]
    assert [text for text in shown if SECRET in text] == []


def test_a_configurer_reads_the_current_gallery_and_changes_its_settings(site):
    assert current_store(site.configurer.settings).settings.max_staleness != 45  # as `calibrate` does
    site.configurer.run("configure", "--max-staleness", "45s")
    assert site.admin.store().head().settings.max_staleness == 45


def test_a_checked_sender_of_sightings_learns_of_refusals_and_changes_no_face(site):
    site.sender.send({"id": "too short", "vector": [1, 2]}, topic=site.sender.topics.sightings)
    wait_for(lambda: "too short" in [each.get("id") for each in site.sender.messages(site.sender.topics.rejected)])
    with open_producer(site.sender.settings) as producer, pytest.raises(Denied):
        producer.deliver(site.sender.topics.events, b"[]")


@pytest.mark.parametrize(
    ("user", "topic"), [("camera", "events"), ("camera", "replies"), ("searcher", "events"), ("monitor", "sightings")]
)
def test_only_a_worker_reads_faces(site, backend, user, topic):
    with (
        on(backend, getattr(site, user)) as gallery,
        pytest.raises(Denied, match=r"denied access.*--print-topics"),
        closing(Tail(gallery.cluster, getattr(gallery.topics, topic))) as tail,
    ):
        wait_for(tail.poll)


def test_only_a_worker_joins_the_workers_group(site, backend):
    topics = site.monitor.topics
    with (
        on(backend, site.monitor) as monitor,
        join_group(monitor.settings, topics.group(topics.search), [topics.alerts], lambda _: {}) as member,
        pytest.raises(Denied),
    ):
        wait_for(lambda: member.poll(0.1), seconds=30)


@pytest.mark.parametrize("user", ["searcher", "worker", "monitor"])
def test_only_a_camera_writes_faces(site, backend, user):
    with on(backend, getattr(site, user)) as gallery:
        client = gallery.client()
        with pytest.raises(Unavailable, match="Authorization"):
            client.delete("wanted")
            client.flush()


@pytest.mark.parametrize(
    ("user", "forbidden", "allowed"), [("searcher", "replies", "search"), ("camera", "search", "sightings")]
)
def test_a_forbidden_write_does_not_stop_later_ones(site, backend, user, forbidden, allowed):
    with on(backend, getattr(site, user)) as gallery, open_producer(gallery.settings) as producer:
        for _ in range(2):
            with pytest.raises(Denied):
                producer.deliver(getattr(gallery.topics, forbidden), b"[]")
            assert producer.deliver(getattr(gallery.topics, allowed), b"[]").offset >= 0


def test_a_user_who_may_write_nothing_is_told_so(site, backend):
    with on(backend, site.monitor) as monitor, open_producer(monitor.settings) as producer:
        for _ in range(2):
            with pytest.raises(Denied):
                producer.deliver(monitor.topics.alerts, b"[]")


def test_a_camera_that_may_only_write_keeps_working_and_is_warned_once(site, backend):
    with on(backend, site.camera) as camera:
        with pytest.warns(UnconfirmedWarning, match="denied") as caught, Client(settings=camera.settings) as client:
            client.upsert(f"visit {backend}", FACES[0] * 0 + 1)
            client.sight("frame", FACES[0] * 0 + 1)
            client.publish({"op": "delete", "id": f"absent {number}"} for number in range(2100))
            client.delete(f"visit {backend}")
        assert [warning.category for warning in caught].count(UnconfirmedWarning) == 1
    values = [record.value for record in site.admin.records(site.admin.topics.events) if record.value != b"garbage"]
    events = [event for value in values for event in codec.decode(value).messages]
    assert [event.get("op") for event in events if event.get("id") == f"visit {backend}"] == [None, "delete"]


def test_grant_gives_the_sheets_acls_and_only_an_administrator_may(site):
    def acls_held_by(user):
        anything = ResourcePatternFilter(ResourceType.ANY, None, ACLResourcePatternType.ANY)
        wanted = ACLFilter(f"User:{user}", None, ACLOperation.ANY, ACLPermissionType.ANY, anything)
        found, _ = site.admin.kafka_admin.describe_acls(wanted)
        return {(acl.operation, repr(acl.resource_pattern)) for acl in found}

    assert "+script|load" in site.admin.run("grant", "User:granted", "restorer").stdout
    assert wait_for(lambda: acls_held_by("granted") == acls_held_by("restorer")) and acls_held_by("granted")
    site.admin.run("grant", "door", "sighting-sender")
    assert [operation for operation, _ in wait_for(lambda: acls_held_by("door"))] == [ACLOperation.WRITE]
    assert "add the role editor" in site.admin.run("grant", "lobby", "camera").stderr
    ((operation, resource),) = wait_for(lambda: acls_held_by("lobby"))
    assert operation == ACLOperation.WRITE and "doors.sightings" in resource
    assert "takes the ACL Alter" in site.camera.run("grant", "camera", "worker", status=1).stderr
    assert "stands for everyone" in site.admin.run("grant", "*", "camera", status=1).stderr


def test_a_worker_cannot_reach_another_gallery(site):
    assert "permissions to access" in site.worker.run("status", "--gallery", "doors-2", status=1).stderr


def test_a_worker_that_may_not_read_topic_settings_says_which_acl_it_lacks(site):
    settings = site.worker.settings.model_copy(update=TOKEN)
    words = ["--operation", "Read", "--topic", "doors.", "--resource-pattern-type", "prefixed"]
    site.admin.kafka_admin.create_acls(acls_of("oauth", words))
    with Gallery(settings, None) as gallery:
        wait_for(lambda: gallery.cluster.existing([gallery.topics.events]))
        with pytest.raises(SetupError, match="grant the ACL DescribeConfigs"):
            lifecycle.check_servers(gallery.cluster, gallery.redis)


def test_a_restorer_moves_a_gallery_to_a_locked_cluster(locked_kafka, locked_redis, certificates, tmp_path):
    snapshot, clustered = tmp_path / "faces.snapshot", {"cluster-enabled": True, "tls-cluster": True}
    clustered |= {"cluster-announce-ip": "127.0.0.1", "tls-auth-clients": True}
    certificate = f"&ssl_certfile={certificates.client}&ssl_keyfile={certificates.client}"
    with ExitStack() as stack:

        def view(gallery, redis, **kafka):
            return stack.enter_context(Gallery(Settings(gallery=gallery, redis=redis, **kafka), tmp_path))

        old = view("old", locked_redis.url_of("admin"), kafka=locked_kafka.bootstrap).create(shards=2, partitions=1)
        send_and_apply(old, upserts(random_faces(10)))
        old.run("export", snapshot)

        node = stack.enter_context(LockedRedis(tmp_path / "redis", certificates, clustered))
        admin = stack.enter_context(Redis.from_url(node.url_of("admin") + certificate))
        admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        sheet = Sheet(view("new", locked_redis.url_of("admin"), kafka=locked_kafka.bootstrap))
        sheet.add_redis_user(admin, "restorer", "restore", "Cluster,")
        sheet.grant("restorer", role="worker")
        sheet.make_topics()
        wait_for(lambda: admin.cluster("INFO")["cluster_state"] == "ok")

        new = view("new", node.url_of("restorer") + certificate, **locked_kafka.credentials("restorer"))
        assert "--print-topics" in new.run("restore", snapshot, status=1).stderr
        assert admin.dbsize() == 0
        sheet.grant("restorer", role="restorer")
        wait_for(lambda: new.run("restore", snapshot, status=None).exit_code == 0, seconds=20, every=0.5)
        assert faces_of(new) == faces_of(old)


def mutual_tls(locked_kafka):
    tls = {"kafka": f"127.0.0.1:{locked_kafka.mutual_port}", "kafka_security_protocol": "SSL"}
    return tls | {"kafka_ca_file": locked_kafka.certificates.authority}


@pytest.fixture(scope="module")
def scratch(site):
    """A topic and a group that every user who authenticates may use."""
    site.admin.cluster.create_topic("scratch", 1, 1, {})
    for operation in "Read", "Write":
        words = ["--operation", operation, "--topic", "scratch", "--group", "scratch"]
        site.admin.kafka_admin.create_acls(acls_of("*", words))
    return TopicPartition("scratch", 0)


@pytest.mark.parametrize(
    ("way", "backend"),
    [(way, backend) for way in ("camera", "searcher", "worker", "certificate", "token") for backend in KAFKA_CLIENTS],
)
def test_each_way_of_authenticating_writes_and_reads(locked_kafka, certificates, scratch, way, backend, capfd):
    ways = {user: locked_kafka.credentials(user) for user in MECHANISMS}
    ways["token"] = ways["camera"] | TOKEN
    ways["certificate"] = mutual_tls(locked_kafka) | {"kafka_cert_file": certificates.client}
    settings = Settings(**ways[way], kafka_client=backend)
    with Cluster(settings) as cluster, open_producer(settings) as producer:
        topic = wait_for(lambda: cluster.existing([scratch.topic]))[scratch.topic]
        offset = producer.deliver(scratch.topic, way.encode()).offset
        assert cluster.ends(topic) == {0: offset + 1}
        if way == "certificate":
            assert cluster.topic_names() == [scratch.topic]
    with read_partitions(settings, {scratch: offset}) as consumer:
        assert [record.value for record in wait_for(lambda: consumer.poll(0.1))[scratch]] == [way.encode()]
    assert capfd.readouterr().err == ""


def test_librdkafka_gets_a_new_token_before_the_old_one_expires(locked_kafka, scratch, monkeypatch):
    made, token = [], UnsignedToken.token
    monkeypatch.setattr(UnsignedToken, "seconds", 2)
    monkeypatch.setattr(UnsignedToken, "token", lambda provider: made.append(1) or token(provider))
    with open_producer(Settings(**locked_kafka.credentials("camera") | TOKEN, kafka_client="librdkafka")) as producer:
        at_first = len(made)
        wait_for(lambda: len(made) > at_first, seconds=30)
        assert producer.deliver(scratch.topic, b"later").offset >= 0


def test_a_token_provider_that_fails_is_named(locked_kafka, monkeypatch):
    monkeypatch.setattr(UnsignedToken, "token", lambda _: {}["no such client"])
    with pytest.raises(Unavailable, match="kafka_token_provider failed: 'no such client'"):
        open_producer(Settings(**locked_kafka.credentials("camera") | TOKEN, kafka_client="librdkafka"))


def test_a_client_certificate_is_required(locked_kafka, backend, impatient):
    with pytest.raises(Unavailable, match="cannot connect"):
        open_producer(Settings(**mutual_tls(locked_kafka), kafka_client=backend))


@pytest.mark.parametrize(
    ("user", "changes", "cause"),
    [
        ("camera", {"kafka_password": f"{SECRET}-wrong"}, "Authentication failed"),
        ("worker", {"kafka_password": f"{SECRET}-wrong"}, "Authentication failed"),
        ("worker", {"kafka_sasl_mechanism": "GSSAPI", "kafka_client": None}, "UnsupportedSaslMechanism|hung up"),
        ("worker", {"kafka_ca_file": None}, "certificate verify failed"),
        ("worker", {"kafka": "localhost:{port}"}, "Hostname mismatch|for another host name"),
    ],
    ids=["plain", "scram", "mechanism", "authority", "host"],
)
def test_kafka_refusals_name_their_cause_and_leave_no_thread(locked_kafka, backend, user, changes, cause, capfd):
    given = locked_kafka.credentials(user) | {"kafka_client": backend} | changes
    settings = Settings(**given | {"kafka": given["kafka"].format(port=locked_kafka.sasl_port)})
    for open_client in open_producer, lambda settings: read_partitions(settings, {}), Cluster:
        before = set(threading.enumerate())
        with pytest.raises(Denied, match=cause) as refusal:
            open_client(settings)
        assert SECRET not in str(refusal.value)
        assert set(threading.enumerate()) <= before
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("admin%23", "wrong", "invalid username-password pair"),
        ("/ca.pem", "/other-ca.pem", "certificate verify failed"),
        ("?ssl_ca_certs", "#", "certificate verify failed"),
        ("127.0.0.1", "localhost", "Hostname mismatch"),
    ],
)
def test_redis_refusals_name_their_cause(locked_redis, old, new, cause):
    with pytest.raises(Unavailable, match=cause) as refusal:
        connect_redis(Settings(redis=locked_redis.url_of("admin").replace(old, new)))
    assert SECRET not in str(refusal.value)


def test_a_producer_closes_though_its_broker_is_silent(locked_kafka, site, backend):
    before, outcomes = set(threading.enumerate()), []
    producer = open_producer(site.camera.settings.model_copy(update={"kafka_client": backend}))
    producer.deliver(site.camera.topics.events, b"[]")
    freeze(locked_kafka.pid)
    try:
        producer.send(site.camera.topics.events, b"[]", done=outcomes.append)
        producer.close(seconds=0.2)
        wait_for(lambda: set(threading.enumerate()) <= before, seconds=3)  # less than the request's timeout
    finally:
        os.kill(locked_kafka.pid, signal.SIGCONT)
    producer.close()
    assert list(map(type, outcomes)) == [KafkaFailure]


def test_a_gateway_and_the_keeper_of_its_keys_need_only_their_lines(site, locked_kafka, locked_redis):
    admin = site.admin
    topics.create_missing(admin.cluster, topics.GATEWAY_PLANS)
    with (
        Gallery(Settings(gallery="doors", **locked_kafka.credentials("keeper")), admin.folder) as keeper,
        Gallery(
            Settings(gallery="doors", redis=locked_redis.url_of("worker"), **locked_kafka.credentials("gateway")),
            admin.folder,
        ) as user,
        receiver() as server,
    ):
        hooks = {"ok": {"url": f"http://127.0.0.1:{server.server_port}/ok", "secret": SECRET * 3}}
        with GatewayProcess(user, env={"FACELEAF_WEBHOOKS": json.dumps(hooks)}) as api:
            key, face = add_key(keeper, "manage"), {"id": "by-http", "vector": random_faces(1, DIM, 9)[0].tolist()}
            assert api.post("/v1/session", None, {"key": key.secret}, {"X-Faceleaf-Console": "1"})["galleries"]
            assert api.post("events", key, face | {"person": "h", "tags": {"watchlist": "http"}})["accepted"] == 1
            with api.open("GET", "alerts", key, headers={"Accept": "text/event-stream"}) as stream:
                api.post("sightings", key, face)
                assert next_event(stream)["data"]["match"]["id"] == "by-http"
            wait_for(lambda: server.ids("/ok"))
            receipt = api.post("person/erase", key, {"person": "h", "similar": []})
            assert next(copy["until"] for copy in receipt["remaining"] if copy["place"] == "doors.audit")
            assert "doors.partials" in [copy["place"] for copy in receipt["remaining"]]  # which the ACLs hide
            assert api.get("audit", key)["records"] and api.get("status", key)["workers"]
            assert SECRET not in api.log.read_text()


def test_slices_for_a_pattern_need_only_the_sheets_acls(site):
    sheet = Sheet(site.admin)
    sheet.grant("worker", role="sliced worker")
    sheet.grant("worker", role="pattern worker")
    site.process.stop()
    workers = [site.worker.serve("all", "--galleries", "d*", "--slice", f"{n}/2", wait=False) for n in (1, 2)]
    for worker in workers:
        wait_for(lambda each=worker: each.get("/readyz/doors")[0] == 200, seconds=240, every=0.2)
    site.camera.send({"id": "sliced", "vector": FACES[1].tobytes()})
    assert [match.id for match in site.searcher.client().search(id="sliced", max_staleness_ms=0).matches] == ["sliced"]
