"""The schemas, the golden messages, docs/reference/protocol.md and the code must say the same."""

import ast
import re
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft7Validator, ValidationError, validators
from referencing import Registry
from referencing.jsonschema import DRAFT7

from faceleaf import limits
from faceleaf.admin.topics import plans
from faceleaf.errors import BY_CODE, BadInput
from faceleaf.protocol import alerts, cameras, codec, events, replies, requests, vectors
from tests.protocol.contract import ASYNCAPI, ENCODINGS, FOLDER, REGISTRY, SCHEMAS, decode, golden, validator

KINDS = list(ASYNCAPI["components"]["messages"])
CODES = SCHEMAS["common.json"]["definitions"]["code"]["enum"]
RECEIVED = {
    **{f"event.json#/definitions/{op}": kind for op, kind in events.KINDS.items()},
    **{f"request.json#/definitions/{op}": kind for op, kind in requests.KINDS.items()},
    "request.json#/definitions/filter": requests.Filter,
    "sighting.json#/definitions/heartbeat": cameras.Heartbeat,
}
SENT = {
    "common.json#/definitions/match": replies.Match,
    "reply.json#/definitions/search": replies.Reply,
    "reply.json#/definitions/people": replies.PeoplePage,
    "reply.json#/definitions/person": replies.Person,
    "reply.json#/definitions/faces": replies.FacesPage,
    "reply.json#/definitions/face": replies.Face,
    "reply.json#/definitions/watchlists": replies.WatchedPage,
    "reply.json#/definitions/watched": replies.Watched,
    "reply.json#/definitions/lists": replies.ListsPage,
    "reply.json#/definitions/list": replies.Watchlist,
    "reply.json#/definitions/visits": replies.VisitsPage,
    "reply.json#/definitions/get": replies.StoredFaces,
    "reply.json#/definitions/describe": replies.Description,
    "reply.json#/definitions/failure": replies.Failure,
    "reply.json#/definitions/fault": replies.Fault,
    "rejection.json": events.Rejection,
    "alert.json": alerts.Alert,
    "alert.json#/definitions/sighting": alerts.Sighting,
    "alert.json#/definitions/verdict": alerts.Verdict,
}

# A value of each type, and both sides of each limit. No 2.0: JSON Schema calls that an integer, and workers do not.
VALUES = [
    *(None, True, -1, 0, 1, 2, -0.5, 0.5, 1.5, 2**31 - 1, 2**31, 10**11 - 1, 10**11, 10**14 - 1, 10**14),
    *(limit + over for limit in {limits.MAX_K, limits.MAX_PAGE} for over in (0, 1)),
    *("é" * (limit + over) for limit in (limits.MAX_NAME, limits.MAX_REF) for over in (0, 1)),
    *("", "x", "person", "0123456789abcdef", *events.KINDS, *requests.KINDS),
    *([], [""], ["x", 1], [None], [[0, 0]], [[0, -1]], [[0]], [[0, 1, 2]], [[0.5, 1]], ["ref"]),
    *(["x"] * (limits.MAX_FILTER_VALUES + over) for over in (0, 1)),
    *({}, {"a": ""}, {"a": 1}, {"a": None}, {"a": "x" * 257}, {"x" * 257: "a"}),
    *(
        dict.fromkeys(map(str, range(limits.MAX_TAGS + over)), "x") | extra
        for over in (0, 1)
        for extra in ({}, {"watchlist": "x"})
    ),
]
VECTORS = [None, 1, "", "not base64", [], [[]], [1, 2, 3, None], [1, 2, 3, "4"], [[1, 2, 3, 4]], [[1, 2, 3, 4]] * 2, {}]
_OF_ALERT = {op: {"alert_id": "f", "as_of": ""} for op in ("verdict", "exclude", "forget")}
SMALLEST = {
    "event": [
        *(
            {"op": op, "id": "a", "person": "b", "to": "c", "ref": "d", "vector": [1, 2, 3, 4]} | _OF_ALERT.get(op, {})
            for op in events.KINDS
            if op != "watch"
        ),
        {"op": "watch", "id": "a", "watchlist": "e"},
        {"op": "watch", "person": "b", "watchlist": "e"},
        {"op": "verdict", "alert_id": "f", "verdict": "right", "add_face": True},
    ],
    "request": [
        {"id": "a"},
        {"vector": [1, 2, 3, 4]},
        {"op": "people"},
        {"op": "faces", "person": "b"},
        {"op": "describe"},
        {"op": "watchlists"},
        {"op": "lists"},
        {"op": "visits", "person": "b", "max_distance": 0.5},
        {"op": "get", "ids": ["a"]},
        {"vector": [1, 2, 3, 4], "max_distance": 0.5},
    ],
}


def definition(reference):
    return REGISTRY.resolver().lookup(reference).contents


