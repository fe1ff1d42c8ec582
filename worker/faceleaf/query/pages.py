"""The order of each listing, and cutting it into pages. A cursor names the last entry, so any worker can go on."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from msgspec.msgpack import encode

from faceleaf import limits
from faceleaf.errors import BadField
from faceleaf.protocol.replies import Face, Match, Person, Watched, Watchlist
from faceleaf.replica.directory import position_of
from faceleaf.store.records import key_of

Listed = Person | Watched | Watchlist | Face | Match
_Entry = TypeVar("_Entry", bound=Listed)

_PAGE_BYTES = limits.MAX_RECORD_BYTES // 10  # JSON may spend six bytes on one character
_NAME, _ID, _TIME = "nit"  # a cursor's first letter
_FOREIGN = "`cursor` is not from a page of this listing; start again without one"


def page_of(entries: Iterable[_Entry], limit: int) -> tuple[list[_Entry], str | None]:
    """The entries that fit, and the cursor if some are left."""
    page: list[_Entry] = []
    size = 0
    for entry in entries:
        size += len(encode(entry))
        if len(page) == limit or (page and size > _PAGE_BYTES):
            return page, cursor_after(page[-1])
        page.append(entry)
    return page, None


def order_of(entry: Listed) -> tuple[int, int, str]:
    """Names are in alphabetical order. Faces are newest first, and then in the order of their ids' keys."""
    if isinstance(entry, Face | Match):
        return -(entry.seen_at or 0), key_of(entry.id), ""
    return 0, 0, position_of(*_name_and_id(entry))


def cursor_after(entry: Listed) -> str:
    if isinstance(entry, Face | Match):
        return f"{_TIME}{entry.seen_at or 0:012x}{key_of(entry.id):016x}"
    name, face_id = _name_and_id(entry)
    kind, text = (_ID, str(face_id)) if name is None else (_NAME, name)
    return kind + urlsafe_b64encode(text.encode()).decode().rstrip("=")


def position_in(cursor: str | None) -> str | None:
    """For a listing of names."""
    if cursor is None:
        return None
    if cursor[0] in (_NAME, _ID):
        with suppress(ValueError):
            text = urlsafe_b64decode(cursor[1:] + "==").decode()
            return position_of(text) if cursor[0] == _NAME else position_of(None, text)
    raise BadField(_FOREIGN)


def time_and_key_in(cursor: str) -> tuple[int, int]:
    """For a listing of faces."""
    if not (parts := re.fullmatch(_TIME + "([0-9a-f]{12})([0-9a-f]{16})", cursor)):
        raise BadField(_FOREIGN)
    return int(parts[1], 16), int(parts[2], 16)


def _name_and_id(entry: Person | Watched | Watchlist) -> tuple[str | None, str | None]:
    if isinstance(entry, Watchlist):
        return entry.name, None
    return entry.person, entry.id if isinstance(entry, Watched) else None
