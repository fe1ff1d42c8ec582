"""Alerts, rejections and the audit log."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict
from starlette.responses import StreamingResponse

from faceleaf.gateway import bodies, history
from faceleaf.gateway.alert_stream import AlertStream
from faceleaf.gateway.audit import Act, AuditRecord
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, Limit, endpoint
from faceleaf.gateway.event_stream import EVENT_STREAM, EventStream
from faceleaf.gateway.history import Cursor
from faceleaf.protocol import fields
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.events import Rejection
from faceleaf.store.erasure_checks import are_erased

Entry = TypeVar("Entry")

_MOST_ALERTED_FACES = 100_000


class HistoryQuery(Fields):
    limit: Limit = 50
    cursor: Cursor | None = None
    since: int | None = None

    def __post_init__(self) -> None:
        if self.since:
            fields.milliseconds(self.since, "since")


class AlertsQuery(HistoryQuery):
    person: str | None = None
    watchlist: str | None = None
    camera: str | None = None
    after: Cursor | None = None  # for a stream


class AuditQuery(HistoryQuery):
    key: str | None = None
    action: str | None = None
    person: str | None = None
    pictures: bool = True


class AlertsPage(Struct):
    alerts: list[Alert]
    cursor: str | None
    live: str  # the `after` of a stream that goes on from this page


class TimedRejection(Rejection, kw_only=True):
    at: int


class RejectionsPage(Struct):
    rejections: list[TimedRejection]
    cursor: str | None


class AuditPage(Struct):
    records: list[AuditRecord]
    cursor: str | None


@endpoint("GET", f"{GALLERY}/alerts", "monitor", other_media=EVENT_STREAM)
async def get_alerts(call: Call, query: AlertsQuery) -> AlertsPage | StreamingResponse:
    """Alerts in pages, newest first, or as a live stream for `Accept: text/event-stream`.

    An erased person's are left out. A filtered page may be short or empty and still have a `cursor`. A stream starts
    now, or at the header Last-Event-ID, `after` or `since`, and each unnamed event's data is one alert.
    The event `erased` says that someone was erased, so that a screen can read its alerts again.
    """
    is_wanted = await _alert_filter(call, query)
    if EVENT_STREAM in call.request.headers.get("accept", "") and call.request.method == "GET":
        return await _stream(call, query, is_wanted)

    def are_wanted(alerts: list[Alert]) -> list[bool]:
        wanted = list(map(is_wanted, alerts))
        erased = iter(are_erased(call.gallery.store(), list(compress(alerts, wanted))) if any(wanted) else ())
        return [verdict and not next(erased) for verdict in wanted]

    page = await _page(call, call.gallery.topics.alerts, Alert, query, are_wanted)
    alerts = list({alert.alert_id: alert for _, alert in page.entries}.values())  # a worker may repeat one
    await _before_showing(call, query, alerts)
    return AlertsPage(alerts, page.cursor, page.start)


@endpoint("GET", f"{GALLERY}/rejections", "monitor")
async def list_rejections(call: Call, query: HistoryQuery) -> RejectionsPage:
    """The events and sightings that workers and gateways refused, with the causes, newest first."""
    page = await _page(call, call.gallery.topics.rejected, Rejection, query, lambda entries: [True] * len(entries))
    rejections = [TimedRejection(**asdict(each), at=at) for at, each in page.entries]
    await call.audit(Act("view_rejections", ids=[each.id for each in rejections]))
    return RejectionsPage(rejections, page.cursor)


@endpoint("GET", f"{GALLERY}/audit")
async def list_audit(call: Call, query: AuditQuery) -> AuditPage:
    """The audit log, newest first. A filtered page may be short or empty and still have a `cursor`."""
    person = query.person and fields.name(query.person, "person")

    def is_wanted(record: AuditRecord) -> bool:
        return (
            query.key in (None, record.key)
            and query.action in (None, record.action)
            and (person is None or person in record.people)
            and (query.pictures or record.action != "view_picture")
        )

    page = await _page(call, call.gallery.topics.audit, AuditRecord, query, lambda each: list(map(is_wanted, each)))
    await call.audit(Act("view_audit", [person]))
    return AuditPage([record for _, record in page.entries], page.cursor)


async def _page(
    call: Call, topic: str, kind: type[Entry], query: HistoryQuery, are_wanted: Callable[[list[Entry]], Sequence[bool]]
) -> history.Page[Entry]:
    return await call.gateway.readings(
        lambda: history.read_page(call.gateway.cluster, topic, kind, query.limit, query.cursor, query.since, are_wanted)
    )


async def _alert_filter(call: Call, query: AlertsQuery) -> Callable[[Alert], bool]:
    person, watchlist, camera = (text and fields.nfc(text) for text in (query.person, query.watchlist, query.camera))
    # Alerts from before a label or a rename have another name, or none.
    ids = {face.id for face in await call.read(lambda client: client.faces(person))} if person else set()
    return lambda alert: (
        (person in (None, alert.person) or alert.face_id in ids)
        and watchlist in (None, alert.watchlist)
        and camera in (None, alert.sighting.camera)
    )


async def _before_showing(call: Call, query: AlertsQuery, alerts: list[Alert], **detail: str) -> None:
    ids, alerted = [alert.match.id for alert in alerts if alert.match], call.gallery.alerted_faces
    if len(alerted) > _MOST_ALERTED_FACES:
        alerted.clear()
    alerted.update(ids)
    people = [query.person and fields.nfc(query.person), *(alert.person for alert in alerts)]
    await call.audit(Act("view_alerts", people, ids, detail))


async def _stream(call: Call, query: AlertsQuery, is_wanted: Callable[[Alert], bool]) -> StreamingResponse:
    gateway, sender = call.gateway, call.sender
    resumed = bodies.from_text([("after", call.request.headers.get("last-event-id", ""))], AlertsQuery)
    cursor = resumed.after or query.after
    stream = await gateway.lookups(lambda: AlertStream(gateway.cluster, call.gallery, cursor, query.since))
    await _before_showing(call, query, [], stream="opened")

    def is_allowed() -> bool:
        return gateway.authenticator.is_still_valid(sender) and not gateway.stopping.is_set()

    events = stream.events(is_wanted, is_allowed, lambda alerts: _before_showing(call, query, alerts, stream="sent"))
    return EventStream(events, gateway.stream_slots.held_by(sender.key.digest), is_allowed)
