"""Search and verification."""

import asyncio
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from faceleaf.client.arguments import Verification
from faceleaf.errors import BadField, BadInput
from faceleaf.gateway import bodies, permissions
from faceleaf.gateway.audit import Act
from faceleaf.gateway.bodies import Uploaded
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, endpoint, merged
from faceleaf.gateway.keys import Key
from faceleaf.gateway.photos import Preview
from faceleaf.protocol import codec, fields, replies, vectors
from faceleaf.protocol.replies import Failure, Match, Reply
from faceleaf.protocol.requests import KINDS, Describe, ListFaces, ListVisits, Request, Search, read_request

_ANSWERS = tuple(kind for kind in get_args(replies.Answer) if kind is not Failure)
_SHOWN = ("matches", "people", "faces", "watched", "visits")
_ACTIONS = {
    None: "search",
    "search": "search",
    "people": "view_people",
    "watchlists": "view_watchlists",
    "lists": "view_watchlists",
    "visits": "view_visits",
}


class _Threshold(Fields, kw_only=True):
    max_distance: float | None = None
    min_similarity: float | None = None


class SearchForm(_Threshold):
    k: int | None = None
    by: Literal["face", "person"] | None = None
    exact: bool | None = None
    filter: str | None = None  # as JSON
    preview: bool = False


class VerifyForm(_Threshold):
    person: str


class VerifyRequest(_Threshold):
    person: str | int
    vector: Any = None
    photo: str | None = None  # for the OpenAPI document; a body that has it and no vector is read as a `VerifyForm`
    model: str | None = None

    def __post_init__(self) -> None:
        if self.vector is None or self.photo is not None:
            raise BadField("give either `vector` or `photo`")


class FaceInPhoto(Struct):
    box: list[int]  # x, y, width and height, in the pixels of the upright photo
    matches: list[Match]


class PhotoReply(Struct, omit_defaults=True):
    faces: list[FaceInPhoto]
    preview: Preview | None = None


class _Asked(NamedTuple):
    message: dict[str, Any]
    request: Request


@endpoint(
    "POST",
    f"{GALLERY}/search",
    "search",
    body=merged("SearchInput", Search, photo=str),
    messages=tuple(KINDS.values()),
    answer=merged("SearchResult", Reply, PhotoReply),
    other_answers=(*_ANSWERS, PhotoReply, Failure),
)
async def search(call: Call, body: bytes | Uploaded[SearchForm]) -> Any:
    """Send a request or an array of them, as on Kafka, or search for each face in a photo.

    Any request but `search` and `describe` needs `manage`. In an array, a request that fails has its error in its
    place. With `preview`, the answer to a photo has an upright JPEG of it, to draw the boxes on.
    """
    if isinstance(body, Uploaded):
        return await _search_photo(call, body)
    key, dim = call.sender.key, call.gallery.settings.dim
    entries, is_array = await call.decoded(body, lambda body: _judge(body, key, dim))
    asked = [entry for entry in entries if isinstance(entry, _Asked)]
    answers: list[dict[str, Any]] = []
    if asked:
        messages, timeout = [each.message for each in asked], max(each.request.timeout for each in asked)
        answer = await call.gallery.relay.forward(messages if is_array else messages[0], dict[str, Any], timeout)
        answers = answer if is_array else [answer]
        await call.audit(*_acts([each.request for each in asked], answers))  # that an id is unknown is an answer too
        if not is_array and "error" in answer:
            raise msgspec.convert(answer, Failure).error.exception()
    in_turn = iter(answers)
    merged = [next(in_turn) if isinstance(entry, _Asked) else entry for entry in entries]
    return merged if is_array else merged[0]


