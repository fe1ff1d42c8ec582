"""Brokers unlike the one that `faceleaf local` runs: releases from before KRaft, and one with a host's policy."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from faceleaf.local import KafkaServer
from faceleaf.local.fetch import JAVA_LOCALE, java, maven_jars, program
from faceleaf.local.ports import HOST
from faceleaf.local.server import Server


class HostedKafka(KafkaServer):
    """It makes topics only by the rules in `HostPolicy.java`."""

    def __init__(self, directory):
        super().__init__(directory, properties={"create.topic.policy.class.name": "HostPolicy"})

    def _spawn(self, command):
        jars = command[place := command.index("-cp") + 1]
        if not (self.directory / "HostPolicy.class").exists():
            javac, source = program("javac", "openjdk=21", at_least=(17,)), Path(__file__).with_name("HostPolicy.java")
            subprocess.run(
                [javac, "--release", "17", "-proc:none", "-cp", jars, "-d", self.directory, source], check=True
            )
        return super()._spawn([*command[:place], f"{jars}:.", *command[place + 1 :]])


class _OldServer(Server):
    """ZooKeeper or the broker, which come in the same jars."""

    _failure_line = r"[\w.]+(?:Exception|Error): .*"
    _locale = JAVA_LOCALE

    def __init__(self, directory, version):
        super().__init__(directory)
        self.bootstrap = f"{HOST}:{self.port}"
        jars = maven_jars(f"org.apache.kafka:kafka_2.13:{version}", "org.slf4j:slf4j-simple:1.7.30")
        self._jvm = [java(), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", jars / "*"]

    def _command(self, main, properties):
        self._write("server.properties", "".join(f"{key}={value}\n" for key, value in properties.items()))
        return [*self._jvm, main, "server.properties"]


class _ZooKeeper(_OldServer):
    name = "ZooKeeper"
    _ready_line = "binding to port"

    def _prepare(self):
        properties = {"dataDir": "data", "clientPortAddress": HOST, "clientPort": self.port}
        return self._command(
            "org.apache.zookeeper.server.ZooKeeperServerMain", properties | {"admin.enableServer": "false"}
        )


class _OldBroker(_OldServer):
    name = "Kafka"
    _ready_line = r"\[KafkaServer id=\d+\] started"

    def __init__(self, directory, version, zookeeper):
        super().__init__(directory, version)
        self._zookeeper = zookeeper

    def _prepare(self):
        properties = {
            "zookeeper.connect": self._zookeeper.bootstrap,
            "zookeeper.connection.timeout.ms": 60_000,
            "zookeeper.session.timeout.ms": 60_000,
            "listeners": f"PLAINTEXT://{self.bootstrap}",
            "log.dirs": "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
        }
        return self._command("kafka.Kafka", properties)


@contextmanager
def old_kafka(folder, version):
    with (
        _ZooKeeper(folder / "zookeeper", version) as zookeeper,
        _OldBroker(folder / "kafka", version, zookeeper) as kafka,
    ):
        yield kafka
