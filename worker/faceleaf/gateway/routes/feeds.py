"""Rejections and the audit log."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from faceleaf.gateway import history
from faceleaf.gateway.audit import Act, AuditRecord
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, Limit, endpoint
from faceleaf.gateway.history import Cursor
from faceleaf.protocol import fields
from faceleaf.protocol.events import Rejection

Entry = TypeVar("Entry")


class HistoryQuery(Fields):
    limit: Limit = 50
    cursor: Cursor | None = None
    since: int | None = None

    def __post_init__(self) -> None:
        if self.since:
            fields.milliseconds(self.since, "since")


class AuditQuery(HistoryQuery):
    key: str | None = None
    action: str | None = None
    person: str | None = None
    pictures: bool = True


class TimedRejection(Rejection, kw_only=True):
    at: int


class RejectionsPage(Struct):
    rejections: list[TimedRejection]
    cursor: str | None


class AuditPage(Struct):
    records: list[AuditRecord]
    cursor: str | None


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
