"""The ASGI application: admits each request, calls its endpoint, and words its errors."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from faceleaf.errors import BadField, BadInput, FaceleafError, Malformed, NotFound
from faceleaf.gateway import bodies, routes
from faceleaf.gateway.bodies import BodyReader
from faceleaf.gateway.endpoints import Call, Endpoint, json_response
from faceleaf.gateway.errors import RateLimited, Unauthorized, WrongMethod, no_gallery, status_of
from faceleaf.gateway.gateway import Gateway
from faceleaf.gateway.permissions import require
from faceleaf.protocol.events import Refused
from faceleaf.protocol.replies import Failure
from faceleaf.settings import GALLERY_NAME
from faceleaf.telemetry.logs import log_fault

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; "
    "manifest-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_GALLERY_NAME = re.compile(GALLERY_NAME)


class _Resource:
    """The endpoints of one path."""

    def __init__(self, gateway: Gateway, by_method: dict[str, Endpoint]) -> None:
        self._gateway, self._by_method = gateway, by_method

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        declared = self._by_method.get("GET" if request.method == "HEAD" else request.method)
        if declared is None:
            response = _error_response(WrongMethod(f"this path takes {' and '.join(self._by_method)}"))
            response.headers["Allow"] = ", ".join(self._by_method)
            return response
        with ExitStack() as held:
            call = Call(self._gateway, request)
            if not declared.is_open:
                await _admit(call, declared, held)
            try:
                answer = await _handle(call, declared, held)
            except Exception as error:
                await call.audit_outcome(error)
                raise
            await call.audit_outcome()
        return answer if isinstance(answer, Response) else json_response(answer, declared.status)


async def _admit(call: Call, declared: Endpoint, held: ExitStack) -> None:
    """Checks the key, its sight of the gallery and its scope, all before any of the body is read."""
    gateway = call.gateway
    call.sender = await gateway.authenticator.sender_of(call.request)
    key, name = call.sender.key, call.request.path_params.get("gallery")
    if name is not None and not (_GALLERY_NAME.fullmatch(name) and key.sees(name)):
        raise no_gallery(name)
    require(key, "this request", *declared.scopes)
    held.enter_context(gateway.request_slots.held_by(key.digest))
    if name is not None:
        call.gallery = await gateway.galleries.get(name)


async def _handle(call: Call, declared: Endpoint, held: ExitStack) -> Any:
    arguments: dict[str, Any] = {}
    try:
        arguments = await _arguments(call, declared, held)
        return await declared.handler(call, **arguments)
    except BadInput as error:
        if declared.writes:
            form = getattr(arguments.get("body"), "form", None)
            camera = getattr(form, "camera", None) or call.request.query_params.get("camera")
            cause = Malformed(str(error)) if type(error) is BadInput else error  # the protocol has no `bad_input`
            call.list_refused(declared.writes, [Refused.of({"camera": camera}, 0, 0, cause)])
        raise


async def _arguments(call: Call, declared: Endpoint, held: ExitStack) -> dict[str, Any]:
    """Returns the handler's `query` and `body`. Whatever the caller gave is either in them or refused."""
    gateway, reader = call.gateway, BodyReader(call.request)
    if declared.form and await reader.holds_photos(declared.most_photos):
        gateway.photos.check(call.gallery.settings)
        held.enter_context(gateway.photo_slots.held_by(call.sender.key.digest))
        folder = Path(held.enter_context(TemporaryDirectory(prefix="faceleaf-photos-")))
        return {"body": await reader.read_photos(declared.form, declared.most_photos, folder, gateway.unpacking)}

    arguments: dict[str, Any] = {}
    shape, query = declared.body, bodies.query_of(call.request)
    if declared.form and not shape:
        raise BadField(f"send a photo {bodies.HOW_TO_SEND_A_PHOTO}; vectors go to /events")
    if declared.query:
        arguments["query"] = bodies.from_text(query, declared.query)
    elif query and not declared.is_open:
        place = "; its fields go in the body" if shape else ""
        raise BadField(f"the query has `{query[0][0]}`, but this request takes no query{place}")
    if shape:
        body = arguments["body"] = await reader.read(declared.most_bytes)
        if not declared.messages:
            arguments["body"] = await call.decoded(body, lambda body: bodies.as_shape(body, shape))
    return arguments


def application(gateway: Gateway) -> ASGIApp:
    by_path: dict[str, dict[str, Endpoint]] = defaultdict(dict)
    for declared in routes.ENDPOINTS:
        by_path[declared.path][declared.method] = declared
    console = StaticFiles(directory=Path(__file__).with_name("static"), html=True, check_dir=False)

    async def elsewhere(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/v1/"):
            await gateway.authenticator.sender_of(Request(scope))
        else:
            with suppress(HTTPException, ValueError):
                return await console(scope, receive, send)
        raise NotFound("there is no such path; /openapi.json lists them all")

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        tidying = asyncio.create_task(gateway.galleries.close_idle())
        yield
        tidying.cancel()

    resources = [Route(path, _Resource(gateway, by_method)) for path, by_method in by_path.items()]
    return _guarded(Router(resources, redirect_slashes=False, default=elsewhere, lifespan=lifespan))


def _guarded(app: ASGIApp) -> ASGIApp:
    """Gives every answer the security headers, and every error its body."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        has_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started, message["headers"] = True, [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await app(scope, receive, send_with_headers)
            return
        except ClientDisconnect:
            return
        except FaceleafError as error:
            response = _error_response(error)
        except Exception as error:
            log_fault("request failed", error)
            response = _error_response(FaceleafError("the gateway failed; its log has the cause"))
        if not has_started:
            await response(scope, receive, send_with_headers)

    return guarded


def _error_response(error: FaceleafError) -> Response:
    response = json_response(Failure.of(error), status_of(error))
    if isinstance(error, Unauthorized):
        response.headers["WWW-Authenticate"] = "Bearer"
    elif response.status_code in (429, 503):
        response.headers["Retry-After"] = str(error.seconds if isinstance(error, RateLimited) else 1)
    return response
