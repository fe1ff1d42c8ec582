"""One Apache Kafka node in KRaft mode, as both broker and controller."""

import base64
import json
import uuid
from collections.abc import Mapping
from pathlib import Path

from faceleaf.local.fetch import java, maven_jars
from faceleaf.local.ports import HOST, free_port
from faceleaf.local.server import Server

_JARS = (
    "org.apache.kafka:kafka_2.13:4.1.2",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.25.4",
    "org.apache.logging.log4j:log4j-core:2.25.4",
)

_JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.configurationFile=log4j2.properties",
)

_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "log.dirs": "data",
    "auto.create.topics.enable": False,
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # Kafka's defaults keep expired records for minutes more.
    "log.initial.task.delay.ms": 1000,
    "log.retention.check.interval.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
}

_LOGGING = """\
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = [%d] %p %m (%c)%n
rootLogger.level = WARN
rootLogger.appenderRef.out.ref = out
logger.ready.name = kafka.server.KafkaRaftServer
logger.ready.level = INFO
"""


class KafkaServer(Server):
    """`properties` override the broker's. The controller's listener is added to `listeners` if that lacks it."""

    name = "Kafka"
    _ready_line = "Kafka Server started"
    _failure_line = r"[\w.]+(Exception|Error): .*"

    def __init__(
        self, directory: str | Path, port: int | None = None, *, properties: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(directory, port)
        self.properties = dict(properties or {})

    @property
    def bootstrap(self) -> str:
        return f"{HOST}:{self.port}"

    def _prepare(self) -> list[str | Path]:
        jvm: list[str | Path] = [java(), *_JVM_OPTIONS, "-cp", maven_jars(*_JARS) / "*"]
        self._write("log4j2.properties", _LOGGING)
        self._write("server.properties", "".join(f"{key}={_text(value)}\n" for key, value in self._merged().items()))
        if not (self.directory / "data" / "meta.properties").exists():
            cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "--config=server.properties"]
            if self._spawn([*jvm, *tool, "--ignore-formatted"]).wait():
                self.check()
            assert self._child
            self._child.kill()
        return [*jvm, "kafka.Kafka", "server.properties"]

    def _merged(self) -> dict[str, object]:
        merged = {**_PROPERTIES, "listeners": f"PLAINTEXT://{self.bootstrap}", **self.properties}
        listeners = str(merged["listeners"])
        if "CONTROLLER://" not in listeners:
            listeners += f",CONTROLLER://{HOST}:{free_port()}"
        controller = listeners.partition("CONTROLLER://")[2].partition(",")[0]
        return {"controller.quorum.voters": f"1@{controller}", **merged, "listeners": listeners}


def _text(value: object) -> str:
    """A value as a Java properties file spells it."""
    if isinstance(value, bool):
        return str(value).lower()
    return json.dumps(str(value))[1:-1]
