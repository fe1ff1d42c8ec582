import pytest

from tests.harness import KAFKA_CLIENTS
from tests.security.locked import Certificates, LockedKafka, LockedRedis


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def locked_kafka(certificates, tmp_path_factory):
    with LockedKafka(tmp_path_factory.mktemp("kafka"), certificates) as server:
        server.add_scram_users()
        yield server


@pytest.fixture(scope="module")
def locked_redis(certificates, tmp_path_factory):
    """As a managed one: its users may not call CONFIG, and it evicts keys that expire."""
    managed = {"appendonly": False, "save": "3600 1", "maxmemory-policy": "volatile-lru"}
    with LockedRedis(tmp_path_factory.mktemp("redis"), certificates, managed) as server:
        yield server


@pytest.fixture(params=KAFKA_CLIENTS)
def backend(request):
    return request.param
