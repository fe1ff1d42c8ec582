"""A record's value: msgpack or JSON, holding one message or an array of them."""

import codecs
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack
import msgspec

from faceleaf import limits
from faceleaf.errors import Malformed, TooLarge

# Header names follow Spring Kafka.
REPLY_TOPIC = "kafka_replyTopic"
REPLY_PARTITION = "kafka_replyPartition"
CORRELATION_ID = "kafka_correlationId"

_LONGEST_CORRELATION_ID = 1024
_BEFORE_JSON = b" \t\r\n\xef\xbb\xbf"
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_FIRST_MSGPACK_MAP = 0x80  # no msgpack map or array starts with a lower byte
_REGISTRY_PREFIX = 5  # bytes: a zero, and the schema's number
_CONNECT_ENVELOPE = {"schema", "payload"}  # what Kafka Connect's JsonConverter writes by default
_USE_JSON_CONVERTER = "in Kafka Connect, set value.converter=org.apache.kafka.connect.json.JsonConverter"
_NO_VALUE = (
    "the record has no value; to remove a face, send a `delete` event. "
    "Debezium sends such a tombstone after each delete, unless tombstones.on.delete=false"
)
_UNREADABLE = "the record is neither one msgpack value nor a JSON object or array"


class Decoded(NamedTuple):
    messages: list[Any]
    is_array: bool


def is_json(value: bytes | None) -> bool:
    """Whether to answer in JSON, which is also the choice for a record that is in neither encoding."""
    return not value or value[0] < _FIRST_MSGPACK_MAP or value.startswith(_BYTE_ORDER_MARKS)


def correlation(headers: Sequence[tuple[str, bytes | None]]) -> list[tuple[str, bytes]]:
    """The header that ties an answer to the record which has these, if it has a usable one."""
    ids = [value for name, value in headers if name == CORRELATION_ID and value is not None]
    return [(CORRELATION_ID, value) for value in ids if len(value) <= _LONGEST_CORRELATION_ID][-1:]


def decode(value: bytes | None) -> Decoded:
    """Parse leniently and leave checking to each message, so that one NaN or bad string spoils no neighbour."""
    if not value:
        raise Malformed(_NO_VALUE)
    if len(value) > limits.MAX_RECORD_BYTES:
        raise TooLarge(f"the record has {len(value):,} bytes; the limit is {limits.MAX_RECORD_BYTES:,}")
    parsed = _from_json(_json_in(value)) if is_json(value) else _from_msgpack(value)
    if type(parsed) is dict and parsed.keys() == _CONNECT_ENVELOPE and (parsed := parsed["payload"]) is None:
        raise Malformed(_NO_VALUE)
    if not isinstance(parsed, list):
        return Decoded([parsed], is_array=False)
    if len(parsed) > limits.MAX_ARRAY:
        raise TooLarge(f"the array has {len(parsed):,} messages; the limit is {limits.MAX_ARRAY:,}")
    return Decoded(parsed, is_array=True)


def encode(message: Any, as_json: bool = False) -> bytes:
    return msgspec.json.encode(message) if as_json else msgspec.msgpack.encode(message)


def _json_in(value: bytes) -> bytes:
    """The JSON object or array in a value that is not msgpack, or else what the sender has to change."""
    if value.startswith((b"{\0", b"[\0", b"\0{\0", b"\0[\0", *_BYTE_ORDER_MARKS[1:])):
        raise Malformed("the record is UTF-16 text; send JSON as UTF-8")
    is_from_registry = value[0] == 0 and len(value) > _REGISTRY_PREFIX
    text = value[_REGISTRY_PREFIX:] if is_from_registry else value
    if text.lstrip(_BEFORE_JSON).startswith((b"{", b"[")):
        return text
    if is_from_registry:
        raise Malformed(
            f"the record has a schema registry's prefix, and then Avro or Protobuf; send JSON: {_USE_JSON_CONVERTER}"
        )
    if value.startswith(b"Struct{"):
        raise Malformed(f"the record is a struct that StringConverter printed; {_USE_JSON_CONVERTER}")
    if value.startswith((b'"{', b'"[')):
        raise Malformed("the record is JSON that was encoded twice; give the serializer the object, not its JSON text")
    raise Malformed(_UNREADABLE)


def _from_json(value: bytes) -> Any:
    try:
        return json.loads(value.decode("utf-8-sig", "surrogateescape"))
    except RecursionError:
        raise TooLarge("the JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(f"the record is not valid JSON: {error}") from None


def _from_msgpack(value: bytes) -> Any:
    try:
        return msgpack.unpackb(
            value,
            unicode_errors="surrogateescape",
            strict_map_key=False,
            max_array_len=limits.MAX_NESTED_ARRAY,
            max_map_len=limits.MAX_NESTED_ARRAY,
        )
    except msgpack.StackError:
        raise TooLarge("the msgpack is nested too deeply") from None
    except (ValueError, TypeError) as error:
        if "max_array_len" in str(error) or "max_map_len" in str(error):
            raise TooLarge(f"an array or map in the record has over {limits.MAX_NESTED_ARRAY:,} entries") from None
        raise Malformed(_UNREADABLE) from None