@endpoint("POST", f"{GALLERY}/verify", "search")
async def verify(call: Call, body: VerifyRequest | Uploaded[VerifyForm]) -> Verification:
    """Is this that person? A photo must show one face. An unknown person is 404."""
    if isinstance(body, Uploaded):
        form, (upload,) = body
        faces = await call.gateway.photos.faces_in(upload)
        if len(faces) != 1:
            raise BadInput(f"{upload.name}: {len(faces) or 'no'} faces found, and verifying needs exactly one")
        given = VerifyRequest(**asdict(form), vector=faces[0].vector, model=faces[0].model)
    else:
        given = body
    person, vector = fields.name(given.person, "person"), vectors.read(given.vector, call.gallery.settings.dim)
    options: Any = {"max_distance": given.max_distance, "min_similarity": given.min_similarity, "model": given.model}
    options["after"] = call.gallery.relay.applied() or None
    outcome, found = "failed", None
    try:
        result = await call.read(lambda client: client.verify(person, vector, **options), is_current=False)
        outcome, found = "yes" if result.verified else "no", result.id
        return result
    finally:  # that a name is unknown is an answer too
        await call.audit(Act("verify", [person], [found], {"verified": outcome}))


async def _search_photo(call: Call, sent: Uploaded[SearchForm]) -> PhotoReply:
    form, (upload,) = sent
    options = asdict(form) | {"filter": form.filter and bodies.as_shape(form.filter.encode(), dict)}
    del options["preview"]
    request = read_request(options | {"vector": b""})  # before the photo's cost
    _check_encodable(options)
    faces = await call.gateway.photos.faces_in(upload)
    asking = (call.gallery.relay.ask(options | {"vector": face.vector, "model": face.model}, Reply) for face in faces)
    found = await asyncio.gather(*asking)
    matches = [match for reply in found for match in reply.matches]
    people, ids = [*_named_in(request), *(match.person for match in matches)], [match.id for match in matches]
    await call.audit(Act("search", people, ids, {"photo": f"{len(faces)} faces"}))
    preview = await call.gateway.photos.preview_of(upload) if form.preview else None
    return PhotoReply([FaceInPhoto(face.box, reply.matches) for face, reply in zip(faces, found, strict=True)], preview)


def _judge(body: bytes, key: Key, dim: int) -> tuple[list[_Asked | Failure], bool]:
    decoded, entries = codec.decode(body), list[_Asked | Failure]()
    for message in decoded.messages:
        try:
            request = read_request(message)
            if not isinstance(request, Search | Describe):
                permissions.require(key, f"the request `{request.op}`")
            if isinstance(request, Search | ListVisits) and request.vector is not None:
                message["vector"] = vectors.read(request.vector, dim)
            _check_encodable(message)
            entries.append(_Asked(message, request))
        except BadInput as error:
            if not decoded.is_array:
                raise
            entries.append(Failure.of(error))
    return entries, decoded.is_array


def _check_encodable(message: dict[str, Any]) -> None:
    try:
        codec.encode(message)
    except (OverflowError, UnicodeError):
        raise BadField("the request has a number beyond 64 bits, or text that is not UTF-8") from None


def _acts(requests: list[Request], answers: list[dict[str, Any]]) -> Iterator[Act]:
    """One for each kind of request, naming whom it asked about and whom it was shown."""
    subjects: dict[str, tuple[list[object], list[object]]] = {}
    for request, answer in zip(requests, answers, strict=True):
        if not isinstance(request, Describe):
            people, ids = subjects.setdefault(_ACTIONS.get(request.op, "view_faces"), ([], []))
            shown = [entry for name in _SHOWN for entry in answer.get(name, ())]
            people += [*_named_in(request), *(entry.get("person") for entry in shown)]
            ids += [getattr(request, "id", None), *(entry.get("id") for entry in shown)]
    return (Act(action, people, ids) for action, (people, ids) in subjects.items())


def _named_in(request: Request) -> list[object]:
    if isinstance(request, Search) and request.filter:
        return list(request.filter.person or ())
    return [request.person] if isinstance(request, ListFaces | ListVisits) else []
