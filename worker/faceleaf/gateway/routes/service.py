"""Probes, the OpenAPI document, signing in, and what a key can see."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct
from starlette.responses import Response

from faceleaf.admin import doctor
from faceleaf.admin.status import Status, read_status
from faceleaf.gateway import limits, openapi
from faceleaf.gateway.endpoints import ENDPOINTS, GALLERY, Call, Fields, endpoint, json_response
from faceleaf.gateway.keys import SCOPES, Key, Scope


class Probe(Struct):
    ok: bool


class SignInRequest(Fields):
    key: str


class UploadLimits(Struct):
    photo_bytes: int = limits.PHOTO_BYTES
    photos: int = limits.FORM_PHOTOS
    form_bytes: int = limits.FORM_BYTES


class Session(Struct):
    key: str
    scopes: tuple[Scope, ...]
    galleries: list[str]
    photos: bool  # whether the vision extra is installed
    limits: UploadLimits


class GalleryList(Struct):
    galleries: list[str]


class GalleryFacts(Struct):
    name: str
    dim: int
    metric: str
    model: str | None
    max_distance: float | None
    thumbnails: bool
    photos: bool  # whether this gateway can make its vectors


class Problem(Struct):
    level: Literal["warn", "fail"]
    text: str


@dataclass(frozen=True)
class Health(Status):
    """What `faceleaf status --json` prints, with times in epoch seconds, and what needs attention."""

    problems: list[Problem]


@endpoint("GET", "/healthz", is_open=True)
async def liveness(call: Call) -> Probe:
    """Whether the gateway answers."""
    return Probe(True)


@endpoint("GET", "/readyz", is_open=True)
async def readiness(call: Call) -> Probe:
    """Whether the gateway's copy of the keys is current."""
    call.gateway.keyring.check_current()
    return Probe(True)


@endpoint("GET", "/openapi.json", is_open=True, answer=dict[str, Any])
async def get_openapi(call: Call) -> Any:
    """This document."""
    return _document()


@cache
def _document() -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(openapi.document(ENDPOINTS)))


@endpoint("POST", "/v1/session", is_open=True, most_bytes=limits.SIGN_IN_BYTES, answer=Session)
async def sign_in(call: Call, body: SignInRequest) -> Response:
    """Exchange a key for a cookie, for a browser.

    Needs the header X-Faceleaf-Console. The sign-in ends after 12 hours, or when its key is revoked.
    """
    key, cookie = await call.gateway.authenticator.sign_in(call.request, body.key)
    response = json_response(await _session(call, key))
    call.gateway.authenticator.set_cookie(call.request, response, cookie)
    return response


@endpoint("GET", "/v1/session", *SCOPES)
async def get_session(call: Call) -> Session:
    """The key's own name, scopes and galleries."""
    return await _session(call, call.sender.key)


@endpoint("DELETE", "/v1/session", *SCOPES, status=204)
async def sign_out(call: Call) -> Response:
    """End this sign-in, on every gateway."""
    await call.gateway.authenticator.sign_out(call.sender)
    response = Response(status_code=204)
    call.gateway.authenticator.set_cookie(call.request, response, "")
    return response


@endpoint("GET", "/v1/galleries", *SCOPES)
async def list_galleries(call: Call) -> GalleryList:
    """The galleries that the key may see."""
    return GalleryList((await _session(call, call.sender.key)).galleries)


@endpoint("GET", GALLERY, "enroll", "search", "monitor", "review")
async def get_gallery(call: Call) -> GalleryFacts:
    """What the gallery takes."""
    await call.refresh_gallery()
    its = call.gallery.settings
    takes_photos = call.gateway.photos.suit(its)
    return GalleryFacts(
        call.gallery.name, its.dim, its.metric, its.model, its.max_distance, its.thumbnails, takes_photos
    )


@endpoint("GET", f"{GALLERY}/status", "monitor", answer=Health)
async def get_status(call: Call) -> Any:
    """The gallery's size, index, lag and workers."""
    cluster, gallery = call.gateway.cluster, call.gallery

    def read() -> Health:
        status = read_status(cluster, gallery.store())
        notes = doctor.at_a_glance(status, len(cluster.topic(gallery.topics.search).partitions))
        return Health(**vars(status), problems=[Problem(level, text) for level, text in notes if level != "ok"])

    return msgspec.to_builtins(await call.gateway.readings(read), enc_hook=lambda model: model.model_dump())


async def _session(call: Call, key: Key) -> Session:
    galleries = list(filter(key.sees, await call.gateway.galleries.names()))
    return Session(key.name, key.scopes, galleries, call.gateway.photos.is_installed, UploadLimits())
