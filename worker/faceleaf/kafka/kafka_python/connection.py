"""kafka-python clients with Faceleaf's settings, and kafka-python's errors as Faceleaf's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import kafka.errors as native
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from faceleaf.errors import FaceleafError, SetupError
from faceleaf.kafka import errors, timeouts
from faceleaf.kafka.kafka_python.repairs import Network, is_authentication_failure
from faceleaf.settings import Settings

_CONNECTION_OPTIONS = set.intersection(
    *(set(kind.DEFAULT_CONFIG) for kind in (KafkaAdminClient, KafkaConsumer, KafkaProducer))
)
_TOO_LARGE = (native.MessageSizeTooLargeError, native.RecordListTooLargeError)
_REFUSED = (
    native.InvalidTopicError,
    native.InvalidRecordError,
    native.InvalidTimestampError,
    native.InvalidSessionTimeoutError,
    native.InconsistentGroupProtocolError,
    native.InvalidConfigurationError,
    native.InvalidPartitionsError,
    native.InvalidReplicationFactorError,
    native.InvalidRequestError,
    native.PolicyViolationError,
    native.TopicDeletionDisabledError,
    native.UnsupportedVersionError,
    native.IncompatibleBrokerVersion,
)

# At DEBUG kafka-python logs passwords and vectors, so it must not inherit that level from a program's root logger.
if (_kafka_log := logging.getLogger("kafka")).level == logging.NOTSET:
    _kafka_log.setLevel(logging.WARNING)


def connect(kind: type, settings: Settings, network: Network | None = None, **options: Any) -> Any:
    """A producer, consumer or admin client that has reached a broker."""
    network = network or Network()
    try:
        client = kind(**_configuration(settings) | options, kafka_client=network)
    except (native.KafkaError, ValueError) as error:
        cause = network.abandon() or error
        kind = errors.Denied if is_authentication_failure(cause) else errors.KafkaFailure
        raise errors.cannot_connect(settings, cause, kind) from None
    network.opened()
    return client


def translate(settings: Settings, error: Exception, topic: str | None = None) -> FaceleafError:
    # A refused producer id comes as a plain KafkaError.
    if isinstance(error, native.AuthorizationError) or "ClusterAuthorizationFailed" in str(error):
        return errors.denied(error)
    if isinstance(error, native.UnknownTopicOrPartitionError) and topic:
        return errors.missing_topic(settings, topic)
    if isinstance(error, _TOO_LARGE):
        return errors.too_large(error)
    if isinstance(error, _REFUSED):
        return errors.refused(error)
    if isinstance(error, native.OffsetOutOfRangeError | native.NoOffsetForPartitionError | native.LogTruncationError):
        return errors.out_of_range(error)
    return errors.failed(settings, error)


@contextmanager
def translated(settings: Settings, topic: str | None = None) -> Iterator[None]:
    try:
        yield
    except native.KafkaError as error:
        raise translate(settings, error, topic) from None


def _configuration(settings: Settings) -> dict[str, Any]:
    if unknown := sorted(settings.kafka_options.keys() - _CONNECTION_OPTIONS):  # kafka-python would quote their values
        raise SetupError(f"kafka_options has {', '.join(unknown)}, which is no connection option of kafka-python")
    others = min(len(settings.kafka_servers) - 1, 2)
    files = {
        "ssl_cafile": settings.kafka_ca_file,
        "ssl_certfile": settings.kafka_cert_file,
        "ssl_keyfile": settings.kafka_key_file,
    }
    return {
        "bootstrap_servers": settings.kafka_servers,
        "client_id": "faceleaf",
        "bootstrap_timeout_ms": int((timeouts.CONNECT + timeouts.CONNECT_ONE * others) * 1000),
        "request_timeout_ms": int(timeouts.REQUEST * 1000),
        "reconnect_backoff_max_ms": 1000,
        "security_protocol": settings.kafka_security_protocol,
        "sasl_mechanism": settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password and settings.kafka_password.get_secret_value(),
        "sasl_oauth_token_provider": settings.new_token_provider(),
        **{name: str(path) for name, path in files.items() if path},
        **settings.kafka_options,
    }
