"""Checked events, sorted by shard and packed for `scripts/ingest.lua`."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from faceleaf.protocol.events import Erase, Event, Rename, Unwatch, Upsert, Watch
from faceleaf.protocol.history import SettingsHistory
from faceleaf.protocol.upsert_columns import UpsertColumns
from faceleaf.store.erasures import Digests
from faceleaf.store.faces import lifetime_revision
from faceleaf.store.layouts import VERSION
from faceleaf.store.new_records import ChosenLeaves, pack_upserts
from faceleaf.store.queue import Batch, Sender, pack_event
from faceleaf.store.records import key_of


@dataclass
class Writes:
    """One shard's part of a batch of events from one partition."""

    lifetime_revision: int = 0  # that the records' deadlines follow
    senders: Sequence[Sender] = ()
    # An entry for each upsert:
    versions: list[bytes] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    records: list[bytes] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)  # or none at all
    must_wait: bytes = b""  # 1 where it may change a person's watches
    # The other events, as queue entries:
    events: list[tuple[bytes, bytes]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.ids or self.events)

    def since(self, offset: int) -> "Writes":
        first = bisect_left(self.versions, offset, key=lambda version: VERSION.number(version, "offset"))
        rest = self.picked(range(first, len(self.ids)))
        rest.events = [entry for entry in self.events if VERSION.number(entry[0], "offset") >= offset]
        return rest

    def picked(self, places: Sequence[int]) -> "Writes":
        """Only the upserts at these places."""

        def pick(column: Sequence[Any]) -> list[Any]:
            return list(map(column.__getitem__, places)) if column else []

        upserts = pick(self.versions), pick(self.ids), pick(self.records), pick(self.digests)
        return Writes(self.lifetime_revision, self.senders, *upserts, bytes(pick(self.must_wait)))

    def without_upserts(self, offset: int) -> "Writes":
        """The events below `offset`, where there is no upsert."""
        return Writes(events=[entry for entry in self.events if VERSION.number(entry[0], "offset") < offset])

    def arguments(self) -> list[bytes | str | int]:
        batch = Batch(self.versions, self.ids, list(self.senders))
        key, body = (batch.key, batch.body(0)) if self.ids else (b"", b"")
        heading = self.lifetime_revision, key, body, self.must_wait, b"".join(self.digests)
        return [*heading, msgpack.encode(self.ids), *self.records, *chain.from_iterable(self.events)]


class Packer(NamedTuple):
    """Makes each shard's `Writes` of a batch."""

    history: SettingsHistory
    digests: Digests | None  # None while nothing was erased. A shard that knows better lets the barrier check them
    senders: Sequence[Sender] = ()

    def events(self, versioned: Iterable[tuple[bytes, Event]], leaves: ChosenLeaves | None = None) -> list[Writes]:
        entries = list(versioned)
        parts = [Writes() for _ in range(self.history.latest.shards)]
        if upserts := {version: event for version, event in entries if isinstance(event, Upsert)}:
            versions = np.frombuffer(b"".join(upserts), VERSION.dtype)
            parts = self.upserts(UpsertColumns.of(upserts.values(), self.history.latest.dim), versions, leaves)
        for version, event in entries:
            for part in () if version in upserts else _concerned(event, parts):
                part.events.append(pack_event(version, event))
        return parts

    def upserts(self, upserts: UpsertColumns, versions: NDArray[Any], leaves: ChosenLeaves | None) -> list[Writes]:
        """`versions` is an array of `layouts.VERSION`."""
        sent, shards = upserts.by_field, self.history.latest.shards
        records, id_keys, have_watchlist_tag = pack_upserts(upserts, versions, self.history, leaves)
        digests = map(self.digests.of_upsert, sent["id"], sent["person"], sent["vector"]) if self.digests else ()
        whole = Writes(
            lifetime_revision(self.history),
            self.senders,
            versions.view(f"V{VERSION.size}").tolist(),
            list(sent["id"]),
            records,
            list(map(b"".join, digests)),
            have_watchlist_tag,
        )
        if shards == 1:
            return [whole]
        homes = id_keys % np.uint64(shards)
        return [whole.picked(np.flatnonzero(homes == shard).tolist()) for shard in range(shards)]


def shard_of(face_id: str, shards: int) -> int:
    return key_of(face_id) % shards if shards > 1 else 0


def _concerned(event: Event, parts: list[Writes]) -> list[Writes]:
    """What can change any face goes to every shard, so that one which loses writes meets it again in the replay."""
    if isinstance(event, Erase | Rename | Unwatch) or (isinstance(event, Watch) and event.watchlist is None):
        return parts
    return [parts[0 if event.id is None else shard_of(cast(str, event.id), len(parts))]]
