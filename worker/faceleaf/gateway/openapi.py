"""The OpenAPI document, from the endpoints' declarations and the protocol's own types."""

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
_VECTOR = {
    "description": "Numbers, or their little-endian float32 bytes: base64 in JSON, `bin` in msgpack.",
    "anyOf": [{"type": "array", "items": {"type": "number"}}, {"type": "string"}, {"type": "null"}],
}
_THUMBNAIL = {"description": "A JPEG of at most 8 KiB: base64 in JSON, `bin` in msgpack.", "type": ["string", "null"]}
_FILE = {"type": "string", "format": "binary"}


def document(endpoints: Sequence[Endpoint]) -> Schema:
    shapes = [Failure]
    for each in endpoints:
        shapes += _choices([each.query, each.body, each.messages, each.form, each.answer])
    schemas, components = msgspec.json.schema_components(
        shapes, schema_hook=_of_model, ref_template="#/components/schemas/{name}"
    )
    _describe_messages(components)
    writer = _Writer(dict(zip(shapes, schemas, strict=True)), components)
    paths: dict[str, Schema] = {}
    for each in endpoints:
        paths.setdefault(each.path, {})[each.method.lower()] = writer.operation(each)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Faceleaf",
            "version": version("faceleaf"),
            "description": "1:N face search over HTTP. Times are epoch milliseconds. Any JSON body may be msgpack.",
        },
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": {
                str(status): {"description": text, "content": {"application/json": {"schema": schemas[0]}}}
                for status, text in _ERRORS.items()
            },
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


class _Writer:
    """Writes the operations of the OpenAPI document, and gathers the schemas that they share."""

    def __init__(self, schemas: dict[Any, Schema], components: dict[str, Schema]) -> None:
        self._schemas, self._components = schemas, components

    def operation(self, declared: Endpoint) -> Schema:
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
            "parameters": self._parameters(declared),
            "responses": {str(declared.status): self._success(declared)}
            | {str(status): {"$ref": f"#/components/responses/{status}"} for status in _ERRORS},
        }
        if content := self._bodies(declared):
            operation["requestBody"] = {"required": True, "content": content}
        return operation

    def _parameters(self, declared: Endpoint) -> list[Schema]:
        parameters = []
        if declared.path.startswith(GALLERY):
            name = {"type": "string", "pattern": GALLERY_NAME}
            parameters.append({"name": "gallery", "in": "path", "required": True, "schema": name})
        if declared.query:
            query = self._components[declared.query.__name__]
            parameters += [
                {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
                for name, schema in query["properties"].items()
            ]
        return parameters

    def _bodies(self, declared: Endpoint) -> Schema:
        content = {}
        body: Any = declared.body or (*declared.messages, [*declared.messages])
        if declared.body or declared.messages:
            content = {f"application/{media}": {"schema": self._one_of(body)} for media in ("json", "msgpack")}
        if declared.form:
            form = self._components[declared.form.__name__]
            most = declared.most_photos
            photo = _FILE if most == 1 else {"type": "array", "items": _FILE, "maxItems": most}
            whole = {"properties": form["properties"] | {"photo": photo}, "required": [*form["required"], "photo"]}
            content["multipart/form-data"] = {"schema": form | whole}
        return content

    def _success(self, declared: Endpoint) -> Schema:
        content = {"application/json": {"schema": self._one_of(declared.answer)}} if declared.answer else {}
        if declared.other_media:
            content[declared.other_media] = {"schema": {"type": "string"}}
        return {"description": "Done."} | ({"content": content} if content else {})

    def _one_of(self, given: Any) -> Schema:
        """A tuple gives alternatives, and a list an array of any of its entries."""
        if isinstance(given, list):
            return {"type": "array", "items": self._one_of(tuple(given))}
        if not isinstance(given, tuple):
            return self._schemas[given]
        return {"anyOf": list(map(self._one_of, given))} if len(given) > 1 else self._one_of(given[0])


def _choices(given: Any) -> list[Any]:
    if isinstance(given, tuple | list):
        return [shape for each in given for shape in _choices(each)]
    return [given] if given else []


def _describe_messages(components: dict[str, Schema]) -> None:
    """What the protocol checks in code, and its types leave open."""
    for kinds in (events.KINDS, requests.KINDS):
        for place, (op, kind) in enumerate(kinds.items()):
            schema = components[kind.__name__]
            schema["properties"]["op"] = {"enum": [op] if place else [op, None]}
            if place:  # the first is the default
                schema["required"] = [*schema["required"], "op"]
    for schema in components.values():
        properties = schema.get("properties", {})
        properties |= {
            name: its for name, its in (("vector", _VECTOR), ("thumbnail", _THUMBNAIL)) if name in properties
        }


def _of_model(kind: type) -> Schema:
    if issubclass(kind, BaseModel):
        return kind.model_json_schema(mode="serialization")
    raise NotImplementedError
