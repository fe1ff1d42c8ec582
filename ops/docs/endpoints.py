"""The HTTP reference, from the gateway's OpenAPI document."""

import json

from benchmarks.report import table
from faceleaf.gateway import openapi
from faceleaf.gateway.routes import ENDPOINTS

DOCUMENT = openapi.document(ENDPOINTS)

_NULL = {"type": "null"}
_SECTIONS = {
    "events": "Sending faces",
    "search": "Searching",
    "alerts": "Alerts and verdicts",
    "feeds": "Rejections",
    "people": "People",
    "rules": "Alert rules",
    "visits": "Visits",
    "visitors": "Unknown visitors",
    "cameras": "Cameras",
    "pictures": "Pictures",
    "audit": "The audit log",
    "service": "Galleries, sessions and probes",
}


def reference():
    sections = {tag: [f"## {title}"] for tag, title in _SECTIONS.items()}
    used = {}
    for path, methods in DOCUMENT["paths"].items():
        for method, operation in methods.items():
            sections[operation["tags"][0]].append(_entry(method, path, operation, used))
    objects = table(["Object", "Fields"], ([name, used[name]] for name in sorted(used)))
    return "\n\n".join([*(part for parts in sections.values() for part in parts), "## Objects", objects])


def _entry(method, path, operation, used):
    lines = []
    if query := {each["name"]: each for each in operation["parameters"] if each["in"] == "query"}:
        shape = {
            "properties": {name: each["schema"] for name, each in query.items()},
            "required": [name for name, each in query.items() if each["required"]],
        }
        lines.append(f"- Query: {_fields(shape, used)}")
    bodies = _content(operation.get("requestBody", {}))
    if body := bodies.get("application/json"):
        lines.append(f"- Body: {_shapes(body, used)}")
    if form := bodies.get("multipart/form-data"):
        lines.append(f"- Multipart form: {_fields(form['schema'], used)}")
    status, success = next(iter(operation["responses"].items()))
    answers = [
        _shapes(answer, used) if media == "application/json" else f"`{media}`"
        for media, answer in _content(success).items()
    ]
    lines.append(f"- Returns {status}: {' or '.join(answers) or 'no body'}")
    text = f"{operation['summary']} {operation['description']}".replace("\n", " ").replace("  ", " ")
    return "\n\n".join([f"### {method.upper()} {path}", text, "\n".join(lines)])


def _content(body):
    return body.get("content", {}) | body.get("x-content", {})


def _shapes(content, used):
    return _type({"anyOf": content["x-shapes"]} if "x-shapes" in content else content["schema"], used)


def _fields(shape, used):
    def field(name, schema):
        default = "" if schema.get("default") in (None, [], {}) else f", default {json.dumps(schema['default'])}"
        if name not in shape.get("required", ()):
            return f"`{name}` ({_type(schema, used)}{default})"
        return f"**`{name}`** ({_type(schema, used)}{' or null' if _may_be_null(schema) else ''})"

    return ", ".join(field(name, schema) for name, schema in shape["properties"].items())


def _may_be_null(schema):
    return _NULL in schema.get("anyOf", ()) or "null" in schema.get("type", ())


def _type(schema, used):
    """In words. Each object that it names is added to `used`, with its fields."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        shape = DOCUMENT["components"]["schemas"][name]
        if "properties" not in shape:
            return _type(shape, used)
        if name not in used:
            used[name] = " ".join([*shape.get("description", "").split(), _fields(shape, used)])
        return name
    if "anyOf" in schema:
        *others, last = (_type(choice, used) for choice in schema["anyOf"] if choice != _NULL)
        listed = " or ".join(others)
        return f"{listed}, or an array of them" if last == f"[{listed}]" else " or ".join([*others, last])
    if "enum" in schema:
        return " or ".join(f'`"{choice}"`' for choice in schema["enum"] if choice is not None)
    if schema.get("format") == "binary":
        return "file"
    kind = schema.get("type", "any")
    kind = kind if isinstance(kind, str) else kind[0]
    return f"[{_type(schema.get('items', {}), used)}]" if kind == "array" else kind
