"""A Kafka and a Redis as a careful administrator runs them: TLS, authentication, and no ACL that was not granted."""

import base64
import json
import time
from pathlib import Path
from urllib.parse import quote

import trustme
from cryptography.hazmat.primitives import serialization as forms
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka.net.sasl.oauth import AbstractTokenProvider

from faceleaf.local import KafkaServer, RedisServer, free_port

SECRET = "Zq7hush"  # a part of every password, so that one search finds any leak
MECHANISMS = {
    "worker": "SCRAM-SHA-512",
    "searcher": "SCRAM-SHA-256",
    **dict.fromkeys(("camera", "monitor", "restorer", "gateway", "keeper", "configurer", "sender"), "PLAIN"),
}
TOKEN = {"kafka_sasl_mechanism": "OAUTHBEARER", "kafka_token_provider": "tests.security.locked:UnsignedToken"}

_JAAS = "org.apache.kafka.common.security"


def password(user):
    return f"{SECRET}/{user}#?@:{SECRET}"


class Certificates:
    """An authority of the tests' own. The servers' certificate is for `host` alone."""

    def __init__(self, folder: Path, host="127.0.0.1"):
        authority = trustme.CA()
        self.authority, self.other_authority = folder / "ca.pem", folder / "other-ca.pem"
        authority.cert_pem.write_to_path(self.authority)
        trustme.CA().cert_pem.write_to_path(self.other_authority)
        self.server, self.client = folder / "server.pem", folder / "client.pem"
        _write_key_and_chain(authority.issue_cert(host), self.server)
        _write_key_and_chain(authority.issue_cert("client.test"), self.client)


def _write_key_and_chain(leaf, path):
    key = forms.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())  # Java's only form
    path.write_bytes(pkcs8 + leaf.cert_chain_pems[0].bytes())


class UnsignedToken(AbstractTokenProvider):
    """What Kafka's built-in OAUTHBEARER validator takes."""

    seconds = 600

    def token(self):
        parts = {"alg": "none"}, {"sub": "oauth", "exp": time.time() + self.seconds}
        return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class LockedKafka(KafkaServer):
    """`port` is the administrator's, `sasl_port` takes passwords, and `mutual_port` takes client certificates."""

    def __init__(self, folder, certificates):
        super().__init__(folder)
        self.certificates, self.sasl_port, self.mutual_port = certificates, free_port(), free_port()
        users = " ".join(f'user_{user}="{password(user)}"' for user, kind in MECHANISMS.items() if kind == "PLAIN")
        modules = {
            "plain": f"plain.PlainLoginModule required {users}",
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
        }
        ports = {"PLAINTEXT": self.port, "SASL_SSL": self.sasl_port, "SSL": self.mutual_port}
        self.properties = {
            "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
            "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ports)]),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.authority,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            **{f"listener.name.sasl_ssl.{name}.sasl.jaas.config": f"{_JAAS}.{text};" for name, text in modules.items()},
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": True,  # Kafka's default
        }

    def add_scram_users(self):
        with KafkaAdminClient(bootstrap_servers=self.bootstrap) as admin:
            admin.alter_user_scram_credentials(
                [
                    UserScramCredentialUpsertion(user, ScramMechanism[kind.replace("-", "_")], password(user), 4096)
                    for user, kind in MECHANISMS.items()
                    if kind != "PLAIN"
                ]
            )

    def credentials(self, user):
        return {
            "kafka": f"127.0.0.1:{self.sasl_port}",
            "kafka_security_protocol": "SASL_SSL",
            "kafka_sasl_mechanism": MECHANISMS[user],
            "kafka_username": user,
            "kafka_password": password(user),
            "kafka_ca_file": self.certificates.authority,
        }


class LockedRedis(RedisServer):
    def __init__(self, folder, certificates, options=None, sentinel=False):
        super().__init__(folder, sentinel=sentinel)
        self.certificates = certificates
        self.options = {
            "port": 0,
            "tls-port": self.port,
            "tls-cert-file": certificates.server,
            "tls-key-file": certificates.server,
            "tls-ca-cert-file": certificates.authority,
            "tls-auth-clients": False,
            "tls-replication": True,
            "user": ["default off", f"admin on >{password('admin')} ~* &* +@all"],
            **(options or {}),
        }

    def url_of(self, user):
        account = f"{user}:{quote(password(user), safe='')}"
        return f"rediss://{account}@127.0.0.1:{self.port}?ssl_ca_certs={self.certificates.authority}"


class Sheet:
    """An administrator who follows the output of `create --print-topics` to the letter."""

    def __init__(self, gallery):
        self._gallery = gallery
        self._sections = gallery.run("create", "--print-topics", "--partitions", 2).stdout.strip().split("\n\n")

    def make_topics(self):
        lines, admin = self._lines("Topics"), self._gallery.kafka_admin
        for words in lines:
            configs = dict(config.split("=") for config in _values(words, "--config"))
            (name,), (partitions,) = _values(words, "--topic"), _values(words, "--partitions")
            admin.create_topics({name: {"num_partitions": int(partitions), "configs": configs}})
        admin.wait_for_topics(_values(words, "--topic")[0] for words in lines)

    def grant(self, user, role):
        acls = [acl for words in self._lines(f"ACLs of a {role}") for acl in acls_of(user, words)]
        self._gallery.kafka_admin.create_acls(acls)

    def add_redis_user(self, redis, user, *notes):
        """`notes` are words from the comments whose additions the user gets too."""
        rule, *comments = self._lines("Redis rule")
        rule += [word for comment in comments if set(notes) & set(comment) for word in comment if word[0] == "+"]
        redis.execute_command("ACL", "SETUSER", user, "on", f">{password(user)}", *rule)

    def _lines(self, title):
        (section,) = (section for section in self._sections if section.startswith(f"# {title}"))
        return [line.split() for line in section.splitlines()[1:]]


def _values(words, flag):
    return [words[at + 1] for at, word in enumerate(words) if word == flag]


def acls_of(user, words):
    """A line for kafka-acls.sh, as the admin client takes it."""
    (operation,), (pattern,) = _values(words, "--operation"), _values(words, "--resource-pattern-type") or ["literal"]
    return [
        ACL(
            f"User:{user}",
            "*",
            ACLOperation[operation.upper().replace("CONFIGS", "_CONFIGS")],
            ACLPermissionType.ALLOW,
            ResourcePattern(ResourceType[kind.upper()], name, ACLResourcePatternType[pattern.upper()]),
        )
        for kind in ("topic", "group")
        for name in _values(words, f"--{kind}")
    ]
