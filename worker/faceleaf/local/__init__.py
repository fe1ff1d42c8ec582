"""Real Apache Kafka and Redis on loopback, for `faceleaf local`, the demo and the tests."""

from faceleaf.local.child import Child
from faceleaf.local.fetch import conda_prefix, java, maven_jars, program
from faceleaf.local.kafka_server import KafkaServer
from faceleaf.local.ports import free_port
from faceleaf.local.redis_server import RedisServer
from faceleaf.local.secure_cluster import SecureCluster
from faceleaf.local.servers import LocalServers

__all__ = [
    "Child",
    "KafkaServer",
    "LocalServers",
    "RedisServer",
    "SecureCluster",
    "conda_prefix",
    "free_port",
    "java",
    "maven_jars",
    "program",
]
