"""The sorted set that finds alerts by any filter, in order of time.

An entry is a group, which holds everything that a filter can ask for, and then the alert's position in time. So a page
merges the few groups that pass its filter, and a total adds up their sizes.
"""

import re
from typing import Any, NamedTuple

from xxhash import xxh3_64_digest

from faceleaf.errors import BadField
from faceleaf.protocol import fields
from faceleaf.protocol.alerts import Alert
from faceleaf.protocol.events import VERDICTS
from faceleaf.protocol.explain import described
from faceleaf.store.history.tables import NOBODY, StoredAlert, Tables, unpack
from faceleaf.store.lua import Script

_OWNER, _TEXT, _NUMBER = 8, 6, 6  # bytes
_GROUP = _OWNER + 3 * _TEXT + 1
_ANY_OWNER, _ANY_CAMERA = bytes(_OWNER), bytes(_TEXT)
_VERDICTS = ("none", *VERDICTS)
_NEARER = _ANY_CAMERA.ljust(_GROUP - _OWNER, b"\xff")  # of the alerts that name someone as `nearer`; no page lists it
_LAST_TIME = 2**47
_CURSOR = re.compile(f"([0-9a-f]{{2}}){{{2 * _NUMBER + 1},}}")  # a position, in hexadecimal

_page = Script("alert_page", flags="no-writes", preamble=f"local OWNER, TEXT, GROUP = {_OWNER}, {_TEXT}, {_GROUP}")


class AlertFilter(NamedTuple):
    """None passes everything. Both ends of the time range are included."""

    since: int | None = None
    until: int | None = None
    person: str | None = None
    camera: str | None = None
    watchlist: str | None = None
    rule: str | None = None
    verdict: str | None = None  # "none" passes those that have no verdict
    strangers: bool = False  # only alerts without a match

    def checked(self) -> "AlertFilter":
        """With its names spelt as stored ones are. Raises BadInput."""
        if self.verdict not in (None, *_VERDICTS):
            raise BadField(f"`verdict` must be one of {', '.join(_VERDICTS)}, but is {described(self.verdict)}")
        since, until = fields.period(self.since, self.until)
        texts = {name: getattr(self, name) for name in ("person", "camera", "watchlist", "rule")}
        given: dict[str, Any] = {
            name: fields.nfc(fields.text(str(text), name)) for name, text in texts.items() if text is not None
        }
        return self._replace(since=None if self.since is None else since or 0, until=until, **given)

    def passes(self, alert: Alert) -> bool:
        """For an alert that is not stored yet."""
        has = alert.person, alert.sighting.camera, alert.watchlist, alert.rule, _verdict_of(alert)
        wanted = self.person, self.camera, self.watchlist, self.rule, self.verdict
        return (
            all(value in (None, its) for value, its in zip(wanted, has, strict=True))
            and (self.since or 0) <= (alert.time or 0) <= (_LAST_TIME if self.until is None else self.until)
            and not (self.strangers and alert.match)
        )


class Page(NamedTuple):
    alerts: list[Alert]
    total: int  # of all pages
    cursor: str | None  # for the next page


def entries(stored: StoredAlert) -> list[bytes]:
    """With and without its owner, and with and without its camera, since there can be very many of those."""
    alert = stored.alert
    kind = _text(alert.watchlist) + _text(alert.rule) + _verdict(_verdict_of(alert))
    cameras = _ANY_CAMERA, _text(alert.sighting.camera)
    owners = [_ANY_OWNER] if stored.owner.digest == NOBODY else [_ANY_OWNER, stored.owner.digest[:_OWNER]]
    groups = [owner + camera + kind for owner in owners for camera in cameras]
    if stored.nearer:
        groups.append(stored.nearer.digest[:_OWNER] + _NEARER)
    position = _number(alert.time or stored.raised_at) + _number(stored.offset) + alert.alert_id.encode()
    return [group + position for group in groups]


def naming(digest: bytes, after: bytes) -> tuple[bytes, bytes]:
    """The range of the entries that name this person or face, from just after an earlier entry if one is given."""
    return b"(" + (after or digest[:_OWNER]), b"(" + digest[:_OWNER] + _NEARER + b"\xff"


def alert_id(entry: bytes) -> bytes:
    return entry[_GROUP + 2 * _NUMBER :]


def find(tables: Tables, wanted: AlertFilter, limit: int, cursor: str | None, oldest_first: bool) -> Page:
    if cursor is not None and not _CURSOR.fullmatch(cursor):
        raise BadField("`cursor` must be the `cursor` of the page before")
    prefix = _ANY_OWNER if wanted.person is None else tables.digests.of_person(wanted.person)[:_OWNER]
    prefix += _ANY_CAMERA if wanted.camera is None else _text(wanted.camera)
    total, last, records = _page(
        tables.redis,
        [tables.keys.alert_index, tables.keys.alerts],
        prefix,
        _text(wanted.watchlist)
        if wanted.watchlist is not None or wanted.strangers
        else b"",  # a stranger is on no list
        b"" if wanted.rule is None else _text(wanted.rule),
        b"" if wanted.verdict is None else _verdict(wanted.verdict),
        _number(wanted.since or 0),
        _number(_LAST_TIME if wanted.until is None else wanted.until + 1),
        bytes.fromhex(cursor or ""),
        limit,
        int(oldest_first),
        2 * _NUMBER,
    )
    return Page([unpack(record, StoredAlert).alert for record in records], total, last and last.hex())


def _text(text: str | None) -> bytes:
    return xxh3_64_digest(b"" if text is None else b"=" + text.encode())[:_TEXT]


def _number(number: int) -> bytes:
    return min(max(number, 0), _LAST_TIME).to_bytes(_NUMBER)


def _verdict_of(alert: Alert) -> str:
    return alert.verdict.verdict if alert.verdict else "none"


def _verdict(verdict: str) -> bytes:
    return bytes([_VERDICTS.index(verdict)])
