"""Kafka clients with Faceleaf's defaults, and Kafka's errors as Faceleaf's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import AuthorizationError, KafkaError

from faceleaf.errors import Unavailable
from faceleaf.settings import Settings

REQUEST_TIMEOUT_MS = 10_000


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except AuthorizationError as error:
        raise Unavailable(f"Kafka denied access ({error}); `faceleaf create --print-topics` lists the rights") from None
    except KafkaError as error:
        raise Unavailable(f"Kafka at {settings.kafka} failed: {error}") from None


def admin(settings: Settings) -> KafkaAdminClient:
    return _open(KafkaAdminClient, settings, {})


def producer(settings: Settings, **options: Any) -> KafkaProducer:
    defaults = {
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "batch_size": 256 * 1024,
        "max_block_ms": 5000,
        "metadata_max_age_ms": 30_000,
    }
    return _open(KafkaProducer, settings, defaults | options)


def close_producer(producer: KafkaProducer, seconds: float = 2) -> None:
    """Give unsent records a moment, then close regardless: `close` alone stays open if its flush times out."""
    with suppress(KafkaError):
        producer.flush(seconds)
    with suppress(KafkaError):
        producer.close(timeout=0)


def consumer(settings: Settings, **options: Any) -> KafkaConsumer:
    defaults = {
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
        "metadata_max_age_ms": 5000,
        "fetch_max_wait_ms": 200,
        "retry_backoff_ms": 20,
        # A poll must take all that was fetched: a partition with leftovers sits out the others' next long poll.
        "max_poll_records": 1_000_000,
        "fetch_max_bytes": 8 * 2**20,
    }
    return _open(KafkaConsumer, settings, defaults | options)


def _open(kind: type, settings: Settings, options: dict[str, Any]) -> Any:
    try:
        return kind(**_connection(settings) | options)
    except (KafkaError, ValueError) as error:
        raise Unavailable(
            f"cannot connect to Kafka at {settings.kafka} ({error}); check FACELEAF_KAFKA and the sign-in settings"
        ) from None


def _connection(settings: Settings) -> dict[str, Any]:
    files = {
        "ssl_cafile": settings.kafka_ca_file,
        "ssl_certfile": settings.kafka_cert_file,
        "ssl_keyfile": settings.kafka_key_file,
    }
    return {
        "bootstrap_servers": [server.strip() for server in settings.kafka.split(",")],
        "client_id": "faceleaf",
        "bootstrap_timeout_ms": 5000,
        "request_timeout_ms": REQUEST_TIMEOUT_MS,
        "reconnect_backoff_max_ms": 1000,
        "security_protocol": settings.kafka_security_protocol,
        "sasl_mechanism": settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password and settings.kafka_password.get_secret_value(),
        **{name: str(path) for name, path in files.items() if path},
        **settings.kafka_options,
    }
