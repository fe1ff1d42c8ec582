"""A producer that writes Kafka's wire format by hand, for records that neither library will send."""

import socket
import struct

from crc32c import crc32c

CHECKED_FROM = 21  # the byte of a batch at which its checksum begins


def _varint(number):
    rest, encoded = (number << 1) ^ (number >> 63), b""
    while rest > 127:
        encoded, rest = encoded + bytes([rest & 127 | 128]), rest >> 7
    return encoded + bytes([rest])


class Overlong(bytes):
    """Its length goes out with a bit set past the 32 that a broker reads."""


def _sized(data):
    if isinstance(data, int):  # a length alone
        return _varint(data)
    if isinstance(data, Overlong):
        return _varint(len(data) + 2**31) + data
    return _varint(-1) if data is None else _varint(len(data)) + data


def record_batch(records, attributes=0, numbers=None):
    """Each record is (key, value, [(header name, header value)]), all bytes or None. `numbers` are offset deltas."""
    body = b"".join(
        _sized(
            bytes([attributes, 0])
            + _varint(delta)
            + _sized(key)
            + _sized(value)
            + _varint(len(headers))
            + b"".join(_sized(name) + _sized(content) for name, content in headers)
        )
        for delta, (key, value, headers) in zip(numbers or range(len(records)), records, strict=True)
    )
    return sealed(struct.pack(">hiqqqhii", 0, len(records) - 1, 1, 1, -1, -1, -1, len(records)) + body)


def sealed(checked):
    """A batch, from the part that its checksum covers."""
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def connect_raw(settings):
    """To a lone broker without security."""
    host, port = settings.kafka.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


def append_batch(connection, topic, batch, partition=0):
    """One Produce request of version 7. Returns the first record's offset."""
    name = struct.pack(">h", len(topic)) + topic.encode()
    request = struct.pack(">hhihhhii", 0, 7, 1, -1, -1, -1, 30_000, 1) + name
    request += struct.pack(">iii", 1, partition, len(batch))
    connection.sendall(struct.pack(">i", len(request) + len(batch)) + request + batch)
    with connection.makefile("rb") as answers:
        response = answers.read(int.from_bytes(answers.read(4)))
    error_code, offset = struct.unpack_from(">hq", response, 8 + len(name) + 8)
    assert error_code == 0, f"Kafka refused the batch with error {error_code}"
    return offset


def append_raw(settings, topic, records, partition=0, numbers=None):
    with connect_raw(settings) as connection:
        return append_batch(connection, topic, record_batch(records, numbers=numbers), partition)
