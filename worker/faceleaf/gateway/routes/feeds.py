"""Rejections."""

from msgspec import Struct
from msgspec.structs import asdict

from faceleaf.gateway import history
from faceleaf.gateway.audit import Act
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, Limit, endpoint
from faceleaf.gateway.history import Cursor
from faceleaf.protocol import fields
from faceleaf.protocol.events import Rejection


class HistoryQuery(Fields):
    limit: Limit = 50
    cursor: Cursor | None = None
    since: int | None = None

    def __post_init__(self) -> None:
        if self.since:
            fields.milliseconds(self.since, "since")


class TimedRejection(Rejection, kw_only=True):
    at: int


class RejectionsPage(Struct):
    rejections: list[TimedRejection]
    cursor: str | None


@endpoint("GET", f"{GALLERY}/rejections", "monitor")
async def list_rejections(call: Call, query: HistoryQuery) -> RejectionsPage:
    """The events and sightings that workers and gateways refused, with the causes, newest first."""
    cluster, topic = call.gateway.cluster, call.gallery.topics.rejected
    page = await call.gateway.readings(
        lambda: history.read_page(
            cluster, topic, Rejection, query.limit, query.cursor, query.since, lambda entries: [True] * len(entries)
        )
    )
    rejections = [TimedRejection(**asdict(each), at=at) for at, each in page.entries]
    await call.audit(Act("view_rejections", ids=[each.id for each in rejections]))
    return RejectionsPage(rejections, page.cursor)
