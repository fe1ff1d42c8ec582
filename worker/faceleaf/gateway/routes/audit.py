"""Reading the audit log."""

from collections.abc import Callable, Mapping
from functools import cache
from math import inf

from msgspec import Struct

from faceleaf.gateway import history
from faceleaf.gateway.audit import OUTCOME, Act, AuditRecord
from faceleaf.gateway.endpoints import GALLERY, Call, Fields, Limit, endpoint
from faceleaf.gateway.galleries import Gallery
from faceleaf.gateway.history import Cursor
from faceleaf.kafka import Cluster
from faceleaf.protocol import fields
from faceleaf.store import Store
from faceleaf.store.erasures import Digests
from faceleaf.store.history import History
from faceleaf.store.people import has_faces, times_of_erasure

_LONGEST_WRITE_MS = 60_000  # from a record's `at` until Kafka has it
_LONGEST_CHANGE_MS = 600_000  # from a change's record until that of its outcome
_CLOCK_MARGIN_MS = 5000  # by which a gateway's clock may be ahead of Kafka's

_ERASED = "(erased)"
_NAMING_DETAILS = ("from", "to")


class AuditQuery(Fields):
    limit: Limit = 50
    cursor: Cursor | None = None
    since: int | None = None
    until: int | None = None
    key: str | None = None
    action: str | None = None
    person: str | None = None
    pictures: bool = True

    def __post_init__(self) -> None:
        self.since, self.until = fields.period(self.since, self.until)
        self.person = self.person and fields.name(self.person, "person")


class AuditPage(Struct):
    records: list[AuditRecord]
    cursor: str | None


@endpoint("GET", f"{GALLERY}/audit")
async def list_audit(call: Call, query: AuditQuery) -> AuditPage:
    """The audit log, newest first. Each change has its `outcome`. `person` also finds records under their former names.

    A search through millions of records stops after 45 s, with a short page and a `cursor` to go on from.
    """
    page = await call.gateway.readings(lambda: _read_page(call.gateway.cluster, call.gallery, query))
    await call.audit(Act("view_audit", [query.person]))
    return page


def _read_page(cluster: Cluster, gallery: Gallery, query: AuditQuery) -> AuditPage:
    topic, is_wanted = cluster.topic(gallery.topics.audit), _filter(gallery, query)
    outcomes: dict[str | None, AuditRecord] = {}  # by request

    def are_wanted(records: list[AuditRecord]) -> list[bool]:
        outcomes.update((record.request, record) for record in records if record.action == OUTCOME)
        return list(map(is_wanted, records))

    start = query.cursor
    if start is None and query.until is not None:
        start = history.cursor_of(cluster.first_since(topic, query.until + _LONGEST_WRITE_MS))
    page = history.read_page(cluster, topic.name, AuditRecord, query.limit, start, query.since, are_wanted)
    records = [record for _, record in page.entries]

    changes = [record for record in records if record.request is not None]
    if start and (unsettled := [record.at for record in changes if record.request not in outcomes]):
        # Their outcomes may lie on a newer page.
        firsts = history.within(cluster.ends(topic), start)
        ends = cluster.first_since(topic, max(unsettled) + _LONGEST_CHANGE_MS)
        for batch in history.read_between(cluster, topic.name, AuditRecord, firsts, ends):
            are_wanted(batch)
    for record in changes:
        if outcome := outcomes.get(record.request):
            record.outcome, record.detail = outcome.outcome, record.detail | outcome.detail
    _hide_the_erased(gallery.store(), records, query.person)
    return AuditPage(records, page.cursor)


def _hide_the_erased(store: Store, records: list[AuditRecord], asked_for: str | None) -> None:
    """The name that the caller gave stays, so that the log can still show who erased that person."""
    digests = Digests(store.salt)
    details = [(record, field) for record in records for field in _NAMING_DETAILS if field in record.detail]
    names = {name for record in records for name in record.people} | {its.detail[field] for its, field in details}
    erased_names = {  # later records show a name only if somebody else has it now
        name: at if has_faces(store, name) else inf
        for name, at in times_of_erasure(store, names - {asked_for or ""}, digests.of_person).items()
    }
    erased_ids = times_of_erasure(store, (each for record in records for each in record.ids), digests.of_id)

    def shown(subject: str, record: AuditRecord, erased: Mapping[str, float]) -> str:
        return _ERASED if subject in erased and record.at <= erased[subject] + _CLOCK_MARGIN_MS else subject

    for record, field in details:
        record.detail[field] = shown(record.detail[field], record, erased_names)
    for record in records:
        record.people = [shown(name, record, erased_names) for name in record.people]
        record.ids = [shown(face_id, record, erased_ids) for face_id in record.ids]


def _filter(gallery: Gallery, query: AuditQuery) -> Callable[[AuditRecord], bool]:
    is_about = _about(gallery, query.person) if query.person else None
    return lambda record: (
        record.action != OUTCOME
        and query.key in (None, record.key)
        and query.action in (None, record.action)
        and (query.pictures or record.action != "view_picture")
        and (query.since or 0) <= record.at <= (query.until or record.at)
        and (is_about is None or is_about(record))
    )


def _about(gallery: Gallery, person: str) -> Callable[[AuditRecord], bool]:
    """A former name counts until it was given up, since it may be somebody else's after that."""
    store = gallery.store()
    if not (former := History(store).former_names(person)):
        return lambda record: person in record.people
    digests = Digests(store.salt)

    @cache
    def held_until(name: str) -> int:
        return former.get(digests.of_person(name), -1)

    return lambda record: any(name == person or record.at <= held_until(name) for name in record.people)
