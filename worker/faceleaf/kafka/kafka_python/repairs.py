"""Workarounds for bugs in kafka-python 3.0. No other file touches its private parts.

tests/kafka/test_kafka_python_bugs.py shows each bug, so a workaround can go when its test there fails.
"""

import time
from contextlib import suppress
from math import inf
from typing import Any

from kafka import KafkaConsumer, KafkaProducer
from kafka.coordinator.consumer import ConsumerCoordinator
from kafka.errors import (
    CorruptRecordError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    NodeNotReadyError,
    RequestTimedOutError,
    SaslAuthenticationFailedError,
    UnsupportedSaslMechanismError,
)
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.metadata import MetadataRequest
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint

from faceleaf.kafka import timeouts

_SETUP_TIMEOUTS = ("socket_connection_setup_timeout_ms", "socket_connection_setup_timeout_max_ms")
UNREADABLE_NAME = "\N{REPLACEMENT CHARACTER}"
_AVOID_SECONDS = 60.0

# By host and port, and for all clients of the process, since one that has failed is replaced.
timed_out_at: dict[tuple[str, int], float] = {}


def is_authentication_failure(error: Exception | None) -> bool:
    """Of either side: the broker refused us, or we its certificate."""
    is_refused = isinstance(error, SaslAuthenticationFailedError | UnsupportedSaslMechanismError)
    return is_refused or "certificate verify failed" in str(error)


def _has_timed_out(broker: Any) -> bool:
    return time.monotonic() - timed_out_at.get((broker.host, broker.port), -inf) < _AVOID_SECONDS


def _note_timeout(broker: Any, error: Exception) -> None:
    if isinstance(error, RequestTimedOutError | KafkaTimeoutError) or "timed out" in str(error):
        timed_out_at[broker.host, broker.port] = time.monotonic()


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    """While it bootstraps, kafka-python retries a failed authentication, only logs why, and then reports a timeout.

    It also spends all of its time on one frozen server, and later goes back to it for what any broker could answer.
    """

    def __init__(self, net: NetworkSelector, **configs: Any) -> None:
        super().__init__(net, **configs)
        self.refusal: Exception | None = None
        self.is_opening = True
        self._greeted: set[tuple[str, int]] = set()  # the addresses that have answered this client
        self._untried = {server.node_id: server for server in self.cluster.bootstrap_brokers()}

    def get_connection(self, node_id: Any, timeout_ms: float | None = None, **options: Any) -> Any:
        if self.is_opening:
            if self.refusal and is_authentication_failure(self.refusal):
                raise self.refusal
            if timeout_ms and self._untried:
                timeout_ms = self._take_turn(node_id, timeout_ms)
        is_new = node_id not in self._conns
        connection = super().get_connection(node_id, timeout_ms, **options)
        if is_new:
            broker = self.cluster.broker_metadata(node_id)
            connection.close_future.add_errback(_note_timeout, broker)
            connection.init_future.add_callback(self._note_greeting, broker)
        if self.is_opening:
            connection.init_future.add_errback(self._note, connection)
        return connection

    def least_loaded_node(self) -> Any:
        chosen = super().least_loaded_node()
        likely = [broker for broker in self.cluster.brokers() if not _has_timed_out(broker)]

        def rank(broker: Any) -> tuple[int, bool, bool]:
            connection = self._conns.get(broker.node_id)
            load = len(connection.in_flight_requests) + bool(connection.paused) if connection else 0
            return load, (broker.host, broker.port) not in self._greeted, broker.node_id != chosen

        best = min((broker for broker in likely if not self.connection_delay(broker.node_id)), key=rank, default=None)
        return chosen if chosen is None or best is None else best.node_id

    def _note_greeting(self, broker: Any, _: object) -> None:
        """A sound broker lets writes time out too, while it waits for a frozen replica."""
        timed_out_at.pop((broker.host, broker.port), None)
        self._greeted.add((broker.host, broker.port))

    def _take_turn(self, node_id: Any, timeout_ms: float) -> float:
        """A short turn for each bootstrap server, and the rest of the time for the last."""
        likely = [node for node, server in self._untried.items() if not _has_timed_out(server)]
        if node_id not in (likely or self._untried):
            raise NodeNotReadyError(node_id)
        del self._untried[node_id]
        return min(timeout_ms, timeouts.CONNECT_ONE * 1000) if self._untried else timeout_ms

    def _note(self, connection: Any, error: Exception) -> None:
        was_greeted = connection.broker_version_data is not self.broker_version_data
        # A broker hangs up as it refuses a password, and kafka-python drops what arrives together with the hang-up.
        if isinstance(error, KafkaConnectionError) and connection.sasl_enabled and was_greeted:
            error = SaslAuthenticationFailedError("Authentication failed: the broker hung up during it")
        # The first, since the last attempt is cut short by the deadline.
        if self.refusal is None or is_authentication_failure(error):
            self.refusal = error


