"""A face as the store knows it: what its last upsert sent, and what was decided about it since."""

from typing import Any

from msgspec import Struct, field, msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from faceleaf.protocol.events import WATCHLIST_TAG, Upsert
from faceleaf.protocol.history import SettingsHistory
from faceleaf.store.layouts import VERSION


class Membership(Struct, frozen=True, array_like=True, gc=False):
    """A person's or a face's place on one watchlist."""

    watchlist: str
    joined: bytes  # a version
    decided: bool  # by an event; otherwise by an upsert's tag, which a later upsert can withdraw
    until: int | None = None  # when it ends by itself, in epoch milliseconds

    def has_ended(self, time_ms: float) -> bool:
        return self.until is not None and self.until <= time_ms


class Decisions(Struct, array_like=True, gc=False):
    """What it takes to tell an operator's decisions from old data that is sent again."""

    # The fingerprint of the name that the last upsert gave, if that is not the face's name any more. Never the name
    # itself, which an erasure of that person could not find here.
    earlier_name: bytes | None = None
    sent_watchlist: str | None = None  # by the last upsert
    name_decided: bool = False
    tag_watches_person: bool = False  # `sent_watchlist` put the face's person on that list, and nothing overruled it
    watches: list[Membership] = []  # on the face itself, from a time when it had no name
    # When it last lost its name or its last watch, or was sent again without either, in epoch milliseconds.
    unnamed_since: int = 0
    earlier_vectors: bytes = b""  # fingerprints of the frames that this one replaced, for an erasure to keep out too
    # By each field that an `update` set: the fingerprint of what the last upsert had sent for it.
    updated: dict[str, bytes] | None = None
    tag_overruled: bool = False  # an `unwatch` took its person off `sent_watchlist`
    was_watched: bool = False  # it has lost its last watch since it last had a name, so alerts may still be its own


class StoredFace(Struct, gc=False):
    id: str
    vector: bytes
    version: bytes  # of the upsert that brought its vector or its picture
    person: str | None = None
    camera: str | None = None
    seen_at: int | None = None
    tags: dict[str, str] | None = None  # without `watchlist`
    ref: str | None = None
    quality: float | None = None
    expires_at: int | None = None
    decisions: Decisions = field(default_factory=Decisions)
    gateway_key: str | None = None
    thumbnail: bytes | None = None  # only on its way into or out of the store: see `thumbnails`

    @classmethod
    def of(cls, upsert: Upsert, version: bytes) -> "StoredFace":
        """As a checked upsert gives it, before its `watchlist` tag has had any effect."""
        tags, watchlist = split_tags(upsert.tags)
        sent: Any = upsert  # checking has made its names text and its times whole
        fields = sent.person, sent.camera, sent.seen_at, tags, sent.ref, sent.quality, sent.expires_at
        decisions = Decisions(None, watchlist)
        return cls(sent.id, sent.vector, version, *fields, decisions, sent.gateway_key, sent.thumbnail)

    @property
    def sent_name(self) -> bytes:
        """The fingerprint of the name that its last upsert gave."""
        earlier = self.decisions.earlier_name
        return name_fingerprint(self.id, self.person) if earlier is None else earlier

    def named(self, person: str | None, **decisions: object) -> "StoredFace":
        """A copy under this name and with these decisions, which still recognises its last upsert."""
        earlier = self.decisions.earlier_name
        if person != self.person:
            is_back = earlier is not None and earlier == name_fingerprint(self.id, person)
            earlier = None if is_back else self.sent_name
        return replace(self, person=person, decisions=replace(self.decisions, earlier_name=earlier, **decisions))

    @property
    def is_anonymous(self) -> bool:
        """Whether it has neither a name nor a watch."""
        return self.person is None and not self.decisions.watches

    @property
    def may_have_alerts(self) -> bool:
        """Of its own. A named face's alerts are its person's."""
        return self.person is None and bool(self.decisions.watches or self.decisions.was_watched)

    def deadline(self, history: SettingsHistory) -> int:
        """When the face goes, in epoch milliseconds; 0 for never."""
        if self.person is not None:
            return self.expires_at or 0
        ends = [watch.until or 0 for watch in self.decisions.watches]
        if not all(ends):  # the unnamed lifetime starts only once every watch has ended
            return self.expires_at or 0
        by_lifetime = history.unnamed_deadline(max(time_of(self.version), self.decisions.unnamed_since, *ends))
        if self.expires_at and by_lifetime:
            return min(self.expires_at, by_lifetime)
        return self.expires_at or by_lifetime or 0


def name_fingerprint(face_id: str, person: str | None) -> bytes:
    """Empty for no name. With the id in it, it does not show which faces had the same name."""
    return b"" if person is None else xxh3_64_digest(msgpack.encode((face_id, person)))


def split_tags(tags: dict[str, str] | None) -> tuple[dict[str, str] | None, str | None]:
    """The plain tags, and the `watchlist` tag."""
    if not tags or WATCHLIST_TAG not in tags:
        return tags, None
    return {key: value for key, value in tags.items() if key != WATCHLIST_TAG} or None, tags[WATCHLIST_TAG]


def time_of(version: bytes) -> int:
    time_ms: int = VERSION.unpack(version)[0]
    return time_ms


def lifetime_revision(history: SettingsHistory) -> int:
    """The number of the last change to the unnamed lifetime. Deadlines from before it must be worked out again."""
    lifetimes = [change.settings.unnamed_lifetime for change in history.changes]
    return max((at for at in range(1, len(lifetimes)) if lifetimes[at] != lifetimes[at - 1]), default=0)
