"""The OpenAPI document, from the endpoints' declarations and the protocol's own types.

Client generators turn a union, or a second media type, into code that does not compile or cannot read the answer. So
each body, answer and field has one plain type here. `x-shapes` lists all the shapes of one that has more, and
`x-content` its other media types.
"""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from pydantic import BaseModel

from faceleaf.gateway.authentication import CONSOLE_HEADER, COOKIE
from faceleaf.gateway.endpoints import GALLERY, Endpoint
from faceleaf.protocol import events, requests
from faceleaf.protocol.replies import Failure
from faceleaf.settings import GALLERY_NAME

Schema = dict[str, Any]

_DESCRIPTION = (
    "1:N face search over HTTP. Times are epoch milliseconds. An id or a name may also be sent as an integer, and a "
    "JSON body without a photo as msgpack. A photo may also be the whole body, with its form's fields in the query."
)
_ERRORS = {
    400: "The request is wrong, and the message says how.",
    401: "The key is missing, wrong or revoked.",
    403: "The key's scopes do not allow this, or a sign-in was used from another site.",
    404: "No such gallery, person, face or picture. To a key, a gallery outside its pattern does not exist.",
    408: "The body came too slowly.",
    409: "The gallery refused a change.",
    413: "The body, a photo or a field is past its limit.",
    429: "Too many requests. Retry-After says when to try again.",
    500: "A fault in Faceleaf.",
    503: "Kafka, Redis or the workers cannot serve this now, or the audit record could not be written.",
    504: "No worker answered in time, or the photos took too long to read.",
}
# The protocol's types leave these open, and its code checks them.
_OPEN_FIELDS = {
    "vector": {
        "description": "It may also be sent as little-endian float32 bytes: base64 in JSON, `bin` in msgpack.",
        "type": ["array", "null"],
        "items": {"type": "number"},
    },
    "thumbnail": {"description": "A JPEG of at most 8 KiB, in base64.", "type": ["string", "null"]},
}
_REFERENCE = "#/components/schemas/"
_FILE = {"type": "string", "format": "binary"}
_NULL = {"type": "null"}
_FORMATS = {"integer": "int64", "number": "double"}  # Java would otherwise take 32 bits, which hold no time


def document(endpoints: Sequence[Endpoint]) -> Schema:
    schemas = _Schemas(endpoints)
    paths: dict[str, Schema] = {}
    for each in endpoints:
        paths.setdefault(each.path, {})[each.method.lower()] = _operation(each, schemas)
    failure = {"application/json": {"schema": schemas.of(Failure)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Faceleaf", "version": version("faceleaf"), "description": _DESCRIPTION},
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "responses": {str(status): {"description": text, "content": failure} for status, text in _ERRORS.items()},
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer", "description": "From `faceleaf key add`."},
                "session": {
                    "type": "apiKey",
                    "in": "cookie",
                    "name": COOKIE,
                    "description": f"Over TLS it is __Host-{COOKIE}. All but GET also need {CONSOLE_HEADER}.",
                },
            },
        },
    }


class _Schemas:
    """The JSON Schemas of all types that the endpoints declare."""

    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        types: list[Any] = [Failure]
        for each in endpoints:
            types += filter(None, (each.query, each.body, each.form, each.answer, *each.messages, *each.other_answers))
        self._nested: dict[str, Schema] = {}
        found, components = msgspec.json.schema_components(
            types, schema_hook=self._of_model, ref_template=_REFERENCE + "{name}"
        )
        _describe_messages(components)
        self.components = {name: _plain(schema) for name, schema in (components | self._nested).items()}
        self._by_type = dict(zip(types, map(_plain, found), strict=True))

    def of(self, kind: Any) -> Schema:
        return self._by_type[kind]

    def fields_of(self, kind: type) -> Schema:
        return self.components[self.of(kind)["$ref"].removeprefix(_REFERENCE)]

    def content(self, kind: Any, others: Sequence[Any]) -> Schema:
        """`others` may each come alone or in an array."""
        if not kind:
            return {}
        shapes = [self.of(other) for other in others]
        more = {"x-shapes": [*shapes, {"type": "array", "items": {"anyOf": shapes}}]} if others else {}
        return {"application/json": {"schema": self.of(kind), **more}}

    def _of_model(self, kind: type) -> Schema:
        if not issubclass(kind, BaseModel):
            raise NotImplementedError
        schema = kind.model_json_schema(mode="serialization", ref_template=_REFERENCE + "{model}")
        self._nested |= schema.pop("$defs", {}) | {kind.__name__: schema}
        return {"$ref": _REFERENCE + kind.__name__}


