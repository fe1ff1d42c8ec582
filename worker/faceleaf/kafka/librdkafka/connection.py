"""librdkafka clients with Faceleaf's settings, and librdkafka's errors as Faceleaf's."""

import ctypes
import json
import logging
import os
import ssl
import time
from base64 import urlsafe_b64decode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any
from weakref import WeakSet

from confluent_kafka import KafkaError, KafkaException

from faceleaf.errors import FaceleafError
from faceleaf.kafka import errors, timeouts
from faceleaf.settings import Settings

_PROBE_SECONDS = 0.25
_BACKOFF_SECONDS = 0.05
_OPAQUE_TOKEN_SECONDS = 60  # for which a token is used if it does not say when it expires
_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
_MISSING = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC}
_TOO_LARGE = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
_REFUSED = {
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.POLICY_VIOLATION,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError._UNKNOWN_PARTITION,
}

# Without a logger, librdkafka writes to standard error. What matters reaches callers as errors.
_silence = logging.Logger("librdkafka", logging.CRITICAL + 1)
_handles = WeakSet["Handle"]()


class Handle:
    """One librdkafka producer, consumer or admin client that has reached a broker, and what it last complained of."""

    def __init__(self, kind: Any, settings: Settings, options: dict[str, Any]) -> None:
        self.settings = settings
        self.complaints: list[KafkaError] = []
        complaints = self.complaints  # the callback holds no reference to the client, which ends with its last one

        def complain(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                complaints[:] = [error]

        try:
            self.client = kind(_configuration(settings) | options | {"error_cb": complain, "logger": _silence})
        except KafkaException as error:
            raise errors.cannot_connect(settings, error.args[0].str(), errors.Refused) from None
        _handles.add(self)

    def wait_for_broker(self) -> None:
        deadline = time.monotonic() + timeouts.CONNECT
        self._ask_again_to_connect()
        while True:
            try:
                self.client.cluster_id(timeout=_PROBE_SECONDS)
                return
            except KafkaException:
                self.client.poll(0)
            failure = self._connection_failure()
            if errors.is_final(failure) or time.monotonic() >= deadline:
                self.close()
                raise failure

    def close(self) -> None:
        if (client := vars(self).pop("client", None)) is not None and hasattr(client, "close"):
            client.close()

    def close_within(self, seconds: float) -> None:
        """A consumer's close waits for brokers that may be dead, so it goes on in the background after that."""

        def close() -> None:
            with suppress(KafkaException):
                self.close()

        closing = Thread(target=close, name="faceleaf-consumer-close", daemon=True)
        closing.start()
        closing.join(seconds)

    def _ask_again_to_connect(self) -> None:
        """A consumer's thread may look for a broker before it is given any, and then does not for a second."""
        try:
            self.client.cluster_id(timeout=_BACKOFF_SECONDS * 0.6)  # librdkafka ignores asking within half the backoff
        except KafkaException:
            with suppress(KafkaException):
                self.client.list_topics(timeout=0)

    def _connection_failure(self) -> FaceleafError:
        if not self.complaints:
            return errors.cannot_connect(self.settings, "no broker answered")
        complaint = self.complaints[-1]
        if complaint.code() == KafkaError._AUTHENTICATION:
            return errors.cannot_connect(self.settings, f"Authentication failed: {complaint.str()}", errors.Denied)
        if (
            "certificate verify failed" in complaint.str()
        ):  # librdkafka does not say which, and advises its own settings
            cause = "certificate verify failed: the broker's is from an untrusted authority, or for another host name"
            return errors.cannot_connect(self.settings, cause, errors.Denied)
        return errors.cannot_connect(self.settings, complaint.str())


def translate(settings: Settings, error: KafkaError, topic: str | None = None) -> FaceleafError:
    code, cause = error.code(), error.str()
    if topic and topic not in cause:
        cause = f"{cause}: {topic}"
    if code in _DENIED:
        return errors.denied(f"Authorization failed: {cause}")
    if code in _MISSING and topic:
        return errors.missing_topic(settings, topic)
    if code in _TOO_LARGE:
        return errors.too_large(cause)
    if code in _REFUSED:
        return errors.refused(cause)
    if code in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
        return errors.out_of_range(cause)
    return errors.failed(settings, cause)


@contextmanager
def translated(settings: Settings, topic: str | None = None) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise translate(settings, error.args[0], topic) from None


def _configuration(settings: Settings) -> dict[str, Any]:
    configuration = {
        "bootstrap.servers": ",".join(server.rpartition("://")[2] for server in settings.kafka_servers),
        "client.id": "faceleaf",
        "log_level": 0,
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "socket.nagle.disable": True,
        "socket.keepalive.enable": True,
        "socket.timeout.ms": int(timeouts.REQUEST * 1000),
        "socket.connection.setup.timeout.ms": int(timeouts.REQUEST * 1000),
        "reconnect.backoff.ms": int(_BACKOFF_SECONDS * 1000),
        "reconnect.backoff.max.ms": 1000,
        "topic.metadata.refresh.interval.ms": int(timeouts.METADATA_AGE * 1000),
        "topic.metadata.propagation.max.ms": 2000,
        "security.protocol": settings.kafka_security_protocol,
        "sasl.mechanism": settings.kafka_sasl_mechanism,
        "sasl.username": settings.kafka_username,
        "sasl.password": settings.kafka_password and settings.kafka_password.get_secret_value(),
        "ssl.ca.location": _authorities(settings),
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file or settings.kafka_cert_file,
        "oauth_cb": _token_callback(settings) if settings.kafka_sasl_mechanism == "OAUTHBEARER" else None,
    }
    return {
        name: str(value) if isinstance(value, Path) else value
        for name, value in configuration.items()
        if value is not None
    }


def _token_callback(settings: Settings) -> Callable[[object], tuple[str, float, str, dict[str, str]]]:
    """librdkafka calls it on a thread of its own, at the start and before each token expires."""
    provider = settings.new_token_provider()
    try:
        provider.token()  # librdkafka would wait ten seconds for a provider that fails, and then hide the cause
    except Exception as error:
        raise errors.cannot_connect(settings, f"the kafka_token_provider failed: {error}") from None

    def current_token(_: object) -> tuple[str, float, str, dict[str, str]]:
        token = provider.token()
        return token, _expiry(token), "", dict(provider.extensions() or {})

    return current_token


def _expiry(token: str) -> float:
    """Seconds since the epoch. A provider does not tell, but most tokens are JSON Web Tokens, which do."""
    try:
        return float(json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return time.time() + _OPAQUE_TOKEN_SECONDS


def _authorities(settings: Settings) -> Path | str | None:
    """By default those that Python trusts, as on kafka-python: librdkafka's wheel has an OpenSSL of its own."""
    if settings.kafka_ca_file or "SSL" not in settings.kafka_security_protocol:
        return settings.kafka_ca_file
    system = ssl.get_default_verify_paths()
    return system.cafile or system.capath


def _abandon_inherited() -> None:
    """librdkafka's threads do not survive a fork, so freeing a client in the child would wait for them for ever."""
    for handle in _handles:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(vars(handle).get("client")))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited)
