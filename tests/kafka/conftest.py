import secrets

import pytest

from faceleaf.kafka import Cluster, open_producer
from tests.harness import KAFKA_CLIENTS


@pytest.fixture(scope="module", params=KAFKA_CLIENTS)
def settings(request, server_settings):
    return server_settings.model_copy(update={"kafka_client": request.param})


@pytest.fixture(scope="module")
def cluster(settings):
    with Cluster(settings) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def producer(settings):
    with open_producer(settings) as producer:
        yield producer


@pytest.fixture(scope="module")
def new_topic(cluster):
    """Call it for the name of a new topic. Keywords are its settings, with underscores for dots."""
    names = []

    def make(partitions=1, name=None, **configs):
        names.append(name or f"contract-{secrets.token_hex(4)}")
        configs = {key.replace("_", "."): str(value) for key, value in configs.items()}
        cluster.create_topic(names[-1], partitions, 1, {"message.timestamp.type": "LogAppendTime"} | configs)
        cluster.ends(cluster.topic(names[-1]))  # a partition's leader is named before it is ready
        return names[-1]

    yield make
    cluster.delete_topics(set(names))