def _operation(declared: Endpoint, schemas: _Schemas) -> Schema:
    summary, _, description = (inspect.getdoc(declared.handler) or "").partition("\n\n")
    scopes = list(dict.fromkeys((*declared.scopes, "manage")))
    needs = "Needs no key." if declared.is_open else f"Scope: {' or '.join(scopes)}."
    operation = {
        "operationId": declared.handler.__name__,
        "tags": [declared.handler.__module__.rpartition(".")[2]],
        "summary": summary,
        "description": f"{description}\n\n{needs}".strip(),
        "security": [] if declared.is_open else [{"key": []}, {"session": []}],
        "x-scopes": [] if declared.is_open else scopes,
        "parameters": _parameters(declared, schemas),
        "responses": {str(declared.status): _success(declared, schemas)}
        | {str(status): {"$ref": f"#/components/responses/{status}"} for status in _ERRORS},
    }
    if declared.body or declared.form:
        operation["requestBody"] = _request_body(declared, schemas)
    return operation


def _parameters(declared: Endpoint, schemas: _Schemas) -> list[Schema]:
    parameters = []
    if declared.path.startswith(GALLERY):
        name = {"type": "string", "pattern": GALLERY_NAME}
        parameters.append({"name": "gallery", "in": "path", "required": True, "schema": name})
    if declared.is_open and declared.method != "GET":
        parameters.append({"name": CONSOLE_HEADER, "in": "header", "required": True, "schema": {"type": "string"}})
    if declared.query:
        query = schemas.fields_of(declared.query)
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": _not_null(schema)}
            for name, schema in query["properties"].items()
        ]
    return parameters


def _request_body(declared: Endpoint, schemas: _Schemas) -> Schema:
    form = {}
    if declared.form:
        options, most = schemas.fields_of(declared.form), declared.most_photos
        properties = {name: _not_null(schema) for name, schema in options["properties"].items()}
        properties["photo"] = _FILE if most == 1 else {"type": "array", "items": _FILE, "maxItems": most}
        whole = {"type": "object", "properties": properties, "required": [*options["required"], "photo"]}
        form = {"multipart/form-data": {"schema": whole}}
    return {"required": True, **_one_media_type(schemas.content(declared.body, declared.messages) | form)}


def _success(declared: Endpoint, schemas: _Schemas) -> Schema:
    other = {declared.other_media: {"schema": _FILE}} if declared.other_media else {}
    return {"description": "Done.", **_one_media_type(schemas.content(declared.answer, declared.other_answers) | other)}


def _one_media_type(content: Schema) -> Schema:
    entries = list(content.items())
    return {name: dict(part) for name, part in (("content", entries[:1]), ("x-content", entries[1:])) if part}


def _describe_messages(components: dict[str, Schema]) -> None:
    for kinds in (events.KINDS, requests.KINDS):
        for place, (op, kind) in enumerate(kinds.items()):
            schema = components[kind.__name__]
            schema["properties"]["op"] = {"enum": [op]}
            if place:  # the first is the default
                schema["required"] = [*schema["required"], "op"]
    for schema in components.values():
        properties = schema.get("properties", {})
        properties |= {name: its for name, its in _OPEN_FIELDS.items() if name in properties}


def _plain(schema: Schema) -> Schema:
    """Returns the schema with one type for each value, which may also be null."""
    plain = {name: value for name, value in schema.items() if name != "default" or value not in (None, [], {})}
    if "properties" in plain:
        plain["properties"] = {name: _plain(its) for name, its in plain["properties"].items()}
    if entries := plain.pop("prefixItems", None):  # a tuple
        plain["items"] = entries[0]
    plain |= {
        name: _plain(its) for name in ("items", "additionalProperties") if isinstance(its := plain.get(name), dict)
    }
    if "enum" in plain:
        plain.setdefault("type", "string")
    if choices := plain.pop("anyOf", None):
        # Of `str | int` or `int | float`, the first is what the gateway answers with.
        first = _plain(next(choice for choice in choices if choice != _NULL))
        if _NULL not in choices:
            return plain | first
        if "$ref" in first or "enum" in first or "type" not in first:
            return plain | {"anyOf": [first, _NULL]}
        return plain | first | {"type": [first["type"], "null"]}
    return plain | ({"format": _FORMATS[kind]} if (kind := str(plain.get("type"))) in _FORMATS else {})


def _not_null(schema: Schema) -> Schema:
    """For a field of a query or a form, which has no null."""
    if "anyOf" in schema:
        return {name: value for name, value in schema.items() if name != "anyOf"} | dict(schema["anyOf"][0])
    return schema | {"type": schema["type"][0]} if isinstance(schema.get("type"), list) else schema
