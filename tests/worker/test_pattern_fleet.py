"""Two workers with one pattern, one on each Kafka back end, on a Redis Cluster."""

import secrets
from datetime import datetime
from itertools import pairwise

import pytest
from confluent_kafka import ConsumerGroupState
from confluent_kafka.admin import AdminClient
from pydantic import SecretStr

from faceleaf.worker.fleet import Fleet
from tests.faults.rig.redises import SETUPS
from tests.harness import KAFKA_CLIENTS, random_faces, wait_for

FACES = random_faces(100)
PARTITIONS = 2


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with SETUPS["cluster"](tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def sites(redis, new_module_gallery):
    """Each has the same faces under its own name, and enough of them to be due a build."""
    prefix = f"fleet-{secrets.token_hex(3)}-"
    sites = [new_module_gallery(gallery=prefix + name, redis=SecretStr(redis.url)) for name in "abc"]
    for site in sites:
        site.create(partitions=PARTITIONS, max_distance=0.1, alert_cooldown=0, shards=3)
        faces = [{"id": f"f{row}", "vector": vector.tobytes(), "person": site.name} for row, vector in enumerate(FACES)]
        site.send([*faces, {"op": "watch", "person": site.name, "watchlist": "staff"}])
    return sites


def serve(sites, role, backend):
    return sites[0].serve(
        role, "--galleries", f"{sites[0].name[:-1]}*", wait=False, env={"FACELEAF_KAFKA_CLIENT": backend}
    )


@pytest.fixture(scope="module")
def workers(sites):
    workers = [serve(sites, role, backend) for role, backend in zip(("search", "all"), KAFKA_CLIENTS, strict=True)]
    for worker in workers:
        wait_for(lambda own=worker: all(own.get(f"/readyz/{site.name}")[0] == 200 for site in sites), seconds=240)
    return workers


def test_builders_take_turns(sites, workers):
    wait_for(lambda: len(workers[1].logged("rebuilt")) == len(sites), seconds=240)
    builds = workers[1].logged("rebuilt")
    assert {build["gallery"] for build in builds} == {site.name for site in sites}
    for earlier, later in pairwise(builds):
        between = datetime.fromisoformat(later["timestamp"]) - datetime.fromisoformat(earlier["timestamp"])
        assert between.total_seconds() > later["seconds"] - 0.05  # which is rounded


def test_workers_share_the_galleries_and_cover_for_each_other(sites, workers):
    """A handover repeats the alerts of sightings whose check is not yet final, so none falls during one.

    A worker is ready before the group for sightings has settled, since it does not need that group to answer.
    """
    clients, sighted = [site.client() for site in sites], []
    group = Fleet(f"{sites[0].name[:-1]}*").group(sites[0].topics.sightings)
    admin = AdminClient({"bootstrap.servers": sites[0].settings.kafka})

    def has_settled():
        described = admin.describe_consumer_groups([group])[group].result()
        shares = [len(member.assignment.topic_partitions) for member in described.members]
        return described.state == ConsumerGroupState.STABLE and shares == [len(sites) * PARTITIONS // 2] * 2

    def is_final(site):
        topic = site.cluster.topic(site.topics.sightings)
        return site.cluster.committed(group, topic) == site.cluster.ends(topic)

    def search_and_sight():
        for partition in range(PARTITIONS):
            sighted.append(name := f"s{len(sighted)}")
            for site, client in zip(sites, clients, strict=True):
                client.upsert(name, face := random_faces(1, seed=len(sighted))[0], person=f"guest of {site.name}")
                assert [match.person for match in client.search(face).matches] == [f"guest of {site.name}"]
                site.send({"id": name, "vector": FACES[0].tobytes()}, partition, site.topics.sightings)

    def alerts(site):
        return sorted((each["sighting"]["id"], each["match"]["person"]) for each in site.messages(site.topics.alerts))

    def have_both_served():
        search_and_sight()
        return all(each.metric(f"faceleaf_{name}_total") for each in workers for name in ("requests", "sightings"))

    wait_for(has_settled, every=0.2)
    wait_for(have_both_served)
    wait_for(lambda: all(map(is_final, sites)))
    workers[0].stop()
    search_and_sight()
    for site in sites:
        wait_for(lambda site=site: len(set(alerts(site))) == len(sighted))
        assert alerts(site) == sorted((name, site.name) for name in sighted)
