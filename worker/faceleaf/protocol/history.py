"""A gallery's settings over time, so that a replay judges each event by the settings of its day."""

from bisect import bisect_right
from collections.abc import Iterable
from math import inf
from typing import NamedTuple, Self

import msgspec

from faceleaf.protocol.gallery import GallerySettings


class SettingsChange(NamedTuple):
    time_ms: int  # by Kafka's clock
    settings: GallerySettings


class SettingsHistory:
    """Every change, oldest first. The first settings also hold for all earlier time."""

    def __init__(self, changes: Iterable[SettingsChange]) -> None:
        self.changes = list(changes)
        self.latest = self.changes[-1].settings
        self._starts = [-inf]
        for change in self.changes[1:]:  # a new leader's clock may be behind the old one's
            self._starts.append(max(change.time_ms, self._starts[-1]))
        lifetimes = [change.settings.unnamed_lifetime for change in self.changes]
        periods = zip(self._starts, [*self._starts[1:], inf], lifetimes, strict=True)
        self._lifetimes = [(start, end, round(seconds * 1000)) for start, end, seconds in periods if seconds]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SettingsHistory) and self.changes == other.changes

    @classmethod
    def of(cls, settings: GallerySettings, time_ms: int = 0) -> Self:
        return cls([SettingsChange(time_ms, settings)])

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        return cls(SettingsChange(time_ms, GallerySettings.of(**given)) for time_ms, given in msgspec.json.decode(text))

    def to_json(self) -> bytes:
        return msgspec.json.encode([(time_ms, settings.model_dump(mode="json")) for time_ms, settings in self.changes])

    def continues(self, earlier: "SettingsHistory") -> bool:
        """Whether it is the same history, with or without further changes."""
        return self.changes[: len(earlier.changes)] == earlier.changes

    def at(self, time_ms: int) -> GallerySettings:
        return self.changes[bisect_right(self._starts, time_ms) - 1].settings

    def unnamed_deadline(self, unnamed_since_ms: int) -> int | None:
        """The first moment at which a face has been unnamed for longer than the lifetime in force."""
        for start, end, lifetime_ms in self._lifetimes:
            if (deadline := max(start, unnamed_since_ms + lifetime_ms)) < end:
                return int(deadline)
        return None
