"""Checks on the fields that events and requests share."""

from typing import Any, TypeVar
from unicodedata import normalize

import msgspec

from faceleaf import limits
from faceleaf.errors import BadField, BadInput, Malformed, TooLarge, WrongModel
from faceleaf.protocol.explain import described, explain, kind_of
from faceleaf.protocol.gallery import GallerySettings

Message = TypeVar("Message")

WATCHLIST_TAG = "watchlist"

# Epoch milliseconds from 1973 to 5138. Seconds fall below that range and microseconds above it.
EARLIEST_MS = 10**11
LATEST_MS = 10**14


def kind_named(kinds: dict[str, type[Message]], message: Any) -> type[Message]:
    """The kind that the message's `op` names; the first is the default."""
    if not isinstance(message, dict):
        raise Malformed(f"a message is a map of fields, but this is {kind_of(message)}")
    op = message.get("op")
    if op is None:
        op = next(iter(kinds))
    if not isinstance(op, str) or op not in kinds:
        raise BadField(f"`op` must be one of {', '.join(kinds)}, but is {described(op)}")
    return kinds[op]


def read_as(kind: type[Message], message: dict[Any, Any]) -> Message:
    try:
        try:
            return msgspec.convert(message, kind)
        except msgspec.ValidationError as error:
            if isinstance(error.__cause__, BadInput):  # a check in `__post_init__` arrives wrapped
                raise error.__cause__ from None
            raise BadField(explain(kind, message) or "a field's name must be text") from None
    except UnicodeEncodeError:
        raise BadField("a field's name or text is not valid UTF-8") from None


def text(value: str, field: str, longest: int = limits.MAX_NAME) -> str:
    if len(value) > longest:
        raise TooLarge(f"`{field}` has {len(value):,} characters; the limit is {longest:,}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise BadField(f"`{field}` is not valid UTF-8") from None
    return value


def nfc(value: str) -> str:
    """One spelling for text that looks the same, however its accents were typed."""
    return value if value.isascii() else normalize("NFC", value)


def face_id(value: str | int, field: str = "id") -> str:
    """Ids compare exactly. An integer is the same id as its decimal text."""
    if type(value) is str and value.isascii() and 0 < len(value) <= limits.MAX_NAME:
        return value
    if value == "":
        raise BadField(f"`{field}` is empty")
    return text(str(value), field)


def name(value: str | int, field: str) -> str:
    checked = face_id(value, field)
    return checked if checked.isascii() else text(nfc(checked), field)


def watchlist(value: str) -> str:
    return _label(value, "watchlist")


def _label(value: str, field: str) -> str:
    if value.isascii() and len(value) <= limits.MAX_NAME:
        return value
    return text(nfc(text(value, field)), field)  # NFC makes a few letters longer


def tags(tags: dict[str, str]) -> dict[str, str]:
    if len(tags) - (WATCHLIST_TAG in tags) > limits.MAX_TAGS:
        raise TooLarge(f"`tags` has {len(tags):,} entries; the limit is {limits.MAX_TAGS}")
    return {_label(key, "tags"): _label(value, "tags") for key, value in tags.items()}


def milliseconds(value: float, field: str) -> int:
    if EARLIEST_MS <= value < LATEST_MS:
        return int(value)
    hint = ""
    if 0 < value < EARLIEST_MS:
        hint = "; this looks like seconds"
    elif value >= LATEST_MS:
        hint = "; this looks like microseconds or nanoseconds"
    raise BadField(f"`{field}` must be in epoch milliseconds{hint}")


def period(since: float | None, until: float | None) -> tuple[int | None, int | None]:
    """A range of times, whose ends both belong to it. A `since` of 0 is the beginning."""
    first = milliseconds(since, "since") if since else None
    last = None if until is None else milliseconds(until, "until")
    if first is not None and last is not None and first > last:
        raise BadField("`since` is later than `until`, so nothing could match")
    return first, last


def check_model(model: str | None, gallery: GallerySettings) -> None:
    if not gallery.takes_model(model):
        held = getattr(gallery, "first_model", gallery.model)
        named = "names no `model`" if model is None else f"is from {model!r}"
        raise WrongModel(f"the gallery holds vectors from the model {held!r}, and this one {named}")
