"""G.audit: which key searched, viewed, changed or erased what, and when. No record has a place for a vector."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import msgspec

from faceleaf.errors import FaceleafError, Unavailable
from faceleaf.gateway.authentication import SignedIn
from faceleaf.gateway.keys import now_ms
from faceleaf.gateway.permissions import deciding_fields
from faceleaf.kafka import Producer
from faceleaf.protocol.events import (
    OPS,
    Erase,
    Event,
    Exclude,
    Forget,
    GiveVerdict,
    Rename,
    Unwatch,
    Update,
    Upsert,
    Watch,
)
from faceleaf.protocol.gallery import Topics

_SUBJECTS_A_RECORD = 250  # of the longest kind, so many names and ids still fit one
_PATIENCE_SECONDS = 15
_READINGS = ("search", "verify", "export", "group", "view_")  # how their actions start; all others are changes

OUTCOME = "outcome"  # the action of the record that says how a request's changes ended

Ending = Literal["unknown", "done", "partial", "failed"]


class AuditRecord(msgspec.Struct):
    at: int
    key: str
    key_id: str
    address: str
    action: str
    people: list[str]
    ids: list[str]
    detail: dict[str, str]
    request: str | None = None  # shared by a request's changes and the record of their outcome
    outcome: Ending | None = None


class Act(NamedTuple):
    """What a key did, and to whom. Nones and repeats among the people and ids are dropped."""

    action: str
    people: Iterable[object] = ()
    ids: Iterable[object] = ()
    detail: Mapping[str, str] = {}
    outcome: Ending = "unknown"  # of a change

    @property
    def is_change(self) -> bool:
        return not self.action.startswith(_READINGS)


class AuditLog:
    """A change is recorded before it is sent, and a reading before it is shown, so neither goes unrecorded."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    async def record(self, gallery: str, sender: SignedIn, request: str, acts: Iterable[Act]) -> None:
        topic = Topics(gallery).audit
        values = [msgspec.json.encode(record) for act in acts for record in _records(sender, request, act)]
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                for sent in [self._producer.submit(topic, value, partition=0, wait=False) for value in values]:
                    await asyncio.wrap_future(sent)
        except (FaceleafError, TimeoutError) as error:
            cause = str(error) or "Kafka did not confirm it in time; `faceleaf doctor` checks the topic"
            raise Unavailable(f"refused, since the audit record could not be written to {topic}: {cause}") from None


def outcome_of(error: Exception | None, done: int = 1, refused: int = 0) -> Act:
    """A request that raised an error has failed. Any other may say how many of its parts were done and refused."""
    if error is not None:
        return Act(OUTCOME, detail={"error": getattr(error, "code", FaceleafError.code)}, outcome="failed")
    if not refused:
        return Act(OUTCOME, outcome="done")
    return Act(OUTCOME, detail={"done": str(done), "refused": str(refused)}, outcome="partial" if done else "failed")


def acts_of(events: Iterable[Event]) -> list[Act]:
    """Events that differ only in their face or person share an act. Plain unnamed upserts have none."""
    alike: dict[tuple[str, tuple[tuple[str, str], ...]], list[Event]] = defaultdict(list)
    for event in events:
        detail = _detail(event)
        if detail or not isinstance(event, Upsert) or event.person is not None:
            alike[OPS[type(event)], tuple(detail.items())].append(event)
    return [
        Act(
            op,
            [getattr(event, field, None) for event in same for field in ("person", "to")],
            [each for event in same for each in _ids(event)],
            dict(detail),
        )
        for (op, detail), same in alike.items()
    ]


def _ids(event: Event) -> Sequence[object]:
    return event.similar or () if isinstance(event, Erase) else [getattr(event, "id", None)]


def _detail(event: Event) -> dict[str, str]:
    match event:
        case Upsert():
            return deciding_fields(event)
        case Update():
            return {"fields": ", ".join(event.changes())}
        case GiveVerdict():
            return {"alert_id": event.alert_id, "verdict": event.verdict or "cleared"} | (
                {"add_face": "true"} if event.add_face else {}
            )
        case Exclude() | Forget():
            return {"alert_id": event.alert_id}
        case Rename():
            return {"from": str(event.person), "to": str(event.to)}
        case Watch(until=int(until)):
            return {"watchlist": str(event.watchlist), "until": datetime.fromtimestamp(until / 1000, UTC).isoformat()}
        case Watch() | Unwatch():
            return {"lists": "off all"} if event.watchlist is None else {"watchlist": event.watchlist}
    return {}


def _records(sender: SignedIn, request: str, act: Act) -> Iterator[AuditRecord]:
    people, ids = ([str(each) for each in dict.fromkeys(given) if each is not None] for given in (act.people, act.ids))
    who = now_ms(), sender.key.name, sender.key.id, sender.address
    ending = (request, act.outcome) if act.is_change else (None, None)
    for first in range(0, max(1, len(people), len(ids)), _SUBJECTS_A_RECORD):
        part = slice(first, first + _SUBJECTS_A_RECORD)
        yield AuditRecord(*who, act.action, people[part], ids[part], dict(act.detail), *ending)
