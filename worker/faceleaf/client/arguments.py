"""The clients' arguments and results, and how a caller's Python values become those that a message can carry."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from faceleaf.errors import BadField
from faceleaf.protocol import vectors

Name = str | int
Time = float | datetime

_ALREADY_PLAIN = frozenset((str, int, float, bool))


class UpdateFields(TypedDict, total=False):
    camera: Name | None
    seen_at: Time | None
    tags: Mapping[str, str] | None
    expires_at: Time | None
    ref: str | None
    thumbnail: bytes | None


class FaceFields(UpdateFields, total=False):
    person: Name | None
    quality: float | None
    model: str | None
    replace: bool | None
    readmit: bool | None


class RuleFields(TypedDict, total=False):
    watchlist: str | None
    unknown_to: Sequence[str] | None
    silent: bool | None
    cameras: Sequence[str] | None
    hours: str | None
    days: str | None
    timezone: str | None
    max_distance: float | None
    min_similarity: float | None
    false_alert_rate: float | None
    cooldown: float | None


class RequestOptions(TypedDict, total=False):
    after: Sequence[tuple[int, int]] | None
    max_staleness_ms: float | None
    timeout: float | None


class NameOptions(RequestOptions, total=False):
    query: str | None
    like: str | None
    watchlist: str | None


class VerifyOptions(RequestOptions, total=False):
    max_distance: float | None
    min_similarity: float | None
    model: str | None


class VisitOptions(VerifyOptions, total=False):
    vector: ArrayLike | None
    id: Name | None
    since: Time | None
    until: Time | None
    camera: Name | Sequence[Name] | None


class SearchOptions(VerifyOptions, total=False):
    id: Name | None
    k: int | None
    by: Literal["face", "person"] | None
    filter: Mapping[str, Any] | None
    recall: float | None
    leaves: int | None
    exact: bool | None


class HistoryFilter(TypedDict, total=False):
    since: Time | None
    until: Time | None
    person: Name | None
    camera: Name | None
    watchlist: str | None
    rule: str | None
    verdict: Literal["none", "seen", "right", "wrong"] | None


class Verification(Struct):
    """True if the face is that person's. `id`, `distance` and `similarity` are those of their nearest face."""

    verified: bool
    person: str
    id: str
    distance: float
    similarity: float | None
    max_distance: float
    min_similarity: float | None

    def __bool__(self) -> bool:
        return self.verified


def plain(message: Mapping[str, Any], model: str | None) -> dict[str, Any]:
    """Drops absent fields, packs the vector, and names the client's model unless the message names one."""
    fields: dict[str, Any] = {}
    for name, value in message.items():
        if value is None:
            continue
        if name == "vector":
            is_packed = type(value) is np.ndarray and value.dtype == vectors.FLOAT and value.ndim == 1
            fields[name] = value.tobytes() if is_packed else vectors.to_bytes(value)
        else:
            fields[name] = value if type(value) in _ALREADY_PLAIN else _plain_value(value, name)
    if model is not None and "vector" in fields:
        fields.setdefault("model", model)
    return fields


def _plain_value(value: Any, name: str) -> Any:
    if type(value) in _ALREADY_PLAIN:
        return value
    if isinstance(value, datetime):
        if value.tzinfo is None:
            raise BadField(f"`{name}` is a datetime without a time zone")
        return round(value.timestamp() * 1000)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain_value(entry, str(key)) for key, entry in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain_value(entry, name) for entry in value]
    return value
