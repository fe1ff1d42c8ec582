"""Servers that are set up as in production, on one machine: three brokers and a Redis, with TLS, accounts and ACLs."""

import base64
import json
import secrets
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Self
from urllib.parse import quote

from filelock import FileLock, Timeout

from faceleaf.errors import SetupError
from faceleaf.local import certificates
from faceleaf.local.kafka_server import KafkaServer
from faceleaf.local.ports import HOST, free_port
from faceleaf.local.redis_server import RedisServer
from faceleaf.local.server import Server, start_together, write_private

ACCOUNTS = ("admin", "worker", "gateway", "app")
_PLAIN_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule"


class SecureCluster(ExitStack):
    """Runs the servers of `faceleaf local --secure-cluster`, and writes a settings file for each of `ACCOUNTS`.

    In Kafka only `admin` may do anything until it grants ACLs. In Redis, `worker` and `gateway` have `redis_rule`, and
    `app` has no account. The data outlives a run. The ports, passwords and certificates are new each time.
    """

    def __init__(self, directory: str | Path, redis_rule: str) -> None:
        super().__init__()
        self.directory = Path(directory).absolute()
        self._authority, self._certificate = self.directory / "ca.pem", self.directory / "server.pem"
        self._passwords = {account: secrets.token_hex(16) for account in ACCOUNTS}
        self._redis_rules = {"admin": "~* &* +@all", "worker": redis_rule, "gateway": redis_rule}
        controllers = {number: f"{HOST}:{free_port()}" for number in (1, 2, 3)}
        self.brokers = [self._broker(number, controllers) for number in controllers]
        self.redis = self._redis()

    def __enter__(self) -> Self:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as undo:
            undo.callback(self.close)
            try:  # before any file is replaced
                self.enter_context(FileLock(self.directory / "lock", timeout=0, mode=0o600))
            except Timeout:
                raise SetupError(
                    f"another cluster is running in {self.directory}; stop it or choose another folder"
                ) from None
            certificates.issue(self._authority, self._certificate)
            for account in ACCOUNTS:
                write_private(self.directory / f"{account}.toml", self._settings_file(account))
            start_together(self._servers)
            self.callback(self.redis.stop)
            # A clean stop hands the partitions to other brokers, and the last ones would wait for that in vain.
            for broker in self.brokers:
                self.callback(broker.kill)
            undo.pop_all()
        return self

    def check(self) -> None:
        """Raise if a server has ended."""
        for server in self._servers:
            server.check()

    @property
    def _servers(self) -> list[Server]:
        return [self.redis, *self.brokers]

    def _broker(self, number: int, controllers: dict[int, str]) -> KafkaServer:
        port = free_port()
        users = " ".join(f'user_faceleaf-{account}="{password}"' for account, password in self._passwords.items())
        itself = f'username="faceleaf-admin" password="{self._passwords["admin"]}"'
        properties = {
            "node.id": number,
            "controller.quorum.voters": ",".join(f"{voter}@{address}" for voter, address in controllers.items()),
            "listeners": f"SASL_SSL://{HOST}:{port},CONTROLLER://{controllers[number]}",
            "listener.security.protocol.map": "SASL_SSL:SASL_SSL,CONTROLLER:SASL_SSL",
            "inter.broker.listener.name": "SASL_SSL",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "sasl.mechanism.controller.protocol": "PLAIN",
            **{
                f"listener.name.{listener}.plain.sasl.jaas.config": f"{_PLAIN_LOGIN} required {itself} {users};"
                for listener in ("sasl_ssl", "controller")
            },
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._certificate,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self._authority,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:faceleaf-admin",
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
            "auto.create.topics.enable": False,
            # Kafka's defaults suit larger machines, and only make the start slower here.
            "offsets.topic.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
        }
        # The same at every start, so that a first start that was cut short leaves no brokers of different clusters.
        cluster_id = base64.urlsafe_b64encode(uuid.uuid5(uuid.NAMESPACE_URL, self.directory.as_uri()).bytes)
        folder = self.directory / f"broker-{number}"
        return KafkaServer(folder, port, properties=properties, cluster_id=cluster_id.decode().rstrip("="))

    def _redis(self) -> RedisServer:
        port = free_port()
        users = [f"faceleaf-{name} on >{self._passwords[name]} {rule}" for name, rule in self._redis_rules.items()]
        options = {
            "port": 0,
            "tls-port": port,
            "tls-cert-file": _quoted(self._certificate),
            "tls-key-file": _quoted(self._certificate),
            "tls-auth-clients": False,
            "user": ["default off", *users],
        }
        return RedisServer(self.directory / "redis", port, options=options)

    def _settings_file(self, account: str) -> str:
        user, password = f"faceleaf-{account}", self._passwords[account]
        settings: dict[str, str | Path] = {
            "kafka": ",".join(broker.bootstrap for broker in self.brokers),
            "kafka_security_protocol": "SASL_SSL",
            "kafka_sasl_mechanism": "PLAIN",
            "kafka_username": user,
            "kafka_password": password,
            "kafka_ca_file": self._authority,
        }
        if account in self._redis_rules:
            trust = quote(str(self._authority))
            settings["redis"] = f"rediss://{user}:{password}@{HOST}:{self.redis.port}?ssl_ca_certs={trust}"
        return "".join(f"{name} = {_quoted(value)}\n" for name, value in settings.items())


def _quoted(value: str | Path) -> str:
    """As TOML and redis.conf both read it."""
    return json.dumps(str(value), ensure_ascii=False)
