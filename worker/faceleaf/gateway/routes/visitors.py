"""Unknown visitors: unnamed faces in groups that are probably one person each."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from faceleaf.client import Client
from faceleaf.errors import NotFound
from faceleaf.gateway import grouping
from faceleaf.gateway.audit import Act
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, endpoint
from faceleaf.jobs.editing import label_faces
from faceleaf.jobs.naming import require_likeness
from faceleaf.protocol import fields
from faceleaf.protocol.replies import Face, Match

_SHOWN_FACES = 8
_ASKING_FACES = 3
_SUGGESTIONS = 3
_GROUPS_LOOKED_AT = 200  # for one page, since most may have been named


class VisitorsQuery(Fields):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    cursor: Annotated[str, Meta(pattern=r"^[0-9]{1,9}$")] | None = None


class NameRequest(Fields):
    ids: list[str]
    person: str
    confirm: bool = False


class Group(Struct):
    ids: list[str]
    faces: list[Face]  # a few, newest first
    first_seen: int | None
    last_seen: int | None
    cameras: list[str]
    suggestions: list[Match]  # known people within the threshold, nearest first


class Visitors(grouping.Grouping):
    groups: list[Group] = field(default_factory=list)
    cursor: str | None = None


class Named(Struct):
    labelled: int
    skipped: list[str]  # gone, or given another name meanwhile


@endpoint("POST", f"{GALLERY}/visitors/group", status=202)
async def group_visitors(call: Call) -> Visitors:
    """Start grouping the most recent unnamed faces, unless that is under way."""
    gateway, gallery = call.gateway, call.gallery
    await call.audit(Act("group"))
    await gateway.grouping_thread(lambda: gateway.grouper.start(gallery.connection_settings, gallery.store()))
    return Visitors("running")


@endpoint("GET", f"{GALLERY}/visitors")
async def list_visitors(call: Call, query: VisitorsQuery) -> Visitors:
    """The grouping's progress, or its groups in pages, largest first.

    Faces that have been named or removed since are left out. A result is kept for 30 minutes.
    """
    result = await call.gateway.readings(lambda: grouping.read(call.gallery.store()))
    page = Visitors(**asdict(result.grouping))

    def fill(client: Client) -> None:
        place = first = int(query.cursor or 0)
        while place < min(len(result.groups), first + _GROUPS_LOOKED_AT) and len(page.groups) < query.limit:
            if faces := [face for face, _ in client.stored(result.groups[place]).values() if face.person is None]:
                page.groups.append(_group(client, faces))
            place += 1
        page.cursor = str(place) if place < len(result.groups) else None

    if result.groups:
        await call.run(fill)
        people = [match.person for group in page.groups for match in group.suggestions]
        await call.audit(Act("view_visitors", people, [face.id for group in page.groups for face in group.faces]))
    return page


@endpoint("POST", f"{GALLERY}/visitors/name")
async def name_visitors(call: Call, body: NameRequest) -> Named:
    """Give a name to those of these faces that have no other.

    If the name is in use and none of the faces matches that person, the answer is 409 unless `confirm` is true.
    """
    person, ids = fields.name(body.person, "person"), [fields.face_id(each, "ids") for each in body.ids]

    def label(client: Client) -> Named:
        free = [face.id for face, _ in client.stored(ids).values() if face.person in (None, person)]
        if not body.confirm:
            require_likeness(client, free, person)
        labelled = set(label_faces(client, free, person).ids)
        return Named(len(labelled), [each for each in ids if each not in labelled])

    await call.audit(Act("label", [person], ids, {"confirm": "true"} if body.confirm else {}))
    named = await call.run(label)
    call.parts = named.labelled, len(named.skipped)
    return named


def _group(client: Client, faces: list[Face]) -> Group:
    faces.sort(key=lambda face: -(face.seen_at or 0))
    shown = faces[:: -(-len(faces) // _SHOWN_FACES)]
    times, cameras = [face.seen_at for face in faces if face.seen_at], {face.camera for face in faces if face.camera}
    matches: list[Match] = []
    with suppress(NotFound):  # a face has just expired
        asking = [face.id for face in faces[:: -(-len(faces) // _ASKING_FACES)]]
        for reply in client.search_stored(asking, k=_SUGGESTIONS, by="person", filter={"named": True}):
            matches += reply.matches
    nearest: dict[str | None, Match] = {}
    for match in sorted(matches, key=lambda match: match.distance):
        nearest.setdefault(match.person, match)
    first, last, suggestions = min(times, default=None), max(times, default=None), list(nearest.values())[:_SUGGESTIONS]
    return Group([face.id for face in faces], shown, first, last, sorted(cameras), suggestions)
