"""Pictures, from Redis and from nowhere else: a `ref` is never fetched or opened."""

from starlette.responses import Response

from faceleaf.errors import NotFound
from faceleaf.gateway import permissions
from faceleaf.gateway.audit import Act
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, endpoint
from faceleaf.gateway.routes.alerts import with_history
from faceleaf.gateway.routes.people import PersonQuery
from faceleaf.protocol import fields
from faceleaf.protocol.replies import FacesPage, StoredFaces
from faceleaf.store import thumbnails

_JPEG = "image/jpeg"
_FACES_TRIED = 100


class PictureQuery(Fields):
    id: str

    def __post_init__(self) -> None:
        self.id = fields.face_id(self.id)


class FacePictureQuery(PictureQuery):
    alert_id: str | None = None


@endpoint("GET", f"{GALLERY}/pictures/alert", "monitor", "review", other_media=_JPEG)
async def get_alert_picture(call: Call, query: PictureQuery) -> Response:
    """The picture of the sighting that raised this alert."""
    stored, (jpeg,) = await with_history(call, lambda history: (history.find(query.id), history.thumbnails([query.id])))
    people = [stored.alert.person] if stored else []
    return await _show(call, jpeg, Act("view_picture", people, detail={"alert_id": query.id}))


@endpoint("GET", f"{GALLERY}/pictures/face", "monitor", "review", other_media=_JPEG)
async def get_face_picture(call: Call, query: FacePictureQuery) -> Response:
    """A stored face's picture. Without `manage`, only of a face that has raised an alert for whom it is now.

    With `alert_id`, there is no picture if the id has since passed to someone other than that alert's person.
    """
    faces = (await call.gallery.relay.ask({"op": "get", "ids": [query.id]}, StoredFaces)).faces
    person = faces[0].person if faces else None
    if not (call.sender.key.has("manage") or await with_history(call, lambda its: its.has_matched(query.id, person))):
        permissions.require(call.sender.key, "the picture of a face that no alert has matched")
    if (alert_id := query.alert_id) and not await with_history(
        call, lambda its: its.is_for(alert_id, query.id, person)
    ):
        faces = []
    found = await call.gateway.readings(lambda: thumbnails.of_faces(call.gallery.store(), [face.id for face in faces]))
    return await _show(call, next(iter(found), None), Act("view_picture", [person], [query.id]))


@endpoint("GET", f"{GALLERY}/pictures/person", other_media=_JPEG)
async def get_person_picture(call: Call, query: PersonQuery) -> Response:
    """The picture of one of a person's faces."""
    name = query.name
    page = await call.gallery.relay.ask({"op": "faces", "person": name, "limit": _FACES_TRIED}, FacesPage)
    ids = [face.id for face in sorted(page.faces, key=lambda face: -(face.quality or 0))]
    found = await call.gateway.readings(lambda: thumbnails.of_faces(call.gallery.store(), ids))
    face_id, jpeg = next((entry for entry in zip(ids, found, strict=True) if entry[1]), (None, None))
    return await _show(call, jpeg, Act("view_picture", [name], [face_id]))


async def _show(call: Call, jpeg: bytes | None, act: Act) -> Response:
    if not jpeg:
        raise NotFound("there is no such picture")
    await call.audit(act)
    return Response(jpeg, media_type=_JPEG)
