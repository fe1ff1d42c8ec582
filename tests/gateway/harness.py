"""A `faceleaf gateway` process, its keys, and a caller that holds every answer to the OpenAPI document."""

import json
import os
import re
import secrets
import sys
from contextlib import closing, contextmanager
from functools import cached_property
from http.client import HTTPConnection, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from jsonschema import Draft202012Validator, validators

from faceleaf.gateway import keys
from faceleaf.local import Child
from tests.harness.waiting import wait_for
from tests.harness.worker import FACELEAF

STREAM = {"Accept": "text/event-stream"}
_WITH_LIMITS = "from faceleaf.gateway import limits; vars(limits).update({}); import faceleaf.__main__"


def _type_or_its_other_spelling(validator, kinds, value, schema):
    """As the document says in words, an integer may be sent for an id or a name, and base64 for a vector."""
    if not (
        (type(value) is int and "string" in kinds) or (type(value) is str and "base64" in schema.get("description", ""))
    ):
        yield from Draft202012Validator.VALIDATORS["type"](validator, kinds, value, schema)


_RequestValidator = validators.extend(Draft202012Validator, {"type": _type_or_its_other_spelling})


class Key(NamedTuple):
    name: str
    secret: str


def add_key(gallery, *scopes, galleries=None):
    """For this gallery alone, unless told otherwise: the tests' galleries share one Kafka, and so its keys."""
    name = f"{scopes[0]}-{secrets.token_hex(4)}"
    return Key(name, keys.add_key(gallery.cluster, name, scopes, galleries or gallery.name))


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.status, self.json["error"]["code"]


def form(photos, **fields):
    """The body and headers of an upload. `photos` are (name, bytes)."""
    boundary = secrets.token_hex(16)
    parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
    parts += [(f'name="photo"; filename="{name}"', data) for name, data in photos]
    body = b"".join(
        f"--{boundary}\r\nContent-Disposition: form-data; {label}\r\n\r\n".encode() + data + b"\r\n"
        for label, data in parts
    )
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    return {"body": body + f"--{boundary}--\r\n".encode(), "headers": headers}


class GatewayProcess(Child):
    """`faceleaf gateway` on a free port of loopback, with its JSON log in the file `log`.

    `limits` replace values of `faceleaf.gateway.limits`.
    """

    def __init__(self, gallery, *flags, env=None, tls=None, limits=None):
        self.gallery, self.tls = gallery, tls
        self.log = gallery.folder / f"gateway-{secrets.token_hex(4)}.log"
        self.succeeded = set()  # operationIds
        launcher = (sys.executable, "-c", _WITH_LIMITS.format(limits)) if limits else FACELEAF
        command = [*launcher, "gateway", "--port", "0", "--log-format", "json", *map(str, flags)]
        with self.log.open("wb") as output:
            super().__init__(command, env=os.environ | gallery.env | (env or {}), stdout=output, stderr=output)

    def logged(self, event):
        lines = self.log.read_text(errors="replace").splitlines()
        entries = (json.loads(line) for line in lines if line[:1] + line[-1:] == "{}")
        return [entry for entry in entries if event in entry["event"]]

    @cached_property
    def url(self):
        """Without a slash at its end."""

        def listening():
            assert self.poll() is None, self.log.read_text(errors="replace")
            return self.logged("listening")

        return wait_for(listening)[0]["url"].removesuffix("/")

    @cached_property
    def openapi(self):
        with self.open("GET", "/openapi.json") as response:
            return json.load(response)

    @contextmanager
    def open(self, method, path, key=None, body=None, headers=None, **query):
        """A path that does not start with a slash is under the gallery's."""
        address = urlsplit(self.url).netloc
        headers = ({"Authorization": f"Bearer {key.secret}"} if key else {}) | (headers or {})
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        connection = HTTPSConnection(address, context=self.tls) if self.tls else HTTPConnection(address)
        connection.timeout = 120
        with closing(connection):
            connection.request(method, self._whole(path) + (f"?{urlencode(query)}" if query else ""), body, headers)
            with connection.getresponse() as response:
                yield response

    def call(self, method, path, key=None, body=None, headers=None, **query):
        with self.open(method, path, key, body, headers, **query) as response:
            lowered = {name.lower(): value for name, value in response.getheaders()}
            answer = Answer(response.status, lowered, response.read())
        self._check(method, self._whole(path), body, query, answer)
        return answer

    def get(self, path, key, **query):
        return _succeeded(self.call("GET", path, key, **query))

    def post(self, path, key, body=None, headers=None):
        return _succeeded(self.call("POST", path, key, body, headers))

    def _whole(self, path):
        return path if path.startswith("/") else f"/v1/galleries/{self.gallery.name}/{path}".removesuffix("/")

    def _check(self, method, path, body, query, answer):
        parts = path.split("/")
        if path.startswith("/v1/galleries/"):
            parts[3] = "{gallery}"
        if not (operation := self.openapi["paths"].get("/".join(parts), {}).get(method.lower())):
            return
        assert answer.status != 500, self.log.read_text()
        described = operation["responses"][str(answer.status)]
        if "$ref" in described:
            described = self.openapi["components"]["responses"][str(answer.status)]
        else:
            self.succeeded.add(operation["operationId"])
            declared = operation.get("requestBody", {})
            bodies = declared.get("content", {}) | declared.get("x-content", {})
            form = bodies.get("multipart/form-data", {}).get("schema", {}).get("properties", {})
            assert query.keys() <= {*form, *(parameter["name"] for parameter in operation["parameters"])}
            is_whole = not any(word in answer.body for word in (b'"code"', b'"error"'))
            if isinstance(body, dict | list) and "photo" not in body and is_whole:
                self._validate(_RequestValidator, body, bodies["application/json"])
        if answer.body:
            content = described["content"][answer.headers["content-type"]]
            if answer.headers["content-type"] == "application/json":
                self._validate(Draft202012Validator, answer.json, content)

    def _validate(self, validator, value, content):
        schema = {"anyOf": content["x-shapes"]} if "x-shapes" in content else content["schema"]
        validator(schema | {"components": self.openapi["components"]}).validate(value)


def _succeeded(answer):
    assert answer.status < 300, answer.body
    return answer.json if answer.headers["content-type"] == "application/json" else answer.body


def next_event(response):
    """The fields of a stream's next event that has data, besides heartbeats. None at its end."""
    fields = {}
    for line in response:
        if line := line.decode().rstrip("\n"):
            name, _, fields[name] = line.partition(": ")
        elif "data" in fields and fields.get("event") != "heartbeat":
            return fields | {"data": json.loads(fields["data"])}
        else:
            fields = {}
    return None


class Receiver(BaseHTTPRequestHandler):
    """Of webhooks: /ok, /flaky fails twice, /moved redirects to /elsewhere, and /dead hangs until it is revived.

    A body that has `answer-` and a status in it gets that status.
    """

    def do_POST(self):
        server, path = self.server, self.path.partition("?")[0]
        calls = server.calls.setdefault(path, [])
        calls.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        if path == "/dead" and not server.revived.is_set():
            server.released.wait()
            return
        status = 307 if path == "/moved" else 500 if path == "/flaky" and len(calls) < 3 else 200
        asked = re.search(rb"answer-([0-9]{3})", calls[-1][1])
        self.send_response(int(asked[1]) if asked else status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.revived, server.released = {}, Event(), Event()
        server.ids = lambda path: [json.loads(body)["alert_id"] for _, body in server.calls.get(path, [])]
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
