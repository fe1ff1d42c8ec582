"""Topics, offsets and groups, asked and changed through kafka-python's admin client."""

from collections.abc import Mapping
from typing import Any

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ConfigResource,
    ConfigResourceType,
    ResourcePattern,
    ResourceType,
)
from kafka.errors import SecurityDisabledError, TopicAlreadyExistsError, UnknownTopicOrPartitionError, for_code

from faceleaf.errors import FaceleafError, SetupError
from faceleaf.kafka import errors
from faceleaf.kafka.backends import EARLIEST, LATEST
from faceleaf.kafka.kafka_python.connection import connect, translate, translated
from faceleaf.kafka.kafka_python.repairs import Network
from faceleaf.kafka.records import NO_TOPIC_ID, Acl, Replicas, Topic
from faceleaf.settings import Settings

_SPECS = {LATEST: OffsetSpec.LATEST, EARLIEST: OffsetSpec.EARLIEST}
_BROKERS_CHOICE = -1
_WITHOUT_ZOOKEEPER = (4,)


class Administrator:
    """Makes one attempt at each call of `Cluster`. It is also this back end's `OffsetLookup`."""

    def __init__(self, settings: Settings, seen: set[str] | None = None) -> None:
        """`seen` holds the topics that were found so far. It outlasts this connection."""
        self._settings = settings
        self._seen = set() if seen is None else seen
        self._network = network = Network()
        self._admin = connect(KafkaAdminClient, settings, network)
        self._may_use_zookeeper = network.broker_version() < _WITHOUT_ZOOKEEPER
        self.brokers = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in network.brokers()]

    def close(self) -> None:
        self._admin.close()

    def describe(self, names: list[str]) -> dict[str, Topic | FaceleafError]:
        """Each topic, or the final error that asking for it gives."""
        with translated(self._settings):
            answers = self._admin.describe_topics(names)
        described = {answer["name"]: self._error(answer) or _topic(answer) for answer in answers}
        for found in described.values():
            if isinstance(found, FaceleafError) and not errors.is_final(found):
                raise found
        self._seen.update(name for name, found in described.items() if isinstance(found, Topic))
        return described

    def offsets(self, topic: str, times_ms: Mapping[int, int]) -> dict[int, int]:
        asked = {TopicPartition(topic, part): _SPECS.get(time_ms, time_ms) for part, time_ms in times_ms.items()}
        with translated(self._settings):
            found = self._admin.list_partition_offsets(asked)
        return {partition: found[TopicPartition(topic, partition)].offset for partition in times_ms}

    def committed(self, group: str, topic: Topic) -> dict[int, int]:
        with translated(self._settings):
            asked = {group: [TopicPartition(topic.name, partition) for partition in topic.partitions]}
            offsets = self._admin.list_group_offsets(asked)[group]
        return {place.partition: found.offset for place, found in offsets.items() if found.offset >= 0}

    def cluster_id(self) -> str:
        with translated(self._settings):
            return str(self._admin.describe_cluster()["cluster_id"])

    def broker_count(self) -> int:
        with translated(self._settings):
            return sum(not broker.get("is_fenced") for broker in self._admin.describe_cluster()["brokers"])

    def topic_names(self) -> list[str]:
        with translated(self._settings):
            return sorted(self._network.topic_names())

    def replicas(self, name: str) -> dict[int, Replicas]:
        with translated(self._settings):
            (described,) = self._admin.describe_topics([name])
        if error := self._error(described):
            raise error
        return {
            part["partition_index"]: Replicas(
                part["leader_id"] if part["leader_id"] >= 0 else None, part["replica_nodes"], part["isr_nodes"]
            )
            for part in sorted(described["partitions"], key=lambda part: part["partition_index"])
        }

    def configs(self, names: list[str]) -> dict[str, dict[str, str]]:
        with translated(self._settings):
            resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
            described = self._admin.describe_configs(resources, config_filter="all").get("topic", {})
        if hidden := [name for name in names if not described.get(name)]:  # kafka-python passes over Kafka's refusal
            self.replicas(hidden[0])  # it may be missing
            raise SetupError(f"Kafka does not show the settings of {', '.join(hidden)}: grant the ACL DescribeConfigs")
        return {
            name: {key: entry["value"] for key, entry in described[name].items() if entry["value"] is not None}
            for name in names
        }

    def group_members(self, group: str) -> int:
        with translated(self._settings):
            described = self._admin.describe_groups([group])[group]
        if "Authorization" in str(error := described.get("error")):
            raise errors.denied(error)
        if error and "GroupIdNotFound" not in str(error):
            raise errors.failed(self._settings, error)
        return len(described["members"])

    def create_topic(self, name: str, partitions: int, replicas: int | None, configs: Mapping[str, str]) -> None:
        wanted = {"num_partitions": partitions, "replication_factor": replicas or _BROKERS_CHOICE, "configs": configs}
        with translated(self._settings):
            (answer,) = self._admin.create_topics({name: wanted}, raise_errors=False)["topics"]
            if answer["error_code"] != TopicAlreadyExistsError.errno and (error := self._error(answer)):
                raise error
            self._admin.wait_for_topics([name])

    def delete_topics(self, names: list[str]) -> None:
        self._seen.difference_update(names)
        with translated(self._settings):
            answers = self._admin.delete_topics(names, raise_errors=False)["topics"]
        for answer in answers:
            if answer["error_code"] != UnknownTopicOrPartitionError.errno and (error := self._error(answer)):
                raise error

    def delete_records(self, name: str, before: Mapping[int, int]) -> None:
        with translated(self._settings):
            self._admin.delete_records({TopicPartition(name, part): offset for part, offset in before.items()})

    def allow(self, principal: str, acls: list[Acl]) -> None:
        with translated(self._settings):
            failures = self._admin.create_acls([each for acl in acls for each in _bindings(principal, acl)])["failed"]
            if SecurityDisabledError in failures:
                raise errors.refused("it has no authorizer, so every account may do everything, and no ACL can be set")
            if failures:
                raise failures[0]("granting ACLs, which takes the ACL Alter on the cluster")

    def _error(self, answer: dict[str, Any]) -> FaceleafError | None:
        """From one topic's part of a response."""
        if not answer["error_code"]:
            return None
        if answer["error_code"] == UnknownTopicOrPartitionError.errno and self._is_forgotten(answer["name"]):
            return errors.failed(self._settings, f"a broker that is starting does not know {answer['name']} yet")
        words = ": ".join(filter(None, [answer["name"], answer.get("error_message")]))
        return translate(self._settings, for_code(answer["error_code"])(words), answer["name"])

    def _is_forgotten(self, topic: str) -> bool:
        """With ZooKeeper, a restarted broker knows of no topic at all until the controller has told it."""
        if not (self._may_use_zookeeper and topic in self._seen):
            return False
        names = self.topic_names()
        return not names or topic in names


def _bindings(principal: str, acl: Acl) -> list[ACL]:
    operation = ACLOperation[acl.operation.upper().replace("CONFIGS", "_CONFIGS")]
    pattern = ACLResourcePatternType.PREFIXED if acl.prefixed else ACLResourcePatternType.LITERAL
    resources = (ResourcePattern(ResourceType[acl.kind.upper()], name, pattern) for name in acl.names)
    return [ACL(principal, "*", operation, ACLPermissionType.ALLOW, resource) for resource in resources]


def _topic(described: dict[str, Any]) -> Topic:
    """Responses of old brokers lack the id, and older ones the epochs."""
    epochs = dict(sorted((part["partition_index"], part.get("leader_epoch", -1)) for part in described["partitions"]))
    return Topic(described["name"], str(described.get("topic_id") or NO_TOPIC_ID), list(epochs), list(epochs.values()))
