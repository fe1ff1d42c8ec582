"""How an endpoint is declared. The router and the OpenAPI document are both made from these declarations."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from faceleaf import limits as protocol_limits
from faceleaf.client import Client
from faceleaf.errors import Unavailable
from faceleaf.gateway import limits
from faceleaf.gateway.audit import Act, outcome_of
from faceleaf.gateway.authentication import SignedIn
from faceleaf.gateway.bodies import Uploaded
from faceleaf.gateway.errors import Unauthorized
from faceleaf.gateway.galleries import Gallery
from faceleaf.gateway.gateway import Gateway
from faceleaf.gateway.keys import Scope
from faceleaf.gateway.rejections import list_refused
from faceleaf.protocol.events import Refused

Shape = TypeVar("Shape")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

GALLERY = "/v1/galleries/{gallery}"
Limit = Annotated[int, msgspec.Meta(ge=1, le=protocol_limits.MAX_PAGE)]

_INLINE_BYTES = 16_384  # a larger body is decoded off the event loop


class Fields(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """Of a query, a form or a body. An unknown one is refused, since a misspelt filter would widen the answer."""


@dataclass(frozen=True)
class Endpoint:
    """A key with `manage` or any of `scopes` may call it. The handler's docstring describes it to users."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    scopes: tuple[Scope, ...]
    query: type[Fields] | None
    body: Any  # a kind of `Fields`, unless it has `messages`
    form: type[Fields] | None  # the options that go with its photos
    answer: Any
    # The body may hold any of these or an array of them, so the handler gets its bytes, and `body` only describes it.
    messages: tuple[type, ...] = ()
    other_answers: tuple[type, ...] = ()  # likewise, what `answer` describes only in part
    writes: Literal["events", "sightings"] | None = None  # what it refuses is listed as a rejection of that topic
    is_open: bool = False  # needs no key
    most_bytes: int = limits.BODY_BYTES
    most_photos: int = 1
    status: int = 200
    other_media: str | None = None


ENDPOINTS: list[Endpoint] = []


def endpoint(method: str, path: str, *scopes: Scope, **particulars: Any) -> Callable[[Handler], Handler]:
    """Declares a handler by its signature: it takes a `Call`, then `query` and `body` if it names them.

    `query` is a kind of `Fields`. `body` is one too, or `bytes`, or `Uploaded`, or a union of these. The return type
    is the answer, so a handler that makes a `Response` of its own passes `answer`.
    """

    def declare(handler: Handler) -> Handler:
        hints = get_type_hints(handler)
        bodies, answers = _members(hints.get("body")), _members(hints["return"])
        declared: dict[str, Any] = {
            "query": hints.get("query"),
            "body": next((kind for kind in bodies if _is_kind_of(kind, Fields)), None),
            "form": next((get_args(kind)[0] for kind in bodies if get_origin(kind) is Uploaded), None),
            "answer": next((kind for kind in answers if not _is_kind_of(kind, Response)), None),
        }
        ENDPOINTS.append(Endpoint(method, path, handler, scopes, **declared | particulars))
        return handler

    return declare


def merged(name: str, *kinds: type, **more: Any) -> type:
    """Returns a type with the fields of all these, none required, to describe them as one to client generators."""
    types = {field.name: field.type for kind in reversed(kinds) for field in msgspec.structs.fields(kind)} | more
    order = dict.fromkeys([*more, *(field.name for kind in kinds for field in msgspec.structs.fields(kind))])
    return msgspec.defstruct(name, [(field, types[field], msgspec.UNSET) for field in order])


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _is_kind_of(hint: Any, kind: type) -> bool:
    return isinstance(hint, type) and issubclass(hint, kind)


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


class Call:
    """One request, as its handler sees it. The key's scope and its sight of the gallery are checked by then."""

    sender: SignedIn  # unless the endpoint is open
    gallery: Gallery  # if its path names one

    def __init__(self, gateway: Gateway, request: Request) -> None:
        self.gateway, self.request = gateway, request
        self.parts = 1, 0  # how many were done and how many refused, for a change that can succeed in part
        self._id, self._has_changes = secrets.token_hex(8), False

    async def decoded(self, body: bytes, decode: Callable[[bytes], Shape]) -> Shape:
        return decode(body) if len(body) <= _INLINE_BYTES else await self.gateway.lookups(lambda: decode(body))

    async def refresh_gallery(self) -> None:
        self.gallery = await self.gateway.galleries.get(self.gallery.name, fresh=True)

    def check_key(self) -> None:
        """Again, since it may have been revoked while the body arrived or the request waited."""
        if not self.gateway.authenticator.is_still_valid(self.sender):
            raise Unauthorized("the key was revoked, or the sign-in has ended")

    def list_refused(self, topic: Literal["events", "sightings"], refused: Sequence[Refused]) -> None:
        topics = self.gallery.topics
        list_refused(self.gateway.producer, topics, getattr(topics, topic), self.sender.key, refused)

    async def audit(self, *acts: Act) -> None:
        """The last step before anything is changed or shown."""
        self.check_key()
        await self.gateway.audit.record(self.gallery.name, self.sender, self._id, acts)
        self._has_changes |= any(act.is_change for act in acts)

    async def audit_outcome(self, error: Exception | None = None) -> None:
        """If this record cannot be written, the outcome stays unknown in the log, and the caller is still told it."""
        if self._has_changes:
            with suppress(Unavailable):
                outcome = outcome_of(error, *self.parts)
                await self.gateway.audit.record(self.gallery.name, self.sender, self._id, [outcome])

    async def read(self, reading: Callable[[Client], Shape], is_current: bool = True) -> Shape:
        """Unless told otherwise, it sees every event written so far, by anyone."""
        return await self.gateway.readings(lambda: self.gallery.with_client(reading, is_current))

    async def run(self, job: Callable[[Client], Shape]) -> Shape:
        """The same for what may take long."""
        return await self.gateway.jobs(lambda: self.gallery.with_client(job, True))
