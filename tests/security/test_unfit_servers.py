"""Servers whose settings would break a promise are refused, with the setting to change."""

import json
import math
import sys
from contextlib import closing
from urllib.parse import quote

import pytest
from kafka.admin import ConfigResource, ConfigResourceType
from pydantic import SecretStr
from redis import Redis
from redis.exceptions import ConnectionError as RedisConnectionError

from faceleaf.admin import topics
from faceleaf.errors import Unavailable
from faceleaf.local import RedisServer
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.store.connect import connect
from tests.harness import wait_for
from tests.security.locked import SECRET, Certificates, LockedRedis, password

CREATE = ("create", "--dim", 16, "--metric", "l2", "--no-threshold")
FORGETFUL = {"appendonly": False, "save": ""}


def make_topics(gallery, changes):
    """As an administrator who strays from the sheet: `changes` holds settings by the end of a topic's name."""
    wanted = {
        plan.name: {"num_partitions": 1, "configs": plan.configs | changes.get(plan.name.partition(".")[2], {})}
        for plan in topics.plans(gallery.name)
    }
    gallery.kafka_admin.create_topics(wanted, wait_for_metadata=True)


def test_each_unfit_topic_setting_is_named_and_no_gallery_is_made(new_gallery):
    gallery = new_gallery()
    unfit = {
        "events": {
            "message.timestamp.type": "CreateTime",
            "cleanup.policy": "compact,delete",
            "unclean.leader.election.enable": "true",
        },
        "search": {"message.timestamp.type": "CreateTime"},
        "sightings": {"retention.ms": "-1"},
        "replies": {"max.message.bytes": "65536"},
        "alerts": {"cleanup.policy": "compact"},
        "rejected": {"message.timestamp.type": "CreateTime", "retention.ms": "-1"},  # harmless: it holds no vector
    }
    make_topics(gallery, unfit)
    problems = gallery.run(*CREATE, status=1).stderr.split("; ")
    named = [(problem.split(f"{gallery.name}.")[1].split()[0], problem.split(": set ")[1]) for problem in problems]
    assert sorted((topic, advice.partition("=")[0].strip()) for topic, advice in named) == sorted(
        (topic, key) for topic, configs in unfit.items() for key in configs if topic != "rejected"
    )
    assert "no gallery" in gallery.run("status", status=1).stderr


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"maxmemory-policy": "allkeys-lru"}, "set `maxmemory-policy noeviction`"),
        ({"maxmemory-policy": "allkeys-random", "rename-command": 'CONFIG ""'}, "set `maxmemory-policy noeviction`"),
        (FORGETFUL, "set `appendonly yes`, or add a replica"),
    ],
)
def test_a_redis_that_may_lose_faces_is_refused(new_gallery, tmp_path, options, advice):
    with RedisServer(tmp_path, options=options) as server, new_gallery(redis=SecretStr(server.url)) as gallery:
        assert advice in gallery.run(*CREATE, status=1).stderr
        assert (gallery.redis.dbsize(), gallery.cluster.existing([gallery.topics.events])) == (0, {})


def test_a_worker_refuses_servers_that_were_changed_after_creation(new_gallery, tmp_path):
    with RedisServer(tmp_path) as server, new_gallery(redis=SecretStr(server.url)).create(partitions=1) as gallery:
        gallery.redis.config_set("maxmemory-policy", "allkeys-lfu")
        change = ConfigResource(ConfigResourceType.TOPIC, gallery.topics.events, {"retention.ms": "-1"})
        gallery.kafka_admin.alter_configs([change])
        wait_for(lambda: topics.problems(gallery.cluster, gallery.name))
        worker = gallery.serve(wait=False)
        assert worker.wait(120) == 1
        assert "set `maxmemory-policy noeviction`" in worker.output()
        assert "an erased face would never leave Kafka: set retention.ms" in worker.output()


def test_snapshots_or_a_replica_are_enough(tmp_path):
    with (
        RedisServer(tmp_path / "primary", options=FORGETFUL | {"save": "60 1"}) as primary,
        closing(connect(Settings(redis=primary.url))) as redis,
    ):
        assert safety.problems(redis) == []
        redis.config_set("save", "")
        assert safety.problems(redis)
        with RedisServer(tmp_path / "replica", options=FORGETFUL | {"replicaof": f"127.0.0.1 {primary.port}"}):
            wait_for(lambda: not safety.problems(redis))


def test_a_redis_that_has_no_config_command_is_taken(new_gallery, tmp_path):
    managed = FORGETFUL | {"save": "60 1", "rename-command": 'CONFIG ""'}
    with RedisServer(tmp_path, options=managed) as server, new_gallery(redis=SecretStr(server.url)) as gallery:
        said = gallery.run(*CREATE, "--partitions", 1)
        assert "created" in said.stdout and "unknown whether Redis keeps its data" in said.stderr


