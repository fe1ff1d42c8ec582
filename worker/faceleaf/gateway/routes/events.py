"""Events, sightings and enrolment."""

from enum import Enum
from types import GenericAlias
from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct

from faceleaf.client.writer import encode_heartbeat
from faceleaf.errors import BadField
from faceleaf.gateway import limits, permissions, relay
from faceleaf.gateway.audit import Act, acts_of
from faceleaf.gateway.bodies import Uploaded
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, endpoint, merged
from faceleaf.gateway.keys import Key, now_ms
from faceleaf.gateway.photos import Enrolled, EnrolmentOrder
from faceleaf.protocol import codec, fields
from faceleaf.protocol.cameras import Heartbeat, heartbeats_in
from faceleaf.protocol.events import KINDS, Refused, Upsert, check_records
from faceleaf.protocol.gallery import GallerySettings
from faceleaf.protocol.replies import Description, brief


class Refusal(Struct):
    code: str
    message: str
    id: str | None
    place: int  # in the body's array


class Outcome(Struct):
    accepted: int
    rejected: list[Refusal]


class SightingForm(Fields):
    id: str | None = None  # each face gets this with its number, from the left
    camera: str | None = None
    seen_at: int | None = None
    ref: str | None = None


class EnrollForm(Fields):
    person: str
    readmit: bool = False
    confirm: bool = False


class _Judged(NamedTuple):
    parcel: relay.Parcel
    acts: list[Act]
    accepted: int
    refused: list[Refused]

    @property
    def rejected(self) -> list[Refusal]:
        return [Refusal(each.error.code, brief(each.error), each.id, each.place) for each in self.refused]


_EVENTS = GenericAlias(list, merged("Event", *KINDS.values(), op=Enum("EventOp", {op: op for op in KINDS})))


@endpoint(
    "POST", f"{GALLERY}/events", "camera", "enroll", body=_EVENTS, messages=tuple(KINDS.values()), writes="events"
)
async def send_events(call: Call, body: bytes) -> Outcome:
    """Send an event or an array of them, as on Kafka, and wait until they have taken effect.

    If the key may not send one of them, none is sent. `camera` may send unnamed upserts, and `enroll` may add
    `person`; both touch only faces that this key stored. The `watchlist` tag, `replace`, `readmit` and all other
    events need `manage`.
    """
    await call.refresh_gallery()
    judged = await call.decoded(body, lambda body: _judge(body, call.sender.key, call.gallery.settings, False))
    call.list_refused("events", judged.refused)
    if not judged.accepted:
        return Outcome(0, judged.rejected)
    await call.audit(*judged.acts)
    late = [
        Refusal(each.code, each.message, each.id, each.place) for each in await call.gallery.relay.apply(judged.parcel)
    ]
    call.parts = judged.accepted - len(late), len(late)
    return Outcome(judged.accepted - len(late), sorted(judged.rejected + late, key=lambda refusal: refusal.place))


@endpoint("POST", f"{GALLERY}/sightings", "camera", body=list[Upsert], messages=(Upsert, Heartbeat), writes="sightings")
async def send_sightings(call: Call, body: bytes | Uploaded[SightingForm]) -> Outcome:
    """Have faces checked against the watchlists, without storing them.

    The body is a sighting or an array of them, as on Kafka, or a photo, each of whose faces is one. The answer comes
    once Kafka holds them, and says nothing of who was seen. A camera's heartbeats go here too.
    """
    if call.gallery.settings.max_distance is None:
        await call.refresh_gallery()
    if isinstance(body, Uploaded):
        body = await _sightings_in_photo(call, body)
    judged = await call.decoded(body, lambda body: _judge(body, call.sender.key, call.gallery.settings, True))
    call.check_key()
    call.list_refused("sightings", judged.refused)
    await call.gallery.relay.sight(judged.parcel)
    return Outcome(judged.accepted, judged.rejected)


@endpoint("POST", f"{GALLERY}/enroll", "enroll", most_photos=limits.FORM_PHOTOS)
async def enroll(call: Call, body: Uploaded[EnrollForm]) -> Enrolled:
    """Add a person's photos, as `faceleaf enroll` does. Harmless to repeat.

    `notes` names each photo that was left out, with the cause. `readmit` needs `manage`, and so does giving another
    name to a face that another sender stored.

    Unless `confirm` is true, the answer is 409 if a photo is stored as somebody else, or if the name is in use and a
    photo matches none of that person's faces.
    """
    form, uploads = body
    person, detail = fields.name(form.person, "person"), {"photos": str(len(uploads))}
    if form.readmit:
        permissions.require(call.sender.key, "`readmit`")
        detail["readmit"] = "true"
    if form.confirm:
        detail["confirm"] = "true"
    await call.gallery.relay.ask({"op": "describe"}, Description)  # with no worker, hold up no other photo
    await call.audit(Act("enroll", [person], detail=detail))
    key = call.sender.key
    order = EnrolmentOrder(person, form.readmit, form.confirm, permissions.confined_name(key), key.has("search"))
    result = await call.gateway.photos.enroll(uploads, call.gallery.connection_settings, order)
    call.parts = result.new + result.changed + result.unchanged, result.erased + result.skipped + result.refused
    return result


async def _sightings_in_photo(call: Call, sent: Uploaded[SightingForm]) -> bytes:
    form, (upload,) = sent
    shared = {
        "camera": form.camera,
        "seen_at": fields.milliseconds(form.seen_at or now_ms(), "seen_at"),
        "ref": form.ref,
    }
    faces, stem = await call.gateway.photos.faces_in(upload), form.id or uuid4().hex
    own = ({name: value for name, value in face._asdict().items() if name != "box"} for face in faces)
    return codec.encode([{"id": f"{stem}-{number}", **shared, **its} for number, its in enumerate(own, 1)])


def _judge(body: bytes, key: Key, gallery: GallerySettings, are_sightings: bool) -> _Judged:
    """Decodes with the workers' own function, so the events that are judged are those that they would see."""
    checked = check_records([body], gallery, are_sightings)
    if not checked.accepted:
        codec.decode(body)  # raises if the body as a whole is at fault
    refused = list(checked.refused)
    events = []
    for _, place, event in checked.accepted:
        if not (are_sightings and isinstance(event, Upsert)):
            permissions.admit_event(key, event)
        if are_sightings and not isinstance(event, Upsert):
            refused.append(Refused(0, place, None, BadField("a sighting has no `op`; events go to /events")))
        else:
            events.append((place, event))
    acts = [] if are_sightings else acts_of(event for _, event in events)
    if are_sightings and events and gallery.max_distance is None:
        raise BadField("the gallery has no threshold to raise an alert by; find one with `faceleaf calibrate`")
    heartbeats = heartbeats_in(body) if are_sightings else ()
    parcel = relay.pack(events) | {place: encode_heartbeat(heartbeat) for place, heartbeat in heartbeats}
    return _Judged(parcel, acts, len(parcel), sorted(refused, key=lambda refusal: refusal.place))
