"""Visits: when and where the cameras stored somebody's face."""

from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict

from faceleaf.errors import BadField, BadInput
from faceleaf.gateway.audit import Act
from faceleaf.gateway.bodies import Uploaded
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, Limit, endpoint
from faceleaf.protocol import fields, vectors
from faceleaf.protocol.replies import VisitsPage
from faceleaf.protocol.requests import read_request


class _VisitsFilter(Fields, kw_only=True):
    since: int | None = None
    until: int | None = None
    camera: str | None = None
    max_distance: float | None = None
    min_similarity: float | None = None
    limit: Limit = 100
    cursor: str | None = None

    def __post_init__(self) -> None:
        fields.period(self.since, self.until)


class VisitsQuery(_VisitsFilter):
    person: str | None = None
    id: str | None = None


class VisitsRequest(_VisitsFilter):
    vector: Any = None
    photo: str | None = None  # for the OpenAPI document; a body that has it and no vector is read as a `VisitsForm`
    model: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vector is None or self.photo is not None:
            raise BadField("give either `vector` or `photo`")


class VisitsForm(_VisitsFilter):
    face: Annotated[int, Meta(ge=1)] | None = None


class FoundVisits(VisitsPage, kw_only=True):
    box: list[int] | None = None  # of the photo's face that was looked for
    faces_in_photo: int | None = None


@endpoint("GET", f"{GALLERY}/visits")
async def list_visits(call: Call, query: VisitsQuery) -> VisitsPage:
    """The stored camera faces of a `person`, or that match the stored face `id`, newest first, with their `total`.

    A person's include the unnamed faces that match theirs.
    """
    if (query.person is None) == (query.id is None):
        raise BadField("give either `person` or `id`")
    return await _visits(call, asdict(query))


@endpoint("POST", f"{GALLERY}/visits", "search")
async def find_visits(call: Call, body: VisitsRequest | Uploaded[VisitsForm]) -> FoundVisits:
    """The stored camera faces that match a vector or a photo, named or not, newest first, with their `total`.

    Of several faces in a photo it takes the widest, or the one that `face` numbers, from 1 on the left.
    """
    if not isinstance(body, Uploaded):
        wanted = asdict(body) | {"vector": vectors.read(body.vector, call.gallery.settings.dim)}
        del wanted["photo"]
        return FoundVisits(**asdict(await _visits(call, wanted)))
    form, (upload,) = body
    faces, wanted = await call.gateway.photos.faces_in(upload), asdict(form)
    if len(faces) < ((number := wanted.pop("face")) or 1):
        raise BadInput(f"{upload.name}: {len(faces) or 'no'} faces found")
    face = faces[number - 1] if number else max(faces, key=lambda face: face.box[2])
    page = await _visits(call, wanted | {"vector": face.vector, "model": face.model})
    return FoundVisits(**asdict(page), box=face.box, faces_in_photo=len(faces))


async def _visits(call: Call, wanted: dict[str, Any]) -> VisitsPage:
    read_request(request := {"op": "visits", **wanted})
    person, found = wanted.get("person"), []
    try:
        page = await call.gallery.relay.ask(request, VisitsPage)
        found = page.visits
        return page
    finally:  # that a name is unknown is an answer too
        people = [person and fields.nfc(person), *(visit.person for visit in found)]
        await call.audit(Act("view_visits", people, [wanted.get("id"), *(visit.id for visit in found)]))
