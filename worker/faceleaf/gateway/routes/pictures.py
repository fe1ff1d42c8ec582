"""Pictures, from Redis and from nowhere else: a `ref` is never fetched or opened."""

from starlette.responses import Response

from faceleaf.errors import NotFound
from faceleaf.gateway import history, permissions
from faceleaf.gateway.audit import Act
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, endpoint
from faceleaf.gateway.routes.people import PersonQuery
from faceleaf.protocol import fields
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.replies import FacesPage, StoredFaces
from faceleaf.store import thumbnails

_JPEG = "image/jpeg"
_FACES_TRIED = 100


class PictureQuery(Fields):
    id: str

    def __post_init__(self) -> None:
        self.id = fields.face_id(self.id)


@endpoint("GET", f"{GALLERY}/pictures/alert", "monitor", other_media=_JPEG)
async def get_alert_picture(call: Call, query: PictureQuery) -> Response:
    """The picture of the sighting that raised this alert."""
    alert_id = query.id
    (jpeg,) = await call.gateway.readings(lambda: thumbnails.of_alerts(call.gallery.store(), [alert_id]))
    return await _show(call, jpeg, Act("view_picture", detail={"alert_id": alert_id}))


@endpoint("GET", f"{GALLERY}/pictures/face", "monitor", other_media=_JPEG)
async def get_face_picture(call: Call, query: PictureQuery) -> Response:
    """A stored face's picture. `monitor` may see only those that an alert has matched."""
    face_id = query.id
    if not (call.sender.key.has("manage") or await _has_alerted(call, face_id)):
        permissions.require(call.sender.key, "the picture of a face that no alert has matched")
    faces = (await call.gallery.relay.ask({"op": "get", "ids": [face_id]}, StoredFaces)).faces
    found = await call.gateway.readings(lambda: thumbnails.of_faces(call.gallery.store(), [face.id for face in faces]))
    return await _show(call, next(iter(found), None), Act("view_picture", [face.person for face in faces], [face_id]))


@endpoint("GET", f"{GALLERY}/pictures/person", other_media=_JPEG)
async def get_person_picture(call: Call, query: PersonQuery) -> Response:
    """The picture of one of a person's faces."""
    name = query.name
    page = await call.gallery.relay.ask({"op": "faces", "person": name, "limit": _FACES_TRIED}, FacesPage)
    ids = [face.id for face in sorted(page.faces, key=lambda face: -(face.quality or 0))]
    found = await call.gateway.readings(lambda: thumbnails.of_faces(call.gallery.store(), ids))
    face_id, jpeg = next((entry for entry in zip(ids, found, strict=True) if entry[1]), (None, None))
    return await _show(call, jpeg, Act("view_picture", [name], [face_id]))


async def _has_alerted(call: Call, face_id: str) -> bool:
    def are_wanted(alerts: list[Alert]) -> list[bool]:
        return [alert.face_id == face_id for alert in alerts]

    def look() -> bool:  # another gateway showed the alert
        page = history.read_page(call.gateway.cluster, call.gallery.topics.alerts, Alert, 1, None, None, are_wanted)
        return bool(page.entries)

    return face_id in call.gallery.alerted_faces or await call.gateway.readings(look)


async def _show(call: Call, jpeg: bytes | None, act: Act) -> Response:
    if not jpeg:
        raise NotFound("there is no such picture")
    await call.audit(act)
    return Response(jpeg, media_type=_JPEG)