HIDING_INFO = """
from redis import Redis

def hiding_info(node, *sections, whole_info=Redis.info):
    return {name: value for name, value in whole_info(node, *sections).items() if "memory" not in name}
"""


@pytest.fixture
def terse_info(monkeypatch):
    """INFO leaves out all about memory, as a hosted Redis's may. Gives the launcher of a worker that sees the same."""
    exec(HIDING_INFO, made := {})
    monkeypatch.setattr(Redis, "info", made["hiding_info"])
    return [sys.executable, "-c", f"{HIDING_INFO}\nRedis.info = hiding_info\nfrom faceleaf.cli.app import main\nmain()"]


def test_an_eviction_policy_that_info_hides_is_read_from_config(tmp_path, terse_info):
    with (
        RedisServer(tmp_path, options={"maxmemory-policy": "allkeys-lru"}) as server,
        closing(connect(Settings(redis=server.url))) as redis,
    ):
        assert "Redis may evict faces" in safety.problems(redis)[0]


def test_what_redis_hides_is_called_unknown_and_stops_no_worker(new_gallery, tmp_path, terse_info):
    hosted = {"maxmemory-policy": "allkeys-lru", "rename-command": 'CONFIG ""'}
    unknowns = "`maxmemory-policy` is unknown", "how full Redis is stays unknown"
    with RedisServer(tmp_path, options=hosted) as server, new_gallery(redis=SecretStr(server.url)) as gallery:
        created = gallery.run(*CREATE, "--partitions", 1).stderr
        worker = gallery.serve("ingest", launcher=terse_info)
        wait_for(lambda: math.isnan(worker.metric("faceleaf_redis_used_bytes") or 0))
        findings = json.loads(gallery.run("doctor", "--json", status=None).stdout)
        of_redis = [finding for finding in findings if finding["subject"] == "Redis"]
        assert [finding["level"] for finding in of_redis] == ["warn", "warn"]
        assert all(unknown in said for unknown in unknowns for said in (created, worker.output(), str(of_redis)))


def test_a_node_that_is_announced_by_its_ip_address_needs_a_certificate_for_the_configured_name(tmp_path):
    certificates, account = Certificates(tmp_path, host="localhost"), f"admin:{quote(password('admin'), safe='')}"
    trusting = f"?ssl_ca_certs={certificates.authority}"
    clustered = {"cluster-enabled": True, "tls-cluster": True, "cluster-announce-ip": "127.0.0.1"}
    with LockedRedis(tmp_path / "node", certificates, clustered) as node:
        url = f"rediss://{account}@localhost:{node.port}{trusting}"
        with Redis.from_url(url) as admin:
            admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_for(lambda: admin.cluster("INFO")["cluster_state"] == "ok")
        with closing(connect(Settings(redis=url))) as redis:
            assert redis.set("key", 1) and [each.host for each in redis.get_nodes()] == ["127.0.0.1"]
        with pytest.raises(Unavailable, match="IP address mismatch"):
            connect(Settings(redis=node.url_of("admin")))

        watch = [f"monitor main 127.0.0.1 {node.port} 1", "auth-user main admin", f"auth-pass main {password('admin')}"]
        options = {"sentinel": watch, "user": "default on nopass &* +@all"}
        with LockedRedis(tmp_path / "sentinel", certificates, options, sentinel=True) as sentinel:
            url = f"rediss+sentinel://{account}@localhost:{sentinel.port}/main{trusting}"
            with closing(connect(Settings(redis=url))) as redis:
                assert redis.get("key") == b"1"

                # A certificate from the same authority, but for someone else, passes under neither name.
                redis.execute_command(
                    "CONFIG", "SET", "tls-cert-file", str(certificates.client), "tls-key-file", str(certificates.client)
                )
                redis.connection_pool.disconnect()
                with pytest.raises(RedisConnectionError, match="not valid for 'localhost'"):
                    redis.get("key")


def test_sentinel_works_over_tls_with_its_own_password(locked_redis, certificates, tmp_path):
    watch = [f"monitor main 127.0.0.1 {locked_redis.port} 1", "auth-user main admin"]
    watch.append(f"auth-pass main {password('admin')}")
    options = {"sentinel": watch, "user": ["default off", f"watcher on >{SECRET} &* +@all"]}
    with LockedRedis(tmp_path, certificates, options, sentinel=True) as sentinel:
        url = f"rediss+sentinel://admin:{quote(password('admin'), safe='')}@127.0.0.1:{sentinel.port}/main"
        url += f"?ssl_ca_certs={certificates.authority}&sentinel_username=watcher&sentinel_password={SECRET}"
        with closing(connect(Settings(redis=url))) as redis:
            assert (safety.problems(redis), redis.info()["tcp_port"]) == ([], locked_redis.port)
        for wrong in (url + "x", url.replace("/ca.pem", "/other-ca.pem")):
            with pytest.raises(Unavailable, match="No master found") as refusal:
                safety.problems(connect(Settings(redis=wrong)))
            assert SECRET not in str(refusal.value)
