"""The alert that a watched person, or a stranger, was seen, and what operators decide about it."""

from msgspec import Struct

from faceleaf.protocol.events import HexVersion, Upsert, VerdictName
from faceleaf.protocol.fields import WATCHLIST_TAG
from faceleaf.protocol.replies import Match


class Sighting(Struct):
    """What the camera sent, without the vector."""

    id: str
    camera: str | None = None
    seen_at: int | None = None
    tags: dict[str, str] | None = None
    quality: float | None = None
    model: str | None = None
    ref: str | None = None

    @classmethod
    def of(cls, seen: Upsert) -> "Sighting":
        return cls(*(getattr(seen, field) for field in cls.__struct_fields__))


class Verdict(Struct):
    verdict: VerdictName
    by: str | None
    at: int
    note: str | None


class Exclusion(Struct):
    """A look-alike who raises no alerts for one person, or for one watched face without a name."""

    alert_id: str  # of the alert that was marked wrong
    person: str | None
    id: str  # of the face that it matched
    camera: str | None
    seen_at: int | None
    by: str | None
    at: int  # when it was marked wrong


class Alert(Struct):
    alert_id: str  # the same whenever this alert is repeated
    sighting: Sighting
    match: Match | None  # None for a stranger
    at: int | None = None  # when it was raised, in epoch milliseconds
    behind_ms: int = 0
    rule: str | None = None  # the rule that raised it
    nearer: Match | None = None  # another named person whom the sighting resembles more
    # The version of the last event that its worker had, in hexadecimal. Later events may rename or erase its people.
    as_of: HexVersion | None = None
    verdict: Verdict | None = None  # only in the history

    @property
    def time(self) -> int | None:
        """When the face was seen, unless the camera gave no time or one in the future."""
        return min(filter(None, (self.sighting.seen_at, self.at)), default=None)

    @property
    def known_at(self) -> int:
        """By its worker's clock, a time before which that worker knew of every event."""
        return max(0, (self.at or 0) - max(0, self.behind_ms))

    @property
    def face_id(self) -> str | None:
        """The id of the stored face that matched."""
        return self.match.id if self.match else None

    @property
    def person(self) -> str | None:
        return self.match.person if self.match else None

    @property
    def watchlist(self) -> str | None:
        """The list that this alert is for. The person may be on others too."""
        return (self.match.tags or {}).get(WATCHLIST_TAG) if self.match else None
