"""Alerts, verdicts on them, and the exclusions that verdicts make."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from msgspec import Struct
from starlette.responses import StreamingResponse

from faceleaf.client.history import lag_of
from faceleaf.errors import BadField
from faceleaf.gateway import bodies, permissions
from faceleaf.gateway.alert_stream import AlertStream
from faceleaf.gateway.audit import Act, acts_of
from faceleaf.gateway.bodies import Uploaded
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, Limit, endpoint
from faceleaf.gateway.event_stream import EVENT_STREAM, EventStream
from faceleaf.gateway.history import Cursor, cursor_of
from faceleaf.jobs import verdicts
from faceleaf.protocol import fields
from faceleaf.protocol.alerts import Alert, Exclusion
from faceleaf.protocol.events import GiveVerdict, VerdictName
from faceleaf.store.history import AlertFilter, History

Result = TypeVar("Result")

_WAIT_SECONDS = 2  # for the history to get the latest alerts


class AlertsQuery(Fields):
    limit: Limit = 50
    cursor: str | None = None
    since: int | None = None
    until: int | None = None
    person: str | None = None
    camera: str | None = None
    watchlist: str | None = None
    rule: str | None = None
    verdict: Literal["none", "seen", "right", "wrong"] | None = None
    after: Cursor | None = None  # for a stream

    def wanted(self) -> AlertFilter:
        return AlertFilter(
            self.since, self.until, self.person, self.camera, self.watchlist, self.rule, self.verdict
        ).checked()


class AlertsPage(Struct):
    alerts: list[Alert]
    total: int
    cursor: str | None
    live: str  # the `after` of a stream that goes on from this page
    lag: int  # alerts that Kafka has and the history lacks, as during a recovery


class VerdictRequest(Fields):
    alert_id: str
    verdict: VerdictName | None
    note: str | None = None
    add_face: bool = False


class ExclusionsQuery(Fields):
    person: str | None = None


class Exclusions(Struct):
    exclusions: list[Exclusion]


class RemoveExclusionRequest(Fields):
    alert_id: str


class KeptFacesForm(Fields):
    max_distance: float | None = None
    min_similarity: float | None = None


class KeptFacesRequest(KeptFacesForm):
    vector: Any = None
    photo: str | None = None  # for the OpenAPI document; a body that has it and no vector is read as the form
    model: str | None = None

    def __post_init__(self) -> None:
        if self.vector is None or self.photo is not None:
            raise BadField("give either `vector` or `photo`")


class KeptFaces(Struct):
    faces: list[verdicts.KeptFace]


@endpoint("GET", f"{GALLERY}/alerts", "monitor", "review", other_media=EVENT_STREAM)
async def get_alerts(call: Call, query: AlertsQuery) -> AlertsPage | StreamingResponse:
    """Alerts in pages, newest first, or as a live stream for `Accept: text/event-stream`.

    Each has its verdict and its person's name of today, and an erased person's are gone. `verdict=none` lists those
    that nobody has handled. A stream starts now, or at the header Last-Event-ID, `after` or `since`, and each unnamed
    event's data is one alert. The event `verdict` has an `alert_id` and its new `verdict`. The event `erased` says that
    something was erased, so that a screen can read its alerts again.
    """
    wanted = query.wanted()
    if EVENT_STREAM in call.request.headers.get("accept", "") and call.request.method == "GET":
        return await _stream(call, wanted, query.after)

    def read() -> AlertsPage:
        lag = lag_of(call.gateway.cluster, store := call.gallery.store(), _WAIT_SECONDS)
        page = History(store).page(wanted, query.limit, query.cursor)
        return AlertsPage(page.alerts, page.total, page.cursor, cursor_of(lag.offsets), lag.records)

    page = await call.gateway.readings(read)
    await _before_showing(call, wanted, page.alerts)
    return page


@endpoint("POST", f"{GALLERY}/alerts/verdict", "monitor", "review")
async def give_verdict(call: Call, body: VerdictRequest) -> verdicts.VerdictOutcome:
    """Mark an alert as `seen`, `right` or `wrong` for all operators, or take its verdict back with null.

    After `wrong`, that look-alike raises no more alerts for the person; `learnt` is false if its vector was not kept.
    `right` with `add_face` stores the sighting as one more of their faces, which also needs `enroll`. `monitor` may
    give only `seen`, and not in place of `right` or `wrong`.
    """
    key = call.sender.key
    given = GiveVerdict(body.alert_id, body.verdict, body.note, key.name, body.add_face or None)
    if body.verdict != "seen":
        permissions.require(key, "any verdict but `seen`", "review")
    if body.add_face:
        permissions.require(key, "`add_face`", "enroll")
    alert = (await with_history(call, lambda history: verdicts.require_alert(history, body.alert_id))).alert
    if alert.verdict and alert.verdict.verdict != "seen":
        permissions.require(key, f"changing the verdict `{alert.verdict.verdict}`", "review")
    await call.audit(*(act._replace(people=[alert.person], ids=[alert.face_id]) for act in acts_of([given])))
    return await call.run(lambda client: verdicts.give_verdict(client, History(call.gallery.store()), given))


@endpoint("GET", f"{GALLERY}/exclusions", "review")
async def list_exclusions(call: Call, query: ExclusionsQuery) -> Exclusions:
    """The look-alikes that were marked `wrong`, for one person or for all, newest first."""
    person = query.person and fields.name(query.person, "person")
    stored = await call.gateway.readings(lambda: History(call.gallery.store()).exclusions(person))
    await call.audit(Act("view_exclusions", [person, *(each.exclusion.person for each in stored)]))
    return Exclusions([each.exclusion for each in stored])


@endpoint("POST", f"{GALLERY}/exclusions/remove", "review")
async def remove_exclusion(call: Call, body: RemoveExclusionRequest) -> Exclusions:
    """Remove an alert's exclusion, with the sighting's vector and picture. The answer lists it, if there was one."""
    alert_id = fields.face_id(body.alert_id, "alert_id")
    known = await with_history(call, lambda history: history.exclusion(alert_id))
    await call.audit(Act("forget", [known and known.person], detail={"alert_id": alert_id}))
    return Exclusions(
        await call.run(lambda client: verdicts.forget_sightings(client, History(call.gallery.store()), [alert_id]))
    )


@endpoint("POST", f"{GALLERY}/exclusions/search")
async def search_exclusions(call: Call, body: KeptFacesRequest | Uploaded[KeptFacesForm]) -> KeptFaces:
    """Find the exclusions, and the sightings that alerts keep, which match a photo or a vector, as for an erasure."""
    faces: list[Any] = await call.gateway.photos.faces_in(body.uploads[0]) if isinstance(body, Uploaded) else [body]
    given = body.form if isinstance(body, Uploaded) else body

    queries, threshold = [(face.vector, face.model) for face in faces], (given.max_distance, given.min_similarity)
    found = await call.gateway.jobs(lambda: verdicts.find_kept(History(call.gallery.store()), queries, *threshold))
    await call.audit(Act("search", [each.person for each in found], detail={"among": "exclusions and sightings"}))
    return KeptFaces(found)


async def with_history(call: Call, reading: Callable[[History], Result]) -> Result:
    """It waits a moment for an alert that a stream has just delivered."""

    def read() -> Result:
        lag_of(call.gateway.cluster, store := call.gallery.store(), _WAIT_SECONDS)
        return reading(History(store))

    return await call.gateway.readings(read)


async def _before_showing(call: Call, wanted: AlertFilter, alerts: list[Alert], **detail: str) -> None:
    people = [wanted.person, *(alert.person for alert in alerts)]
    await call.audit(Act("view_alerts", people, [alert.face_id for alert in alerts], detail))


async def _stream(call: Call, wanted: AlertFilter, after: str | None) -> StreamingResponse:
    gateway, sender = call.gateway, call.sender
    resumed = bodies.from_text([("after", call.request.headers.get("last-event-id", ""))], AlertsQuery)
    stream = await gateway.lookups(lambda: AlertStream(gateway.cluster, call.gallery, resumed.after or after, wanted))
    await _before_showing(call, wanted, [], stream="opened")

    def is_allowed() -> bool:
        return gateway.authenticator.is_still_valid(sender) and not gateway.stopping.is_set()

    events = stream.events(is_allowed, lambda alerts: _before_showing(call, wanted, alerts, stream="sent"))
    return EventStream(events, gateway.stream_slots.held_by(sender.key.digest), is_allowed)
