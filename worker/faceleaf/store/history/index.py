"""The sorted set that finds alerts by any filter, in order of time.

An entry is a group, which holds everything that a filter can ask for, and then the alert's position in time. So a page
merges the few groups that pass its filter, and a total adds up their sizes.
"""

from typing import NamedTuple

from xxhash import xxh3_64_digest

from faceleaf.protocol.events import VERDICTS
from faceleaf.store.history.tables import NOBODY, StoredAlert, Tables, unpack
from faceleaf.store.lua import Script

_OWNER, _TEXT, _NUMBER = 8, 6, 6  # bytes
_GROUP = _OWNER + 3 * _TEXT + 1
_ANY_OWNER, _ANY_CAMERA = bytes(_OWNER), bytes(_TEXT)
_VERDICTS = ("none", *VERDICTS)
_NEARER = b"\xff" * (_GROUP - _OWNER)  # the group of the alerts that name someone as `nearer`; no page lists it
_LAST_TIME = 2**47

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


class Found(NamedTuple):
    alerts: list[StoredAlert]
    total: int
    cursor: bytes | None  # the last alert's position, if more follow


def entries(stored: StoredAlert) -> list[bytes]:
    """One among all alerts, one among its camera's, and one for each person whom it names."""
    alert = stored.alert
    kind = _text(alert.watchlist) + _text(alert.rule) + _verdict(alert.verdict.verdict if alert.verdict else "none")
    camera = _text(alert.sighting.camera)
    groups = [_ANY_OWNER + _ANY_CAMERA + kind, _ANY_OWNER + camera + kind]
    if stored.owner.digest != NOBODY:
        groups.append(stored.owner.digest[:_OWNER] + camera + kind)
    if stored.nearer:
        groups.append(stored.nearer.digest[:_OWNER] + _NEARER)
    position = _number(alert.time or stored.raised_at) + _number(stored.offset) + alert.alert_id.encode()
    return [group + position for group in groups]


def naming(digest: bytes, after: bytes) -> tuple[bytes, bytes]:
    """The range of the entries that name this person or face, from just after an earlier entry if one is given."""
    return b"(" + (after or digest[:_OWNER]), b"(" + digest[:_OWNER] + _NEARER + b"\xff"


def alert_id(entry: bytes) -> bytes:
    return entry[_GROUP + 2 * _NUMBER :]


def find(tables: Tables, wanted: AlertFilter, limit: int, cursor: bytes | None, oldest_first: bool) -> Found:
    camera = b"" if wanted.camera is None else _text(wanted.camera)
    if wanted.person is None:
        prefix = _ANY_OWNER + (camera or _ANY_CAMERA)
    else:
        prefix = tables.digests.of_person(wanted.person)[:_OWNER] + camera
    total, last, records = _page(
        tables.redis,
        [tables.keys.alert_index, tables.keys.alerts],
        prefix,
        *(b"" if text is None else _text(text) for text in (wanted.watchlist, wanted.rule)),
        b"" if wanted.verdict is None else _verdict(wanted.verdict),
        _number(wanted.since or 0),
        _number(_LAST_TIME if wanted.until is None else wanted.until + 1),
        cursor or b"",
        limit,
        int(oldest_first),
        2 * _NUMBER,
    )
    return Found([unpack(record, StoredAlert) for record in records], total, last)


def _text(text: str | None) -> bytes:
    return xxh3_64_digest(b"" if text is None else b"=" + text.encode())[:_TEXT]


def _number(number: int) -> bytes:
    return min(max(number, 0), _LAST_TIME).to_bytes(_NUMBER)


def _verdict(verdict: str) -> bytes:
    return bytes([_VERDICTS.index(verdict)])