class Network:
    """Makes one client's network, and keeps hold of it: a client that fails to open leaves its thread running."""

    def __init__(self) -> None:
        self._connections: _Connections | None = None
        self._client: KafkaNetClient | None = None

    def __call__(self, **configs: Any) -> KafkaNetClient:
        selector = NetworkSelector(**configs)
        # The clients take no option for this, and the default is twice a request's time.
        setup = dict.fromkeys(_SETUP_TIMEOUTS, configs["request_timeout_ms"])
        self._connections = _Connections(selector, **configs | setup)
        # kafka-python takes this option and does not pass it on, so a deleted topic would come back with defaults.
        self._connections.cluster.config["allow_auto_create_topics"] = False
        self._client = KafkaNetClient(selector, self._connections)
        return self._client

    def opened(self) -> None:
        assert self._connections
        self._connections.is_opening = False

    def topic_names(self) -> list[str]:
        """`list_topics` also turns every partition into a dict, which takes most of its time."""
        connections = self._connections
        assert connections

        async def ask() -> Any:
            return await connections.send(MetadataRequest(topics=None, allow_auto_topic_creation=False))

        return [topic.name for topic in connections.run(ask).topics]

    def brokers(self) -> list[tuple[str, int]]:
        """As of the last metadata."""
        assert self._connections
        return [(broker.host, broker.port) for broker in self._connections.cluster.brokers()]

    def broker_version(self) -> tuple[int, ...]:
        """As inferred from the requests that the broker supports."""
        assert self._connections
        return tuple(self._connections.broker_version or ())

    def topic_id(self, name: str) -> object:
        """As of the last metadata, or None."""
        assert self._connections
        return self._connections.cluster.topic_id(name)

    def unauthorized_topics(self) -> set[str]:
        """As of the last metadata. A consumer only logs them."""
        assert self._connections
        return set(self._connections.cluster.unauthorized_topics)

    def abandon(self) -> Exception | None:
        """Returns why the brokers could not be reached."""
        if self._client is None or self._connections is None:
            return None
        self._client.close()
        return self._connections.refusal


def abort(producer: KafkaProducer) -> None:
    """Fail unsent records and close. `close` starts with a flush, whose timeout leaves the sender running."""
    producer._sender.force_close()
    producer._sender.join(timeouts.REQUEST)
    with suppress(KafkaError):
        producer.close(timeout=0)


def drop_corrupt_fetch(consumer: KafkaConsumer) -> list[str]:
    """Returns its topic. The next poll would spin on it for ever; now that fetches it again."""
    if not (fetch := consumer._fetcher._next_partition_records):
        return []
    fetch.drain()
    return [fetch.topic_partition.topic]


class _LenientBuffer(bytearray):
    """Its slices decode to `UNREADABLE_NAME` where they would raise."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        try:
            return super().decode(encoding, errors)
        except UnicodeDecodeError:
            return UNREADABLE_NAME


read_record_strictly = DefaultRecordBatch._read_msg


def _decode_32_bits(buffer: bytearray, position: int) -> tuple[int, int]:
    """A varint as a broker reads it, which drops any higher bits."""
    number, position = decode_varint(buffer, position)
    return (number | -(2**31) if number < 0 else number & 2**31 - 1), position


def _read_record(batch: Any) -> Any:
    """kafka-python takes things that brokers allow for corruption, and never gets past them.

    They are a header name that is not UTF-8, a high bit in a record's unused attributes, and a length past 32 bits.
    It also trusts the producer's numbering of the records, which brokers do not check.
    """
    try:
        record = read_record_strictly(batch)
    except (ValueError, IndexError, CorruptRecordError):
        if not isinstance(batch._buffer, _LenientBuffer):
            batch._buffer = _LenientBuffer(batch._buffer)
        _, attributes_at = decode_varint(batch._buffer, batch._pos)
        batch._buffer[attributes_at] = 0
        record = read_record_strictly(batch, _decode_32_bits)
    if batch._num_records == batch.last_offset_delta + 1:  # or else compaction has removed some
        record._offset = batch.base_offset + batch._next_record_index
    return record


DefaultRecordBatch._read_msg = _read_record

note_metadata_strictly = ConsumerCoordinator._handle_metadata_update


def _note_metadata(coordinator: Any, cluster: Any) -> None:
    """While a topic is forbidden, kafka-python raises here, where nobody hears it, and misses changes to others."""
    forbidden, cluster.unauthorized_topics = cluster.unauthorized_topics, set()
    try:
        note_metadata_strictly(coordinator, cluster)
    finally:
        cluster.unauthorized_topics = forbidden


ConsumerCoordinator._handle_metadata_update = _note_metadata
