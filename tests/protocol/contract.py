"""The files in schemas/, as a program outside the project would read them."""

import base64
import json
from pathlib import Path

import msgpack
import yaml
from jsonschema import Draft7Validator
from referencing import Registry, Resource

FOLDER = Path(__file__).resolve().parents[2] / "schemas"
SCHEMAS = {path.name: json.loads(path.read_bytes()) for path in FOLDER.glob("*.json")}
REGISTRY = Registry().with_resources((name, Resource.from_contents(schema)) for name, schema in SCHEMAS.items())
ASYNCAPI = yaml.safe_load((FOLDER / "asyncapi.yaml").read_bytes())
ENCODINGS = ("json", "msgpack")


def validator(kind):
    return Draft7Validator(ASYNCAPI["components"]["messages"][kind]["payload"], registry=REGISTRY)


def topic(kind, gallery):
    (address,) = (channel["address"] for channel in ASYNCAPI["channels"].values() if kind in channel["messages"])
    return address.format(gallery=gallery)


def golden(kind, encoding):
    """Record values by name, in the order of their names."""
    return {path.stem: path.read_bytes() for path in sorted((FOLDER / "golden" / kind).glob(f"*.{encoding}"))}


def encode(message, encoding):
    return json.dumps(message).encode() if encoding == "json" else msgpack.packb(message)


def decode(value, encoding):
    """Bytes become base64, so that both encodings meet the same schema."""
    if encoding == "msgpack":
        value = json.dumps(msgpack.unpackb(value), default=lambda raw: base64.b64encode(raw).decode())
    return json.loads(value)