def quick_validator(kind):
    """Gives the same verdicts sooner, since jsonschema's own `oneOf` gathers every error of every choice."""

    def one_of(validator, choices, message, _):
        if sum(validator.evolve(schema=choice).is_valid(message) for choice in choices) != 1:
            yield ValidationError("it does not meet exactly one choice")

    # A schema that names its draft would get that draft's own validator.
    unnamed = {name: {key: schema[key] for key in schema if key != "$schema"} for name, schema in SCHEMAS.items()}
    registry = Registry().with_contents(unnamed.items(), default_specification=DRAFT7)
    return validators.extend(Draft7Validator, {"oneOf": one_of})(validator(kind).schema, registry=registry)


def is_accepted(kind, message):
    try:
        read = events.read_event(message) if kind == "event" else requests.read_request(message)
        if isinstance(read, events.Upsert | events.Exclude) or getattr(read, "vector", None) is not None:
            vectors.read(read.vector, 4)
    except BadInput:
        return False
    return True


def changed(kind, message):
    """The message with one field left out, unknown, or set to each of the values."""
    op = message.get("op", "search")
    for field in [*definition(f"{kind}.json#/definitions/{op}")["properties"], "unknown"]:
        yield {name: value for name, value in message.items() if name != field}
        yield from (message | {field: value} for value in (VECTORS if field == "vector" else VALUES))
    if op == "search" and "id" in message:
        for field in [*requests.Filter.__struct_fields__, "unknown"]:
            yield from (message | {"filter": {field: value}} for value in VALUES)


@pytest.mark.parametrize("name", SCHEMAS)
def test_each_schema_is_valid(name):
    Draft7Validator.check_schema(SCHEMAS[name])


@pytest.mark.parametrize(("reference", "struct"), (RECEIVED | SENT).items())
def test_schema_and_code_have_the_same_fields(reference, struct):
    schema, fields = definition(reference), msgspec.structs.fields(struct)
    assert schema["properties"].keys() - {"op"} == {field.name for field in fields} - {"op"}
    has_all = reference in SENT and not struct.__struct_config__.omit_defaults
    always = {field.name for field in fields if field.required or has_all}
    always |= {"watchlist"} if struct is events.Watch else set()  # its own check names `unwatch`
    assert set(schema.get("required", ())) - {"op"} == always


@pytest.mark.parametrize(("kind", "message"), [(kind, each) for kind in SMALLEST for each in SMALLEST[kind]])
def test_schema_and_code_accept_the_same_messages(kind, message):
    schema = quick_validator(kind)
    verdicts = [(schema.is_valid(each), is_accepted(kind, each), each) for each in changed(kind, message)]
    assert not [f"schema {by_schema}: {each!s:.150}" for by_schema, by_code, each in verdicts if by_schema != by_code]
    assert {by_code for _, by_code, _ in verdicts} == {True, False}


@pytest.mark.parametrize("kind", KINDS)
def test_golden_messages_meet_their_schema_and_are_the_same_in_both_encodings(kind):
    as_json, as_msgpack = (
        {name: decode(value, each) for name, value in golden(kind, each).items()} for each in ENCODINGS
    )
    assert as_json and as_json == as_msgpack
    for message in as_json.values():
        validator(kind).validate(message)


def test_every_op_has_a_golden_message():
    for kind, ops in (("event", events.KINDS), ("request", requests.KINDS)):
        messages = [message for value in golden(kind, "msgpack").values() for message in codec.decode(value).messages]
        assert {message.get("op") for message in messages} - {None} == set(ops)


def test_topics_headers_codes_and_limits_are_the_codes():
    addresses = {channel["address"].format(gallery="g") for channel in ASYNCAPI["channels"].values()}
    assert addresses == {plan.name for plan in plans("g")}
    headers = ASYNCAPI["components"]["schemas"]["addressed"]["properties"]
    assert set(headers) == {codec.CORRELATION_ID, codec.REPLY_TOPIC, codec.REPLY_PARTITION}
    assert set(CODES) == BY_CODE.keys() - {"bad_input", "timeout", "setup", "no_gallery"}  # those of clients alone
    arrays = [SCHEMAS[f"{kind}.json"]["oneOf"][1] for kind in ("event", "sighting", "request", "reply")]
    assert {array["maxItems"] for array in arrays} == {limits.MAX_ARRAY}
    assert definition("common.json#/definitions/numbers")["maxItems"] == limits.MAX_DIM


def test_every_reference_in_the_asyncapi_document_leads_somewhere():
    pointers = re.findall(r'\$ref: "#/([^"]+)"', (FOLDER / "asyncapi.yaml").read_text("utf-8"))
    assert pointers
    for pointer in pointers:
        node = ASYNCAPI
        for step in pointer.split("/"):
            node = node[step]


def test_the_manual_names_every_op_field_and_code():
    page = "".join(
        (FOLDER.parent / "docs/reference" / name).read_text("utf-8") for name in ("protocol.md", "errors.md")
    )
    fields = {field for struct in (RECEIVED | SENT).values() for field in struct.__struct_fields__}
    assert not [name for name in (*fields, *CODES, *events.KINDS, *requests.KINDS) if f"`{name}`" not in page]


def test_the_wire_test_imports_nothing_of_faceleaf():
    for name in ("contract.py", "test_wire.py"):
        tree = ast.parse(Path(__file__).with_name(name).read_bytes())
        imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
        assert imports and not [line for line in imports if "faceleaf" in line or "harness" in line]
