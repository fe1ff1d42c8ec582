"""Alert rules: who raises an alert, at which cameras, when, and by what threshold."""

import re
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize
from zoneinfo import ZoneInfo

from msgspec import Struct
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from faceleaf import limits
from faceleaf.errors import BadField
from faceleaf.settings import explain

FEWEST_FACES = 200  # different ones that a rule with a false-alert rate sees, before it goes by its own threshold

_OF_A_SILENT_RULE = ("name", "watchlist", "silent")
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_TIME = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_MINUTES_A_DAY = 24 * 60
_LONGEST_COOLDOWN = 366 * 86_400

_Label = Annotated[str, Field(max_length=limits.MAX_NAME), AfterValidator(lambda text: normalize("NFC", text))]
_Labels = Annotated[tuple[_Label, ...], Field(max_length=limits.MAX_RULE_VALUES)]


class Rule(BaseModel):
    """It has either a `watchlist`, whose people raise its alerts, or `unknown_to`, and then strangers do."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: _Label
    watchlist: _Label | None = None
    unknown_to: _Labels = ()
    silent: bool = False
    cameras: _Labels = ()  # names or shell patterns; none stands for every camera
    hours: _Label | None = None  # such as 22:00-06:00
    days: _Label | None = None  # such as mon-fri or sat,sun
    timezone: _Label | None = None
    max_distance: float | None = Field(None, ge=0)
    false_alert_rate: float | None = Field(None, ge=1e-6, le=0.1)
    cooldown: float | None = Field(None, ge=0, le=_LONGEST_COOLDOWN)  # seconds

    @classmethod
    def of(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise BadField(f"bad rule: {explain(error)}") from None

    def applies(self, camera: str | None, time_ms: int) -> bool:
        """Whether a sighting from this camera at this time can raise its alert."""
        if self.silent:
            return False
        if self.cameras and not (camera and any(camera == each or fnmatchcase(camera, each) for each in self.cameras)):
            return False
        if self.timezone is None:
            return True
        local = datetime.fromtimestamp(time_ms / 1000, ZoneInfo(self.timezone))
        start, length = _period(self.hours or "00:00-24:00")
        # Hours that cross midnight belong to the day on which they start.
        days_back, minute = divmod(local.hour * 60 + local.minute - start, _MINUTES_A_DAY)
        return minute < length and (local.weekday() + days_back) % 7 in _weekdays(self.days or "mon-sun")

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if not self.name:
            raise ValueError("its name is empty")
        if (self.watchlist is None) == (not self.unknown_to):
            raise ValueError("give either a list to alert for, or the lists that a stranger is unknown to")
        if self.silent and (others := [name for name in self.model_dump() if name not in _OF_A_SILENT_RULE]):
            raise ValueError(f"a silent rule raises no alerts, so it takes no {others[0]}")
        if self.false_alert_rate is not None and self.max_distance is not None:
            raise ValueError("give either a threshold or a false-alert rate")
        if self.false_alert_rate is not None and self.unknown_to:
            raise ValueError("a false-alert rate counts strangers' alerts, so it cannot apply to a rule for strangers")
        if "" in self.cameras:
            raise ValueError("no camera has an empty name")
        return self

    @model_validator(mode="after")
    def _has_a_valid_time(self) -> Self:
        if self.hours is not None:
            _period(self.hours)
        if self.days is not None:
            _weekdays(self.days)
        if self.timezone is not None:
            _check_zone(self.timezone)
        elif self.hours or self.days:
            raise ValueError("hours and days need a timezone, such as Europe/Paris")
        return self

    @model_serializer(mode="wrap")
    def _without_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The history of the settings repeats every rule in every entry, so a stored rule is kept short."""
        defaults = type(self).model_fields
        return {name: value for name, value in serialize(self).items() if getattr(self, name) != defaults[name].default}


class RuleState(Struct):
    """A rule's fields, and how it is doing."""

    name: str
    watchlist: str | None
    unknown_to: list[str]
    silent: bool
    cameras: list[str]
    hours: str | None
    days: str | None
    timezone: str | None
    max_distance: float | None
    false_alert_rate: float | None
    cooldown: float | None
    state: Literal["active", "learning", "silent"] = "active"
    threshold: float | None = None  # the one in force
    threshold_kind: Literal["distance", "score"] | None = None
    faces_learnt: int | None = None  # that the threshold of a rule with a false-alert rate rests on
    alerts: int = 0  # in the history
    wrong_share: float | None = None  # of those


class AddedRule(Struct):
    rule: RuleState
    warnings: list[str]  # why it may not do what was meant


@lru_cache(1024)
def _period(hours: str) -> tuple[int, int]:
    """The minute of the day at which it starts, and its length in minutes."""
    if not (found := re.fullmatch(f"{_TIME}-{_TIME}", hours, re.ASCII)):
        raise ValueError(f"the hours {hours!r} are not like 22:00-06:00")
    start, end = (int(found[at]) * 60 + int(found[at + 1]) for at in (1, 3))
    length = end - start if end >= start else end - start + _MINUTES_A_DAY
    if not length:
        raise ValueError(f"the hours {hours} end when they start, so the rule could never raise an alert")
    return start % _MINUTES_A_DAY, length


@lru_cache(1024)
def _weekdays(days: str) -> frozenset[int]:
    """Monday is 0. A range may run through the weekend, as fri-mon does."""
    chosen: set[int] = set()
    for part in days.lower().split(","):
        ends = [name.strip() for name in part.split("-", 1)]
        if not set(ends).issubset(_DAYS):
            raise ValueError(f"the days {days!r} are not like mon-fri or sat,sun")
        first, last = _DAYS.index(ends[0]), _DAYS.index(ends[-1])
        chosen.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(chosen)


def _check_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"there is no timezone {name!r}; give one like Europe/Paris") from None
