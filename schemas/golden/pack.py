"""Writes each golden message again as msgpack. Run it after changing a .json file here."""

import base64
import json
from pathlib import Path

import msgpack


def with_bytes(fields):
    return fields | {"vector": base64.b64decode(fields["vector"])} if isinstance(fields.get("vector"), str) else fields


for path in Path(__file__).parent.glob("*/*.json"):
    path.with_suffix(".msgpack").write_bytes(msgpack.packb(json.loads(path.read_bytes(), object_hook=with_bytes)))
