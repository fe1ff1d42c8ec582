"""People: listing, renaming, watching, exporting and erasing them."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.responses import Response, StreamingResponse

from faceleaf.client import Client
from faceleaf.gateway.audit import Act, acts_of
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, Limit, endpoint
from faceleaf.jobs import editing, erasure
from faceleaf.jobs.person_export import PersonData, PersonExport
from faceleaf.protocol import events, fields
from faceleaf.protocol.replies import Face, FacesPage, ListsPage, PeoplePage, WatchedPage


class ListingQuery(Fields):
    limit: Limit = 100
    cursor: str | None = None


class ListsQuery(ListingQuery):
    like: str | None = None


class NamesQuery(ListsQuery):
    query: str | None = None
    prefix: str | None = None
    watchlist: str | None = None


class PersonQuery(Fields):
    name: str

    def __post_init__(self) -> None:
        self.name = fields.name(self.name, "name")


class FacesQuery(PersonQuery):
    limit: Limit = 100
    cursor: str | None = None


class RenameRequest(Fields):
    person: str
    to: str


class WatchRequest(Fields):
    person: str
    watchlist: Annotated[str, Meta(min_length=1)]
    until: int | None = None


class UnwatchRequest(Fields):
    person: str
    watchlist: str | None = None


class EraseRequest(Fields):
    person: str
    similar: list[str]


class PersonPage(Struct):
    person: str
    watchlists: list[str]
    total: int
    faces: list[Face]
    cursor: str | None


class Renamed(Struct):
    renamed: int
    merged: int  # faces that had the new name already


class Watches(Struct):
    person: str
    watchlists: list[str]


class SimilarFace(Struct):
    face: Face
    distance: float


class ErasurePreview(Struct):
    person: str
    faces: int
    watchlists: list[str]
    compared: bool  # false if the gallery has no threshold
    similar: list[SimilarFace]
    alerts: int | None  # null if the history cannot be read


@endpoint("GET", f"{GALLERY}/people")
async def list_people(call: Call, query: NamesQuery) -> PeoplePage:
    """People in alphabetical order, in pages, with their `total`.

    `query` matches the start of any word of a name, whatever its case, accents or spacing. `like` matches a whole name
    in that way, and `prefix` its exact start.
    """
    page = await call.gallery.relay.ask({"op": "people", **asdict(query)}, PeoplePage)
    await call.audit(Act("view_people", [each.person for each in page.people]))
    return page


@endpoint("GET", f"{GALLERY}/watchlists")
async def list_watched(call: Call, query: NamesQuery) -> WatchedPage:
    """Who is watched, in pages: faces without a name, and then people in alphabetical order. Filters as for /people."""
    page = await call.gallery.relay.ask({"op": "watchlists", **asdict(query)}, WatchedPage)
    await call.audit(Act("view_watchlists", [each.person for each in page.watched], [each.id for each in page.watched]))
    return page


@endpoint("GET", f"{GALLERY}/lists", "monitor")
async def list_watchlists(call: Call, query: ListsQuery) -> ListsPage:
    """Each watchlist's name and size, in alphabetical order."""
    return await call.gallery.relay.ask({"op": "lists", **asdict(query)}, ListsPage)


@endpoint("GET", f"{GALLERY}/person")
async def get_person(call: Call, query: FacesQuery) -> PersonPage:
    """A person's watchlists, and their faces in pages, newest first. /alerts with `person` gives their alerts."""
    person, after = await call.read(lambda client: (editing.require_person(client, query.name), client.flush()))
    request = {"op": "faces", "person": query.name, "limit": query.limit, "cursor": query.cursor, "after": after}
    page = await call.gallery.relay.ask(request, FacesPage)
    await call.audit(Act("view_person", [query.name]))
    return PersonPage(query.name, person.watchlists, page.total, page.faces, page.cursor)


@endpoint("GET", f"{GALLERY}/person/export", answer=PersonData)
async def export_person(call: Call, query: PersonQuery) -> Response:
    """All that is stored about a person, with vectors and pictures, as a download."""
    export = await call.run(lambda client: PersonExport(client, query.name))
    await call.audit(Act("export", [query.name]))
    download = {"Content-Disposition": 'attachment; filename="person.json"'}
    return StreamingResponse(export, headers=download, media_type="application/json")


@endpoint("POST", f"{GALLERY}/person/rename")
async def rename_person(call: Call, body: RenameRequest) -> Renamed:
    """Rename a person, or merge them into one who exists. Their watches go along."""
    await call.audit(*acts_of([events.Rename(body.person, body.to)]))
    return Renamed(*await call.run(lambda client: editing.rename_person(client, body.person, body.to)))


@endpoint("POST", f"{GALLERY}/person/watch")
async def watch_person(call: Call, body: WatchRequest) -> Watches:
    """Put a person on a watchlist. At `until`, in epoch milliseconds, the watch ends by itself."""
    await call.audit(*acts_of([events.Watch(None, body.person, body.watchlist, body.until)]))
    await call.run(lambda client: editing.watch_people(client, [body.person], body.watchlist, body.until))
    return await _watches(call, body.person)


@endpoint("POST", f"{GALLERY}/person/unwatch")
async def unwatch_person(call: Call, body: UnwatchRequest) -> Watches:
    """Take a person off a watchlist, or with none off all."""
    await call.audit(*acts_of([events.Unwatch(None, body.person, body.watchlist)]))
    await call.run(lambda client: editing.unwatch_people(client, [body.person], body.watchlist))
    return await _watches(call, body.person)


@endpoint("GET", f"{GALLERY}/person/erasure")
async def preview_erasure(call: Call, query: PersonQuery) -> ErasurePreview:
    """What erasing a person would remove, and the unnamed faces that match theirs. It changes nothing."""
    name = query.name

    def look(client: Client) -> ErasurePreview:
        found = erasure.subject(client, name)
        threshold = client.describe().max_distance
        similar = [] if threshold is None else erasure.find_lookalikes(client, name, threshold)
        lookalikes = [SimilarFace(*each) for each in similar]
        alerts = erasure.count_alerts(client, name)
        return ErasurePreview(name, found.faces, found.watchlists, threshold is not None, lookalikes, alerts)

    preview = await call.run(look)
    await call.audit(Act("view_person", [name], [each.face.id for each in preview.similar], {"for": "erasure"}))
    return preview


@endpoint("POST", f"{GALLERY}/person/erase")
async def erase_person(call: Call, body: EraseRequest) -> erasure.Receipt:
    """Erase a person, and those faces in `similar` that are still unnamed. The receipt comes once they are gone.

    Safe to repeat: the receipt then has `already_erased`, and says when that was.
    """
    person, similar = fields.name(body.person, "person"), [fields.face_id(each, "similar") for each in body.similar]
    await call.audit(Act("erase", [person], similar))
    return await call.run(lambda client: erasure.erase_person(client, person, similar))


async def _watches(call: Call, person: str) -> Watches:
    found = await call.read(lambda client: client.person(person))
    return Watches(found.person, found.watchlists)
