"""A Redis that is sharded behind one address, as managed ones can be: it refuses commands that span its slots."""

import secrets
import time

import pytest
from pydantic import SecretStr
from redis import Redis, RedisCluster

from faceleaf.local import RedisServer
from faceleaf.store.connect import connect
from faceleaf.store.log_watch import LogWatch
from tests.faults.rig.proxy import Proxy
from tests.faults.rig.redises import ask
from tests.harness import random_faces, wait_for

FACES = random_faces(8)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A Cluster of one node, which holds every slot."""
    with RedisServer(tmp_path_factory.mktemp("node"), options={"cluster-enabled": "yes"}) as server:
        ask(server, "CLUSTER ADDSLOTSRANGE", 0, 16383)
        wait_for(lambda: ask(server, "CLUSTER INFO")["cluster_state"] == "ok")
        yield server


@pytest.fixture(scope="module")
def one_address(node):
    """Like such a service's proxy, it does not tell clients of the Cluster behind it."""
    with Proxy([node.port]) as proxy:
        proxy.rewrites = {b"cluster_enabled:1": b"cluster_enabled:0"}
        yield f"redis://127.0.0.1:{proxy.ports[node.port]}"


@pytest.mark.parametrize("client", [Redis, RedisCluster])
def test_logs_are_polled_only_while_they_span_slots(node, client):
    first, second, broken = (f"{{{secrets.token_hex(4)}}}:log" for _ in range(3))
    with client.from_url(node.url, protocol=2) as redis:
        watch, entries = LogWatch(redis), {key: redis.xadd(key, {"a": 1}) for key in (first, second)}
        redis.set(broken, "no stream")
        read_to = {first: b"0-0", second: entries[second], broken: b"0-0"}
        assert (watch.grown(read_to, 1), watch.polls) == ({first: entries[first]}, True)
        assert (watch.grown({second: b"0-0"}, 1), watch.polls) == ({second: entries[second]}, False)


def test_a_worker_serves_several_galleries_there(node, one_address, new_gallery):
    prefix = f"sharded-{secrets.token_hex(3)}-"
    sites = [new_gallery(gallery=prefix + name, redis=SecretStr(one_address)) for name in "ab"]
    assert not isinstance(connect(sites[0].settings), RedisCluster)
    for site in sites:
        site.create(partitions=1, shards=2, max_distance=0.1)
    refused_before = crossings(node)
    worker = sites[0].serve("all", "--galleries", f"{prefix}*")

    for site in sites:
        client = site.client()
        client.publish({"id": row, "vector": face, "person": f"p{row % 2}"} for row, face in enumerate(FACES))
        client.watch("0")
        client.rename("p0", site.name)
        client.erase("p1")
        assert [match.person for face in FACES[:2] for match in client.search(face).matches] == [site.name]
        site.send({"id": "seen", "vector": FACES[0].tobytes()}, topic=site.topics.sightings)
        wait_for(lambda site=site: site.messages(site.topics.alerts))
    time.sleep(0.5)  # several more looks at the logs
    assert 0 < crossings(node) - refused_before <= 2
    assert not worker.logged("retrying")
    worker.stop()
    sites[0].run("drop", "--yes")
    assert not ask(node, "KEYS", f"*{sites[0].name}*")


def crossings(node):
    return ask(node, "INFO", "errorstats").get("errorstat_CROSSSLOT", {"count": 0})["count"]
